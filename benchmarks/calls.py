"""What one call costs: Matmulx2, `x[32, 4] @ W1[4, 128] @ W2[128, 2]`, where overhead is all."""

import equinox
import jax
import numpy as np
import paddle
import torch
from flax import nnx

import tracer
from benchmarks.harness import Row, measure, report

REPEATS = 20  # calls in one timing, the last of which is waited for
X, W1, W2 = (
    np.random.default_rng(0).normal(size=shape).astype("float32")
    for shape in ((32, 4), (4, 128), (128, 2))
)


def paddle_style(framework):
    class Matmulx2(framework.nn.Layer):
        def __init__(self):
            super().__init__()
            self.w1, self.w2 = self.create_parameter([4, 128]), self.create_parameter([128, 2])
            self.w1.set_value(W1)
            self.w2.set_value(W2)

        def forward(self, x):
            return x @ self.w1 @ self.w2

    return Matmulx2()


class InTorch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w2 = (torch.nn.Parameter(torch.tensor(w)) for w in (W1, W2))

    def forward(self, x):
        return x @ self.w1 @ self.w2


class InEquinox(equinox.Module):
    w1: jax.Array
    w2: jax.Array

    def __call__(self, x):
        return x @ self.w1 @ self.w2


class InFlax(nnx.Module):
    def __init__(self):
        self.w1, self.w2 = (nnx.Param(jax.device_put(w)) for w in (W1, W2))

    def __call__(self, x):
        return x @ self.w1[...] @ self.w2[...]


def wait(result):
    if isinstance(result, tracer.Tensor):
        result = result.__jax_array__()
    if isinstance(result, jax.Array):
        result.block_until_ready()


def forward(function, *args, mode=None):
    def calls():
        for _ in range(REPEATS):
            result = function(*args)
        wait(result)

    return calls if mode is None else mode()(calls)


def with_backward(layer, x):
    def calls():
        for _ in range(REPEATS):
            layer(x).sum().backward()
        wait(layer.w1.grad)

    return calls


def costs(workload, contenders, baseline, targets):
    """Each contender's time a call, as a multiple of the baseline's."""
    # torch's threads spin after its turn, and would take a core from whoever comes next.
    seconds = measure(contenders, rounds=31, turn_seconds=0.03, pause_seconds=0.02)
    return [
        Row(workload, name, t / REPEATS, t / seconds[baseline], targets.get(name), baseline, True)
        for name, t in seconds.items()
    ]


def run():
    x, w1, w2 = jax.device_put((X, W1, W2))
    ours, theirs, in_torch = tracer.to_tensor(X), paddle.to_tensor(X), torch.tensor(X)
    static = tracer.to_static(paddle_style(tracer), full_graph=True)
    paddle_static = paddle.jit.to_static(paddle_style(paddle), full_graph=True)
    rows = costs(
        "Matmulx2, compiled, no gradient",
        {
            "jax.jit": forward(jax.jit(lambda x, w1, w2: x @ w1 @ w2), x, w1, w2),
            "tracer to_static": forward(static, ours, mode=tracer.no_grad),
            "Paddle to_static": forward(paddle_static, theirs, mode=paddle.no_grad),
            "torch.compile": forward(torch.compile(InTorch()), in_torch, mode=torch.no_grad),
            "equinox.filter_jit": forward(equinox.filter_jit(InEquinox(w1, w2)), x),
            "Equinox, jax.jit": forward(jax.jit(lambda model, x: model(x)), InEquinox(w1, w2), x),
            "nnx.jit": forward(nnx.jit(lambda model, x: model(x)), InFlax(), x),
            "Flax NNX, jax.jit": forward(jax.jit(lambda model, x: model(x)), InFlax(), x),
        },
        "jax.jit",
        {"tracer to_static": 1.1},
    )
    rows += costs(
        "Matmulx2, eager forward",
        {
            "Paddle": forward(paddle_style(paddle), theirs),
            "tracer": forward(paddle_style(tracer), ours),
            "torch": forward(InTorch(), in_torch),
        },
        "Paddle",
        {"tracer": 1.0},
    )
    return rows + costs(
        "Matmulx2, then .sum().backward()",
        {
            "torch": with_backward(InTorch(), in_torch),
            "tracer to_static": with_backward(static, ours),
            "tracer": with_backward(paddle_style(tracer), ours),
            "Paddle to_static": with_backward(paddle_static, theirs),
            "Paddle": with_backward(paddle_style(paddle), theirs),
        },
        "torch",
        {"tracer to_static": 1.0, "tracer": 1.0},
    )


if __name__ == "__main__":
    report(run())
