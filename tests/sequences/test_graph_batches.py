"""Message passing on Raggeds gives each graph what a loop over its edges gives it."""

import numpy as np
import pytest
from ragged_samples import assert_holds, leaf, numeric_gradient, pieces, pool_loop

import tracer
from tracer import Ragged, geometric

NODES, SOURCES, TARGETS = [3, 0, 2, 2], [[0, 2, 2, 1], [], [], [1]], [[1, 1, 0, 1], [], [], [0]]


def by_loop(nodes, edges, reduce):
    """For each graph: the nodes' results, and the edges'."""
    for x, y, source, target in zip(nodes, edges, SOURCES, TARGETS):
        arrivals = [np.equal(target, node) for node in range(len(x))]
        both = np.concatenate([x[source], x[source] / y], 1)
        received = pool_loop([both[chosen] for chosen in arrivals], reduce) if len(x) else both
        yield received, x[source] * x[target]


def passed(x, y, source, target, reduce):
    plain = geometric.send_u_recv(x, source, target, reduce)
    with_edges = geometric.send_ue_recv(x, y, source, target, "div", reduce)
    return tracer.concat([plain, with_edges], 1), geometric.send_uv(x, x, source, target, "mul")


@pytest.mark.parametrize(
    ("reduce", "wrap"), [("mean", lambda f: f), ("max", tracer.to_static(full_graph=True))]
)
def test_each_graph_gets_its_own_messages_and_gradients(reduce, wrap):
    nodes, edges = pieces(NODES), [x + 4 for x in pieces(map(len, SOURCES), (1,), 1)]
    x, y, mode = leaf(nodes), leaf(edges), reduce.replace("mean", "average")

    results = wrap(passed)(x, y, Ragged.from_list(SOURCES), Ragged.from_list(TARGETS), reduce)
    sum(each.square().sum() for each in results).backward()

    def loss(arrays):
        return sum(
            (each**2).sum() for pair in by_loop(arrays[:4], arrays[4:], mode) for each in pair
        )

    for found, expected in zip(results, zip(*by_loop(nodes, edges, mode))):
        assert_holds(found, expected)
    gradients = numeric_gradient(loss, nodes + edges)
    assert_holds(x.grad, gradients[:4], 1e-4)
    assert_holds(y.grad, gradients[4:], 1e-4)
    alone = passed(*map(tracer.to_tensor, (nodes[0], edges[0], SOURCES[0], TARGETS[0])), reduce)
    for found, expected in zip(alone, results):
        np.testing.assert_allclose(found, expected[0], rtol=1e-5, atol=1e-5)


def test_integer_messages_are_exact():
    x, edge = tracer.to_tensor([[2**20]]), tracer.to_tensor([0])

    assert geometric.send_uv(x, x, edge, edge, "mul").tolist() == [[2**40]]
    assert geometric.send_ue_recv(x, x, edge, edge, "mul").tolist() == [[2**40]]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (Ragged.from_list([[0, 3, 2, 1], [], [], [1]]), IndexError, "nodes in its graph"),
        (Ragged.from_list([[0, 2, 2], [], [1], [1]]), ValueError, "same lengths"),
        (Ragged.from_list([[0], [1]]), ValueError, "4 graphs of nodes, but 2 of edges"),
        (tracer.to_tensor([0, 1]), TypeError, "all Raggeds"),
    ],
)
def test_edges_that_do_not_fit_are_refused(source, error, message):
    with pytest.raises(error, match=message):
        geometric.send_u_recv(leaf(pieces(NODES)), source, Ragged.from_list(TARGETS))
