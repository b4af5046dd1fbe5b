"""The deep step: 50 x (Linear(16, 16), tanh), batch 8, mean square loss, Adam.

Also what is paid once: the first call, the import, and tracing and compiling long functions. Each
of those is timed in a fresh process.
"""

import multiprocessing
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import tracer
from benchmarks.harness import Row, measure, report
from tracer import nn

LAYERS, WIDTH, REPEATS, FRESH_RUNS = 50, 16, 10, 3
BASELINE, PACKED = "JAX on a pytree", "JAX packed with ravel_pytree"
GENERATOR = np.random.default_rng(0)
WEIGHTS = [
    (GENERATOR.normal(0, 0.25, (WIDTH, WIDTH)).astype("float32"), np.zeros(WIDTH, "float32"))
    for _ in range(LAYERS)
]
X, Y = GENERATOR.normal(size=(2, 8, WIDTH)).astype("float32")


def by_hand(packed=False):
    """`jax.jit` with optax and donated state."""
    adam = optax.adam(1e-3)
    start, unpack = ravel_pytree(WEIGHTS) if packed else (WEIGHTS, lambda weights: weights)

    def loss_of(weights, x, y):
        for w, b in unpack(weights):
            x = jnp.tanh(x @ w + b)
        return ((x - y) ** 2).mean()

    def update(weights, moments, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
        changes, moments = adam.update(gradients, moments)
        return optax.apply_updates(weights, changes), moments, loss

    compiled = jax.jit(update, donate_argnums=(0, 1))
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(adam.init, start))
    state, batch = list(jax.device_put((start, zeros), may_alias=False)), jax.device_put((X, Y))

    def step():
        *state[:], loss = compiled(*state, *batch)
        return loss

    return step


def with_tracer(mode="whole"):
    layers = [nn.Linear(WIDTH, WIDTH) for _ in WEIGHTS]
    for layer, (weight, _) in zip(layers, WEIGHTS):
        layer.weight.set_value(weight)
    model = nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())])
    optimizer = tracer.optimizer.Adam(1e-3, parameters=model.parameters())

    def step(x, y):
        if mode != "whole":
            np.random.rand()
        loss = ((model(x) - y) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    run = step if mode == "eager" else tracer.to_static(step, full_graph=mode == "whole")
    batch = tracer.to_tensor(X), tracer.to_tensor(Y)
    return lambda: run(*batch)


def repeated(step):
    def steps():
        for _ in range(REPEATS):
            loss = step()
        float(loss)

    return steps


def seconds_of(call):
    jax.devices()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_call(make):
    step = make()
    return seconds_of(lambda: float(step()))


def trace_time(ops):
    def chain(x, steps):
        for _ in steps:
            x = tracer.tanh(x * 0.5)
        return x

    function, x = tracer.to_static(chain), tracer.ones([4])
    function.program(x, [0])
    return seconds_of(lambda: function.program(x, [0] * (ops // 2)))


def recurrence_compile_time(steps):
    cell = nn.Linear(WIDTH, WIDTH)

    @tracer.to_static(full_graph=True)
    def step(xs):
        h, states = tracer.zeros([WIDTH]), []
        for row in xs:
            h = tracer.tanh(cell(h) + row)
            states.append(h)
        loss = tracer.stack(states).mean()
        loss.backward()
        return loss

    xs = tracer.to_tensor(np.ones((steps, WIDTH), "float32"))
    return seconds_of(lambda: float(step(xs)))


def import_time(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def fresh(function, argument):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, argument).result()


def paid_once(workload, time_of, contenders, target, runs=FRESH_RUNS):
    """The second contender's time as a multiple of the first's, taking turns."""
    turns = [[time_of(argument) for argument in contenders.values()] for _ in range(runs)]
    (baseline, name), (base, taken) = contenders, map(statistics.median, zip(*turns))
    return [
        Row(workload, baseline, base, 1.0, None, baseline, True),
        Row(workload, name, taken, taken / base, target, baseline, True),
    ]


def run():
    steps = {
        BASELINE: by_hand(),
        PACKED: by_hand(packed=True),
        **{f"tracer {m}": with_tracer(m) for m in ("whole", "deferred", "eager")},
    }
    losses = [[float(step()) for _ in range(3)] for step in steps.values()]
    np.testing.assert_allclose(losses, [losses[0]] * len(losses), rtol=1e-3)
    seconds = measure({name: repeated(step) for name, step in steps.items()}, rounds=41)
    against = {"tracer deferred": ("tracer eager", 0.8), "tracer whole": (BASELINE, 0.7)}
    rows = []
    for name, taken in seconds.items():
        baseline, target = against.get(name, (BASELINE, None))
        ratio = taken / seconds[baseline]
        rows.append(Row("deep step", name, taken / REPEATS, ratio, target, baseline, True))
    ratio = seconds["tracer whole"] / seconds[PACKED]
    rows.append(Row("deep step", "tracer whole", None, ratio, 1.0, PACKED, True))
    makers = {BASELINE: by_hand, "tracer whole": with_tracer}
    rows += paid_once("deep step, first call", lambda make: fresh(first_call, make), makers, 1.3)
    rows += paid_once("import", import_time, {"jax": "jax", "tracer": "tracer"}, 1.3, runs=7)
    rows += paid_once("tracing", trace_time, {"2,000 ops": 2000, "20,000 ops": 20000}, 12)
    lengths = {"100 steps": 100, "1,000 steps": 1000}
    return rows + paid_once(
        "RNN, first call", lambda n: fresh(recurrence_compile_time, n), lengths, 2
    )


if __name__ == "__main__":
    report(run())
