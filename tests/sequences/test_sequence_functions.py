"""Each sequence function against a NumPy loop, eagerly and as one Program."""

import numpy as np
import pytest
from hypothesis import given
from ragged_samples import (
    assert_holds,
    four_lengths,
    leaf,
    numeric_gradient,
    parameter,
    pieces,
    pool_loop,
    quick,
)

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

EXAMPLE = {
    "sum": [4, 12, 6, 0],
    "average": [2, 4, 3, 0],
    "sqrt": [2.83, 6.93, 4.24, 0],
    "max": [3, 6, 5, 0],
    "min": [1, 2, 1, 0],
    "first": [1, 2, 5, 0],
    "last": [3, 6, 1, 0],
}
FILTER = parameter(9, 2)


def softmax_loop(x):
    weights = np.exp(x - x.max(0, initial=-np.inf))
    return weights / weights.sum(0)


def conv_loop(x, start=-1):
    padded = np.pad(x, [(3, 5), (0, 0)])
    windows = [padded[3 + t + start : 6 + t + start].ravel() for t in range(len(x))]
    return np.reshape(windows, (len(x), 9)) @ FILTER.numpy()


# What to run on a batch, and what it should do to each sequence.
ALONG = {
    "softmax": (F.sequence_softmax, softmax_loop),
    "reverse": (F.sequence_reverse, lambda x: x[::-1]),
    "conv": (lambda x: F.sequence_conv(x, FILTER), conv_loop),
    "causal": (lambda x: F.sequence_conv(x, FILTER, None, -2), lambda x: conv_loop(x, -2)),
    "concat": (lambda x: F.sequence_concat([x, -x, x]), lambda x: np.concatenate([x, -x, x])),
    "expand": (
        lambda x: F.sequence_expand(F.sequence_pool(x, "sum"), x),
        lambda x: x.sum(0) + 0 * x,
    ),
    "pad and unpad": (lambda x: F.sequence_unpad(*F.sequence_pad(x, 5.0, 7)), lambda x: x),
}


@pytest.mark.parametrize("mode", EXAMPLE)
def test_pooling_gives_the_worked_example(mode):
    batch = Ragged.from_offsets([1.0, 3, 2, 4, 6, 5, 1], [0, 2, 5, 7, 7])
    np.testing.assert_allclose(nn.SequencePool(mode.upper())(batch), EXAMPLE[mode], atol=0.005)


@pytest.mark.parametrize("mode", EXAMPLE)
@quick
@given(lengths=four_lengths)
def test_pooling_and_its_gradient_match_a_loop(mode, lengths):
    arrays, weights = pieces(lengths), pieces([4], seed=1)[0]
    batch = leaf(arrays)

    pooled = F.sequence_pool(batch, mode, pad_value=-1.5)
    pooled.backward(tracer.to_tensor(weights))

    np.testing.assert_allclose(pooled.numpy(), pool_loop(arrays, mode, -1.5), atol=1e-5)
    assert_holds(
        batch.grad, numeric_gradient(lambda x: np.vdot(pool_loop(x, mode), weights), arrays)
    )


@pytest.mark.parametrize("name", ALONG)
def test_functions_along_sequences_and_their_gradients_match_a_loop(name):
    function, loop = ALONG[name]

    def with_gradient(batch):
        result = function(batch)
        return result, tracer.sin(result).sum()

    def objective(arrays):
        return sum(np.sin(loop(x)).sum() for x in arrays)

    for run in (with_gradient, tracer.to_static(with_gradient, full_graph=True)):
        for lengths in ([2, 0, 7, 1], [0, 3, 1, 0], [0, 0, 0, 0]):
            arrays = pieces(lengths)
            batch = leaf(arrays)

            result, total = run(batch)
            total.backward()

            assert_holds(result, [loop(x) for x in arrays])
            assert_holds(batch.grad, numeric_gradient(objective, arrays), 1e-4)


def test_a_batch_of_no_sequences_passes_through():
    batch = Ragged.from_lengths(np.zeros((0, 3), "float32"), [])
    assert F.sequence_pool(batch, "max").shape == [0, 3]
    assert [function(batch).to_list() for function, _ in ALONG.values()] == [[]] * len(ALONG)


def test_two_levels_work_along_the_inner_one_and_pool_twice():
    documents = Ragged.from_list([[[1, 2], [], [3]], [], [[4, 5, 6]]], levels=2)

    sentences = F.sequence_pool(documents, "sum", pad_value=-1)

    assert sentences.to_list() == [[3, -1, 3], [], [15]]
    assert F.sequence_pool(sentences, "sum").tolist() == [5, 0, 15]
    assert F.sequence_reverse(documents).to_list() == [[[2, 1], [], [3]], [], [[6, 5, 4]]]
    assert F.sequence_concat([documents, documents])[0].to_list() == [[1, 2, 1, 2], [], [3, 3]]
    assert (documents - sentences).to_list() == [[[-2, -1], [], [0]], [], [[-11, -10, -9]]]
    assert (tracer.to_tensor([10, 20, 30]) + documents)[2].to_list() == [[34, 35, 36]]


def test_expand_repeats_rows_or_whole_sequences_at_either_level():
    y = Ragged.from_lod(np.zeros(8), [[0, 2, 4], [0, 3, 6, 7, 8]])
    rows, sequences = tracer.to_tensor([1, 2, 3, 4]), Ragged.from_list([[1, 2], [3]])

    assert F.sequence_expand(rows, y).to_list() == [[[1] * 3, [2] * 3], [[3], [4]]]
    assert F.sequence_expand(rows[:2], y, ref_level=0).to_list() == [[1, 1], [2, 2]]
    assert F.sequence_expand(sequences, y, ref_level=0).to_list() == [[1, 2], [1, 2], [3], [3]]


def test_first_and_last_steps_masks_and_the_static_names():
    batch = Ragged.from_list([[1, 2], [], [3]])

    assert tracer.static.nn.sequence_first_step(batch).tolist() == [1, 0, 3]
    assert tracer.static.nn.sequence_last_step(batch).tolist() == [2, 0, 3]
    assert tracer.static.nn.sequence_pool(input=batch, pool_type="sum").tolist() == [3, 0, 3]
    assert F.sequence_mask(batch.lengths).tolist() == [[1, 1], [0, 0], [1, 0]]
    assert F.sequence_mask([[2]], 3, "bool").tolist() == [[[True, True, False]]]


def test_half_precision_adds_up_in_float32_both_ways():
    ones = Ragged.from_list([[1.0] * 8000], dtype="bfloat16")
    scale = tracer.to_tensor([1.0], "bfloat16", stop_gradient=False)

    F.sequence_expand(scale, ones).backward()

    assert F.sequence_pool(ones, "sum").item() == ones.sum().item() == scale.grad.item() == 8000


def test_softmax_keeps_a_bad_sequence_to_itself():
    batch = Ragged.from_list([[np.nan, 1.0], [1e4, 1e4], [-np.inf, 0.0]])
    assert F.sequence_softmax(batch).to_list()[1:] == [[0.5, 0.5], [0, 1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.sequence_pool(x, "mean"), ValueError, "sum, average, sqrt, max, min, first"),
        (lambda x: F.sequence_pool(x.values, "sum"), TypeError, "takes a Ragged, not a Tensor"),
        (lambda x: F.sequence_pool(x, "max", -np.inf), ValueError, "cannot hold pad_value"),
        (lambda x: F.sequence_expand(x.values, x), ValueError, "x has 3 items, but y has 2"),
        (lambda x: F.sequence_expand(x, x, 1), ValueError, "no level 1"),
        (lambda x: F.sequence_concat([x, x[:1]]), ValueError, "2 and 1 sequences"),
        (lambda x: F.sequence_concat([x, x * 0.5]), ValueError, "must be alike"),
        (lambda x: F.sequence_conv(x, 8), TypeError, "creates no parameters"),
        (lambda x: F.sequence_conv(x, FILTER), ValueError, r"not \[-1\] and \[9, 2\]"),
        (lambda x: F.sequence_pad(x, 0, maxlen=1), ValueError, "a sequence has 2 rows"),
        (lambda x: F.sequence_softmax(x), ValueError, "must be floats"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(Ragged.from_list([[1, 2], [3]]))
