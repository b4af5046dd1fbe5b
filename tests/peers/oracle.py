"""Runs one expression in Paddle and in tracer, and compares values, dtypes and gradients."""

import runpy

import numpy as np
import paddle
from counting import on_engine

import tracer

# `to_static` reads source, so the expression is written to a file.
SOURCE = """
def run(inputs, weights):
    {names}, = inputs
    outputs = flatten([{expression}])
    pairs = [(y, w) for y, w in zip(outputs, weights) if w is not None]
    leaves = [leaf for leaf in inputs if not leaf.stop_gradient]
    if not pairs:
        return outputs, []
    return outputs, P.grad([y for y, _ in pairs], leaves, [w for _, w in pairs], allow_unused=True)


def flatten(result):
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]
"""


def is_tensor(item):
    return isinstance(item, paddle.Tensor | tracer.Tensor)


def kind(tensor):
    return str(tensor.dtype).removeprefix("paddle.")


def values(tensor):
    return (tensor.astype("float32") if kind(tensor) == "bfloat16" else tensor).numpy()


def assert_same(ours, theirs, tolerance=2e-5, what="result"):
    """Two tensors have one shape, one dtype and close values; other things are equal."""
    if not is_tensor(theirs):
        assert not is_tensor(ours) and ours == theirs, what
        return
    assert (ours.shape, kind(ours)) == (list(theirs.shape), kind(theirs)), what
    if "float16" in kind(ours):
        tolerance = max(tolerance, 1e-2)
    if kind(ours) in ("float64", "complex128"):
        tolerance = min(tolerance, 1e-10)
    if "int" in kind(ours):
        np.testing.assert_array_equal(values(ours), values(theirs), err_msg=what)
    np.testing.assert_allclose(values(ours), values(theirs), tolerance, tolerance, err_msg=what)


def _tensors(framework, arrays, gradients):
    return [
        framework.to_tensor(a, stop_gradient=not (gradients and a.dtype.kind in "fc"))
        for a in arrays
    ]


def _seed(rng, like):
    seed = rng.normal(size=like.shape)
    if like.dtype.kind == "c":
        seed = seed + 1j * rng.normal(size=like.shape)
    return np.asarray(seed, like.dtype)


def compare(expression, inputs, folder, *, gradients=True, whole=True, compare_values=True):
    """Check `expression`, in which `P` is the framework, eagerly and under `to_static`.

    `inputs` maps its other names to NumPy arrays. Gradients are those of a randomly weighted sum.
    """
    inputs = inputs or {"unused": np.zeros((), "int32")}
    path = folder / "case.py"
    path.write_text(SOURCE.format(names=", ".join(inputs), expression=expression))

    def run(framework, weights, wrap=lambda function: function):
        function = runpy.run_path(str(path), {"P": framework})["run"]
        seeds = [w if w is None else framework.to_tensor(w) for w in weights]
        return wrap(function)(_tensors(framework, inputs.values(), gradients), seeds)

    rng = np.random.default_rng(0)
    weights = [
        _seed(rng, y.numpy())
        if is_tensor(y) and not y.stop_gradient and ("float" in kind(y) or "complex" in kind(y))
        else None
        for y in run(paddle, [])[0]
    ]
    expected, expected_gradients = run(paddle, weights)

    def check(wrap):
        outputs, found_gradients = run(tracer, weights, wrap)
        for ours, theirs in zip(outputs, expected, strict=True):
            if compare_values:
                assert_same(ours, theirs)
            else:
                assert (ours.shape, kind(ours)) == (list(theirs.shape), kind(theirs))
        for ours, theirs in zip(found_gradients, expected_gradients, strict=True):
            if ours is None or theirs is None:
                assert not any(g.numpy().any() for g in (ours, theirs) if g is not None)
            else:
                assert_same(ours, theirs, 1e-4, "gradient")

    for engine in ("auto", "xla"):
        with on_engine(engine):
            check(lambda function: function)
    check(lambda function: tracer.to_static(function, full_graph=whole))
