"""Ordinary functions on a Ragged act as they do on its values, and never see its spare rows."""

import numpy as np
import pytest
from ragged_samples import assert_holds, leaf, parameter, pieces

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

LENGTHS = [2, 0, 4, 1]


def with_spare(batch, value, capacity=512):
    """The same batch at another capacity, with `value` in its spare rows."""
    rows = np.full((capacity, *batch.shape[1:]), value, batch.dtype)
    rows[: len(batch.values)] = batch.values.numpy()
    return Ragged._from_parts((tracer.to_tensor(rows), *batch._parts()[1:]))


def classes(x):
    return x.detach().argmax(axis=1)


# Each takes rows of width 3 and a weight [3, 3].
LIKE_VALUES = {
    "log": lambda x, w: tracer.log(x * x * (w[0] * w[0])),
    "divide": lambda x, w: w[0] / x + x / (x * x + w[1] ** 2),
    "linear": lambda x, w: F.gelu(F.linear(x, w, w[0])).tanh() @ w,
    "norms": lambda x, w: F.normalize(F.layer_norm(x, 3, w[0], w[1])),
    "features": lambda x, w: F.softmax(tracer.concat([x, x * w[0]], axis=-1))[..., 1:5],
    "shapes": lambda x, w: (x.unsqueeze(-1) * w).transpose([0, 2, 1]).reshape([-1, 9]),
    "split": lambda x, w: tracer.stack(tracer.split(x * w[0], 3, axis=1), axis=1).flatten(1),
    "per row": lambda x, w: (x * w[0]).sum(-1) + x.max(axis=1) + x.norm(axis=1),
    "where": lambda x, w: tracer.where(x > 0, x * w[0], -x).clip(0.1, 1),
    "all rows": lambda x, w: (x * w[0]).mean() + x.sum() + x.max() * x.min() + x.mean(axis=0),
    "spread": lambda x, w: (x * w[0]).std() + x.var(axis=0),
    "cross entropy": lambda x, w: F.cross_entropy(x @ w, classes(x)),
    "weighted": lambda x, w: F.cross_entropy(x @ w, classes(x), w[0].detach().abs(), 1),
    "soft labels": lambda x, w: F.cross_entropy(x @ w, F.softmax(x), soft_label=True),
    "nll": lambda x, w: F.nll_loss(F.log_softmax(x @ w), classes(x), reduction="none"),
    "distances": lambda x, w: F.mse_loss(x @ w, x) + F.l1_loss(x * w[0], x, "sum"),
    "binary": lambda x, w: F.binary_cross_entropy(F.sigmoid(x @ w), (x > 0).astype("float32")),
    "divergence": lambda x, w: F.kl_div(F.log_softmax(x @ w), F.softmax(x), "batchmean"),
    "batch norm": lambda x, w: F.batch_norm(
        x, tracer.zeros([3]), tracer.ones([3]), w[0], w[1], True
    ),
}


@pytest.mark.exhaustive(drawn=4)
@pytest.mark.parametrize("name", LIKE_VALUES)
def test_values_and_gradients_are_those_of_the_live_rows(name):
    batch, weight = Ragged.from_list(pieces(LENGTHS)), parameter(3, 3)

    @tracer.to_static(full_graph=True)
    def with_gradients(x):
        x, w = x.detach(), weight.detach()
        x.stop_gradient = w.stop_gradient = False
        result = LIKE_VALUES[name](x, w)
        tracer.sin(result).sum().backward()
        return result, x.grad, w.grad

    expected = with_gradients(batch.values)
    for spare in (0, np.nan, np.inf):
        for found, wanted in zip(with_gradients(with_spare(batch, spare)), expected):
            found = found.values if isinstance(found, Ragged) else found
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["log", "divide", "norms", "cross entropy", "batch norm"])
def test_an_all_empty_batch_gives_weights_a_zero_gradient(name):
    weight = tracer.to_tensor(np.zeros((3, 3), "float32"), stop_gradient=False)

    result = LIKE_VALUES[name](with_spare(Ragged.from_list(pieces([0] * 4)), np.nan), weight).sum()
    result.backward()

    assert result.item() == 0
    np.testing.assert_array_equal(weight.grad.numpy(), 0)


def test_batch_norm_keeps_running_statistics_of_live_rows_only():
    arrays, layer = pieces(LENGTHS), nn.BatchNorm1D(3, momentum=0.0)

    layer(Ragged.from_list(arrays))
    layer(Ragged.from_list(pieces([0] * 4)))

    np.testing.assert_allclose(layer._mean.numpy(), np.concatenate(arrays).mean(0), atol=1e-5)
    np.testing.assert_allclose(layer._variance.numpy(), np.concatenate(arrays).var(0), atol=1e-5)


def test_dropout_draws_do_not_depend_on_the_capacity():
    batch, results = Ragged.from_list(pieces(LENGTHS)), []
    for capacity in (512, 8):
        tracer.seed(0)
        results.append(F.dropout(with_spare(batch, 0, capacity)).to_list())
    assert results[0] == results[1] != batch.to_list()


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_only_live_ids_are_range_checked(wrap):
    table = tracer.to_tensor([[1.0], [2.0]])
    look_up = wrap(lambda ids: F.sequence_pool(F.embedding(ids - 5, table), "sum"))

    assert look_up(Ragged.from_list([[5, 6], [6]])).tolist() == [[3], [2]]
    assert look_up(Ragged.from_list([[], []])).tolist() == [[0], [0]]
    with pytest.raises(IndexError, match="out of range"):
        look_up(Ragged.from_list([[5], [7]])).numpy()


def test_attention_pooling_is_three_lines():
    arrays, query = pieces(LENGTHS), parameter(4, 3)
    x = leaf(arrays)

    scores = (x * query).sum(axis=-1, keepdim=True)
    weights = F.sequence_softmax(scores)
    pooled = F.sequence_pool(x * weights, "sum")

    for rows, asked, found in zip(arrays, query.numpy(), pooled.numpy()):
        attention = np.exp(rows @ asked)
        np.testing.assert_allclose(found, attention @ rows / (attention.sum() or 1), atol=1e-5)


def test_a_weight_is_never_taken_for_one_row_per_sequence():
    arrays, square = pieces([2, 0, 1]), parameter(3, 3)
    batch, weight = Ragged.from_list(arrays), square.numpy()

    assert_holds(F.linear(batch, square), [x @ weight for x in arrays])
    assert_holds(batch * square[0], [x * weight[0] for x in arrays])
    assert_holds(weight * batch, [x * row for x, row in zip(arrays, weight)])


def test_raggeds_may_differ_in_capacity_but_not_in_lengths():
    arrays = pieces(LENGTHS)
    batch, other = Ragged.from_list(arrays), Ragged.from_list(pieces([2, 1, 3, 1]))
    small, add = with_spare(batch, np.nan, 8), tracer.to_static(tracer.add, full_graph=True)

    assert_holds((batch + small) + add(small, Ragged.from_list(arrays)), [4 * x for x in arrays])
    with pytest.raises(ValueError, match="sequence 1 has 0 rows in one and 1 in the other"):
        batch + other
    with pytest.raises(ValueError, match="same lengths"):
        add(small, other).to_list()
    with pytest.raises(ValueError, match="4 and 2 sequences"):
        batch + batch[:2]


def test_any_and_all_see_live_rows_only():
    batch = Ragged.from_list([[1, 2], [3]])
    assert (batch > 0).all() and not (batch == 0).any()
    assert (batch.min().item(), (-batch).max().item(), batch.prod().item()) == (1, -1, 6)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + tracer.ones([512, 3]),
        lambda x: x + x.values,
        lambda x: x * x.sum(axis=1),
        lambda x: x.sum(axis=1, keepdim=True) * x.sum(axis=1),
        lambda x: F.softmax(x, axis=0),
        lambda x: F.softmax(x.sum(axis=1)),
        lambda x: tracer.cumsum(x, axis=0),
        lambda x: tracer.cumsum(x),
        lambda x: tracer.sort(x, axis=0),
        lambda x: tracer.flip(x, [0]),
        lambda x: x.argmax(),
        lambda x: tracer.concat([x, x]),
        lambda x: x.transpose([1, 0]),
        lambda x: x.reshape([-1]),
        lambda x: x.unsqueeze(0),
        lambda x: tracer.matmul(x, x, transpose_y=True),
        lambda x: tracer.matmul(x, x, transpose_x=True),
        lambda x: F.embedding(tracer.to_tensor([0]), x),
    ],
)
def test_whatever_would_mix_rows_is_refused(call):
    with pytest.raises((TypeError, ValueError), match="Ragged"):
        call(Ragged.from_list(pieces(LENGTHS)))
