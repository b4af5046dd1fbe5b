"""Modes and recording belong to a thread. A static model can be shared, and read as it trains."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from training_run import Run

import tracer
from tracer import nn
from tracer.core.tensor import Parameter
from tracer.storage import tensor_file


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_grad_mode_and_amp_are_per_thread():
    layer, x = nn.Linear(2, 2), tracer.ones([2])
    with tracer.no_grad(), tracer.amp.auto_cast(dtype="bfloat16"):
        here, there = layer(x), in_another_thread(lambda: layer(x))
    assert (here.stop_gradient, here.dtype) == (True, tracer.bfloat16)
    assert (there.stop_gradient, there.dtype) == (False, tracer.float32)


def test_another_thread_runs_eagerly_while_one_records():
    @tracer.to_static
    def f(x):
        y = x + 1
        return y * in_another_thread(lambda: y * 2), in_another_thread(lambda: (x * 3).item())

    for i in range(3):
        product, number = f(tracer.to_tensor(float(i)))
        assert (product.item(), number) == (2 * (i + 1) ** 2, 3 * i)


@pytest.mark.parametrize("defer", [False, True], ids=["whole", "deferred"])
def test_threads_share_one_static_model_from_its_first_call(defer):
    class Model(nn.Linear):
        def forward(self, x):
            if defer:
                np.random.rand()
            y = super().forward(x)
            return y if x.sum() > 0 else -y

    model, start = tracer.to_static(Model(3, 2)), threading.Barrier(6)
    weight = model.weight.numpy()

    def serve(worker):
        generator = np.random.default_rng(worker)
        start.wait()
        with tracer.set_grad_enabled(worker % 3 == 0):
            for i in range(60):
                x = generator.normal(size=(1 + (worker + i) % 3, 3)).astype("float32")
                y = model(tracer.to_tensor(x))
                assert y.stop_gradient == (worker % 3 != 0)
                np.testing.assert_allclose(y.numpy(), x @ weight * np.sign(x.sum()), atol=1e-5)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(serve, range(6)))
    finally:
        sys.setswitchinterval(interval)
    traces = [e.count for e in model.explain().events if e.kind in ("trace", "recompile")]
    assert sum(traces) <= 10  # in two modes: a first size, 1, the free size, and exactly 2 and 3


@pytest.mark.parametrize("tier", ["eager", "whole", "deferred"])
def test_four_threads_draw_distinct_numbers(tier):
    def draw():
        if tier == "deferred":
            np.random.rand()
        return tracer.rand([4])

    draw, start = draw if tier == "eager" else tracer.to_static(draw), threading.Barrier(4)

    def work(_):
        start.wait()
        return [tuple(draw().tolist()) for _ in range(200)]

    draw()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            drawn = [x for part in pool.map(work, range(4)) for x in part]
    finally:
        sys.setswitchinterval(interval)
    assert len(set(drawn)) == 800


def test_a_seed_serves_whichever_thread_draws_and_any_thread_can_save_it():
    def draw():
        return tracer.rand([4]).tolist()

    tracer.seed(0)
    first, state, second = draw(), in_another_thread(tracer.get_rng_state), draw()
    tracer.seed(0)
    assert in_another_thread(draw) == first
    tracer.set_rng_state(state)
    assert in_another_thread(draw) == second


def train_while(read, run, steps=150):
    """What `read()` gave on another thread, again and again while `run` trained."""
    done, found = threading.Event(), []

    def keep_reading():
        while not done.is_set():
            found.append(read())

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(keep_reading)
            try:
                while True:
                    run()
                    steps -= 1
                    if reader.done() or (steps <= 0 and len(found) >= 10):
                        break
            finally:
                done.set()
            reader.result()
    finally:
        sys.setswitchinterval(interval)
    return found


@pytest.mark.parametrize("regathers", [False, True], ids=["one step", "two steps in turn"])
def test_a_thread_that_only_reads_neither_fails_nor_changes_the_training(regathers):
    def training(run):
        decay = tracer.to_static(lambda: [p.set_value(p * 0.99) for p in run.model.parameters()])
        return lambda: (run.train(), regathers and decay())

    run, reference, steps = Run("whole"), Run("whole"), []
    train, tokens = training(run), tracer.to_tensor([1, 2])
    predict = tracer.to_static(lambda: run.model(tokens))

    @tracer.no_grad()
    def read():
        return run.state(), run.model(tokens).sum().item(), predict().sum().item()

    read()
    train_while(read, lambda: steps.append(train()))
    train = training(reference)
    for _ in steps:
        train()
    assert run.state() == reference.state()


def test_a_background_save_holds_one_whole_step():
    sizes = (5000, 2, 3, 4, 6000)  # some share a buffer, and some have their own
    weights = [tracer.create_parameter([n], "float32") for n in sizes]
    for weight in weights:
        weight.set_value(tracer.zeros_like(weight))

    def saved():
        tracer.save(weights, file := io.BytesIO())
        file.seek(0)
        return {float(x) for array in tracer.load(file, return_numpy=True) for x in array[:2]}

    step = tracer.to_static(lambda: [weight.set_value(weight + 1) for weight in weights])
    found = train_while(saved, step)
    assert all(len(values) == 1 for values in found) and found[0] != found[-1]


def test_a_save_or_a_snapshot_beside_an_eager_trainer_holds_one_step():
    # Large enough for XLA: freeing one of its arrays lets another thread run.
    weights = [Parameter(tracer.zeros([200_000])) for _ in range(6)]
    optimizer = tracer.optimizer.Momentum(1.0, 1.0, weights)
    for weight in weights:
        weight.grad = tracer.ones_like(weight)

    def saved():
        arrays = tensor_file.host_arrays(dict(enumerate(weights))).values()
        return {x[0] for x in arrays}, {x.item(0) for x in optimizer.state_dict().values()}

    found = train_while(saved, optimizer.step)
    assert all(len(values) == 1 for pair in found for values in pair) and found[0] != found[-1]
