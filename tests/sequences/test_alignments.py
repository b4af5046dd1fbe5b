"""CTC, Viterbi decoding and a CRF, against sums and maxima over every path."""

import itertools

import numpy as np
import pytest
from ragged_samples import assert_holds, leaf, numeric_gradient, parameter, pieces

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.demo.compiles import CompileCounter
from tracer_ops.segment import ctc

FRAMES, LABELS = [4, 0, 3, 2, 2], [[1, 1], [], [2], [], [1, 1]]  # the last cannot be aligned
assert_close = np.testing.assert_allclose


def paths(x):
    return map(list, itertools.product(range(x.shape[1]), repeat=len(x)))


def ctc_by_paths(x, labels):
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    spelled = [y for y in paths(x) if [k for k, _ in itertools.groupby(y) if k] == labels]
    return -np.log(sum(p[range(len(x)), y].prod() for y in spelled)) if spelled else 0.0


def chain_score(x, transitions, tags):
    return x[range(len(x)), tags].sum() + transitions[tags[:-1], tags[1:]].sum()


@pytest.mark.slow
def test_ctc_adds_up_every_alignment(monkeypatch):
    monkeypatch.setattr(ctc, "_BLOCK", 3)
    arrays, labels = pieces(FRAMES), Ragged.from_list(LABELS)

    losses = nn.CTCLoss(reduction="none")(batch := leaf(arrays), labels)
    losses.sum().backward()

    assert_close(losses, list(map(ctc_by_paths, arrays, LABELS)), rtol=1e-5)
    gradients = numeric_gradient(lambda xs: sum(map(ctc_by_paths, xs, LABELS)), arrays)
    assert_holds(batch.grad, gradients, 1e-4)
    padded = batch.to_padded(pad_value=np.nan).transpose([1, 0, 2]), labels.to_padded(pad_value=-1)
    whole = tracer.to_static(F.ctc_loss, full_graph=True)
    assert_close(whole(*padded, batch.lengths, labels.lengths, reduction="none"), losses, rtol=1e-5)


def test_ctc_is_infinite_for_labels_that_cannot_occur_and_refuses_bad_ones():
    scores = Ragged.from_list([[[0.0, -np.inf]], [[0.0, 0.0]]])
    labels = Ragged.from_list([[1], [1]])

    assert_close(F.ctc_loss(scores, labels, reduction="none"), [np.inf, np.log(2)])
    assert_close(F.ctc_loss(scores, labels, zero_infinity=True), np.log(2) / 2)
    with pytest.raises(IndexError, match="label 2 is out of range"):
        F.ctc_loss(scores, labels + 1)
    with pytest.raises(ValueError, match="differ from the Ragged's own"):
        F.ctc_loss(scores, labels, tracer.to_tensor([1, 0]))


def test_viterbi_finds_the_best_path():
    arrays, transitions = pieces(FRAMES), parameter(3, 3)
    decoder = tracer.text.ViterbiDecoder(transitions, include_bos_eos_tag=False)

    scores, tags = tracer.to_static(lambda x: decoder(x), full_graph=True)(batch := leaf(arrays))

    best = [max((chain_score(x, transitions.numpy(), y), y) for y in paths(x)) for x in arrays]
    assert tags.to_list() == [path for _, path in best]
    assert_close(scores, [score for score, _ in best], rtol=1e-5)
    assert decoder(batch.to_padded(6), batch.lengths)[1].tolist() == tags.to_padded().tolist()


def crf_loss(emissions, tags, transitions):
    """The manual's."""
    pairs = transitions[F.sequence_slice(tags, 0, -1), F.sequence_slice(tags, 1)]
    gold = emissions.take_along_axis(tags[..., None], 1).sum() + pairs.sum()
    alpha, lengths = F.sequence_first_step(emissions), emissions.lengths[:, None]
    for t in range(1, lengths.max()):
        row = F.sequence_first_step(F.sequence_slice(emissions, t, 1))
        reached = (alpha[:, :, None] + transitions).logsumexp(1) + row
        alpha = tracer.where(t < lengths, reached, alpha)
    return tracer.where(lengths > 0, alpha.logsumexp(1, keepdim=True), 0).sum() - gold


def test_a_crf_runs_whole_with_one_compile_for_any_longest_length():
    transitions, whole = parameter(2, 2), tracer.to_static(crf_loss, full_graph=True)

    def by_paths(arrays):
        *emissions, table = arrays
        totals = [
            np.logaddexp.reduce([chain_score(x, table, y) for y in paths(x)]) for x in emissions
        ]
        return sum(totals) - sum(chain_score(x, table, y) for x, y in zip(emissions, tags))

    for lengths, most_compiles in (([2, 1, 3], 99), ([0, 6, 2], 0)):
        arrays, tags = pieces(lengths, (2,)), [[i % 2 for i in range(n)] for n in lengths]
        transitions.clear_gradient(False)
        with CompileCounter() as compiles:
            loss = whole(batch := leaf(arrays), Ragged.from_list(tags), transitions)
            loss.backward()

        assert compiles.count <= most_compiles
        assert_close(loss, by_paths([*arrays, transitions.numpy()]), rtol=1e-5)
        *gradients, d_table = numeric_gradient(by_paths, [*arrays, transitions.numpy()])
        assert_holds(batch.grad, gradients, 1e-4)
        assert_close(transitions.grad, d_table, atol=1e-4)
