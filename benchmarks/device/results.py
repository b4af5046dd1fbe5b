"""tracer's results on the device: against NumPy in float64, and compiled against eager mode."""

from collections.abc import Iterator

import numpy as np

import tracer
import tracer.nn.functional as F
from benchmarks.device.timing import PLATFORM, check_close
from benchmarks.harness import Row
from tracer import Ragged, nn
from tracer.demo.classifier import Intent

FLOAT32 = 1e-5  # TF32 is off by about 3e-4
TF32, BFLOAT16 = 2e-3, 5e-2
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def with_gradient(function, x, cotangent):
    x = tracer.to_tensor(x, stop_gradient=False)
    y = function(x)
    return y, tracer.grad(y, x, tracer.to_tensor(cotangent))[0]


def against_numpy() -> Iterator[tuple[str, object, object, float]]:
    x, w, dy = normal(256, 512), normal(512, 384), normal(256, 384)
    weights, wide = tracer.to_tensor(w), w.astype("float64")
    y, dx = with_gradient(lambda x: x @ weights, x, dy)
    yield "matrix product", y, x @ wide, FLOAT32
    yield "its gradient", dx, dy @ wide.T, FLOAT32

    images, filters = normal(4, 32, 12, 12), normal(16, 32, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(images.astype("float64"), (3, 3), (2, 3))
    y = F.conv2d(tracer.to_tensor(images), tracer.to_tensor(filters))
    yield "convolution", y, np.einsum("nchwij,ocij->nohw", windows, filters), TF32

    rnn, rows = nn.SimpleRNN(64, 64), normal(64, 3, 64)
    w_ih, w_hh, b_ih, b_hh = (p.numpy().astype("float64") for p in rnn.parameters())
    state = np.zeros((64, 64))
    for step in range(3):
        state = np.tanh(rows[:, step] @ w_ih.T + b_ih + state @ w_hh.T + b_hh)
    yield "recurrence on a Ragged", rnn(Ragged.from_list(list(rows)))[1][0], state, FLOAT32

    tensor, powers = tracer.to_tensor(x), np.exp(x.astype("float64"))
    yield "softmax", F.softmax(tensor), powers / powers.sum(1, keepdims=True), FLOAT32
    yield "cumulative sum", tensor.cumsum(1), x.cumsum(1, "float64"), FLOAT32
    yield "sorting", tensor.argsort(1, stable=True), x.argsort(1, kind="stable"), 0

    base, changed = tracer.to_tensor(x), x.copy()
    base.T[::2][3:].scale_(2.0)
    changed.T[::2][3:] *= 2
    yield "write through views", base, changed, 0

    ids = RNG.integers(2**40, 2**41, 512)
    yield "lookup of int64 ids", F.embedding(tracer.to_tensor(ids) % 512, weights), w[ids % 512], 0
    if PLATFORM != "tpu":  # which has no float64
        doubles = tracer.to_tensor(wide)
        yield "float64 product", doubles.T @ doubles, wide.T @ wide, 1e-12


class Adaptive(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        x = F.dropout(self.left(x) if x.sum() > 0 else self.right(x), 0.1)
        while x.abs().max() > 0.5:
            x = x.tanh() / 2
        return x


def convolutional():
    layers = nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.Tanh(), nn.Flatten(), nn.Linear(288, 8)
    return nn.Sequential(*layers)


def losses(make_model, batches, compile_step, half=False):
    tracer.seed(0)
    model = make_model()
    optimizer = tracer.optimizer.Momentum(0.05, parameters=model.parameters())

    if half:
        tracer.amp.decorate(model, optimizer, level="O2", dtype="bfloat16")

    @compile_step
    def step(inputs, labels):
        with tracer.amp.auto_cast(half, level="O2", dtype="bfloat16"):
            loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return [float(step(batch, tracer.arange(8))) for batch in batches]


def against_eager_mode() -> Iterator[tuple[str, object, object, float]]:
    def texts():
        return Ragged.from_list([RNG.integers(0, 99, n) for n in RNG.permutation(8)])

    for name, make_model, make_batch, tolerance in [
        ("Intent", lambda: Intent(99, 8), texts, FLOAT32),
        ("a branch, a loop, dropout", Adaptive, lambda: tracer.to_tensor(normal(8, 32)), FLOAT32),
        ("convolution", convolutional, lambda: tracer.to_tensor(normal(8, 3, 8, 8)), TF32),
    ]:
        batches = [make_batch() for _ in range(3)] * 2
        whole = losses(make_model, batches, lambda f: tracer.to_static(f, full_graph=True))
        yield f"6 steps: {name}", whole, losses(make_model, batches, lambda f: f), tolerance
    half = losses(convolutional, batches, tracer.to_static(full_graph=True), half=True)
    yield "6 steps at level O2, against float32", half, whole, BFLOAT16


def run(small: bool) -> Iterator[Row]:
    for oracle, cases in [("NumPy", against_numpy()), ("eager mode", against_eager_mode())]:
        for name, found, expected, tolerance in cases:
            error, most = 1e6 * check_close(name, found, expected, tolerance), 1e6 * tolerance
            yield Row(f"{name}, error in millionths", "tracer", None, error, most, oracle, True)
