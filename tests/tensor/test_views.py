"""Views share their base's elements, in every tier. `tests/peers` has Paddle and torch agree."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import view_programs
from counting import xla_calls
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.core import strides

T = tracer.to_tensor


def deferred(function):
    return tracer.to_static(lambda *args: (np.random.rand(), function(*args))[1])


def whole(function):
    return tracer.to_static(function, full_graph=True)


TIERS = pytest.mark.parametrize(
    "wrap", [lambda f: f, deferred, whole], ids=["eager", "deferred", "whole"]
)


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_program_gives_numpys_values_in_every_tier(seed, tmp_path):
    view_programs.check(seed, tmp_path)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.integers(1, 2), st.permutations([2, 2, 3, 2]), st.data())
def test_a_reshape_is_a_view_where_numpys_is(order, step, factors, data):
    x = np.zeros((2, 3 * step, 4), "int8")[:, ::step].transpose(order)
    cut = data.draw(st.integers(0, 4))
    shape = (*factors[:cut], int(np.prod(factors[cut:])))
    found, wanted = strides.reshaped(x.shape, x.strides, shape), x.reshape(shape)
    assert (found is not None) == np.shares_memory(x, wanted)
    assert found is None or all(n == 1 or a == b for n, a, b in zip(shape, found, wanted.strides))


@TIERS
def test_a_view_of_a_parameter_follows_each_step_and_writes_to_it(wrap):
    layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight, optimizer = layers[0].weight, tracer.optimizer.SGD(0.1, layers.parameters())

    @wrap
    def step(x):
        layers(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    column, frozen, start = weight.T[1], weight.detach(), weight.numpy()
    for _ in range(3):
        step(tracer.ones([3, 2])[1:])
        assert column.tolist() == weight.numpy()[:, 1].tolist() != start[:, 1].tolist()
        assert frozen.tolist() == weight.tolist()
    frozen[0].zero_()
    assert weight.numpy()[0].tolist() == [0, 0] and column[0].item() == 0


@TIERS
def test_assigning_data_leaves_the_old_memory_to_its_views(wrap):
    weight = nn.Parameter(tracer.ones([2]))

    @wrap
    def with_other_weights():
        old = weight.data
        weight.data = weight * 5
        total = weight.sum()
        weight.data = old
        return total

    assert [with_other_weights().item() for _ in range(2)] == [10, 10]
    kept = weight.detach()
    tracer.to_static(lambda: setattr(weight, "data", weight + 1))()
    assert (kept.tolist(), weight.tolist()) == ([1, 1], [2, 2])


def test_a_shape_that_changes_in_place_keeps_the_elements_shared():
    x = T([[1, 2], [3, 4]])
    row, last = x[0], x[1]
    x.transpose_([1, 0])[0] = 9
    last.unsqueeze_(0)[0, 1] = 7
    assert (row.tolist(), last.tolist(), x.tolist()) == ([9, 2], [[9, 7]], [[9, 9], [2, 7]])
    x.cast_("float32").zero_()
    assert row.tolist() == [9, 2]


@TIERS
def test_a_view_keeps_the_position_that_its_index_had(wrap):
    def f(x, at):
        row = x[at]
        at.add_(1)
        row.zero_()
        return row

    x = tracer.ones([2, 1])
    row = wrap(f)(x, T(0))
    x.add_(T([[3.0], [4.0]]))
    assert (row.tolist(), x.tolist()) == ([3], [[3], [5]])


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_ids_that_change_behind_a_view_are_checked_again(wrap):
    table, ids = nn.Embedding(3, 1), T([[0, 1]])
    first, look_up = ids[0], wrap(lambda ids: table(ids))
    look_up(first)
    ids[0, 1] = 3
    with pytest.raises(IndexError):
        look_up(first)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tracer.ones([2]).expand([2, 2]), "expanded.*clone"),
        (lambda: whole(lambda x: x.expand([2, 2]))(tracer.ones([2]))[1:], "expanded.*clone"),
        (lambda: Ragged.from_list([[1.0, 1.0]])[0], "Ragged.*clone"),
        (lambda: Ragged.from_list([[1.0, 1.0]]).values, "Ragged.*clone"),
        (lambda: T([[1.0, 1.0]], stop_gradient=False)[0], "leaf.*no_grad"),
    ],
)
def test_a_write_that_has_no_meaning_is_refused_and_changes_nothing(wrap, make, message):
    def assign(x):
        x[0] = 0.0

    for write in assign, lambda x: x.add_(x), lambda x: x.reshape([-1]).zero_():
        x = make()
        with pytest.raises(ValueError, match=f"{message}.*test_views.py"):
            wrap(write)(x)
        assert (x.numpy() == 1).all()


def test_an_expanded_buffer_can_be_loaded():
    layer = nn.Layer()
    layer.register_buffer("mask", tracer.ones([2]).expand([2, 2]))
    layer.set_state_dict({"mask": np.eye(2, dtype="float32")})
    assert layer.mask.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("rows", [3, 200])
def test_a_loop_that_writes_to_each_row_is_one_program(rows):
    @whole
    def clear(x):
        for row in x:
            row[0] = 0
        return x.sum()

    x = tracer.ones([rows, 2])
    assert clear(x).item() == rows and x.numpy().sum(0).tolist() == [0, rows]
    assert len(xla_calls(clear, x)) == 1 and len(clear.program(x).ops) < 30


def test_a_tensor_loop_that_reads_and_writes_rows_is_one_program_with_no_fallback():
    @whole
    def running(x, n):
        i, previous = n * 0, x[0]
        while i < n:
            previous = x[i]
            x[i + 1].add_(previous)
            i = i + 1
        return x.sum()

    x = tracer.ones([4, 1])
    assert running(x, T(3)).item() == 10 and x.flatten().tolist() == [1, 2, 3, 4]
    assert len(xla_calls(running, x, T(3))) == 1


def test_a_view_that_a_branch_chose_is_still_one_after_the_call():
    choose, x = whole(lambda x, n: x[0] if n > 0 else x[1] * 1), tracer.ones([2, 1])
    view, other = choose(x, T(1)), choose(x, T(0))
    x.scale_(3.0)
    assert (view.item(), other.item()) == (3, 1)
    assert len(xla_calls(choose, x, T(1))) == 1


def test_an_argument_that_is_a_view_is_written_to_with_its_gradient():
    w = T([[1.0], [2.0]], stop_gradient=False)
    x = w * 1
    whole(lambda row: row.scale_(3.0))(x[1])
    x.sum().backward()
    assert (x.tolist(), w.grad.tolist()) == ([[1], [6]], [[1], [3]])


def test_arguments_that_share_memory_defer_only_when_one_is_written_to():
    x = T([1.0, 2.0, 3.0])
    assert whole(lambda a, b: a + b)(x[1:], x[:-1]).tolist() == [3, 5]
    with pytest.raises(tracer.jit.CaptureError, match="view of a, which is written to"):
        whole(lambda a, b: a.zero_() + b)(x, x[:1])


def test_a_view_that_is_made_a_leaf_has_its_own_gradient():
    data = tracer.ones([2, 2])
    x = data[0]
    x.stop_gradient = False
    data.scale_(3.0)
    (x[0] * x[1]).backward()
    assert x.grad.tolist() == [3, 3] and x.is_leaf


def test_a_detached_tensor_keeps_no_graph_alive():
    y = F.relu(T([[1.0, 2.0]], stop_gradient=False))
    node, kept = weakref.ref(y._edge[0]), y[0].detach()
    with tracer.no_grad():
        y.scale_(2.0)
    del y
    assert node() is None and kept.tolist() == [2, 4]


def test_copies_of_a_view_share_nothing():
    x = tracer.ones([2])
    view = x[:1]
    x.scale_(2.0)
    copies = [view.clone(), T(view), copy.deepcopy(view), pickle.loads(pickle.dumps(view))]
    x.zero_()
    assert [each.item() for each in copies] == [2] * 4


def test_the_parts_of_a_complex_tensor_are_views():
    z = T([1 + 2j, 3 + 4j])
    real = z.real()
    z.imag()[0] = 5.0
    z.add_(T(1 + 0j))
    assert (z.tolist(), real.tolist()) == ([2 + 5j, 4 + 4j], [2, 4])


def test_a_long_chain_of_views_is_no_deep_recursion():
    x = view = tracer.zeros([2])
    for _ in range(1500):
        view = view.detach().reshape([2])
    view[1] = 5
    assert x.tolist() == [0, 5]
