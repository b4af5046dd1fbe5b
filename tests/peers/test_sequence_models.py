"""CTC, Viterbi decoding and attention on Raggeds against Paddle."""

from functools import partial

import numpy as np
import paddle
import pytest

import tracer
from tracer import Ragged

assert_close = partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    "options", [{}, {"reduction": "sum", "blank": 5}, {"reduction": "none", "norm_by_times": True}]
)
def test_ctc_loss(options):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(150, 4, 6)).astype("float32")
    others = rng.integers(1, 5, (4, 30), "int32"), [150, 70, 20, 64], [30, 1, 25, 12]
    found = []
    for framework in (paddle, tracer):
        x = framework.to_tensor(scores, stop_gradient=False)
        loss = framework.nn.functional.ctc_loss(x, *map(framework.to_tensor, others), **options)
        loss.sum().backward()
        found.append((loss.numpy(), x.grad.numpy()))
    for expected, ours in zip(*found):
        assert_close(ours, expected)


@pytest.mark.parametrize("with_ends", [False, True])
def test_viterbi_decode(with_ends):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in ((20, 12, 5), (5, 5))]
    arrays.append(rng.integers(1, 11, 20))
    expected, ours = (
        f.text.viterbi_decode(*map(f.to_tensor, arrays), with_ends) for f in (paddle, tracer)
    )
    assert_close(ours[0].numpy(), expected[0].numpy())
    assert ours[1].tolist() == expected[1].tolist()


def test_a_causal_encoder_gives_each_sequence_what_paddle_gives_it_alone():
    theirs, ours = (f.nn.TransformerEncoderLayer(8, 2, 16, 0.0) for f in (paddle, tracer))
    ours.set_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    arrays = [np.random.default_rng(n).normal(size=(n, 8)).astype("float32") for n in (5, 1, 40)]

    found = ours(Ragged.from_list(arrays), is_causal=True)
    found.sin().sum().backward()

    for x, y in zip(arrays, found):
        expected = theirs(paddle.to_tensor(x[None]), paddle.to_tensor(np.tri(len(x), dtype=bool)))
        expected.sin().sum().backward()
        assert_close(y.numpy(), expected[0].numpy())
    gradients = {name: p.grad.numpy() for name, p in theirs.named_parameters()}
    for name, p in ours.named_parameters():
        assert_close(p.grad.numpy(), gradients[name])


def test_a_transformer_on_raggeds_matches_paddles_with_a_causal_mask():
    theirs, ours = (f.nn.Transformer(8, 2, 1, 1, 16, 0.0) for f in (paddle, tracer))
    ours.set_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    arrays = [np.random.default_rng(n).normal(size=(n, 8)).astype("float32") for n in (5, 2, 3)]

    found = ours(Ragged.from_list(arrays[:2]), Ragged.from_list(arrays[1:]), tgt_is_causal=True)

    for source, target, y in zip(arrays, arrays[1:], found):
        mask = theirs.generate_square_subsequent_mask(len(target))
        expected = theirs(*(paddle.to_tensor(x[None]) for x in (source, target)), tgt_mask=mask)
        assert_close(y.numpy(), expected[0].numpy())
