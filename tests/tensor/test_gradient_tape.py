"""The tape: accumulation, hooks, retained graphs and higher derivatives."""

import pytest

import tracer as T

pytestmark = pytest.mark.usefixtures("each_engine")


def leaf(*values):
    return T.to_tensor(list(values), "float32", stop_gradient=False)


def test_gradients_add_up_over_uses_and_calls_until_cleared():
    x = leaf(1, 2)
    assert x.grad is None
    (x * x + x).sum().backward()
    (x * 3).backward(T.to_tensor([1.0, 10.0]))
    assert x.grad.tolist() == [6, 35]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    x.clear_gradient(False)
    assert x.grad is None


def test_detach_stop_gradient_and_no_grad_each_cut_the_tape():
    x = leaf(1, 2)
    stopped = x * 5
    stopped.stop_gradient = True
    with T.no_grad():
        unseen = x * 7
        with T.enable_grad():
            seen = x * 2
    (stopped + unseen + x.detach() * 11 + seen).backward()
    assert x.grad.tolist() == [2, 2]


def test_a_second_backward_needs_retain_graph():
    x = leaf(1, 2)
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_a_hook_sees_the_whole_gradient_once_and_may_replace_it():
    x, seen = leaf(1, 2), []
    y = x * 2
    y.register_hook(lambda g: seen.append(g.tolist()))
    handle = x.register_hook(lambda g: g * 10)
    (y + y * 2).backward()
    assert (seen, x.grad.tolist()) == ([[3, 3]], [60, 60])
    handle.remove()
    (x * 1).backward()
    assert x.grad.tolist() == [61, 61]


def test_retain_grads_keeps_the_gradient_of_an_intermediate():
    y = leaf(1, 2) * 2
    y.retain_grads()
    (y * y).backward()
    assert y.grad.tolist() == [4, 8]


def test_grad_reaches_intermediates_and_leaves_dot_grad_alone():
    x, unused = leaf(1, 2), leaf(0, 0)
    y = x * 2
    dx, dy, nothing = T.grad(y * y, [x, y, unused], allow_unused=True)
    assert (dx.tolist(), dy.tolist(), nothing, x.grad) == ([8, 16], [4, 8], None, None)
    with pytest.raises(ValueError, match="allow_unused"):
        T.grad(x * 2, unused)


def test_create_graph_gives_higher_derivatives():
    x = leaf(1, 2)
    (first,) = T.grad(x**4, x, create_graph=True)
    (second,) = T.grad(first, x, create_graph=True)
    second.backward()
    assert (first.tolist(), second.tolist(), x.grad.tolist()) == ([4, 32], [12, 48], [24, 48])


def test_an_unused_output_of_an_op_gets_no_gradient():
    x = leaf(1, 2)
    x.split(2)[1].backward()
    assert x.grad.tolist() == [0, 1]


def test_a_later_write_does_not_change_a_pending_gradient():
    x, factor = leaf(1, 2), T.to_tensor([3.0, 4.0])
    y = x * factor
    factor.zero_()
    y.backward()
    assert x.grad.tolist() == [3, 4]


def test_a_chain_longer_than_the_recursion_limit_is_differentiated():
    y = x = leaf(1, 2)
    for _ in range(3000):
        y = y + x
    y.backward()
    assert x.grad.tolist() == [3001, 3001]
