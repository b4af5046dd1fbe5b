"""What a warm call does, counted."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from counting import compiles, frames, xla_calls

import tracer
import tracer.nn.functional as F
from tracer import nn


def warmed(f, *args):
    for _ in range(3):
        f(*args)
    return f


@pytest.mark.usefixtures("on_xla")
def test_the_call_counter_sees_every_eager_op():
    f, x = lambda x: tracer.tanh(tracer.exp(x)), tracer.ones([2])
    assert xla_calls(warmed(f, x), x) == ["exp", "tanh"]


@tracer.no_grad()
def test_a_warm_call_runs_few_frames_whatever_the_depth():
    x, counts = tracer.ones([2, 4]), []
    for depth in (2, 60):
        model = warmed(tracer.to_static(nn.Sequential(*[nn.Linear(4, 4) for _ in range(depth)])), x)
        modules = len(sys.modules)
        with compiles() as compiled, jax.transfer_guard("disallow_explicit"):
            counts.append(len(frames(model, x)))
        assert not compiled and len(sys.modules) == modules
        assert len(xla_calls(model, x)) == 1
    assert counts[0] == counts[1] <= 12


def training(defer=False):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout(), nn.Linear(8, 3))
    opt = tracer.optimizer.Adam(parameters=model.parameters())

    def step(x, labels):
        if defer:
            np.random.rand()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return model, opt, step, (tracer.randn([5, 4]), tracer.to_tensor([0, 1, 2, 0, 1]))


@pytest.mark.parametrize("defer", [False, True], ids=["whole", "deferred"])
def test_a_train_step_is_one_xla_call(defer):
    model, _, step, batch = training(defer)
    step = warmed(tracer.to_static(step), *batch)
    before = {name: x.numpy() for name, x in model.state_dict().items()}
    assert len(xla_calls(step, *batch)) == 1
    moved = {name for name, x in model.state_dict().items() if (x.numpy() != before[name]).any()}
    assert moved >= {"0.weight", "1._mean", "1._variance", "3.bias"}


@pytest.mark.parametrize("donate", [True, False])
def test_a_step_reuses_the_memory_of_its_state_unless_told_not_to(donate):
    layer = nn.Linear(100, 100)
    opt = tracer.optimizer.SGD(parameters=layer.parameters())

    @tracer.to_static(donate=donate)
    def step(x):
        layer(x).sum().backward()
        opt.step()
        opt.clear_grad()

    x = tracer.ones([1, 100])
    warmed(step, x)
    old = layer.weight._peek()  # any public read would stop the donation
    step(x)
    assert old.is_deleted() is donate


@pytest.mark.usefixtures("on_xla")
def test_an_eager_optimizer_step_is_one_xla_call():
    model, opt, _, (x, _) = training()
    model(x).sum().backward()
    assert len(xla_calls(warmed(opt.step))) == 1


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_static_layer_is_one_tape_node_with_one_call_each_way(accumulate):
    model, x = (
        tracer.to_static(nn.Sequential(*[nn.Linear(4, 4) for _ in range(5)])),
        tracer.ones([4]),
    )

    def forward_and_back():
        if not accumulate:
            model.clear_gradients()
        model(x).backward(x)

    assert len(xla_calls(warmed(forward_and_back))) == 2
    node, _ = model(x)._edge
    assert {id(parent) for parent in node.parents} == {id(p) for p in model.parameters()}


def test_a_retrace_that_gives_the_same_program_compiles_nothing():
    f, x = tracer.to_static(lambda x, label: tracer.sin(x) * 3), tracer.ones([7])
    warmed(f, x, "a")
    with compiles() as compiled:
        f(x, "b")
    assert [event.kind for event in f.explain().events] == ["trace", "recompile"]
    assert compiled == []


CACHED_RUN = """
import collections, jax, tracer
from tracer import nn

events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.LayerNorm(3))
opt = tracer.optimizer.Adam(parameters=model.parameters())

@tracer.to_static(full_graph=True)
def step(x):
    a, b, c = x, x + 1, x + 2
    while a.sum() < 10:
        a, b, c = a + 1, model(b), c * 2
    if c.sum() > 0:
        b, c = b * c, b
    (b + c).sum().backward()
    opt.step()

step(tracer.to_tensor([1.0, 2.0, 3.0]))
print(events["cache_hits"], events["cache_misses"])
"""


@pytest.mark.slow
def test_another_process_hits_the_persistent_compilation_cache(tmp_path):
    (tmp_path / "run.py").write_text(CACHED_RUN)

    def hits_and_misses(hash_seed):
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "PYTHONHASHSEED": hash_seed,
        }
        output = subprocess.check_output(
            [sys.executable, tmp_path / "run.py"], env=os.environ | settings
        )
        return tuple(map(int, output.split()))

    _, misses = hits_and_misses("1")
    assert misses > 0
    assert hits_and_misses("2") == (misses, 0)


def test_a_weight_that_is_used_between_steps_leaves_the_store():
    model, _, step, batch = training()
    warmed(tracer.to_static(step), *batch)
    weight = model[0].weight
    assert not isinstance(weight._data, jax.Array)
    for _ in range(2):
        weight + 1
    assert isinstance(weight._data, jax.Array)
