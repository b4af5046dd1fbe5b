"""Everyday indices and probabilities are proven good on the host, so no step waits for them."""

import numpy as np
import pytest
from counting import as_on_an_accelerator, device_reads

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.core.tensor import Parameter

T = tracer.to_tensor
IDS = np.array([[3, 9, 4, 0], [7, 1, 0, 0]])
TABLE = T(np.arange(24, dtype="float32").reshape(12, 2) / 24)


def look_up(ids):
    return F.embedding(ids, TABLE)


def loss_of(labels, **options):
    return F.cross_entropy(tracer.zeros([*labels.shape, 10]), labels, **options)


def last_rows(ids):
    return look_up(ids)[tracer.arange(2), (ids != 0).sum(1) - 1]


def shifted_right(ids):
    shifted = tracer.zeros_like(ids)
    shifted[:, 1:] = ids[:, :-1]
    shifted[:, 0] = 11
    return look_up(shifted)


def positions_after_padding(ids):
    real = (ids != 0).astype("int64")
    return look_up(real.cumsum(1) * real + 1)


def masked_language_model(ids):
    chances = tracer.full(ids.shape, 0.15).masked_fill(ids == 0, 0.0)
    chosen = tracer.bernoulli(chances).astype("bool")
    return look_up(tracer.where(chosen, 11, ids)), loss_of(tracer.where(chosen, ids, -100))


def unpadded(ids):
    batch = Ragged.from_padded(ids, (ids != 0).sum(1))
    return look_up(batch.positions).to_padded(4)


PATTERNS = {
    "cumsum": positions_after_padding,
    "cumsum of ones": lambda ids: look_up(tracer.ones_like(ids).cumsum(1) - tracer.ones_like(ids)),
    "arange + 2": lambda ids: look_up(tracer.arange(ids.shape[1]) + 2),
    "zeros_like": lambda ids: look_up(tracer.zeros_like(ids)),
    "masked labels": lambda ids: loss_of(ids.masked_fill(ids == 0, -100)[:, 1:]),
    "labels ignored by 255": lambda ids: loss_of(tracer.where(ids > 0, ids, 255), ignore_index=255),
    "lengths - 1": last_rows,
    "%": lambda ids: look_up((ids * 31 + 7) % 12),
    "//": lambda ids: look_up(ids // (ids + 1)),
    "clip": lambda ids: look_up((ids[:, None] - ids[:, :, None]).clip(-5, 5) + 5),
    "a clipped float": lambda ids: look_up((ids * 1.5).astype("int64").clip(0, 11)),
    "concat": lambda ids: look_up(tracer.concat([tracer.full([2, 1], 11, "int64"), ids], 1)),
    "shifted right": shifted_right,
    "BCE": lambda ids: F.binary_cross_entropy(F.sigmoid(look_up(ids))[..., 0], (ids > 3).float()),
    "bernoulli": masked_language_model,
    "bernoulli_": lambda ids: tracer.empty([2]).bernoulli_(0.9),
    "from_padded": unpadded,
}
RAGGED_PATTERNS = {
    "positions": lambda batch: look_up(batch.positions + 2),
    "sequence_concat": lambda batch: look_up(F.sequence_concat([batch, batch + 1])),
    "lengths": lambda batch: look_up(batch.lengths - 1),
    "to_padded": lambda batch: look_up(batch.to_padded(6)),
}


def deferred(function):
    return tracer.to_static(lambda x: (np.random.rand(), function(x))[1])


@pytest.mark.parametrize("name", [*PATTERNS, *RAGGED_PATTERNS])
def test_an_everyday_pattern_needs_no_check_on_the_device(name):
    function = {**PATTERNS, **RAGGED_PATTERNS}[name]

    def batch():
        return T(IDS) if name in PATTERNS else Ragged.from_list([[3, 9, 4], [7, 1]])

    assert "check" not in [op.type for op in tracer.to_static(function).program(batch()).ops]
    for run in (function, deferred(function)):
        with as_on_an_accelerator(), device_reads() as reads:
            run(batch())
        assert not reads
    assert not [event for event in run.explain().events if event.kind == "break"]


@pytest.mark.parametrize("wrap", [lambda f: f, deferred, tracer.to_static])
def test_a_bad_derived_index_raises_and_changes_nothing(wrap):
    table = nn.Embedding(6, 2)
    optimizer = tracer.optimizer.SGD(0.1, parameters=table.parameters())

    @wrap
    def step(batch):
        F.sequence_pool(table(batch.positions + 1) + table(batch * 2), "sum").sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for _ in range(2):
        step(Ragged.from_list([[1, 2, 0, 1, 2]]))
        before = table.weight.numpy()
        for bad in ([[1] * 6], [[3]]):
            with pytest.raises(IndexError, match="id 6 is out of range"):
                step(Ragged.from_list(bad))
        np.testing.assert_array_equal(table.weight.numpy(), before)


@pytest.mark.parametrize("wrap", [lambda f: f, deferred, tracer.to_static])
def test_a_loose_range_falls_back_to_a_real_check(wrap):
    difference = wrap(lambda pair: look_up(pair[0] - pair[1]))
    for a, b in ([[5, 9], [1, 2]], [[1, 20], [0, 19]], [[5, 9], [1, 2]]):
        found = difference((T(a), T(b)))
        np.testing.assert_array_equal(found.numpy(), TABLE.numpy()[np.subtract(a, b)])
    with pytest.raises(IndexError, match="id -1 "):
        difference((T([1, 20]), T([2, 19])))


def test_a_changing_offset_is_checked_on_the_host():
    embed = tracer.to_static(lambda start: look_up(tracer.arange(2) + start))
    for start in range(11):
        with device_reads() as reads:
            found = embed(start)
        assert not reads
        np.testing.assert_array_equal(found.numpy(), TABLE.numpy()[start : start + 2])
    with pytest.raises(IndexError, match="id 12 "):
        embed(11)


def test_a_range_follows_state_from_step_to_step():
    layer = nn.Layer()
    layer.register_buffer("at", tracer.zeros([1], "int64"))

    @tracer.to_static
    def step():
        found = look_up(layer.at)
        layer.at.add_(4)
        return found

    with device_reads() as reads:
        for _ in range(3):
            step()
    assert len(reads) <= 1  # to move it into the step's Store
    with pytest.raises(IndexError, match="id 12 "):
        step()


@pytest.mark.parametrize("donate", [True, False])
@pytest.mark.parametrize("kind", [tracer.Tensor, Parameter])
def test_a_step_that_overwrites_a_probability_drops_its_range(kind, donate):
    chance = kind(tracer.full([2], 0.5))
    tracer.to_static(lambda: chance.set_value(chance + 1), donate=donate)()
    with pytest.raises(ValueError, match="probability"):
        tracer.bernoulli(chance)


def test_a_nan_probability_is_never_taken_for_a_number():
    chance = F.sigmoid(T([np.nan]))
    assert np.isnan(tracer.bernoulli(chance).item())
    assert np.isnan(F.binary_cross_entropy(chance, T([1.0])).item())
    with pytest.raises(ValueError, match="probability"):
        tracer.bernoulli(T([np.nan]))
