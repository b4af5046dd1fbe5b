"""The examples in the installed Paddle's docstrings leave the same tensors under tracer.

Both frameworks get the same random inputs and weights. Where an example is still random, as with
dropout, only shapes and dtypes are compared. Run with `-s` to list those that disagree.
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
    "nn.initializer optimizer optimizer.lr"
).split()
LEFT_OUT = re.compile(
    r"complex|\d\.?j\b|cuda|gpu|enable_static|static\.(data|Program|Executor|program_guard)", re.I
)
DOWNLOADS = re.compile(r"\.datasets\b|pretrained=True")  # not run, and counted as disagreeing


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


def share_random_numbers(patch, framework, title):
    """Make random inputs and weights come from NumPy, except in the examples that are about them."""
    rng = np.random.default_rng(0)

    def redrawn(function, draw):
        def call(*args, **kwargs):
            made = function(*args, **kwargs)
            arguments = inspect.signature(function).bind(*args, **kwargs).arguments
            if (numbers := draw(made, arguments)) is not None:
                made.set_value(np.asarray(numbers).astype(made.numpy().dtype))
            return made

        return call

    def weights(made, _):
        varies = made is not None and np.ptp(values(made)) > 0
        return rng.uniform(-0.3, 0.3, made.shape) if varies else None

    def integers(made, given):
        return rng.integers(given.get("low", 0), given.get("high"), made.shape)

    draws = {
        "rand": lambda made, _: rng.random(made.shape),
        "randn": lambda made, _: rng.normal(size=made.shape),
        "uniform": lambda made, a: rng.uniform(a.get("min", 0), a.get("max", 1), made.shape),
        "randint": integers,
    }
    for name, draw in draws.items():
        if not title.startswith(f"{name}["):
            patch.setattr(framework, name, redrawn(getattr(framework, name), draw))
    if "initializer" not in title:
        layer = framework.nn.Layer
        patch.setattr(layer, "create_parameter", redrawn(layer.create_parameter, weights))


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
            share_random_numbers(patch, framework, title)
        try:
            variables = runpy.run_path(str(path), {"paddle": framework}, "__main__")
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
    """Whether Paddle disagrees with itself under another seed, or reads unset memory."""
    others = (run(paddle, title, code, folder, seed) for seed in (2, 3, 4))
    return "paddle.empty" in code or any(
        not np.array_equal(values(other[key]), values(tensor), equal_nan=True)
        for other in others
        for key, tensor in first.items()
    )


def test_95_percent_of_the_examples_agree(tmp_path):
    cases, failures = list(examples()), []
    for title, code in cases:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(title, code, tmp_path)
        except Exception as error:
            failures.append(
                f"{title}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            )
    report = "\n".join([f"{len(cases) - len(failures)} of {len(cases)} agree", *failures])
    print(report)
    assert len(cases) > 250
    assert len(failures) <= 0.05 * len(cases), report
