"""The examples in the installed Paddle's docstrings leave the same tensors under tracer.

Both frameworks get the same random inputs and weights. Where an example is still random, as with
dropout, only shapes and dtypes are compared. Run with `-s` to see how the others disagree.
"""

import contextlib
import importlib
import inspect
import io
import re
import runpy
import warnings

import numpy as np
import paddle
import pytest
from oracle import assert_same, is_tensor, kind, values

import tracer

MODULES = (
    "linalg autograd amp jit static geometric io metric regularizer nn nn.functional "
    "nn.initializer nn.utils optimizer optimizer.lr distribution fft signal "
    "audio.features audio.functional"
).split()
LEFT_OUT = re.compile(
    r"complex|\d\.?j\b|cuda|gpu|enable_static|static\.(data|Program|Executor|program_guard)"
    r"|paddle\.DataParallel"  # these need a job of several processes
    r"|strided_slice|fftshift|optimizer\.(Adamax|Lamb)\("  # these fail in Paddle itself
    r"|bfloat16[\s\S]*scaled_dot_product_attention",  # Paddle itself needs CUDA for that one
    re.I,
)
DOWNLOADS = re.compile(r"\.datasets\b|pretrained=True")  # not run, and counted as disagreeing

# Each example that disagrees, and why. Take one out when it comes to agree.
DIFFERENT = {
    "amp.GradScaler[0]": "auto_cast casts on the CPU too",
    "argsort[0]": "the sort is always stable",
    "flops[0]": "Paddle itself fails with NumPy 2",
    **dict.fromkeys(
        ["nn.CrossEntropyLoss[1]", "nn.functional.cross_entropy[1]"],
        "Paddle smooths float64 labels in float32",
    ),
    "from_dlpack[0]": "a copy, where Paddle shares memory",
    "io.IterableDataset[1]": "one worker reads a stream, so it comes in another order",
    "io.IterableDataset[2]": "one worker reads a stream, so it comes in another order",
    "io.get_worker_info[0]": "places is refused",
    "isin[0]": "repeats never matter, whatever assume_unique says",
    "jit.TranslatedLayer[0]": "the batch size is the one that was saved",
    "jit.load[0]": "the batch size is the one that was saved",
    "linalg.lu[0]": "no lu_unpack",
    **dict.fromkeys(["unfold[0]", "view[0]", "view_as[0]"], "no base.set_flags"),
    **dict.fromkeys(
        ["audio.features.LogMelSpectrogram[0]", "audio.features.MFCC[0]"],
        "far from its pure tone, the spectrum is rounding error",
    ),
    "load[4]": "a file holds one save",
    "metric.Accuracy[1]": "it downloads data",
    "nn.initializer.Bilinear[0]": "Paddle's filters lean to one side",
}


def code_blocks(docstring):
    for block in re.split(r"\.\. code-block::.*", docstring or "")[1:]:
        lines = [m[1] for m in re.finditer(r"^\s*(?:>>>|\.\.\.)(?: (.*)|$)", block, re.M)]
        if lines:
            yield "\n".join(line or "" for line in lines) + "\n"


def examples():
    for prefix in ["", *[f".{module}" for module in MODULES]]:
        ours, theirs = (importlib.import_module(root + prefix) for root in ("tracer", "paddle"))
        for name in ours.__all__:
            item = getattr(theirs, name, None)
            if inspect.isroutine(item) or inspect.isclass(item):
                for number, code in enumerate(code_blocks(item.__doc__)):
                    if not LEFT_OUT.search(code):
                        yield f"{prefix}.{name}[{number}]"[1:], code


def for_tracer(code):
    code = re.sub(r"\bimport paddle(\.[\w.]+)?$", "import tracer as paddle", code, flags=re.M)
    return re.sub(r"\b(import|from) paddle\b", r"\1 tracer", code)


def share_random_numbers(patch, framework, title, path):
    """Make random inputs and weights come from NumPy, except in examples about them."""
    rng = np.random.default_rng(0)

    def redrawn(function, draw):
        def call(*args, **kwargs):
            made = function(*args, **kwargs)
            if inspect.currentframe().f_back.f_code.co_filename == str(path):
                given = inspect.signature(function).bind(*args, **kwargs).arguments
                made.set_value(np.asarray(draw(made.shape, given)).astype(made.numpy().dtype))
            return made

        return call

    draws = {
        "rand": lambda shape, _: rng.random(shape),
        "randn": lambda shape, _: rng.normal(size=shape),
        "uniform": lambda shape, a: rng.uniform(a.get("min", 0), a.get("max", 1), shape),
        "randint": lambda shape, a: rng.integers(a.get("low", 0), a.get("high"), shape),
    }
    for name, draw in draws.items():
        if not title.startswith(f"{name}["):
            patch.setattr(framework, name, redrawn(getattr(framework, name), draw))

    def with_shared_weights(register):
        def call(layer, name, value):
            if is_tensor(value) and value.persistable and value.size and np.ptp(values(value)) > 0:
                weights = np.random.default_rng(value.shape).uniform(-0.3, 0.3, value.shape)
                value.set_value(weights.astype(value.numpy().dtype))
            return register(layer, name, value)

        return call

    if "initializer" not in title:
        layer = framework.nn.Layer
        for method in ("__setattr__", "add_parameter"):
            patch.setattr(layer, method, with_shared_weights(getattr(layer, method)))


def run(framework, title, code, folder, seed=1):
    """The tensors that the example leaves in its variables, and in their lists and tuples."""
    path = folder / f"{framework.__name__}_{re.sub(r'[^a-zA-Z0-9]', '_', title)}.py"
    path.write_text(code if framework is paddle else for_tracer(code))
    framework.seed(seed)
    np.random.seed(0)
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.chdir(folder)
        patch.setattr(framework, "seed", lambda _: None)
        if not re.search(r"\bjit\b", code):  # compiled code cannot call the stand-ins
            share_random_numbers(patch, framework, title, path)
        try:
            with paddle.utils.unique_name.guard():  # examples reuse parameter names
                variables = runpy.run_path(str(path), {"paddle": framework, "np": np}, "__main__")
        finally:
            framework.set_default_dtype("float32")
            framework.set_grad_enabled(True)
            framework.jit.enable_to_static(True)
    found = {}
    for name, item in variables.items():
        for position, part in enumerate(item if isinstance(item, list | tuple) else [item]):
            if is_tensor(part):
                found[name, position] = part
    return found


def check(title, code, folder):
    assert not DOWNLOADS.search(code), "it downloads data"
    expected = run(paddle, title, code, folder)
    found = run(tracer, title, code, folder)
    for key, theirs in expected.items():
        assert key in found, f"{key} is not a tensor"
        assert (found[key].shape, kind(found[key])) == (list(theirs.shape), kind(theirs)), key
    try:
        for key, theirs in expected.items():
            assert_same(found[key], theirs, 1e-3, str(key))
    except AssertionError:
        if not is_random(title, code, folder, expected):
            raise


def is_random(title, code, folder, first):
    """Whether Paddle disagrees with itself under another seed, shuffles, or reads unset memory."""
    others = (run(paddle, title, code, folder, seed) for seed in (2, 3, 4))
    return bool(re.search(r"paddle\.empty|shuffle=True", code)) or any(
        not np.array_equal(values(other[key]), values(tensor), equal_nan=True)
        for other in others
        for key, tensor in first.items()
    )


@pytest.mark.usefixtures("quick_compiles")
def test_all_examples_agree_but_those_listed(tmp_path):
    cases, failures = list(examples()), {}
    for title, code in cases:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(title, code, tmp_path)
        except Exception as error:
            failures[title] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    print(f"{len(cases) - len(failures)} of {len(cases)} agree")
    print(*[f"{title}: {why}" for title, why in failures.items()], sep="\n")
    assert len(cases) > 350
    assert sorted(failures) == sorted(DIFFERENT)
