"""Generated index expressions read and write what Paddle's do."""

import random
import runpy
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import torch

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
SHAPE = (3, 4, 3, 4)
X = np.arange(np.prod(SHAPE), dtype="float32").reshape(SHAPE)
SOURCE = """
def read(x):
    return x[{index}]

def write(x, value):
    y = x * 1
    y[{index}] = value
    return y
"""


def expression(draw):
    """Arrays have two distinct positions, so that they broadcast and no write repeats another."""
    entries = []
    for size in SHAPE:
        pair = draw.sample(range(size), 2)
        mask = [i in pair for i in range(size)]
        entries.append(
            draw.choice(
                [
                    *[str(draw.randrange(-size, size))] * 3,
                    *[":", ":", draw.choice(["1:", ":-1", "::2", "::-1", "-2:9", "2:0:-1"])],
                    *[str([pair[0] - size, pair[1]]), f"P.to_tensor({pair})"],
                    draw.choice([f"P.to_tensor({mask})", f"P.to_tensor([{pair}])"]),
                    f"P.to_tensor({pair[0]})",
                ]
            )
        )
    start = draw.randrange(len(SHAPE) + 1)
    if draw.random() < 0.4:
        entries[start : start + draw.randrange(3)] = ["..."]
    elif draw.random() < 0.4:
        del entries[max(start, 1) :]
    if draw.random() < 0.3:
        entries.insert(draw.randrange(len(entries) + 1), "None")
    index = ", ".join(entries)
    # Paddle crashes on an array beside a negative step.
    return index.replace("::-1", "::3").replace("2:0:-1", "0:2") if "[" in index else index


def read_by_peer(index, x):
    """torch has Paddle's rules, and stands in where Paddle indexes the wrong axis after a None."""
    peer = SimpleNamespace(to_tensor=torch.tensor) if "None" in index and "[" in index else paddle
    return eval(f"x[{index}]", {"P": peer, "x": peer.to_tensor(x)}).numpy()


def observe(path, wrap):
    functions = runpy.run_path(str(path), {"P": tracer})
    x = tracer.to_tensor(X)
    found = wrap(functions["read"])(x).numpy()
    value = tracer.to_tensor(np.array(-1 - np.arange(found.size), "float32").reshape(found.shape))
    return found, value.numpy(), wrap(functions["write"])(x, value).numpy()


@pytest.mark.exhaustive(drawn=4)
@pytest.mark.parametrize("seed", range(60))
def test_index_reads_as_in_paddle_and_writes_what_it_reads(seed, tmp_path):
    draw = random.Random(seed)
    for number in range(25):
        index, path = expression(draw), tmp_path / f"case{number}.py"
        path.write_text(SOURCE.format(index=index))
        expected = read_by_peer(index, X)
        for wrap in [lambda function: function, tracer.to_static][: 1 + (number < 3)]:
            found, value, written = observe(path, wrap)
            np.testing.assert_array_equal(found, expected, index, strict=True)
            # Each element of X is its own position, so the read says where the write must go.
            wanted = X.flatten()
            wanted[expected.astype(int)] = value
            np.testing.assert_array_equal(written.ravel(), wanted, index)
