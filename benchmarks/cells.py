"""Cells that someone might try in a notebook, timed on their first run by `first_steps`.

Each takes the library, tracer or Paddle, and gives what a notebook would show. This module imports
neither, so that the import can be timed too.
"""

import importlib
import time

import numpy as np

RNG = np.random.default_rng(0)


def noise(lib, *shape):
    return lib.to_tensor(RNG.standard_normal(shape, "float32"))


def trained(lib, layer, x, steps=3):
    adam = lib.optimizer.Adam(parameters=layer.parameters())
    for _ in range(steps):
        loss = layer(x).square().mean()
        loss.backward()
        adam.step()
        adam.clear_grad()
    return loss


def slope(lib):
    x = noise(lib, 6)
    x.stop_gradient = False
    return lib.grad((x.sin() * x).sum(), x)[0]


def written(lib):
    x = lib.zeros([4, 4])
    x[1], x[:, 2] = 1.0, 2.0
    return x


CELLS = [
    lambda p: p.arange(24).reshape([2, 3, 4]).transpose([2, 0, 1]),
    lambda p: p.linspace(-1, 1, 9).abs().sqrt() * 3 - 1,
    lambda p: (x := noise(p, 20, 3)).subtract(x.mean(0)) / x.std(0),
    lambda p: noise(p, 7, 5) @ noise(p, 5, 2),
    lambda p: noise(p, 10).sort()[::2],
    lambda p: noise(p, 3, 8).topk(2)[1],
    lambda p: (x := noise(p, 12))[x > 0].sum(),
    lambda p: p.where(noise(p, 3, 3) > 0, p.eye(3), p.ones([3, 3])),
    lambda p: p.concat([noise(p, 2, 3), noise(p, 4, 3)]).split(3)[1],
    lambda p: p.stack([noise(p, 3) for _ in range(50)]).cumsum(0).argmax(0),
    lambda p: p.einsum("bij,bkj->bik", noise(p, 2, 3, 4), noise(p, 2, 5, 4)),
    lambda p: p.linalg.norm(noise(p, 6, 4), axis=1),
    lambda p: p.linalg.solve(noise(p, 4, 4), noise(p, 4, 1)),
    lambda p: p.randn([3, 3]) + p.rand([3]),
    lambda p: p.randint(0, 9, [8]).unique(),
    written,
    slope,
    lambda p: p.nn.functional.softmax(noise(p, 4, 10)).log().max(1),
    lambda p: p.nn.functional.one_hot(p.to_tensor([2, 0, 1]), 3),
    lambda p: p.nn.functional.cross_entropy(noise(p, 3, 5), p.to_tensor([4, 0, 2])),
    lambda p: p.nn.Embedding(30, 8)(p.to_tensor([[1, 5, 7]])).mean(1),
    lambda p: p.nn.LayerNorm(16)(noise(p, 4, 16)),
    lambda p: p.nn.Dropout(0.3)(noise(p, 4, 6)),
    lambda p: p.nn.MaxPool2D(2)(p.nn.Conv2D(1, 4, 3)(noise(p, 1, 1, 10, 10))),
    lambda p: p.nn.GRU(4, 6)(noise(p, 2, 5, 4))[1],
    lambda p: p.nn.MultiHeadAttention(16, 2)(noise(p, 1, 6, 16)),
    lambda p: trained(p, p.nn.Linear(5, 1), noise(p, 32, 5)),
    lambda p: trained(p, p.nn.Sequential(p.nn.Linear(4, 9), p.nn.GELU()), noise(p, 16, 4)),
    lambda p: trained(p, p.nn.BatchNorm1D(6), noise(p, 10, 6)),
    lambda p: trained(p, p.nn.Conv2D(3, 16, 3), noise(p, 8, 3, 32, 32)),
]


def seconds_for_each(library: str) -> list[float]:
    """For the import, and then for each cell."""
    times = [time.perf_counter()]
    lib = importlib.import_module(library)
    for cell in CELLS:
        times.append(time.perf_counter())
        repr(cell(lib))
    return np.diff([*times, time.perf_counter()]).tolist()
