"""Functions to save with sizes that are None: name -> (make, specs).

A spec is a shape of floats, `ids(shape)` or `ragged(...)`. Equal letters are equal sizes in a call,
though the InputSpec only ever says None.
"""

import math

import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.static import InputSpec

CASES = {}


def ids(*shape):
    return {"shape": shape, "dtype": "int64"}


def ragged(*features, dtype="float32", levels=1):
    return {"shape": ("rows", *features), "dtype": dtype, "levels": levels}


def _full(spec):
    return {"dtype": "float32", "levels": 0} | (spec if type(spec) is dict else {"shape": spec})


def input_spec(spec):
    spec = _full(spec)
    shape = [None if type(n) is str else n for n in spec["shape"]]
    return InputSpec(shape, spec["dtype"], lod_level=spec["levels"])


def sample(spec, sizes, rng):
    spec = _full(spec)
    lengths = [(3 * i + 2) % 5 for i in range(sizes["b"] * max(spec["levels"], 1))]
    shape = [(sizes | {"rows": sum(lengths)}).get(n, n) for n in spec["shape"]]
    values = rng.normal(size=shape) if spec["dtype"] == "float32" else rng.integers(0, 4, shape)
    values = values.astype(spec["dtype"])
    if not spec["levels"]:
        return tracer.to_tensor(values)
    batch = Ragged.from_lengths(values, lengths)
    return batch if spec["levels"] == 1 else Ragged.from_lengths(batch, [2] * sizes["b"])


def function(name, body, *specs):
    CASES[name] = (lambda: body), specs


def layer(name, make, *specs):
    CASES[name] = make, specs


def model(*specs):
    return lambda cls: layer(cls.__name__, cls, *specs) or cls


ROWS, STEPS, IMAGES = ("b", 4), ("b", "t", 4), ("b", 2, "h", "w")

function("size_arithmetic", lambda x: x.sum(0) / x.shape[0] + (x.shape[0] * 2 + 1) // 3, ROWS)
function("size_as_float", lambda x: x / math.sqrt(x.shape[1]) * x.shape[0] ** -0.5, STEPS)
function("len_and_size", lambda x: (x * len(x) + x.size, x.shape[0], x.shape), ROWS)
function("size_extremes", lambda x: x * max(x.shape[0], 3) + min(x.shape[1], 4), STEPS)
function("odd_batch", lambda x: x + 1 if x.shape[0] % 2 else x - 1, ROWS)
function("size_in", lambda x: x + 1 if x.shape[0] in (1, 2) else x - 1, ROWS)
function("same_shape", lambda x: x + 1 if x.shape == [3, 4] else x - 1, ROWS)
function("reshape", lambda x: x.reshape([x.shape[0] * x.shape[1], 2, -1]).flatten(1), STEPS)
function("shape_tensor", lambda x: x.reshape([tracer.shape(x)[0], -1]) * tracer.numel(x), STEPS)
function("added", lambda x, y, z: x + y * z[:, 0], ROWS, ROWS, STEPS)
function("joined", lambda x, y: tracer.concat([x, y]).cumsum(0), ROWS, ("t", 4))
function("slices", lambda x: (x[:, -1], x[:, 1:], x[:, :-1], x[::2], x[:, :2], x[0]), STEPS)
function("capped", lambda x: (x[:, : min(x.shape[1], 4)], x.chunk(2, 3)[1]), ("b", "t", 2, "w"))
function("half", lambda x: (x[: x.shape[0] // 2], x[x.shape[0] - 1]), ROWS)
function("creation", lambda x: tracer.zeros([x.shape[0], 2]) + tracer.ones_like(x)[:, :2], ROWS)
function("arange", lambda x: x * tracer.arange(x.shape[0], dtype="float32").unsqueeze(1), ROWS)
function("eye", lambda x: (tracer.eye(x.shape[0]) + tracer.tril(x @ x.T)) @ x, ROWS)
function("tile", lambda x: x[:1].expand([x.shape[0], 4]).tile([2, 1]).flip(0).roll(1, 0), ROWS)
function("statistics", lambda x: (x.mean(), x.var(1), x.max(0), x.argmax(1), x.sort(1)), STEPS)
function("einsum", lambda x: F.softmax(tracer.einsum("btd,bsd->bts", x, x)), STEPS)
function("split", lambda x: tracer.stack(tracer.split(x, 2, -1), 1).transpose([0, 2, 1, 3]), STEPS)
function("gather", lambda x, i: tracer.take_along_axis(x, i, 1), ROWS, ids("b", 1))
function("loss", lambda x, y: F.cross_entropy(x, y) + F.mse_loss(x, x * 2), ROWS, ids("b"))
function("pad", lambda x: F.pad(x, [1, 1, 2, 0]), IMAGES)
function("upsample", lambda x: F.interpolate(x, scale_factor=2), IMAGES)
function("from_padded", lambda x: F.sequence_pool(
    Ragged.from_padded(x, tracer.full([x.shape[0]], 1, "int64")), "sum"), STEPS)  # fmt: skip
function("ragged_out", lambda x, y: F.sequence_softmax(x * y + 1), ragged(1), ragged(1))
function("ragged_by_sequence", lambda x, y: (x + y) / len(x), ragged(4), ROWS)
function(
    "two_levels", lambda x: F.sequence_pool(F.sequence_pool(x, "max"), "sum"), ragged(4, levels=2)
)

function(
    "order_statistics",
    lambda x: (
        x.median(1),
        x.median(1, mode="min"),
        x.kthvalue(1, 0),
        x.quantile([0.2, 0.7], [0, 1]),
        x.cummax(1),
        x.histogram(3),
        x.logcumsumexp(1),
    ),
    STEPS,
)
function(
    "rearranged",
    lambda x: (
        x.diff(axis=1),
        x.unflatten(2, [2, -1]),
        x.cdist(x),
        (x[0] + 0).fill_diagonal_(1.0).trace(),
        tracer.hstack([x, x]),
        x.tensordot(x, [0, 1]),
        x.masked_scatter(x > 0, x),
    ),
    STEPS,
)
function(
    "patches",
    lambda x: (
        F.fold(F.unfold(x, 3, 2, 1), x.shape[2:], 3, 2, 1),
        F.pixel_unshuffle(F.pixel_shuffle(x.tile([1, 2, 1, 1]), 2), 2),
        F.instance_norm(x),
    ),
    IMAGES,
)
function(
    "warped",
    lambda x: F.grid_sample(
        x,
        F.affine_grid(x.mean([2, 3]).unsqueeze(2).tile([1, 1, 3]), x.shape),
        padding_mode="reflection",
    ),
    IMAGES,
)
function(
    "pooled",
    lambda x: (
        F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
        F.max_pool3d(x[:, None], 2),
        F.avg_pool3d(x[:, None], 2),
    ),
    IMAGES,
)
layer("cells", lambda: nn.BiRNN(nn.GRUCell(4, 3), nn.SimpleRNNCell(4, 3)), STEPS)
layer("lstm", lambda: nn.LSTM(4, 3, num_layers=2, direction="bidirect"), STEPS)
layer("gru_ragged", lambda: nn.GRU(4, 3), ragged(4))
layer("encoder", lambda: nn.TransformerEncoderLayer(4, 2, 8), STEPS)
layer("decoder", lambda: nn.TransformerDecoderLayer(4, 2, 8), STEPS, ("b", "h", 4))
layer(
    "convolutions",
    lambda: nn.Sequential(
        nn.Conv2D(2, 4, 3, stride=2, padding=1),
        nn.BatchNorm2D(4),
        nn.MaxPool2D(2),
        nn.GroupNorm(2, 4),
        nn.Conv2DTranspose(4, 2, 3),
        nn.AvgPool2D(2),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
    ),
    IMAGES,
)


@model(ids("b", "t"))
class Positions(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.learnt = nn.Embedding(4, 4), nn.Embedding(16, 4)
        self.register_buffer("fixed", tracer.randn([16, 4]), persistable=False)

    def forward(self, tokens):
        _, steps = tokens.shape
        x = self.embed(tokens) + self.fixed[:steps] + self.learnt(tracer.arange(steps))
        x = x.reshape([0, 0, 2, 2])
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)


@model(STEPS)
class Unrolled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 3)

    def forward(self, x):
        state = tracer.zeros([x.shape[0], 3])
        for step in range(x.shape[1]):
            _, state = self.cell(x[:, step], state)
        for row in x:
            state = state + row.mean()
        return state


@model(ROWS, ROWS)
class Branching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, y):
        x = self.left(x + y) if x.sum() > 0 else self.right(x)
        count = 0
        while x.abs().sum() < 50:
            x, count = x * 2, count + 1
        return {"x": x, "count": count}


@model(ragged(dtype="int64"))
class Intent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(4, 8), nn.LayerNorm(8), nn.Linear(16, 3)
        self.filter = self.create_parameter([3 * 8, 8])

    def forward(self, tokens):
        x = self.embed(tokens)
        mixed = self.norm(F.sequence_conv(F.sequence_reverse(x), self.filter))
        pooled = [F.sequence_pool(x, "average"), F.sequence_pool(mixed, "max")]
        return self.out(tracer.concat(pooled, axis=1))


def leaves(result):
    """Every number in a result, as arrays."""
    if isinstance(result, Ragged):
        return [result.values.numpy(), *map(np.array, result.lod)]
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [np.array(result)]
