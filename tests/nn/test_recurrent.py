"""Recurrent layers against a NumPy loop, and on a Ragged against the same batch padded."""

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn


def test_lstm_matches_a_loop_and_stops_at_each_length():
    tracer.seed(0)
    lstm, lengths = nn.LSTM(3, 4), [4, 0, 2]
    x = np.random.default_rng(0).normal(size=(3, 4, 3)).astype("float32")
    x[1:, 2:] = np.nan
    w_ih, w_hh, b_ih, b_hh = (p.numpy() for p in lstm.parameters())

    outputs, (hidden, cell) = lstm(tracer.to_tensor(x), sequence_length=tracer.to_tensor(lengths))
    outputs.sum().backward()

    expected = np.zeros((3, 4, 4))
    for row, length in enumerate(lengths):
        h = c = np.zeros(4)
        for time in range(length):
            gates = np.split(w_ih @ x[row, time] + b_ih + w_hh @ h + b_hh, 4)
            write, keep, _, read = (1 / (1 + np.exp(-gate)) for gate in gates)
            c = keep * c + write * np.tanh(gates[2])
            expected[row, time] = h = read * np.tanh(c)
        np.testing.assert_allclose(
            [hidden.numpy()[0, row], cell.numpy()[0, row]], [h, c], atol=1e-5
        )
    np.testing.assert_allclose(outputs.numpy(), expected, atol=1e-5)
    assert np.isfinite(lstm.weight_ih_l0.grad.numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "states"),
    [(lambda: nn.LSTM(3, 4, 1, "bidirect"), 2), (lambda: nn.GRU(3, 4, 2), 1)],
    ids=["lstm", "gru"],
)
def test_a_ragged_gives_what_padding_gives(make, states):
    tracer.seed(0)
    layer, lengths = make(), [3, 0, 5, 1]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=s).astype("float32") for s in [(4, 5, 3), *[(2, 4, 4)] * states]]

    def observe(ragged):
        x, *initial = leaves = [tracer.to_tensor(array, stop_gradient=False) for array in arrays]
        if ragged:
            outputs, final = layer(Ragged.from_padded(x, lengths), initial)
            outputs = outputs.to_padded(5)
        else:
            outputs, final = layer(x, initial, tracer.to_tensor(lengths))
        results = [outputs, *(final if states == 2 else [final])]
        loss = sum(result.exp().sum() for result in results)
        return [*results, *tracer.grad(loss, leaves + layer.parameters())]

    for found, expected in zip(observe(True), observe(False), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


def test_one_whole_program_serves_raggeds_of_any_lengths():
    embed, rnn, runs = nn.Embedding(9, 3), nn.SimpleRNN(3, 4), []

    def encode(tokens):
        outputs, hidden = rnn(embed(tokens))
        return F.sequence_pool(outputs, "last") - hidden[0], hidden

    static = tracer.to_static(encode, full_graph=True)
    for sequences in ([[1, 2], [3]], [[4], [5, 6, 7, 8, 0]], [[], []]):
        tokens = Ragged.from_list(sequences)
        difference, hidden = static(tokens)
        np.testing.assert_allclose(hidden.numpy(), encode(tokens)[1].numpy(), atol=1e-5)
        assert not difference.numpy().any()
        runs.append(str(static.program(tokens)))
    assert len(set(runs)) == 1


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.LSTM, nn.GRU])
def test_the_steps_lower_to_one_scan(kind):
    program = tracer.to_static(kind(3, 4)).program(tracer.zeros([2, 50, 3]))
    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]
    text = str(jax.make_jaxpr(program.to_jax())(*inputs))
    assert text.count(" scan[") == 1 and "length=50" in text
