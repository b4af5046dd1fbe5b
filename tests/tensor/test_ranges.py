"""Every range rule covers what NumPy computes, for any operands within their ranges."""

import itertools

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, geometric
from tracer.core.modes import ModeScope
from tracer.core.ranges import intervals
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import OPS
from tracer.ragged import layout

SHAPE = (3, 4)
MASK = np.arange(12).reshape(SHAPE) % 3 == 0
ROWS, PLACES = np.array([0, 2, 0]), np.array([[0, 0, 1, 0]] * 3)
LENGTHS = np.array([2, 0, 1])


class Rehearsal(Recorder):
    """Runs no op, so that thousands of ranges cost no compile. `seen` names the ops."""

    def __init__(self):
        self.seen = set()

    def record(self, kernel, operands, parents):
        self.seen.add(kernel.op.name)
        return [Lazy(None, None) for _ in kernel.outputs]

    def check(self, ok, error):
        pass


def written(x, index, value):
    x = x.clone() if isinstance(x, tracer.Tensor) else x.copy()
    x[index] = value
    return x


def nonzero(y):
    return np.where(y == 0, np.max(y) or np.min(y) or np.nan, y).astype(y.dtype)


def shift(y):
    return np.where((y < 0) | (y > 63), 63, y)


def padded(x, value):
    return np.where(np.arange(4) < LENGTHS[:, None], x, value)


def rows(x):
    return Ragged.from_padded(x, tracer.to_tensor(LENGTHS) + 0)


def same(function):
    return function, function


T, ALONG = tracer.to_tensor, (np.arange(3)[:, None], PLACES)
# Each op: tracer's function of two tensors, and NumPy's.
INTEGER_CASES = {
    "add": same(lambda x, y: x + y + 3),
    "subtract": same(lambda x, y: 2 - x - y),
    "multiply": same(lambda x, y: x * y * -2),
    "floor_divide": (lambda x, y: x // y, lambda x, y: x // nonzero(y)),
    "trunc_divide": (
        lambda x, y: tracer.divide(x, y, rounding_mode="trunc"),
        lambda x, y: np.trunc(x / nonzero(y)),
    ),
    "remainder": (lambda x, y: x % y, lambda x, y: x % nonzero(y)),
    "maximum": (tracer.maximum, np.maximum),
    "minimum": (tracer.minimum, np.minimum),
    "scale": (
        lambda x, y: tracer.scale(x, -3, 2) + tracer.scale(y, 2, -5, bias_after_scale=False),
        lambda x, y: x * -3 + 2 + (y - 5) * 2,
    ),
    "add_n": (lambda x, y: tracer.add_n([x, y, x]), lambda x, y: x + y + x),
    "abs": same(lambda x, y: abs(x)),
    "neg": same(lambda x, y: -x),
    "sign": (lambda x, y: x.sign(), lambda x, y: np.sign(x)),
    "bitwise_and": same(lambda x, y: x & y),
    "bitwise_or": same(lambda x, y: x | y),
    "bitwise_xor": same(lambda x, y: x ^ y),
    "bitwise_not": same(lambda x, y: ~x),
    "bitwise_left_shift": same(lambda x, y: x << y.clip(0, 9)),
    "bitwise_right_shift": (lambda x, y: x >> y, lambda x, y: x >> shift(y)),
    "sum": same(lambda x, y: x.sum(1) + (y > 0).sum()),
    "cumsum": same(lambda x, y: x.cumsum(1)),
    "argmax": same(lambda x, y: x.argmax()),
    "argmin": same(lambda x, y: x.argmin(1)),
    "argsort": same(lambda x, y: x.argsort(0)),
    "searchsorted": (
        lambda x, y: tracer.searchsorted(x[0].sort(), y),
        lambda x, y: np.searchsorted(np.sort(x[0]), y),
    ),
    "sequence_pool": (
        lambda x, y: tracer.stack([F.sequence_pool(rows(x), mode) for mode in ("sum", "first")]),
        lambda x, y: np.stack([padded(x, 0).sum(1), padded(x, 0)[:, 0]]),
    ),
    "sequence_concat": (
        lambda x, y: F.sequence_concat([rows(x), rows(y)])._rows,
        lambda x, y: np.stack([padded(x, 0), padded(y, 0)]),
    ),
    "outer": (tracer.outer, np.outer),
    "arange": (lambda x, y: tracer.arange(7, -9, -3), lambda x, y: np.arange(7, -9, -3)),
    "scatter": (
        lambda x, y: tracer.scatter(x, T(ROWS), y),
        lambda x, y: written(x, ROWS, y),
    ),
    "put_along_axis": (
        lambda x, y: x.put_along_axis(T(PLACES), y, 1),
        lambda x, y: written(x, ALONG, y),
    ),
}
# These hold for floats too.
COPYING_CASES = {
    "clip": same(lambda x, y: x.clip(-3, 5).clip(y, None)),
    "cast": (lambda x, y: x.cast("int32"), lambda x, y: x.astype("int32")),
    "full": (lambda x, y: tracer.full([2], x[0, 0], x.dtype), lambda x, y: x[0, :1]),
    "full_like": (lambda x, y: tracer.full_like(x, y[0, 0]), lambda x, y: y[0, :1]),
    "overwrite": (lambda x, y: x.clone().fill_(-7), lambda x, y: np.array(-7)),
    "where": (lambda x, y: tracer.where(T(MASK), x, y), lambda x, y: np.where(MASK, x, y)),
    "masked_fill": (lambda x, y: x.masked_fill(T(MASK), -100), lambda x, y: written(x, MASK, -100)),
    "setitem": same(lambda x, y: written(x, 1, y[0])),
    "setitem_masked": same(lambda x, y: written(x, MASK, 255)),
    "concat": (lambda x, y: tracer.concat([x, y]), lambda x, y: np.concatenate([x, y])),
    "stack": (lambda x, y: tracer.stack([x, y]), lambda x, y: np.stack([x, y])),
    "tril": (lambda x, y: x.tril(), lambda x, y: np.tril(x)),
    "triu": (lambda x, y: x.triu(), lambda x, y: np.triu(x)),
    "diag": (lambda x, y: x[0].diag(padding_value=9), lambda x, y: np.append(x[0], 9)),
    "kthvalue": (lambda x, y: x.kthvalue(2)[0], lambda x, y: np.sort(x)[:, 1]),
    "cummax": (lambda x, y: x.cummax(0)[0], lambda x, y: np.maximum.accumulate(x)),
    "fill_diagonal": (
        lambda x, y: x.clone().fill_diagonal_(60),
        lambda x, y: written(x, np.eye(3, 4) > 0, 60),
    ),
    "masked_scatter": (
        lambda x, y: x.masked_scatter(T(MASK), y),
        lambda x, y: written(x, MASK, y[0]),
    ),
    "unfold": (lambda x, y: F.unfold(x[None, None], 1, 1, 1), lambda x, y: np.pad(x, 1)),
    "topk": (lambda x, y: x.topk(2).values, lambda x, y: np.sort(x)[:, -2:]),
    "pad": (
        lambda x, y: F.pad(x, [0, 0, 1, 0], value=50),
        lambda x, y: np.pad(x, [(0, 0), (1, 0)], constant_values=50),
    ),
    "sequence_unpad": (lambda x, y: rows(x)._rows, lambda x, y: padded(x, 0)),
    "sequence_pad": (lambda x, y: rows(x).to_padded(4, 70), lambda x, y: padded(x, 70)),
    "sequence_reverse": (lambda x, y: F.sequence_reverse(rows(x))._rows, lambda x, y: padded(x, 0)),
}


def draw(generator, floats):
    """Values that reach the ends of their range, or sit at one end."""
    scale = generator.choice([2, 9, 120])
    low, high = np.sort(generator.integers(-scale, scale + 1, 2))
    inside = generator.uniform(low, high, SHAPE) if floats else generator.integers(low, high + 1)
    choices = [np.broadcast_to(x, SHAPE) for x in (low, high, inside)]
    values = np.choose(generator.integers(0, generator.choice([1, 2, 3]), SHAPE), choices)
    values = low + high - values if generator.random() < 0.5 else values
    tensor = T(values, "float32" if floats else "int64")
    tensor._bounds = int(low), int(high)
    return tensor, tensor.numpy().astype(float if floats else int)


def covers(bounds, values):
    inside = (bounds[0] <= values) & (values <= bounds[1])
    return np.all(inside & ~((bounds[2] < values) & (values < bounds[3])) if bounds[2:] else inside)


@pytest.mark.parametrize(
    ("name", "floats"),
    [*itertools.product(INTEGER_CASES, [False]), *itertools.product(COPYING_CASES, [False, True])],
)
def test_a_range_covers_numpys_result(name, floats):
    ours, numpys = {**INTEGER_CASES, **COPYING_CASES}[name]
    generator, rehearsal = np.random.default_rng(0), Rehearsal()
    for _ in range(100):
        (x, a), (y, b) = draw(generator, floats), draw(generator, floats)
        if ("divide" in name or name == "remainder") and not b.any():
            continue
        with ModeScope("recorder", rehearsal):
            bounds = ours(x, y)._bounds
        assert covers(bounds, numpys(a, b)), (bounds, a, b)
    assert name in rehearsal.seen


RAGGED = Ragged.from_list([[5, 7], [], [6]])
# What these give is drawn, or is no function of two arrays.
RUN_CASES = {
    "diag_embed": lambda: tracer.diag_embed(T([3, 5])),
    "block_diag": lambda: tracer.block_diag([T([[3]]), T([[-5]])]),
    "kron": lambda: tracer.kron(T([3, -2]), T([-5, 7])),
    "mode": lambda: tracer.mode(T([3, 3, 9]))[0],
    "sigmoid": lambda: F.sigmoid(T([-1e9, 0.0, 1e9])),
    "hardsigmoid": lambda: F.hardsigmoid(T([-1e9, 0.0, 1e9])),
    "softmax": lambda: F.softmax(T([-1e9, 0.0, 1e9])),
    "one_hot": lambda: F.one_hot(T([1]), 3),
    "eye": lambda: tracer.eye(2, dtype="int64"),
    "sequence_mask": lambda: F.sequence_mask([1], 2),
    "bernoulli": lambda: tracer.bernoulli(tracer.full([99], 0.5)),
    "uniform": lambda: tracer.uniform([99], min=-1.5, max=0.25),
    "randint": lambda: tracer.randint(-2, 3, [99]),
    "randperm": lambda: tracer.randperm(5),
    "ragged_mask": lambda: (RAGGED + 1)._rows,
    "ragged_spread": lambda: F.sequence_expand(T([3, 4, 5]), RAGGED)._rows,
    "ragged_positions": lambda: RAGGED.positions._rows,
    "ragged_resize": lambda: layout.resize(T([3, 4]), capacity=3),
    "ragged_gather": lambda: layout._gather(T([3, 4]), T([1, 2]), axes=1),
    "ragged_join": lambda: layout.join(T([3, 4]), T([-1])),
    "sequence_slice": lambda: F.sequence_slice(RAGGED, 1)._rows,
    "graph_edge_numbers": lambda: geometric._numbers(T([9, 9, 9]), axis=0),
}


@pytest.mark.parametrize("name", RUN_CASES)
def test_a_range_covers_the_result(name):
    result = RUN_CASES[name]()
    assert covers(result._bounds, result.numpy())


def test_every_rule_has_a_case():
    ruled = {name for name, op in OPS.items() if op.bounds is not None}
    assert ruled <= {*INTEGER_CASES, *COPYING_CASES, *RUN_CASES}


def test_a_union_and_a_measured_range_leave_out_only_what_is_absent():
    generator = np.random.default_rng(0)
    for _ in range(500):
        parts = [generator.choice([-100, -1, 0, 3, 9, 255], 3) for _ in range(3)]
        marker = generator.choice([None, 9, 0])
        bounds = intervals.union([intervals.of_array(part, marker) for part in parts])
        values = np.concatenate(parts)
        assert covers(bounds, values)
        good = np.all((values >= 0) & (values <= 9) | (values == -100))
        assert good or not intervals.proves(bounds, 0, 9, -100)


def test_a_result_that_may_have_wrapped_has_no_range():
    assert (T([200], "uint8") + 100)._bounds is None
    assert tracer.maximum(T([3], "uint8"), -1)._bounds is None
    assert T([300]).astype("int8")._bounds is None
    assert covers((x := T([257]).astype("bfloat16"))._bounds, x.astype("float32").numpy())
