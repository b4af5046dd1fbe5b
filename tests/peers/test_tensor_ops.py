"""Every tensor function gives Paddle's values, dtypes and gradients, eagerly and compiled."""

import inspect
import re

import paddle
import pytest
from oracle import compare
from tensor_cases import CASES, DATA_DEPENDENT, INPUTS, RANDOM, WITHOUT_GRADIENTS

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
FUNCTIONS = [
    name
    for name in tracer.__all__
    if inspect.isfunction(function := getattr(tracer, name))
    and function.__module__.startswith("tracer.tensor")
]
LINALG = {f"linalg.{name}" for name in tracer.linalg.__all__ if name != "matmul"}
SIGNALS = {
    f"{module}.{name}"
    for module in ("fft", "signal", "audio.functional")
    for name in eval(f"tracer.{module}").__all__
}
TABLE = [
    *[(case, {}) for case in CASES],
    *[(case, {"gradients": False}) for case in WITHOUT_GRADIENTS],
    *[(case, {"whole": False}) for case in DATA_DEPENDENT],
    *[(case, {"gradients": False, "compare_values": False}) for case in RANDOM],
]
# These are about the process or other libraries, and tests/tensor covers them.
NOT_IN_TABLE = {"CPUPlace", "set_device", "in_dynamic_mode", "disable_static"}
NOT_IN_TABLE |= {"from_dlpack", "to_dlpack", "set_printoptions", "CUDAPlace"}
NOT_IN_TABLE |= {name for name in FUNCTIONS if name.startswith("is_compiled_with")}


@pytest.mark.parametrize(("expression", "options"), TABLE, ids=[case for case, _ in TABLE])
def test_expression_agrees_with_paddle(expression, options, tmp_path):
    words = set(re.findall(r"\w+", expression))
    inputs = {name: array for name, array in INPUTS.items() if name in words}
    compare(expression, inputs, tmp_path, **options)


def test_the_table_covers_every_function():
    used = set(re.findall(r"\.(\w+)\(", " ".join(case for case, _ in TABLE)))
    assert set(FUNCTIONS) - used == NOT_IN_TABLE


def positional(function):
    return [
        (p.name, list(p.default) if isinstance(p.default, tuple) else p.default)
        for p in inspect.signature(function).parameters.values()
        if p.kind is p.POSITIONAL_OR_KEYWORD
    ]


@pytest.mark.parametrize(
    "name",
    sorted(set(FUNCTIONS) - {"CPUPlace", "CUDAPlace"} | LINALG | SIGNALS | {"metric.accuracy"}),
)
def test_signature_agrees_with_paddle(name):
    ours, theirs = (eval(f"P.{name}", {"P": framework}) for framework in (tracer, paddle))
    assert positional(ours) == positional(theirs)
    accepted = set(inspect.signature(ours).parameters)
    if hasattr(ours, "__wrapped__"):
        accepted |= {"out", "device", "requires_grad", "pin_memory"}
    named = inspect.signature(theirs).parameters.values()
    assert {p.name for p in named if p.kind is p.KEYWORD_ONLY} <= accepted


def test_methods_and_in_place_forms_exist_wherever_paddle_has_them():
    names = [name + end for name in FUNCTIONS for end in ("", "_")]
    missing = [n for n in names if hasattr(paddle.Tensor, n) and not hasattr(tracer.Tensor, n)]
    assert missing == []


@pytest.mark.parametrize("framework", [paddle, tracer])
def test_augmented_assignment_rebinds(framework):
    x = original = framework.to_tensor([1.0])
    x += 1
    assert (x.item(), original.item()) == (2, 1)
