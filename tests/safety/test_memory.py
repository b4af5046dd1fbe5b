"""Nothing piles up, and nothing is kept alive."""

import gc
import sys
import weakref

import jax
import pytest
from training_run import Run

import tracer
from tracer import nn


def in_use():
    gc.collect()
    return sys.getallocatedblocks(), len(jax.live_arrays())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "steps"), [("whole", 20_000), ("deferred", 2000), ("eager", 2000)]
)
def test_memory_is_flat_over_many_steps(mode, steps):
    run = Run(mode)
    batch = tracer.to_tensor([1, 5, 7, 9]), tracer.to_tensor([0, 1, 2, 0])

    def train(count):
        for i in range(count):
            loss = run.step(*batch) if i % 10 else run.train()
        return loss.item()

    train(200)
    blocks, arrays = in_use()
    train(steps)
    assert in_use()[0] - blocks < 500
    assert in_use()[1] <= arrays


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize("defer", [False, True], ids=["whole", "deferred"])
@pytest.mark.parametrize("route", ["argument", "container", "own class"])
def test_a_dropped_model_is_freed_though_a_static_function_saw_it(route, defer):
    holder = {}

    def train(model, opt, x):
        loss = model(x).sum()
        loss.backward()
        opt.step()
        return loss.numpy() if defer else loss

    class Model(nn.Linear):
        step = tracer.to_static(train)

    through_holder = tracer.to_static(lambda x: train(holder["model"], holder["opt"], x))
    calls = {
        "argument": lambda x: Model.step(holder["model"], holder["opt"], x),
        "container": through_holder,
        "own class": lambda x: holder["model"].step(holder["opt"], x),
    }
    holder["model"] = Model(97, 89)
    holder["opt"] = tracer.optimizer.Adam(parameters=holder["model"].parameters())
    for _ in range(3):
        calls[route](tracer.ones([97]))
    watched = [weakref.ref(x) for x in (*holder.values(), holder["model"].weight)]
    holder.clear()
    gc.collect()
    assert [ref() for ref in watched] == [None] * 3
    assert not [x for x in jax.live_arrays() if x.shape == (97, 89)]
