"""Slices, running sums and `logsumexp` of each sequence, and batches that fill a budget."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ragged_samples import (
    assert_holds,
    four_lengths,
    leaf,
    numeric_gradient,
    pieces,
    pool_loop,
    quick,
)

import tracer
import tracer.nn.functional as F
from tracer import Ragged, io, nn

places = st.integers(-8, 8)


@quick
@given(four_lengths, st.lists(places, min_size=4, max_size=4), st.none() | places)
def test_a_slice_follows_pythons_rules(lengths, starts, length):
    arrays = pieces(lengths)

    sliced = F.sequence_slice(leaf(arrays), starts, length)

    assert_holds(sliced, [x[start:][:length] for x, start in zip(arrays, starts)])


def test_two_levels_slice_their_inner_sequences():
    documents = Ragged.from_list([[[1, 2], [3]], [[4, 5, 6]]], levels=2)
    lengths = Ragged.from_list([[1, 0], [2]])

    assert F.sequence_slice(documents, 1).to_list() == [[[2], []], [[5, 6]]]
    assert F.sequence_slice(documents, 0, lengths).to_list() == [[[1], []], [[4, 5]]]
    with pytest.raises(ValueError, match="one for each sequence"):
        F.sequence_slice(lengths, [0, 1, 2])


def test_the_positions_of_a_slice_need_no_check_on_the_device():
    table = nn.Embedding(2, 3)
    look_up = tracer.to_static(lambda x: table(F.sequence_slice(x, 1).positions), full_graph=True)

    assert "check" not in str(look_up.program(Ragged.from_list([[1, 2], [3]])))
    with pytest.raises(IndexError):
        look_up(Ragged.from_list([[1, 2, 3, 4], [3]]))


@quick
@given(four_lengths)
def test_running_sums_and_logsumexp_match_a_loop(lengths):
    arrays = [100 * x for x in pieces(lengths)]

    assert_holds(F.sequence_cumsum(leaf(arrays)), [x.cumsum(0) for x in arrays], 1e-4)
    pooled = F.sequence_pool(leaf(arrays), "logsumexp", -1.0)
    np.testing.assert_allclose(pooled, pool_loop(arrays, "logsumexp", -1.0), rtol=1e-5)


def test_an_extreme_number_stays_in_its_sequence():
    batch = Ragged.from_list([[1e30, np.nan, 1.0], [-np.inf, -np.inf], [1.0, 2.0], [np.inf, 0.0]])

    assert F.sequence_cumsum(batch).to_list()[2] == [1, 3]
    expected = [np.nan, -np.inf, np.logaddexp(1, 2), np.inf]
    np.testing.assert_allclose(F.sequence_pool(batch, "logsumexp"), expected, rtol=1e-6)
    assert F.sequence_cumsum(Ragged.from_list([[2**30] * 3])).to_list() == [[2**30, 2**31, 3 << 30]]
    assert F.sequence_cumsum(Ragged.from_list([[True, True], [True]])).to_list() == [[1, 2], [1]]


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static(full_graph=True)])
def test_their_gradients_match_finite_differences(wrap):
    arrays = pieces([5, 0, 1, 3])

    def loss(x):
        return F.sequence_pool(F.sequence_slice(F.sequence_cumsum(x), 1), "logsumexp").sum()

    wrap(loss)(batch := leaf(arrays)).backward()

    def by_loop(arrays):
        return pool_loop([x.cumsum(0)[1:] for x in arrays], "logsumexp").sum()

    assert_holds(batch.grad, numeric_gradient(by_loop, arrays), 1e-4)


@quick
@given(st.lists(st.integers(0, 9), max_size=30), st.booleans())
def test_length_batches_take_each_sequence_once_and_fill_the_budget(lengths, shuffle):
    sampler = io.LengthBatchSampler(lengths, max_tokens=9, shuffle=shuffle)

    for _ in range(2):
        count, batches = len(sampler), [batch for batch in sampler]

        rows = [sum(lengths[i] for i in batch) for batch in batches]
        assert sorted(sum(batches, [])) == list(range(len(lengths))) and len(batches) == count
        assert max(rows, default=0) <= 9
        assert all(taken + lengths[after[0]] > 9 for taken, after in zip(rows, batches[1:]))


def test_length_batches_feed_a_loader_and_shuffle_anew():
    sampler = io.LengthBatchSampler([2] * 21, max_tokens=4, shuffle=True, drop_last=True)
    loader = io.DataLoader(list(range(21)), batch_sampler=sampler, collate_fn=list)

    first, second = list(loader), list(loader)

    assert len(first) == len(loader) == 10 and first != second
    with pytest.raises(ValueError, match="sequence 1 has 5 rows, but max_tokens is 4"):
        io.LengthBatchSampler([2, 5], max_tokens=4)
