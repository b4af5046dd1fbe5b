"""A loop whose tensors grow is one Program, for any length of its input, and can be saved."""

import numpy as np
import pytest
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.jit import CaptureError
from tracer.static import InputSpec

END = 0


class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(7, 8), nn.Embedding(64, 8)
        self.layers = nn.LayerList([nn.Linear(8, 24) for _ in range(2)])
        self.out = nn.Linear(8, 7)

    def forward(self, ids, cache=None):
        past = 0 if cache is None else cache[0][0].shape[1]
        x = self.words(ids) + self.places(tracer.arange(past, past + ids.shape[1]))
        kept = []
        for i, layer in enumerate(self.layers):
            q, k, v = layer(x).chunk(3, -1)
            if cache is not None:
                k, v = tracer.concat([cache[i][0], k], 1), tracer.concat([cache[i][1], v], 1)
            kept.append((k, v))
            mask = tracer.triu(tracer.full([q.shape[1], k.shape[1]], -1e9), past + 1)
            x = x + F.softmax(q @ k.transpose([0, 2, 1]) + mask) @ v
        return self.out(x[:, -1] * 5), kept


def break_last(model, tokens):
    x, cache = tokens, None
    for _ in range(12):
        logits, cache = model(x, cache)
        x = logits.argmax(-1, keepdim=True)
        tokens = tracer.concat([tokens, x], 1)
        if (x == END).all():
            break
    return tokens


def break_first(model, tokens):
    x, cache = tokens, None
    while tokens.shape[1] < 20:
        logits, cache = model(x, cache)
        token = logits.argmax(-1, keepdim=True)
        if token.item() == END:
            break
        tokens, x = tracer.concat([tokens, token], 1), token
    return tokens


def no_cache(model, tokens):
    count = 0
    while True:
        token = model(tokens[:, -6:])[0].argmax(-1, keepdim=True)
        tokens = tracer.concat([tokens, token], 1)
        count += 1
        if count >= 10 or token == END:
            return tokens


def no_break(model, tokens):
    for _ in range(40):
        tokens = tracer.concat([tokens, model(tokens)[0].argmax(-1, keepdim=True)], 1)
    return tokens


def sampling(model, tokens):
    x, cache = tokens, None
    for _ in range(12):
        logits, cache = model(x, cache)
        x = tracer.multinomial(F.softmax(logits / 9))
        tokens = tracer.concat([tokens, x], 1)
        if x == END:
            break
    return tokens


def cropped(model, tokens):
    for _ in range(12):
        recent = tokens if tokens.shape[1] <= 8 else tokens[:, -8:]
        token = model(recent)[0].argmax(-1, keepdim=True)
        if token == END:
            break
        tokens = tracer.concat([tokens, token], 1)
    return tokens


def countdown(model, tokens):
    left = 12
    while left > 0:
        token = model(tokens)[0].argmax(-1, keepdim=True)
        tokens = tracer.concat([tokens, token], 1)
        left -= 1
        if token == END:
            break
    return tokens


LOOPS = [break_last, break_first, no_cache, no_break, sampling]


@pytest.fixture
def model():
    tracer.seed(3)
    made = Decoder().eval()
    made.words.weight.set_value(tracer.randn([7, 8]))
    return made


def prompt(length):
    return tracer.to_tensor(np.random.default_rng(length).integers(1, 7, (1, length)))


def seeded(function, length):
    tracer.seed(length)
    with tracer.no_grad():
        return function(prompt(length)).tolist()


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize("loop", LOOPS)
def test_ten_prompt_lengths_take_a_few_compiles(loop, model):
    static = tracer.to_static(lambda x: loop(model, x), full_graph=True)
    lengths = range(3, 13)
    expected = [seeded(lambda x: loop(model, x), n) for n in lengths]
    with compiles() as seen:
        assert [seeded(static, n) for n in lengths] == expected
    assert len(seen) <= 4
    assert "rerun" not in [event.kind for event in static.explain().events]
    assert loop is no_break or len({len(x[0]) - n for x, n in zip(expected, lengths)}) > 1


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize("loop", [break_first, no_cache, sampling, cropped, countdown])
def test_it_can_be_saved(loop, model, tmp_path):
    tracer.jit.save(lambda x: loop(model, x), tmp_path / "m", [InputSpec([1, None], "int64")])
    loaded = tracer.jit.load(tmp_path / "m")
    for n in (5, 1, 9, 25):
        assert seeded(loaded, n) == seeded(lambda x: loop(model, x), n)


@pytest.mark.slow
def test_gradients_flow_through_what_grew():
    def f(x, w):
        while x.shape[0] < 9:
            x = tracer.concat([x, tracer.tanh(x.mean(0, keepdim=True) @ w)])
            if x.sum() > 4:
                break
        return (x * tracer.arange(x.shape[0])[:, None]).sum()

    static = tracer.to_static(f, full_graph=True)
    for n in (2, 3, 5, 4):
        found = []
        for run in (f, static):
            tracer.seed(n)
            leaves = [tracer.randn([n, 3]), tracer.randn([3, 3])]
            for leaf in leaves:
                leaf.stop_gradient = False
            found.append(tracer.grad(run(*leaves), leaves))
        for a, b in zip(*found):
            np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_saved_loop_may_return_a_sliding_window(tmp_path):
    def f(x):
        window = x * 2
        for _ in range(6):
            window = tracer.concat([window, x[-1:]])[-4:]
            x = tracer.concat([x, x[-1:] + 1])
            if x[-1] > 3:
                return x, window
        return x, window

    tracer.jit.save(f, tmp_path / "m", [InputSpec([None])])
    loaded = tracer.jit.load(tmp_path / "m")
    for x in (tracer.ones([2]), -9 * tracer.ones([5])):
        assert [y.tolist() for y in loaded(x)] == [y.tolist() for y in f(x)]


def test_one_tensor_may_grow_while_another_is_used_up(tmp_path):
    def suppress(x):
        kept = x[:0]
        while x.shape[0] > 0:
            kept = tracer.concat([kept, x[:1]])
            x = x[x > x[0] + 1]
        return kept

    tracer.jit.save(suppress, tmp_path / "m", [InputSpec([None])])
    loaded = tracer.jit.load(tmp_path / "m")
    for n in (11, 1):
        assert loaded(tracer.arange(n, dtype="float32")).tolist() == list(range(0, n, 2))


def test_a_tensor_may_shrink_by_a_mask():
    def spaced(x):
        count = tracer.zeros([])
        while x.shape[0] > 0:
            count += 1
            x = x[x > x.min() + 0.5]
        return count

    static = tracer.to_static(spaced, full_graph=True)
    for n in (6, 9, 20):
        x = tracer.to_tensor(np.random.default_rng(n).normal(size=n).astype("float32"))
        assert static(x).item() == spaced(x).item()


def test_a_loop_with_no_bound_names_what_grows(tmp_path):
    def f(tokens):
        while tokens.sum() < 100:
            tokens = tracer.concat([tokens, tokens[-1:] + 1])
        return tokens

    with pytest.raises(
        CaptureError, match=r"`tokens` grows in a loop that has no bound(?s:.*)range"
    ):
        tracer.jit.save(f, tmp_path / "m", [InputSpec([None])])
    assert tracer.to_static(f)(tracer.ones([2])).tolist() == f(tracer.ones([2])).tolist()
