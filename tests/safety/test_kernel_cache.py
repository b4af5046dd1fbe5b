"""Eager mode keeps a bounded number of executables, and those that are in use stay."""

import gc

import jax
import numpy as np
import pytest
from counting import compiles

import tracer
from tracer.core.eager.kernel_cache import KERNELS
from tracer.core.registry import OPS
from tracer.ir.cache import BoundedCache
from tracer.nn import functional as F

pytestmark = pytest.mark.usefixtures("on_xla")

BOUND = 6


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """An empty one, which leaves other tests their Kernels."""
    monkeypatch.setattr(KERNELS, "kernels", BoundedCache(BOUND, KERNELS._drop))
    monkeypatch.setattr(KERNELS, "_dropped", -(10**9))
    for op in OPS.values():
        op.kernels.clear()
        op.gradient.kernels.clear()
    gc.collect()
    gc.disable()  # an executable must not wait for the collector
    yield
    gc.enable()


def executables():
    return len(jax.devices()[0].client.live_executables())


def compile_another(i):
    """A new attribute needs a new executable, whatever becomes of new shapes."""
    tracer.round(tracer.to_tensor([0.5]), i + 1)


@pytest.mark.slow
def test_executables_stay_bounded_and_one_in_use_is_kept():
    x = tracer.to_tensor([1.0, 2.0])
    before = executables()
    tracer.tanh(x)
    with compiles() as seen:
        for i in range(3 * BOUND):
            compile_another(i)
            tracer.tanh(x)
            assert executables() - before <= BOUND
    assert len(seen) == 3 * BOUND


def test_a_tape_outlives_the_kernels_that_made_it():
    x = tracer.ones([1, 1, 4, 4])
    weight = tracer.to_tensor(np.ones((1, 1, 3, 3), "float32"), stop_gradient=False)
    loss = F.max_pool2d(F.conv2d(x, weight), 1).sum()
    for i in range(BOUND + 1):
        compile_another(i)
    loss.backward()
    np.testing.assert_array_equal(weight.grad.numpy(), np.full((1, 1, 3, 3), 4.0))


@pytest.mark.slow
def test_jax_forgets_its_own_traces_but_not_the_users():
    x = np.ones(3, "float32")
    users = jax.jit(lambda x: x * 3)
    users(x), jax.nn.softplus(x)
    KERNELS._dropped = BOUND
    for step in range(BOUND + 1):
        compile_another(step)
    with compiles() as seen:
        users(x), jax.nn.softplus(x)
    assert seen == ["jit(softplus)"]
