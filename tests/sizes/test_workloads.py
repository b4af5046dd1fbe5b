"""Training on data whose sizes change costs a few compiles, and gives the exact sizes' losses."""

import counting
import numpy as np
import pytest
import workloads
from workloads import batches, train_step

import tracer
from tracer import nn

MOST_COMPILES = {
    "Text": 6,
    "MaskedTokens": 3,
    "Graphs": 5,
    "Clicks": 6,
    "Images": 4,
    "Recurrent": 3,
}


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize("name", MOST_COMPILES)
def test_a_run_compiles_a_few_times_never_waits_and_gives_the_exact_losses(name):
    model = getattr(workloads, name)
    step = train_step(model)
    with counting.compiles() as compiles:
        losses = [step(*batch).item() for batch in batches(model, 150)]

    assert len(compiles) <= MOST_COMPILES[name]
    assert all(op.type != "check" for entry in step._cache.entries for op in entry.program.ops)
    exact = train_step(model, dynamic=False)
    np.testing.assert_allclose(losses[:2], [exact(*x).item() for x in batches(model, 2)], 1e-4)


def test_decoding_on_a_growing_cache_gives_causal_attention_in_a_few_compiles():
    tracer.seed(0)
    attention, places = nn.MultiHeadAttention(8, 2), nn.Embedding(100, 8)
    tokens = np.random.default_rng(0).normal(size=(2, 100, 8)).astype("float32")

    @tracer.to_static(full_graph=True)
    def step(x, cache):
        x = x + places.weight[cache.k.shape[2]]
        return attention(x, x, x, cache=cache)

    with tracer.no_grad():
        x = tracer.to_tensor(tokens) + places.weight
        expected = attention(x, attn_mask=tracer.to_tensor(np.tri(100, dtype=bool))).numpy()
        cache = attention.gen_cache(x)
        with counting.compiles() as compiles:
            for i in range(100):
                y, cache = step(tracer.to_tensor(tokens[:, i : i + 1]), cache)
                np.testing.assert_allclose(y.numpy()[:, 0], expected[:, i], atol=1e-5)

    assert len(compiles) <= 7
    assert cache.k.shape == [2, 2, 100, 4]
