"""Gradients of tensors that outlive a call: cleared ones, hooked ones, and two that are one."""

import numpy as np
import pytest
from agreement import eventually, vec, whole

import tracer


@pytest.mark.parametrize("static", [lambda f: f, tracer.to_static(full_graph=True)])
def test_every_write_to_a_cleared_gradient_counts(static):
    w = vec(1, 2, grad=True)
    optimizer = tracer.optimizer.SGD(1.0, parameters=[w])
    w.sum().backward()
    optimizer.clear_grad()

    @static
    def step(g):
        first, second = w.grad, w.grad
        first.add_(g)
        second.add_(g)
        w.grad[0] += 1
        optimizer.step()
        optimizer.clear_grad()

    step(vec(1, 1))
    step(vec(1, 1))
    np.testing.assert_array_equal(w, [-5, -2])


@whole
def test_a_cleared_gradient_may_be_written_to_on_either_side_of_a_call(static):
    w = vec(1, 2, grad=True)
    w.sum().backward()
    read, write = static(lambda: w.grad), static(lambda g: g.add_(vec(1, 1)))
    for _ in range(2):
        w.clear_grad()
        read().add_(vec(3, 4))
        yield w.grad
        w.clear_grad()
        write(w.grad)
        yield w.grad


@whole
def test_grad_sees_both_uses_when_arguments_become_one(static):
    f = static(lambda q, k: tracer.grad((q * k).sum(), q)[0])
    a, b = vec(1, 2, grad=True), vec(3, 4, grad=True)
    yield f(a, b), f(a, a)
    c, d = a * 2, b * 2
    yield f(c, b), f(c, c), f(d, d)


@whole
def test_grad_sees_both_uses_when_parameters_are_tied_after_the_trace(static):
    first, second = tracer.nn.Linear(2, 2), tracer.nn.Linear(2, 2)
    f = static(lambda x: tracer.grad(second(first(x)).sum(), first.weight)[0])
    yield f(vec(1, 2))
    second.weight = first.weight
    yield f(vec(1, 2))


@whole
def test_gradients_accumulate_when_arguments_become_one(static):
    outside, inside = static(lambda q, k: (q * k).sum()), static(lambda q, k: (q * k).backward())
    a, b = vec(1, 2, grad=True), vec(3, 4, grad=True)
    for pair in ((a, b), (a, b), (a, a), (a, a)):
        outside(*pair).backward()
        yield a.grad
        inside(*pair)
        yield a.grad


@eventually
def test_hooks_that_are_added_after_the_trace_run(static):
    f = static(lambda q, k: tracer.grad((q * k).sum(), q)[0])
    product = static(lambda q, k: (q * k).sum())
    a, b = vec(1, 2, grad=True), vec(3, 4, grad=True)
    for x in (a * 2, static(lambda x: x * 3)(a), a):
        yield f(x, b)
        x.register_hook(lambda gradient: gradient * 10)
        yield f(x, b)
    for pair in ((a, b), (a, a)):
        product(*pair).backward()
        yield a.grad
