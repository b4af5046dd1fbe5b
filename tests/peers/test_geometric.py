"""`geometric` and `sequence_mask` against Paddle, on data with no ties and no NaN."""

import numpy as np
import paddle
import pytest

import tracer

REDUCTIONS = ["sum", "mean", "max", "min"]
IDS = np.array([1, 1, 1, 3, 4, 4, 7])
SOURCES, TARGETS = np.array([0, 1, 2, 0, 6, 5, 3]), np.array([4, 2, 1, 0, 2, 4, 2])


def assert_same(call, dtype, features, wrap=lambda f: f):
    values = (20 * np.random.default_rng(0).normal(size=(7, *features))).astype(dtype)
    found = []
    for framework, run in ((paddle, call), (tracer, wrap(call))):
        x = framework.to_tensor(values, stop_gradient=dtype != "float32")
        result = run(framework, x)
        found.append([result.numpy()])
        if dtype == "float32":
            framework.sin(result).sum().backward()
            found[-1].append(x.grad.numpy())
    for expected, ours in zip(*found):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(
    ("dtype", "features"), [("float32", ()), ("float32", (2, 3)), ("int32", (3,))]
)
def test_segment_reductions(reduce, dtype, features):
    def call(framework, x):
        return getattr(framework.geometric, f"segment_{reduce}")(x, framework.to_tensor(IDS))

    assert_same(call, dtype, features)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("dtype", "out_size"), [("float32", None), ("float32", 5), ("int32", 0)])
@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_send_u_recv(reduce, dtype, out_size, wrap):
    def call(framework, x):
        edges = framework.to_tensor(SOURCES), framework.to_tensor(TARGETS)
        return framework.geometric.send_u_recv(x, *edges, reduce, out_size)

    assert_same(call, dtype, (3,), wrap)


@pytest.mark.parametrize("maxlen", [None, 2, 6])
def test_sequence_mask(maxlen):
    lengths = [[3, 0], [1, 4]]
    ours, theirs = (
        f.nn.functional.sequence_mask(f.to_tensor(lengths), maxlen) for f in (tracer, paddle)
    )
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("combine", "reduce"), list(zip(["add", "sub", "mul", "div"], REDUCTIONS, strict=True))
)
@pytest.mark.parametrize("features", [(), (2, 3)])
def test_send_ue_recv_and_send_uv(combine, reduce, features):
    def call(framework, x):
        edges = framework.to_tensor(SOURCES), framework.to_tensor(TARGETS)
        y = framework.cos(x[:, 0] if features else x) + 2
        received = framework.geometric.send_ue_recv(x, y, *edges, combine, reduce, 7)
        return received + framework.geometric.send_uv(x, y, *edges, combine)

    assert_same(call, "float32", features, tracer.to_static if features else lambda f: f)
