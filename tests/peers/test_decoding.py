"""Beam search, and a user's own cells and decoders, give Paddle's sequences and states."""

import numpy as np
import paddle
import pytest
from oracle import assert_same

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")


def assert_agree(program):
    expected = paddle.utils.flatten(program(paddle, lambda function: function))
    for wrap in (lambda function: function, tracer.to_static):
        for ours, theirs in zip(tracer.utils.flatten(program(tracer, wrap)), expected, strict=True):
            assert_same(ours, theirs, 1e-4)


@pytest.mark.parametrize(("limit", "time_major"), [(2, True), (12, False)])
def test_beam_search(limit, time_major):
    def program(fw, wrap):
        rng = np.random.default_rng(3)
        cell, table, head = fw.nn.LSTMCell(4, 5), fw.nn.Embedding(6, 4), fw.nn.Linear(5, 6)
        for p in fw.nn.LayerList([cell, table, head]).parameters():
            p.set_value(rng.normal(size=p.shape).astype("float32"))
        decoder = fw.nn.BeamSearchDecoder(cell, 0, 1, 3, table, head)

        def decode(h):
            inits = (h, cell.get_initial_states(h, init_value=0.5)[1])
            found = fw.nn.dynamic_decode(decoder, inits, limit, time_major, return_length=True)
            return found, decoder.tile_beam_merge_with_batch(h, 2)

        return wrap(decode)(fw.to_tensor(rng.normal(size=(4, 5)).astype("float32")))

    assert_agree(program)


@pytest.mark.parametrize("impute", [False, True])
def test_a_decoder_of_ones_own(impute):
    def program(fw, wrap):
        class Doubling(fw.nn.decode.Decoder):
            def initialize(self, inits):
                return inits, inits, inits[:, 0] > 99

            def step(self, time, inputs, states, limit):
                return inputs + time.astype("float32"), states * 2, states, states[:, 0] > limit

        def decode(x):
            return fw.nn.dynamic_decode(
                Doubling(), x, 5, False, impute, return_length=True, limit=6
            )

        return wrap(decode)(fw.to_tensor([[1.0, 2.0], [4.0, 0.0]]))

    assert_agree(program)


def test_a_cell_of_ones_own_with_nested_inputs_and_keywords():
    def program(fw, wrap):
        class Leaky(fw.nn.RNNCellBase):
            state_shape = ([2], [-1, 1])

            def forward(self, inputs, states, keep):
                total = keep * states[0] + inputs[0] * inputs[1]
                return {"total": total}, (total, states[1] + 1)

        rnn, x = fw.nn.RNN(Leaky(), True), fw.arange(12.0).reshape([2, 3, 2])
        return wrap(lambda x: rnn((x, x + 1), keep=0.5))(x)

    assert_agree(program)
