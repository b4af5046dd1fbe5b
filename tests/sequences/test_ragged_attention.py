"""Attention on Raggeds gives each sequence what dense attention gives it alone."""

import numpy as np
import pytest
from ragged_samples import assert_holds, leaf, pieces

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

LENGTHS, OTHER_LENGTHS = [3, 0, 3, 1], [1, 3, 3, 1]
attend = F.scaled_dot_product_attention


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("compile_step", [lambda f: f, tracer.to_static(full_graph=True)])
def test_a_decoder_layer_matches_a_loop_over_sequences(compile_step):
    tracer.seed(0)
    layer, weights = nn.TransformerDecoderLayer(4, 2, 8, dropout=0.0), tracer.randn([4])
    targets, memories = pieces(LENGTHS, (4,)), pieces(OTHER_LENGTHS, (4,), seed=1)

    def both_ways(target, memory):
        y = layer(target, memory)
        (y * weights).sum().backward()
        return y

    memory = leaf(memories)
    found = compile_step(both_ways)(Ragged.from_list(targets), memory)
    gradients = [p.grad.numpy() for p in layer.parameters()]
    layer.clear_gradients()

    for i in np.flatnonzero(LENGTHS):
        alone = tracer.to_tensor(memories[i][None], stop_gradient=False)
        assert_close(found[i], both_ways(tracer.to_tensor(targets[i][None]), alone)[0])
        assert_close(memory.grad[i], alone.grad[0])
    for gradient, p in zip(gradients, layer.parameters()):
        assert_close(gradient, p.grad)


def test_a_tensor_on_either_side_has_a_sequence_or_a_row_for_each_sequence():
    rows = pieces(LENGTHS, (2, 4))
    batch, dense = Ragged.from_list(rows), tracer.to_tensor(np.stack(pieces([2] * 4, (2, 4), 1)))

    queried, once = attend(dense, batch, batch), attend(dense[:, 0], batch, batch)
    keyed = attend(batch, dense, dense, is_causal=True, scale=0.3)

    assert_close(once, queried[:, 0])
    assert not queried[1].any()
    for i in np.flatnonzero(LENGTHS):
        assert_close(queried[i], attend(dense[i], batch[i], batch[i]))
        assert_close(keyed[i], attend(batch[i], dense[i], dense[i], is_causal=True, scale=0.3))


def test_two_levels_attend_within_the_inner_sequences():
    inner = Ragged.from_list(pieces(LENGTHS, (2, 4)))
    nested = Ragged.from_lengths(inner, [1, 3])

    assert attend(nested, nested, nested).lod == nested.lod
    assert_close(attend(nested, nested, nested).values, attend(inner, inner, inner).values)


def test_positions_count_from_the_start_of_each_sequence():
    assert_holds(Ragged.from_list(pieces(LENGTHS)).positions, [np.arange(n) for n in LENGTHS])


def test_a_saved_encoder_takes_other_batches(tmp_path):
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    layer.eval()
    spec = tracer.static.InputSpec([None, 4], lod_level=1)
    tracer.jit.save(layer, tmp_path / "encoder", [spec])

    batch = Ragged.from_list(pieces(LENGTHS, (4,)))

    assert_close(tracer.jit.load(tmp_path / "encoder")(batch).values, layer(batch).values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: attend(x, x, x, tracer.ones([3, 3])), "takes no mask"),
        (lambda x, y: attend(x, x, y), "must have the same lengths"),
        (lambda x, y: attend(x[:2], x, x), "have 2 and 4 sequences"),
        (lambda x, y: attend(x, x, tracer.ones([4, 2, 4])), "both Raggeds or both Tensors"),
        (lambda x, y: attend(x, y[..., :2], y), r"must be \[heads, size\], and agree"),
        (lambda x, y: nn.MultiHeadAttention(4, 2, need_weights=True)(x.sum(1)), "gives no weights"),
    ],
)
def test_what_a_ragged_cannot_honour_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*(Ragged.from_list(pieces(each, (2, 4))) for each in (LENGTHS, OTHER_LENGTHS)))
