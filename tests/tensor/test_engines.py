"""NumPy and XLA give the same for every op and its gradient, on ordinary and on edge values."""

import contextlib
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import compiles, on_engine

import tracer
from tracer.core import x64
from tracer.core.eager.on_numpy import engine
from tracer.ir.types import TensorType

pytestmark = pytest.mark.cpu_only
TABLES = runpy.run_path(str(Path(__file__).parents[1] / "sizes" / "test_every_op_at_capacity.py"))
# Where a problem is ill-conditioned, any two orders of summation give different results.
NEED_ORDINARY_VALUES = ("det", "slogdet", "inverse", "solve", "cholesky", "triangular_solve", "rnn")
NEED_ORDINARY_VALUES += ("multinomial",)  # whose own check refuses the others


def edges(array, kind, rng):
    """`array`, with some of its floats replaced. Integers may be indices, and keep their range."""
    if not isinstance(array, np.ndarray) or not array.size or array.dtype.kind == "u":
        return array
    if kind == "ties":
        return rng.choice(array.ravel()[:2], array.shape) if array.dtype.kind == "f" else array
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    large, small = min(float(jnp.finfo(array.dtype).max), 1e16), float(jnp.finfo(array.dtype).tiny)
    values = {
        "zeros": [0.0, -0.0],
        "extremes": [large**0.25, -(large**0.25), small],
        "nan": [np.nan],
    }
    chosen = rng.choice(values[kind], array.shape).astype(array.dtype)
    return np.where(rng.random(array.shape) < 0.4, chosen, array)


def assert_agree(kernel, operands, what):
    if (run := kernel.translated(any_size=True)) is None:
        return
    for host, expected in zip(run(operands), kernel.call(*operands), strict=True):
        found, expected = host.array, np.asarray(expected)
        message = f"{kernel.op.name}{kernel.signature} {kernel.attrs} on {what}"
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), message
        if not jnp.issubdtype(expected.dtype, jnp.inexact):
            np.testing.assert_array_equal(found, expected, message)
            continue
        tolerance = {16: 2e-2, 32: 1e-4, 64: 1e-10}[jnp.finfo(expected.dtype).bits]
        found, expected = found.astype(complex), expected.astype(complex)
        # Terms as large as the operands may cancel.
        arrays = [expected, *[np.asarray(x, complex) for x in operands if x is not None]]
        scale = max(np.abs(x[np.isfinite(x)]).max(initial=1) for x in arrays)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=message)


def emptied(call, arrays):
    """The call with no entries along its first operand's first axis, if the op takes that."""
    first = next((x.shape[0] for x in call.signature if type(x) is TensorType and x.shape), None)
    if any(np.ndim(x) and x.dtype.kind == "i" and first not in x.shape for x in arrays):
        return None  # indices into nothing, which the op's own check refuses
    if "conv" in call.op.name and first in call.signature[1].shape:
        return None
    try:
        kernel = call.with_sizes(lambda size: 0 if size == first else size).exact_kernel()
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    pairs = zip(arrays, kernel.signature)
    return kernel, [x[tuple(map(slice, kind.shape))] if np.ndim(x) else x for x, kind in pairs]


@pytest.fixture(scope="module")
def passed():
    return set()


@pytest.mark.exhaustive(drawn=10)
@pytest.mark.parametrize(
    "case", TABLES["CASES"], ids=lambda case: case if type(case) is str else case[0]
)
def test_an_op_gives_the_same_on_both_engines(case, passed):
    rng = np.random.default_rng(0)
    for call, data in TABLES["calls_of"](case):
        if (call.op, call.key) in passed:
            continue
        arrays = [np.asarray(x) if isinstance(x, jax.Array) else x for x in data]
        kernels = [call.exact_kernel()]
        with contextlib.suppress(NotImplementedError):  # as for a full `svd`
            kernels = TABLES["with_gradient"](kernels[0])
        seeds = [
            np.asarray(rng.normal(size=x.shape), x.dtype) for x in kernels[0].outputs if x.inexact
        ]
        for kernel, operands in zip(kernels, [arrays, arrays + seeds]):
            assert_agree(kernel, operands, "the table's values")
            is_fragile = call.op.name in NEED_ORDINARY_VALUES
            kinds = ["zeros", "ties", *["extremes"] * (call.op.name != "attention")]  # it saturates
            for kind in () if is_fragile else kinds:
                assert_agree(kernel, [edges(x, kind, rng) for x in operands], kind)
        # How far a NaN in a weight or a gradient spreads depends on which zeros multiply it.
        if arrays and not is_fragile:
            assert_agree(kernels[0], [edges(arrays[0], "nan", rng), *arrays[1:]], "nan")
        if (empty := emptied(call, arrays)) is not None:
            assert_agree(*empty, "no entries")
        passed.add((call.op, call.key))


def test_random_draws_are_equal():
    def draws():
        tracer.seed(3)
        x = tracer.ones([5, 7])
        made = tracer.rand([9]), tracer.randint(0, 99, [9]), tracer.randperm(9)
        return [y.tolist() for y in (*made, tracer.nn.functional.dropout(x))]

    with on_engine("xla"):
        expected = draws()
    with on_engine("auto"), compiles() as seen:
        assert draws() == expected
    assert not seen


def test_a_small_step_compiles_nothing_and_a_large_op_is_left_to_xla():
    model = tracer.nn.Sequential(tracer.nn.Linear(7, 9), tracer.nn.ReLU(), tracer.nn.Linear(9, 3))
    optimizer = tracer.optimizer.Adam(parameters=model.parameters())
    with on_engine("auto"), compiles() as seen:
        loss = tracer.nn.functional.cross_entropy(model(tracer.randn([5, 7])), tracer.arange(5) % 3)
        loss.backward()
        optimizer.step()
        assert not seen
        tracer.to_tensor(np.ones((701, 703), "float32")).exp()
    assert seen == ["jit(exp)"]


def test_subnormal_numbers_are_zero_as_in_xla_and_only_inside_an_op():
    x = tracer.to_tensor([-100.0])
    for name in ("auto", "xla"):
        with on_engine(name):
            assert x.exp().log().item() == -np.inf
    assert np.exp(np.float32(-100)) > 0


def test_a_result_survives_a_write_to_the_array_that_was_read():
    array = np.arange(6.0, dtype="float32")
    result = tracer.to_tensor(x64.device_put(array.copy())).reshape([2, 3])
    result.numpy()[:] = array[:] = 0
    assert result.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_an_unknown_engine_is_refused(monkeypatch):
    monkeypatch.setenv("TRACER_EAGER", "numpy")
    with pytest.raises(ValueError, match="auto or xla"):
        engine._Engine()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["auto", "xla"])
def test_many_pieces_share_a_few_kernels(name):
    values = np.arange(1300 * 2, dtype="float32").reshape(1300, 2)
    x = tracer.to_tensor(values, stop_gradient=False)
    with on_engine(name), compiles() as seen:
        rows = x.unbind()
        stacked = tracer.stack(rows, 1)
        joined = tracer.concat(tracer.split(stacked, 650, 1)[::-1], 1)
        total = tracer.add_n(rows)
        (joined.sum() + total.sum()).backward()
    assert len(seen) < 60
    np.testing.assert_array_equal(joined, np.concatenate(np.split(values.T, 650, 1)[::-1], 1))
    np.testing.assert_array_equal(total, values.sum(0))
    np.testing.assert_array_equal(x.grad, np.full_like(values, 2))
    parts = tracer.split(x, [-1, *[3] * 40])
    assert [len(part) for part in parts] == [1180, *[3] * 40]
