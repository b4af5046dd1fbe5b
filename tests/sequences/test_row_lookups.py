"""Ops that index, draw or count treat a Ragged as they treat its `values`."""

import numpy as np
import pytest
from ragged_samples import leaf, parameter, pieces

import tracer
import tracer.nn.functional as F
from tracer import Ragged

LENGTHS = [3, 0, 2]
IDS = Ragged.from_list([[2, 0, 2], [], [1, 2]])
CASES = {
    "table[ids]": lambda x, ids, table: table[ids] * x,
    "table[ids, ids]": lambda x, ids, table: table[ids, ids - 1] * x[..., 0],
    "gather": lambda x, ids, table: tracer.gather(table, ids) * x,
    "take_along_axis": lambda x, ids, table: tracer.take_along_axis(x @ table, ids[..., None], 1),
    "gather by dim": lambda x, ids, table: tracer.gather(x @ table, 1, ids[..., None]),
    "einsum": lambda x, ids, table: tracer.einsum("nd,de,ne->n", x, table, x),
    "einsum with dots": lambda x, ids, table: tracer.einsum("...d,ed->...e", x, table),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_the_rows(name):
    def run(x, ids):
        table = parameter(3, 3)
        y = CASES[name](x, ids, table)
        y.sum().backward()
        return y, x.grad, table.grad

    batch = leaf(pieces(LENGTHS))
    expected = run(tracer.to_tensor(batch.values.numpy(), stop_gradient=False), IDS.values)
    y, d_x, d_table = run(batch, IDS)

    for found, right in zip((y.values, d_x.values, d_table), expected):
        np.testing.assert_allclose(found, right, rtol=1e-5, atol=1e-5)


def test_integers_that_were_looked_up_index_again_in_a_whole_trace():
    renumber = tracer.to_tensor([99, 1, 0])  # a spare row must not look up the 99

    def names(ids):
        return F.one_hot(renumber[ids], 2).sum(0)

    assert tracer.to_static(names, full_graph=True)(Ragged.from_list([[1, 2, 2]])).tolist() == [
        2,
        1,
    ]
    with pytest.raises(IndexError, match="index 3 is out of range"):
        renumber[IDS + 1]


def test_einsum_gives_each_sequence_its_row_of_a_tensor():
    arrays, queries = pieces(LENGTHS), parameter(3, 3)

    scores = tracer.einsum("nd,nd->n", leaf(arrays), queries)

    expected = np.concatenate([x @ query for x, query in zip(arrays, queries.numpy())])
    np.testing.assert_allclose(scores.values, expected, atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tracer.einsum("nd,md->n", x, x),
        lambda x: tracer.einsum("...n,...m->...n", x[..., 0], x[..., 0]),
        lambda x: tracer.einsum("nd->d", x),
        lambda x: tracer.einsum("nd,ne->de", x, x),
        lambda x: tracer.gather(x, IDS),
        lambda x: tracer.gather(x, IDS, axis=1),
        lambda x: tracer.take_along_axis(x, IDS[..., None], 0),
        lambda x: tracer.ones([3, 3])[:, IDS],
    ],
)
def test_what_would_mix_rows_is_still_refused(call):
    with pytest.raises((TypeError, ValueError), match="mix the rows"):
        call(leaf(pieces(LENGTHS)))


def test_bernoulli_draws_as_for_the_rows_alone_and_checks_only_those():
    chances = 1 / Ragged.from_list([[2.0] * 20, [], [4.0] * 20])  # infinite in the spare rows
    drawn = []
    for x in (chances, chances.values):
        tracer.seed(0)
        drawn.append([tracer.bernoulli(x), tracer.bernoulli(x, 0.5)])

    assert [x.values.tolist() for x in drawn[0]] == [x.tolist() for x in drawn[1]]
    with pytest.raises(ValueError, match="not in"):
        tracer.bernoulli(chances * 3)


def test_accuracy_counts_the_live_rows():
    scores = F.one_hot(Ragged.from_list([[2, 0, 0], [], [1, 1]]), 3)

    assert tracer.metric.accuracy(scores, IDS).item() == pytest.approx(3 / 5)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static])
@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x.sum() / x.shape[0],
        lambda x: x / x.shape[0],
        lambda x: 1.0 / x.shape[0],
        lambda x: tracer.arange(x.shape[0]),
        lambda x: tracer.to_tensor(x.shape[0]),
        lambda x: [x for _ in range(x.shape[0])],
        lambda x: x if x.shape[0] > 0 else None,
        lambda x: tracer.ones([9])[: x.shape[0]],
        lambda x: np.prod(x.shape),
    ],
)
def test_the_number_of_rows_is_no_number(misuse, wrap):
    with pytest.raises(TypeError, match=r"shape\[0\] of a Ragged is not a number"):
        wrap(misuse)(leaf(pieces(LENGTHS)))


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static(full_graph=True)])
def test_the_number_of_rows_still_stands_for_minus_one(wrap):
    def split(x):
        rows, width = x.shape
        if rows != -1 or x.shape != [-1, 3] or f"{x.shape}" != "[-1, 3]":
            return None
        return x.reshape([rows, 1, width]).reshape(x.shape[0], 3, 1).reshape(x.shape[:1] + [3])

    assert wrap(split)(leaf(pieces(LENGTHS))).shape == [-1, 3]
    assert tracer.static.InputSpec(IDS.shape, lod_level=1).shape[0] in (-1, None)
