"""Attention on Raggeds gives each sequence what dense attention gives it alone."""

import jax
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
def test_a_causal_decoder_layer_matches_a_loop_over_sequences(compile_step):
    tracer.seed(0)
    layer, weights = nn.TransformerDecoderLayer(4, 2, 8, dropout=0.0), tracer.randn([4])
    targets, memories = pieces(LENGTHS, (4,)), pieces(OTHER_LENGTHS, (4,), seed=1)

    def both_ways(target, memory, mask=None):
        y = layer(target, memory, mask, tgt_is_causal=mask is None)
        (y * weights).sum().backward()
        return y

    memory = leaf(memories)
    found = compile_step(both_ways)(Ragged.from_list(targets), memory)
    gradients = [p.grad.numpy() for p in layer.parameters()]
    layer.clear_gradients()

    for i in np.flatnonzero(LENGTHS):
        alone = tracer.to_tensor(memories[i][None], stop_gradient=False)
        mask = tracer.to_tensor(np.tri(LENGTHS[i], dtype=bool))
        assert_close(found[i], both_ways(tracer.to_tensor(targets[i][None]), alone, mask)[0])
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


def test_a_layer_takes_one_query_for_each_sequence():
    layer, queries = nn.MultiHeadAttention(4, 2), tracer.randn([4, 4])
    batch = Ragged.from_list(pieces(LENGTHS, (4,)))

    found = layer(queries, batch, batch)

    for i in (0, 2):
        assert_close(found[i], layer(queries[i][None, None], batch[i][None], batch[i][None])[0, 0])


def test_causal_decoding_from_a_cache_over_a_ragged_memory_matches_one_pass():
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 1).eval()
    memory, target = Ragged.from_list(pieces(OTHER_LENGTHS, (4,))), tracer.randn([4, 4, 4])

    @tracer.to_static(full_graph=True)
    def both(target, memory):
        _, cache = decoder(
            target[:, :2], memory, cache=decoder.gen_cache(memory), tgt_is_causal=True
        )
        rest, _ = decoder(target[:, 2:], memory, cache=cache, tgt_is_causal=True)
        return rest, decoder(target, memory, tgt_is_causal=True)[:, 2:]

    with tracer.no_grad():
        assert_close(*both(target, memory))


@pytest.mark.slow
def test_a_whole_step_under_amp_drops_what_eager_float32_drops():
    layer, rows = nn.MultiHeadAttention(4, 2, dropout=0.3), pieces(LENGTHS, (4,))

    def gradient(wrap, amp):
        def both_ways(x):
            with tracer.amp.auto_cast(amp, dtype="bfloat16"):
                y = layer(x, is_causal=True)
            y.astype("float32").square().sum().backward()
            return y

        tracer.seed(3)
        assert wrap(both_ways)(x := leaf(rows)).dtype == (
            tracer.bfloat16 if amp else tracer.float32
        )
        return x.grad.values.numpy()

    exact = gradient(lambda f: f, False)
    found = gradient(tracer.to_static(full_graph=True), True)

    assert np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)


def test_two_levels_attend_within_the_inner_sequences():
    inner = Ragged.from_list(pieces(LENGTHS, (2, 4)))
    nested = Ragged.from_lengths(inner, [1, 3])

    assert attend(nested, nested, nested).lod == nested.lod
    assert_close(attend(nested, nested, nested).values, attend(inner, inner, inner).values)


def test_positions_count_from_the_start_of_each_sequence():
    assert_holds(Ragged.from_list(pieces(LENGTHS)).positions, [np.arange(n) for n in LENGTHS])


class CausalEncoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1)

    def forward(self, x):
        return self.encoder(x, is_causal=True)


@pytest.mark.slow
def test_a_saved_or_exported_encoder_takes_other_batches(tmp_path):
    layer = CausalEncoder().eval()
    spec = tracer.static.InputSpec([None, 4], lod_level=1)
    tracer.jit.save(layer, tmp_path / "encoder", [spec])
    tracer.jit.export(layer, tmp_path / "exported", [spec])
    exported = jax.export.deserialize(bytearray((tmp_path / "exported").read_bytes()))

    batch = Ragged.from_list(pieces(LENGTHS, (4,)))

    assert_close(tracer.jit.load(tmp_path / "encoder")(batch).values, layer(batch).values)
    rows, _ = exported.call((batch.values.numpy(), np.int32(batch.lod[0])))
    assert_close(rows, layer(batch).values)
    assert_close(layer(batch[:1])[0][:2], layer(F.sequence_slice(batch[:1], 0, 2))[0])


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
