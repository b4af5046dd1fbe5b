"""Every function agrees with Paddle on odd inputs, and with each argument off its default."""

import multiprocessing
import random
import re
import runpy
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np
import pytest
from counting import on_engine
from edge_cases import KINDS, functions, observe, observe_paddle, operands

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
CALLS = functions()
WITH_GRADIENTS = ("plain", "tied", "0-d", "single")
INTEGERS = "int64|int32|uint8|bool|no integers|int with float|int32 with int64"
EMPTY, ODD = "no rows|no columns|no integers", "nan|infinite"

# Arguments that Paddle ignores, and divisors of floats.
REFUSED = r"use_input_stats=False|.area., align_corners|(gcd|lcm)\("
# Where Paddle is no oracle, as (calls, kinds of input). docs/from-paddle.md has the differences.
EXCEPTIONS = [
    # It drops a NaN or makes one, mistakes an infinity, or stops a log-probability at -64.
    (r"(log(sum|cumsum)exp|arg(max|min)|clip|lerp|isclose|searchsorted|bucketize|unique)\(", ODD),
    (r"(quantile|norm|slogdet|pool\dd|maxout|relu_?|shrink|log_sigmoid|log_softmax)\(", ODD),
    (r"(_loss|entropy|logits|kl_div|transpose|similarity|interpolate|attention|embedding)\(", ODD),
    (r"(sinc|hypot|cov|lu|lstsq)\(", ODD),
    # Ties: their order, and the slope at a kink.
    (r"(topk|kthvalue)\(", f"tied|{ODD}|{INTEGERS}"),
    (r"(median|grid_sample|lgamma|prod|digamma|with_logits|focal_loss|triangular_solve)\(", "tied"),
    (r"p=(0\.5|-1|-?P\.inf)|reduce='mul'", "tied"),
    # Its gradient is not the derivative, or is held in another form.
    (
        r"(logit|group_norm)\(|lerp\(x, y, z|sparse=True|normalize.*epsilon",
        "|".join(WITH_GRADIENTS),
    ),
    (r"(diag_embed|lstsq|cholesky_solve)\(", "|".join(WITH_GRADIENTS)),
    (r"std.*unbiased", "single"),
    (r"return_softmax", "|".join(WITH_GRADIENTS)),
    # It computes in the integer's dtype, or picks another for the result.
    (r"(atan2|quantile|histogram|norm|mse_loss|interpolate)\(|x, -1\.5|decimals=-1", INTEGERS),
    (r"floor_divide\(x, 2|soft_margin_loss|nanmedian", INTEGERS),
    (r"(sum|mean|equal|deg2rad|rad2deg)\(", "uint8|bool"),
    (r"(batch_norm|cross_entropy)\(", "float32 with float64|float with int"),
    (r"histogram.*density", "float64"),
    # It takes a short cut for an empty input.
    (r"(unique|quantile|histogram|pool\dd|conv\dd)\(|sum.*dtype|p=-(1|P\.inf)|ignore_index", EMPTY),
    (r"(unique_consecutive|lstsq)\(", EMPTY),
    (r"(cdist|bincount|similarity)\(", "no integers"),
    (r"pairwise_distance.*keepdim|hinge_embedding_loss", "0-d"),
    (r"reshape\(x, \[0", "no columns"),
    # Outside a function's domain.
    (r"erfinv|poisson.*full|softplus.*beta=0|attention.*scale=0", ".*"),
    # Its default driver estimates the rank, and does not compare singular values.
    (r"lstsq.*rcond", ".*"),
    # It crashes.
    (r"(meshgrid|cummax|norm|normalize|index_put|pad)\(", "0-d"),
    (r"conv3d\(.*dilation=2", ".*"),
    (r"transpose\(.*padding", "single"),
]


class Paddle:
    """Runs calls in another process, since some end it."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, *arguments):
        try:
            return self.pool.submit(observe_paddle, *arguments).result()
        except BrokenExecutor:
            self.__init__()
            return None


@pytest.fixture(scope="module")
def paddle():
    oracle = Paddle()
    yield oracle
    oracle.pool.shutdown()


def attempt(*arguments):
    """None where tracer refuses the call. Any other exception is a fault."""
    try:
        return observe(tracer, *arguments)
    except (ValueError, TypeError, IndexError, NotImplementedError, ArithmeticError):
        return None


def difference(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        if (wrong := ~np.isclose(ours, theirs, 2e-4, 2e-5, equal_nan=True)).any():
            return f"{ours[wrong][:3]}, not {theirs[wrong][:3]}"
    return None


def compiled(call, folder):
    path = folder / f"case{len(list(folder.iterdir()))}.py"
    path.write_text(f"def run(x, y, z):\n    return {call}\n")
    return tracer.to_static(runpy.run_path(str(path), {"P": tracer})["run"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.exhaustive(drawn=20)
@pytest.mark.parametrize("function", CALLS)
def test_function_agrees_with_paddle(function, paddle, tmp_path):
    draw, faults = random.Random(function), []
    for call in CALLS[function]:
        for kind in KINDS:
            case = call, operands(function, kind), kind in WITH_GRADIENTS
            found = attempt(*case)
            if any(re.search(a, call) and re.fullmatch(b, kind) for a, b in EXCEPTIONS):
                continue
            if found is None:
                if kind == "plain" and not re.search(REFUSED, call) and paddle(*case) is not None:
                    faults.append(f"{call} is refused")
                continue
            if (expected := paddle(*case)) is None:
                continue
            tiers = {"eager": found}
            if (share := draw.random()) < 0.1:
                with on_engine("xla"):
                    tiers["on XLA"] = observe(tracer, *case)
            elif share < 0.2:
                tiers["compiled"] = observe(tracer, *case, compiled(call, tmp_path))
            for tier, results in tiers.items():
                if text := difference(results, expected):
                    faults.append(f"{call} of {kind}, {tier}: {text}")
    assert not faults, "\n".join(faults)
