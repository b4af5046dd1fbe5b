"""The models of the Programs in tests/fixtures, and what they compute, in NumPy."""

import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.static import InputSpec

SPEC = [InputSpec([None], "int64", "tokens", lod_level=1), InputSpec([None, 2])]
WEIGHTS = {
    "embed.weight": [[0.5, -1], [0.25, 2], [-1.5, 0.75], [1, 1], [-0.5, 0.125]],
    "norm.weight": [1.5, 0.5],
    "norm.bias": [0.25, -0.25],
    "norm._mean": [0.5, -0.5],
    "norm._variance": [2, 0.5],
    "out.weight": [[1, -0.5], [0.25, 2]],
    "out.bias": [0.125, -1],
}


class Everything(nn.Layer):
    """Uses each part of the format: a Ragged, free sizes, blocks, constants, checks, two modes."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(5, 2), nn.BatchNorm1D(2), nn.Linear(2, 2)

    def forward(self, tokens, extra):
        if extra.max() > 100:
            raise OverflowError("extra is too large")
        x = self.norm(F.sequence_pool(self.embed(tokens), "sum") + extra)
        x = self.out(x) if extra.sum() > 0 else x * tracer.to_tensor([1.0, -2.0])
        doublings = 0
        while x.abs().sum() < 50:
            x, doublings = x * 2, doublings + 1
        return {"scores": x / x.shape[0], "doublings": doublings, "rows": 2 * x.shape[0] + 1}


class TrueDtypes(nn.Layer):
    SPEC = tuple(InputSpec([None], name) for name in ("int64", "float64", "complex64"))

    def __init__(self):
        super().__init__()
        self.register_buffer("turn", tracer.to_tensor([2**-40 + 1j], "complex128"))

    def forward(self, ids, x, z):
        return ids % 1000 + 2**40, ids.astype("int32"), x - 1, z * self.turn + 1j


def everything(state, sequences, extra, training=False):
    w = {name: np.asarray(x, "float64") for name, x in state.items()}
    x = np.array([w["embed.weight"][ids].sum(0) for ids in sequences]) + extra
    mean, variance = (x.mean(0), x.var(0)) if training else (w["norm._mean"], w["norm._variance"])
    x = (x - mean) / np.sqrt(variance + 1e-5) * w["norm.weight"] + w["norm.bias"]
    x = x @ w["out.weight"] + w["out.bias"] if extra.sum() > 0 else x * [1, -2]
    doublings = max(0, int(np.ceil(np.log2(50 / np.abs(x).sum()))))
    return {"scores": x * 2**doublings / len(x), "doublings": doublings, "rows": 2 * len(x) + 1}


def assert_is_everything(layer, state, sequences, sign):
    extra = sign * np.linspace(0.1, 1, 2 * len(sequences), dtype="float32").reshape(-1, 2)
    expected = everything(state, sequences, extra, layer.training)
    with tracer.no_grad():
        found = layer(tracer.Ragged.from_list(sequences), tracer.to_tensor(extra))
    np.testing.assert_allclose(found.pop("scores"), expected.pop("scores"), rtol=1e-3, atol=1e-3)
    assert found == expected
