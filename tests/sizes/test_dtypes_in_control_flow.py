"""Gradients of float64 and complex tensors through control flow, at fixed and free sizes."""

import jax
import numpy as np
import pytest

import tracer


def looped(x):
    count = tracer.to_tensor(2**40)
    while count < 2**40 + 3:
        x, count = x * x.mean(0) + x, count + 1
    return x if x.abs().sum() < 0 else x * x


def scanned(x):
    total = x[0]
    for row in x:
        total = total * row + row
    return total


class Square(tracer.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dy):
        return 2 * dy * ctx.saved_tensor()[0].conj()


def squared(x):
    return Square.apply(x) * x


def sample(rows, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, rows, 2)) / 2
    return real + 1j * imaginary if dtype == "complex128" else real


def slope(function, x, direction):
    """Of `function(x).abs().sum()`, by differences in eager mode."""
    up, down = (function(tracer.to_tensor(x + h * direction)).numpy() for h in (1e-6, -1e-6))
    return (np.abs(up).sum() - np.abs(down).sum()) / 2e-6


@pytest.mark.parametrize(("dtype", "dynamic"), [("float64", True), ("complex128", False)])
@pytest.mark.parametrize("function", [looped, scanned, squared])
def test_a_compiled_gradient_matches_differences(function, dtype, dynamic):
    static = tracer.to_static(function, full_graph=True, dynamic=dynamic)
    values, direction = sample(9, dtype), sample(9, dtype, seed=1)
    x = tracer.to_tensor(values, stop_gradient=False)
    static(x).abs().sum().backward()
    assert x.grad.dtype == x.dtype
    found = np.vdot(x.grad.numpy(), direction).real
    np.testing.assert_allclose(found, slope(function, values, direction), 1e-6)


@pytest.mark.parametrize("function", [looped, squared])
def test_jax_gets_a_complex_gradient_by_its_own_convention(function):
    values, direction = sample(9, "complex128"), sample(9, "complex128", seed=1)
    x = tracer.to_tensor(values, stop_gradient=False)
    pure = tracer.to_static(function, full_graph=True).program(x).to_jax()
    with jax.enable_x64(True):
        gradient = np.asarray(jax.jit(jax.grad(lambda x: abs(pure(x)[0]).sum()))(values))
    found = (gradient * direction).sum().real
    np.testing.assert_allclose(found, slope(function, values, direction), 1e-6)
