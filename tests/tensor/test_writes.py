"""Writes through a selection, and scatters that name a place several times."""

import numpy as np
import pytest

import tracer
from tracer import Ragged, nn
from tracer.tensor.arguments import last_of_each

pytestmark = pytest.mark.usefixtures("each_engine")

T = tracer.to_tensor


def deferred(function):
    return tracer.to_static(lambda *args: (np.random.rand(), function(*args))[1])


def whole(function):
    return tracer.to_static(function, full_graph=True)


TIERS = pytest.mark.parametrize(
    "wrap", [lambda f: f, deferred, whole], ids=["eager", "deferred", "whole"]
)


@TIERS
@pytest.mark.filterwarnings("error")
def test_a_write_in_the_same_expression_reaches_the_tensor(wrap):
    def write(x, at):
        x[1][2][0] = 5.0
        x[0][at] += x[1][2]
        x[:, 1].set_value(x[:, 2] * 2)
        x[0].data[0] = 7.0
        x.data[1][0][1] = 3.0
        x[1].detach()[0].add_(1).add_(1)
        x.detach().add_(10)
        x[[0]][0] = 99.0  # a list of positions gives a copy, as in NumPy
        (
            x[0][0][1:]
            # on a line of its own
            .zero_()
        )

    x, expected, write = tracer.zeros([2, 3, 2]), np.zeros((2, 3, 2)), wrap(write)
    for _ in range(2):
        write(x, T(2))
        expected[1][2][0] = 5
        expected[0][2] += expected[1][2]
        expected[:, 1] = expected[:, 2] * 2
        expected[0][0], expected[1][0][1] = 7, 3
        expected[1][0] += 2
        expected += 10
        expected[0][0][1:] = 0
        np.testing.assert_array_equal(x.numpy(), expected)


@TIERS
def test_a_parameters_row_is_set_and_a_written_value_gets_its_gradient(wrap):
    table, value = nn.Embedding(3, 2), T(2.0, stop_gradient=False)

    @wrap
    def write():
        table.weight[0].set_value(tracer.zeros([2]))
        with tracer.no_grad():
            table.weight[1].fill_(1)
        rows = table.weight * 1
        rows[2][1] = value * 3
        rows.sum().backward()

    write()
    assert table.weight[:2].tolist() == [[0, 0], [1, 1]] and table.weight.is_leaf
    assert (value.grad.item(), table.weight.grad.tolist()) == (3, [[1, 1], [1, 1], [1, 0]])


def test_only_the_last_write_to_a_place_is_made():
    generator = np.random.default_rng(0)
    for _ in range(20):
        rows, columns = generator.integers(-3, 3, (2, 12))
        kept, _ = map(np.asarray, last_of_each([rows, columns], (3, 3)))
        last = {(r % 3, c % 3): i for i, (r, c) in enumerate(zip(rows, columns))}
        assert np.flatnonzero(kept < 3).tolist() == sorted(last.values())
    updates, index = T([[1.0], [2.0], [3.0]], stop_gradient=False), T([1, -1, 0])
    assigned = tracer.zeros([2, 1])
    assigned[index, :] = updates
    scattered = tracer.scatter(tracer.zeros([2, 1]), index, updates)
    put = tracer.zeros([2, 1]).put_along_axis(index[:, None], updates, 0)
    assert assigned.tolist() == scattered.tolist() == put.tolist() == [[3], [2]]
    scattered.sum().backward()
    assert updates.grad.tolist() == [[0], [1], [1]]


COUNT = 4096
SCATTERS = {
    "index_add": lambda x, at, ones: tracer.index_add(x, at, 0, ones),
    "scatter": lambda x, at, ones: tracer.scatter(x, at, ones, overwrite=False),
    "scatter_nd_add": lambda x, at, ones: tracer.scatter_nd_add(x, at[:, None], ones),
    "put_along_axis": lambda x, at, ones: x.put_along_axis(at[:, None], ones, 0, "add"),
}
GATHERS = {
    "getitem": lambda x, at: x[at],
    "gather": tracer.gather,
    "gather_nd": lambda x, at: tracer.gather_nd(x, at[:, None]),
    "take_along_axis": lambda x, at: x.take_along_axis(at[:, None], 0),
    "send_u_recv": lambda x, at: tracer.geometric.send_u_recv(
        x, at, T(np.arange(COUNT)), "max", COUNT
    ),
}


@pytest.mark.parametrize("name", [*SCATTERS, *GATHERS])
def test_a_scattered_sum_in_half_precision_does_not_saturate(name):
    x, at = T([[0.0], [0.0]], "bfloat16", stop_gradient=False), tracer.zeros([COUNT], "int64")
    if name in SCATTERS:
        total = SCATTERS[name](x, at, tracer.ones([COUNT, 1], "bfloat16"))
    else:
        GATHERS[name](x, at).sum().backward()
        total = x.grad
    assert (total.dtype, total.tolist()) == (tracer.bfloat16, [[COUNT], [0]])


def test_the_std_of_a_constant_has_a_gradient_of_zero():
    x = T([[2.0, 1.0], [2.0, 3.0]], stop_gradient=False)
    (x.std(0) + Ragged.from_lengths(x, [2]).std(0)).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [[0, -(2**0.5)], [0, 2**0.5]], rtol=1e-6)


def test_an_array_with_no_copy_is_read_only_or_refused():
    for x in (T([1.0, 2.0]), T([0.0, 1.0]) + 1):
        shared = np.asarray(x, copy=False)
        assert np.shares_memory(shared, np.asarray(x, copy=False)) and not shared.flags.writeable
        assert shared.tolist() == [1, 2] and np.asarray(x).flags.writeable
        with pytest.raises(ValueError, match="takes a copy"):
            np.asarray(x, "float64", copy=False)


@TIERS
def test_a_write_to_one_element_keeps_what_its_value_wrote_to_the_others(wrap):
    def fill(table, j):
        table[1][0][j] += 1 + (fill(table, j - 1) if j else 0)
        return j + 1

    table, expected = tracer.zeros([2, 1, 3]), np.zeros((2, 1, 3))
    wrap(lambda x: fill(x, 2))(table), fill(expected, 2)
    assert table.tolist() == expected.tolist()
