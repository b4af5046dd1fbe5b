"""A tensor that was made `int32` wraps, as NumPy's does, and never passes that on to an `int64`."""

import copy
import io
import pickle

import numpy as np
import pytest
from test_int64 import HUGE, TIERS

import tracer
from tracer import Ragged, nn
from tracer.static import InputSpec

T = tracer.to_tensor
VALUES = [7, 50_000, -(2**31)]
FACTOR = 1_000_003


def reloaded(x):
    tracer.save(x, file := io.BytesIO())
    file.seek(0)
    return tracer.load(file)


def loaded_by_batch(x):
    (batch,) = next(iter(tracer.io.DataLoader(tracer.io.TensorDataset([x]), batch_size=3)))
    return batch


def written_into(x):
    result = tracer.zeros_like(x)
    result[:] = T(VALUES)
    return result


def overwritten(x):
    result = x.clone()
    result.set_value(T(VALUES))
    return result


# Each gives the values of `x` in its dtype.
OPS = [
    lambda x: x,
    lambda x: x[T([0, 1, 2])],
    lambda x: x.gather(T([0, 1, 2], "int32")),
    lambda x: tracer.concat([x[:1], x[1:]]),
    lambda x: tracer.where(x > 0, x, x + 0),
    lambda x: x.topk(3)[0][[1, 0, 2]],
    lambda x: T(VALUES).astype(x.dtype),
    lambda x: T(VALUES, x.dtype),
    lambda x: tracer.full([3], 1, x.dtype) * x,
    written_into,
    overwritten,
]
COPIES = [
    lambda x: T(x.numpy()),
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: Ragged.from_list([x[:1], x[1:]]).values,
    lambda x: Ragged.from_lengths(x, [3]).to_padded()[0],
    copy.deepcopy,
    reloaded,
    loaded_by_batch,
]


def check(found, dtype):
    expected = np.array(VALUES, dtype) * FACTOR
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    assert (found.dtype == tracer.int64) == (dtype == "int64")


@TIERS
def test_ops_keep_a_tensors_width(wrap):
    function = wrap(lambda x: [op(x) * FACTOR for op in OPS])
    for dtype in ("int32", "int64"):
        for found in function(T(VALUES, dtype)):
            check(found, dtype)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_copies_keep_a_tensors_width(dtype):
    for copied in COPIES:
        check(copied(T(VALUES, dtype)) * FACTOR, dtype)


def test_every_way_to_ask_for_int32_wraps():
    names = ["int32", np.int32, tracer.int32, copy.deepcopy(tracer.int32)]
    made = [T(VALUES, name) for name in names] + [T(VALUES).astype(name) for name in names]
    for x in [*made, T(np.array(VALUES, "int32")), T(T(VALUES), "int32"), T(VALUES).int()]:
        assert x.dtype == "int32" and x.dtype == np.int32 and x.dtype == tracer.int32
        check(x * FACTOR, "int32")
        check(x.astype("int64") * FACTOR, "int64")
    # As in version 0.1:
    assert T(VALUES).dtype == tracer.int32 and isinstance(made[0].dtype, np.dtype)
    assert pickle.loads(pickle.dumps(tracer.int32)) is tracer.int32


@TIERS
def test_sums_positions_and_mixtures_are_int64(wrap):
    def results(x, wide):
        return x.sum(), x.cumsum(), x.argsort() * 2**30 * 4, x + wide, x[wide % 3] * x

    values = np.array([2**31 - 1, 2**31 - 2, 5], "int32")
    for found, expected in zip(wrap(results)(T(values), T(HUGE)), results(values, np.array(HUGE))):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


class Generator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("step", T(12_345, "int32"))

    def forward(self, state, turns):
        while turns > 0:
            state, turns = state * 1_103_515_245 + self.step, turns - 1
        return state


def test_a_loop_wraps_with_no_check_and_once_it_is_saved(tmp_path):
    expected = np.array(VALUES, "int32")
    for _ in range(4):
        expected = expected * 1_103_515_245 + 12_345
    layer = tracer.to_static(Generator(), full_graph=True)
    tracer.jit.save(layer, tmp_path / "m", [InputSpec([None], "int32"), InputSpec([], "int64")])
    loaded = tracer.jit.load(tmp_path / "m")
    for found in (layer(T(VALUES, "int32"), T(4)), loaded(T(VALUES), T(4, "int32"))):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    assert "rerun" not in str(layer.forward.explain())
