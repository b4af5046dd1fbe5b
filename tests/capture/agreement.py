"""Compares a scenario run eagerly with the same one under `to_static`."""

import dataclasses

import numpy as np
from counting import frames

import tracer
from tracer.core.errors import is_library_file


def vec(*items, grad=False):
    return tracer.to_tensor(np.array(items, "float32"), stop_gradient=not grad)


def snap(value):
    """`value` as it is now, as plain data."""
    if isinstance(value, tracer.Tensor):
        return ["Tensor", str(value.dtype), value.stop_gradient, value.numpy()]
    if isinstance(value, tracer.Ragged):
        return ["Ragged", value.lod, snap(value.values)]
    if dataclasses.is_dataclass(value):
        return [
            type(value).__name__,
            *[snap(getattr(value, f.name)) for f in dataclasses.fields(value)],
        ]
    if isinstance(value, dict):
        return [type(value).__name__, *map(snap, value.items())]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(snap, value)]
    return value


def assert_same(want, got, path="result"):
    assert type(want) is type(got), f"{path}: eager {want!r}, static {got!r}"
    if isinstance(want, list):
        assert len(want) == len(got), f"{path}: eager {want!r}, static {got!r}"
        for i, (a, b) in enumerate(zip(want, got)):
            assert_same(a, b, f"{path}[{i}]")
    elif isinstance(want, np.ndarray | float):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=1e-5, err_msg=path, strict=True)
    else:
        assert want == got, f"{path}: eager {want!r}, static {got!r}"


def agrees(whole):
    """Makes a test of `scenario(static)`, a generator of observations."""

    def decorate(scenario):
        def test():
            runs = []
            for static in (lambda f: f, lambda f: tracer.to_static(f, full_graph=whole)):
                tracer.seed(0)
                runs.append([snap(seen) for seen in scenario(static)])
            assert runs[0]
            assert_same(*runs)

        return test

    return decorate


whole, eventually = agrees(True), agrees(False)


def sweep(f, *rows):
    """The result and the input's gradient, for each row and then for the first again."""
    for row in (*rows, rows[0]):
        x = vec(*row, grad=True)
        y = f(x)
        y.sum().backward()
        yield y, x.grad


def attempt(f, *args):
    try:
        return f(*args)
    except Exception as error:
        return type(error).__name__, str(error).split(" (at ")[0]


def user_frames(f, *args):
    return [
        code.co_name
        for code in frames(f, *args)
        if "tests" in code.co_filename and not is_library_file(code.co_filename)
    ]
