"""Eager ops whose sizes keep changing share executables, and give the results of the true sizes."""

import gc
import weakref

import jax
import numpy as np
import pytest
from counting import as_on_an_accelerator, compiles, device_reads, frames, xla_calls

import tracer
from tracer import nn
from tracer.core.eager import free_kernels, free_sizes
from tracer.core.eager.padded import Padded
from tracer.core.eager.size_patterns import formulas
from tracer.distributed.fleet.utils import recompute
from tracer.ir import types
from tracer.ir.cache import BoundedCache
from tracer.nn import functional as F
from tracer.runtime import deferred
from tracer.sizes import capacities

pytestmark = pytest.mark.usefixtures("on_xla")

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    """Kernels that other tests left would hide both the misses and the compiles."""
    kernels = free_sizes.KERNELS
    for (op, _), _ in kernels.kernels.items():
        op.kernels.clear()
    monkeypatch.setattr(kernels, "kernels", BoundedCache(kernels.kernels.capacity))
    yield
    for (op, _), _ in kernels.kernels.items():
        op.kernels.clear()


def floats(*shape, **options):
    return tracer.to_tensor(rng.normal(size=shape).astype("float32"), **options)


def counts(step, sizes):
    """The compiles of each step."""
    found = []
    for size in sizes:
        with compiles() as seen:
            step(size)
        found.append(len(seen))
    return found


def is_padded(x):
    return type(x._data) is Padded


@pytest.mark.slow
def test_forty_lengths_of_a_transformer_cost_a_few_times_the_first():
    words, block = nn.Embedding(20, 8), nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0)
    optimizer = tracer.optimizer.SGD(0.01, [*words.parameters(), *block.parameters()])

    def step(length):
        block(words(tracer.to_tensor(rng.integers(0, 20, (2, length))))).mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    found = counts(step, range(2, 42))  # it passes the batch, the heads and the width
    assert sum(found) <= 6 * found[0]


def test_values_gradients_and_means_are_those_of_the_true_size():
    weight = floats(3, stop_gradient=False)
    for rows in [*range(2, 7), 31, 32, 33, 1, 0, 9]:
        x = floats(rows, 3, stop_gradient=False)
        y = x * weight
        loss = y.mean()
        found = tracer.grad(loss, [x, weight])
        if rows:
            np.testing.assert_allclose(loss, np.mean(x.numpy() * weight.numpy()), atol=1e-6)
            np.testing.assert_allclose(found[0], np.tile(weight / (3 * rows), (rows, 1)), atol=1e-6)
            np.testing.assert_allclose(found[1], x.numpy().mean(0) / 3, atol=1e-6)
        assert y.shape == found[0].shape == [rows, 3]
    assert is_padded(y) and is_padded(found[0])
    assert y._data.array is None  # nothing has cut it out


def test_dropout_draws_the_same_at_a_capacity():
    def dropped(rows):
        tracer.seed(0)
        return F.dropout(tracer.to_tensor(np.ones((rows, 5), "float32")))

    results = [dropped(rows) for rows in (12, 3, 4, 11)]
    assert list(map(is_padded, results)) == [False, False, False, True]
    np.testing.assert_array_equal(results[3], results[0].numpy()[:11])


def test_errors_are_those_of_the_true_size():
    for rows in range(6, 11):
        table = floats(rows, 3) * 2
        tracer.topk(table, 5, axis=0), table[tracer.to_tensor([rows - 1])]
    assert is_padded(table)
    with pytest.raises(IndexError, match=r"index 10 is out of range"):
        table[tracer.to_tensor([10])]
    with pytest.raises(ValueError, match=r"float32\[10, 3\], float32\[9, 3\]"):
        table * floats(9, 3)
    with pytest.raises(ValueError, match="topk"):
        tracer.topk(floats(4, 3), 5, axis=0)


def test_a_growing_cache_stops_compiling():
    rows, cache = [floats(1, 2)], []
    cache.append(rows[0])

    def step(_):
        rows.append(floats(1, 2))
        cache[0] = tracer.concat([cache[0], rows[-1]])

    assert sum(counts(step, range(100))) <= 7
    np.testing.assert_array_equal(cache[0], np.concatenate(rows))


def test_a_model_of_three_shapes_and_many_widths_stays_exact():
    widths = [3, 5, 6, 7, 9, 10]
    layers = nn.LayerList([nn.Linear(a, b) for a, b in zip(widths, widths[1:])])
    calls = free_kernels.Sharing.calls
    for rows in (11, 12, 13):
        x = floats(rows, 3)
        for layer in layers:
            x = F.relu(layer(x))
    assert free_kernels.Sharing.calls == calls
    files = {code.co_filename for code in frames(F.relu, x)}
    assert not any("free_" in name or "padd" in name for name in files)


def test_a_size_that_has_stopped_changing_earns_its_exact_executable():
    batches = [floats(rows, 3) for rows in range(2, 8)]
    for x in batches:
        tracer.tanh(x)
    assert is_padded(tracer.tanh(x))
    for _ in range(100):
        tracer.tanh(x)
    assert xla_calls(tracer.tanh, x) == ["tanh"]
    assert is_padded(tracer.tanh(batches[-2]))


def test_an_op_with_no_rule_compiles_exactly_and_takes_padded_operands():
    for size in range(2, 7):
        x = tracer.to_tensor(np.eye(size, dtype="float32")) * 2
        y = tracer.from_jax(lambda x: x / len(x))(x)
        np.testing.assert_allclose(y, 2 * np.eye(size) / size, rtol=1e-6)
    assert is_padded(x) and not is_padded(y)


def test_large_integers_stay_exact():
    for size in range(2, 7):
        ids = np.arange(size) + 2**40
        result = tracer.to_tensor(ids) * 3
        np.testing.assert_array_equal(result, ids * 3)
    assert is_padded(result)


def test_recompute_and_second_derivatives_take_padded_data():
    for rows in range(2, 7):
        x = floats(rows, stop_gradient=False)
        recompute(lambda x: tracer.sin(x * x), x).sum().backward()
        np.testing.assert_allclose(x.grad, 2 * x.numpy() * np.cos(x.numpy() ** 2), atol=1e-5)
        (first,) = tracer.grad(tracer.sin(x), x, create_graph=True)
        np.testing.assert_allclose(tracer.grad(first, x)[0], -np.sin(x.numpy()), atol=1e-6)
    assert is_padded(x.grad)


def test_a_sparse_table_trains_on_any_number_of_ids():
    table = nn.Embedding(50, 2, sparse=True)
    optimizer = tracer.optimizer.SGD(1.0, table.parameters())
    expected = table.weight.numpy()

    def step(count):
        ids = rng.integers(0, 50, count)
        table(tracer.to_tensor(ids)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        np.subtract.at(expected, ids, 1)

    assert not any(counts(step, range(2, 12))[4:])
    np.testing.assert_allclose(table.weight, expected, atol=1e-5)


def test_jax_and_to_static_take_padded_tensors():
    for rows in range(2, 7):
        x = floats(rows, stop_gradient=False)
        y = x * x
    expected = y.numpy() ** 2
    np.testing.assert_allclose(tracer.to_static(lambda y: y * y)(y), expected, rtol=1e-6)

    def squared(array):
        inside = tracer.to_tensor(array)
        return jax.numpy.asarray(inside * inside + y * y)

    np.testing.assert_allclose(jax.jit(squared)(y.numpy()), 2 * expected, rtol=1e-6)
    with tracer.check_numerics():
        (y * y).sum().backward()
    np.testing.assert_allclose(x.grad, 4 * x.numpy() ** 3, rtol=1e-5)


def test_an_accelerator_neither_compiles_nor_is_read_for_a_new_size():
    def step(rows):
        x = floats(rows, 3, stop_gradient=False)
        (tracer.tanh(x) * x).sum().backward()

    with as_on_an_accelerator():
        counts(step, range(2, 7))
        with device_reads() as reads:
            assert not any(counts(step, range(7, 12)))
    assert not reads


def test_a_deferred_function_runs_op_by_op_while_its_sizes_change():
    @tracer.to_static
    def positive_total(x):
        kept = tracer.to_tensor(x.numpy()[x.numpy() > 0])
        return tracer.tanh(kept).sum()

    def step(count):
        x = np.where(np.arange(30) < count, 0.5, -1).astype("float32")
        np.testing.assert_allclose(positive_total(tracer.to_tensor(x)), count * np.tanh(0.5), 1e-5)

    assert not any(counts(step, range(2, 25))[4 + deferred.PATIENCE :])
    for _ in range(100):
        step(24)
    assert xla_calls(step, 24) == ["program"]


def test_a_type_that_nothing_holds_is_forgotten():
    held, dropped = (
        types.tensor_type([7919], "int8"),
        weakref.ref(types.tensor_type([7920], "int8")),
    )
    types._intern.cache_clear()
    gc.collect()
    assert dropped() is None and types.tensor_type([7919], "int8") is held


def test_a_call_that_would_waste_much_gets_a_closer_rung(monkeypatch):
    monkeypatch.setattr(free_kernels, "SPARE_MEMORY", 100)
    results = [floats(rows, 4) + 1 for rows in (2, 3, 5, 6, 40)]
    assert [x._data.stored.shape[0] for x in results[3:]] == [8, 64]


def test_the_ladder_holds_every_size_and_gets_closer_as_work_is_wasted():
    rungs = capacities.Ladder()
    assert {rungs.capacity(size) for size in range(2, 600)} == {32, 128, 512, 2048}
    for size in rng.integers(2, 5000, 50).tolist():
        while (rung := rungs.closer(size)) is not None:
            rungs.charge(rung, capacities.WORTH_RECOMPILING_OPS // 2)
        assert size <= rungs.capacity(size) <= size * 1.25


def test_a_formula_stands_only_for_the_sizes_that_it_gives():
    seen = [(b, t, 8, b * t, t + 1) for b, t in [(2, 5), (3, 7), (4, 6), (5, 11)]]
    related = list(formulas(seen))[1]
    assert related.solve((9, 4, 8, 36, 5)) == {"n0": 9, "n1": 4}
    for sizes in [(9, 4, 8, 37, 5), (9, 4, 7, 36, 5), (9, 4, 8, 36, 4), (1, 4, 8, 4, 5)]:
        assert related.solve(sizes) is None
