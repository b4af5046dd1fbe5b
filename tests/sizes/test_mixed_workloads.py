"""Unrelated work in one process shares one history of eager sizes, which is never wiped there."""

import numpy as np
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer.core.eager import free_sizes
from tracer.core.eager.padded import Padded

WEIGHT = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def regression(rng, rows):
    x = rng.normal(size=(rows, 5)).astype("float32")
    weight = tracer.to_tensor(WEIGHT, stop_gradient=False)
    y = tracer.to_tensor(x) @ weight
    (y * y).mean().backward()
    np.testing.assert_allclose(weight.grad, x.T @ (x @ WEIGHT) * 2 / (3 * rows), atol=1e-4)
    return y


def columns(rng, width):
    """The same ops, with the other axis changing, so its sizes meet those of `regression`."""
    x = rng.normal(size=(3, width)).astype("float32")
    y = tracer.to_tensor(WEIGHT) @ tracer.to_tensor(x)
    np.testing.assert_allclose((y * y).mean(), np.square(WEIGHT @ x).mean(), 1e-4)
    return y


def lookups(rng, count):
    ids = rng.integers(2**40, 2**41, count)
    rows = F.embedding(tracer.to_tensor(ids) % 5, tracer.to_tensor(WEIGHT))
    np.testing.assert_array_equal(rows.max(0), WEIGHT[ids % 5].max(0))
    return rows


def time_stamps(rng, count):
    stamps = 1.7e9 + rng.random(count)
    elapsed = tracer.to_tensor(stamps) - 1.7e9
    np.testing.assert_allclose((elapsed * elapsed).mean(), np.square(stamps - 1.7e9).mean(), 1e-12)
    return elapsed


WORKLOADS = [regression, columns, lookups, time_stamps]


def test_workloads_in_turn_and_then_mixed_stay_right_and_stop_compiling(on_xla):
    rng = np.random.default_rng(0)
    for workload in WORKLOADS:
        results = [workload(rng, size) for size in range(6, 14)]
        assert type(results[-1]._data) is Padded

    with compiles() as seen:
        for size in range(14, 32):
            for position in rng.permutation(len(WORKLOADS)):
                WORKLOADS[position](rng, size)
    assert len(seen) == 0

    for size in (1, 3, 5, 40):  # the sizes of the weight, and one past the first capacity
        for workload in WORKLOADS:
            workload(rng, size)


def test_a_history_that_overflows_stays_bounded_and_right(monkeypatch):
    monkeypatch.setattr(free_sizes, "MAX_ENTRIES", 6)
    free_sizes.HISTORY.__init__()
    rng = np.random.default_rng(1)
    for size in range(6, 12):
        for workload in WORKLOADS:
            workload(rng, size)
    assert max(len(x.items()) for x in vars(free_sizes.HISTORY).values()) == 6
