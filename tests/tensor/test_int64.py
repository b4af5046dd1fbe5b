"""An int64 result equals NumPy's, or is an error."""

import io
import pickle

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.core import dtypes
from tracer.static import InputSpec

T = tracer.to_tensor
SMALL, LARGE, HUGE = [7, 5, 0], [7, 50_000, -(2**31)], [2**62 + 5, -3, 2**40]


def deferred(function):
    return tracer.to_static(lambda *args: (np.random.rand(), function(*args))[1])


def whole(function):
    return tracer.to_static(function, full_graph=True)


TIERS = pytest.mark.parametrize(
    "wrap", [lambda f: f, deferred, whole], ids=["eager", "deferred", "whole"]
)


def arithmetic(x):
    hashed = (x * 1_000_003 + 17) % 99_991
    return hashed, abs(x).sum(), ((x << 20) ^ (x >> 3)) & 0xFFFFFFFFFF, x > 2**35, x[1:] // 3


@TIERS
def test_arithmetic_equals_numpys(wrap):
    function = wrap(arithmetic)
    for values in (SMALL, LARGE, HUGE, SMALL):
        for found, expected in zip(function(T(values)), arithmetic(np.array(values))):
            np.testing.assert_array_equal(found.numpy(), expected)
            assert found.dtype == (tracer.bool if expected.dtype == bool else tracer.int64)
            assert found.numpy().dtype == expected.dtype


@TIERS
def test_the_dtype_that_is_reported_does_not_depend_on_the_tier(wrap):
    for function in (odd_count, lambda x: x * 2, lambda x: (x * 4)[1:]):
        x = T([2**30 + 1, 3, 5])
        assert repr(wrap(function)(x)) == repr(function(x))


@TIERS
def test_floats_past_32_bits_are_cast_exactly(wrap):
    def converted(x):
        stored = tracer.zeros([2], "int64")
        stored[:] = x * 2
        return x.astype("int64"), (x * 2).astype("int64") % 7, stored

    function = tracer.to_static(converted) if wrap is whole else wrap(converted)
    for values in ([2.5, -1.5], [3e9, -1.7e12], [0.0, 2.0**30]):
        x = np.array(values, "float32")
        expected = x.astype("int64"), (x * 2).astype("int64") % 7, (x * 2).astype("int64")
        assert [y.tolist() for y in function(T(x))] == [y.tolist() for y in expected]


def test_wide_integers_are_moved_sorted_and_reduced_exactly():
    x, array, most = T(HUGE), np.array(HUGE), T([2**31 - 1] * 2)
    small = tracer.zeros([3], "int64")
    small[1] = x[0]
    assert {x.dtype, Ragged.from_list([HUGE]).dtype} == {tracer.int64}
    for found, expected in [
        (small, [0, HUGE[0], 0]),
        (tracer.concat([T([1]), x]), [1, *HUGE]),
        (x.sort(), np.sort(array)),
        (x.argsort(), array.argsort()),
        (x.argmin(), 1),
        (x.cumsum(), array.cumsum()),
        (x.clip(0, 9), [9, 0, 9]),
        (x.astype("int64"), HUGE),
        (x.astype("float32"), array.astype("float32")),
        (x.unique(), np.unique(array)),
        (most.mean(), 2**31 - 1),
        (T([-(2**31)]) // -1, [2**31]),
        (tracer.einsum("i,i->", most, T([2, 2])), 2**33 - 4),
        (F.sequence_pool(Ragged.from_lengths(most, [2]), "sum"), [2**32 - 2]),
        (F.sequence_reverse(Ragged.from_list([HUGE])).values, HUGE[::-1]),
        (tracer.geometric.segment_sum(most, T([0, 0])), [2**32 - 2]),
        (tracer.geometric.send_u_recv(most, T([0, 1]), T([1, 1])), [0, 2**32 - 2]),
        (Ragged.from_lengths(most, [2]).mean(), 2**31 - 1),
        (F.sequence_concat([Ragged.from_list([HUGE])] * 2).values, HUGE * 2),
        (T([3]) ** 30, [3**30]),
        (Ragged.from_list([HUGE[:1], HUGE[1:]]).to_padded(), [[HUGE[0], 0], HUGE[1:]]),
        (pickle.loads(pickle.dumps(x)), HUGE),
    ]:
        assert found.tolist() == np.asarray(expected).tolist()
    tracer.save(x, file := io.BytesIO())
    file.seek(0)
    assert tracer.load(file).tolist() == HUGE


@TIERS
def test_ids_of_64_bits_are_hashed_into_a_table(wrap):
    table = nn.Embedding(11, 1)
    table.weight.set_value(np.zeros((11, 1)))
    optimizer = tracer.optimizer.SGD(1.0, parameters=table.parameters())

    @wrap
    def step(batch):
        F.sequence_pool(table(batch % 11), "sum").sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step(Ragged.from_list([HUGE[:1], HUGE[1:]]))
    assert (-table.weight[:, 0]).tolist() == np.bincount(np.array(HUGE) % 11, None, 11).tolist()
    if wrap is whole:
        assert "check" not in [op.type for op in step.program(Ragged.from_list([HUGE])).ops]


def test_a_tensor_loop_and_a_counter_go_past_32_bits():
    @tracer.to_static
    def grown(x, turns):
        while turns > 0:
            x, turns = x * 10, turns - 1
        return x

    assert [grown(T(3), T(n)).item() for n in (2, 12, 3)] == [300, 3 * 10**12, 3000]
    layer = nn.Layer()
    layer.register_buffer("tokens", tracer.zeros([], "int64"))
    count = whole(lambda: layer.tokens.add_(10**9))
    assert [count().item() for _ in range(5)] == [n * 10**9 for n in range(1, 6)]


@TIERS
def test_a_cast_to_int32_wraps(wrap):
    def hashed(x):
        return ((x * 1_103_515_245 + 12_345).astype("int32") >> 16) % 100

    for values in (LARGE, SMALL):
        assert wrap(hashed)(T(values)).tolist() == hashed(np.array(values)).tolist()
    wrapped = Ragged.from_list([HUGE]).astype("int32")
    assert wrapped.to_list() == [np.array(HUGE).astype("int32").tolist()]


@pytest.mark.parametrize("form", [T, np.array])
def test_state_loads_whatever_bits_it_needs(form):
    layer = nn.Layer()
    layer.register_buffer("seen", tracer.zeros([3], "int64"))
    following = whole(lambda: layer.seen + 1)
    for values in (SMALL, HUGE, SMALL):
        layer.set_state_dict({"seen": form(values)})
        assert following().tolist() == (layer.seen + 1).tolist() == [x + 1 for x in values]


@TIERS
def test_set_value_takes_a_counter_past_32_bits(wrap):
    total = T([0])
    count = wrap(lambda: total.set_value(total + 10**9))
    assert [count() or total.item() for _ in range(4)] == [n * 10**9 for n in range(1, 5)]


def odd_count(x):
    return (x - x // 2 * 2).sum()  # its range is far too large


def in_a_branch(x):
    return odd_count(x) if x[0] > 0 else x[0]


def in_a_loop(x):
    count = odd_count(x)
    while count > 1:
        count = count // 2
    return count


@pytest.mark.parametrize("function", [in_a_branch, in_a_loop])
def test_a_loose_range_leaves_control_flow_whole(function):
    static = whole(function)
    for values in ([2**30 + 1, 3, 5], [0, 2**30 + 1, 1]):
        assert static(T(values)).item() == function(np.array(values))
    assert "rerun" not in str(static.explain())


def test_a_result_that_needs_64_bits_leaves_a_branch_exact():
    static = tracer.to_static(lambda x, y: (x * x if x.sum() > 0 else x, y + 1))
    for x, y in [(2**20, 0), (-(2**20), 2**31 - 1)]:
        assert [z.item() for z in static(T(x), T(y))] == [x * x if x > 0 else x, y + 1]


def test_a_saved_program_takes_wide_integers_that_fit(tmp_path):
    tracer.jit.save(whole(lambda x: x % 7), tmp_path / "m", [InputSpec([], "int64")])
    loaded = tracer.jit.load(tmp_path / "m")
    assert loaded(whole(odd_count)(T([2**30 + 1, 3, 5]))).item() == 3
    with pytest.raises(OverflowError, match="saved Program does not fit"):
        loaded(T(HUGE[0]))


def test_what_cannot_hold_64_bits_raises(tmp_path):
    with pytest.raises(OverflowError, match=r"cast that names neither.*test_int64.py"):
        T(HUGE).astype(np.dtype("int32"))
    for high in (2**40, T(2**40)):
        with pytest.raises(OverflowError, match=r"randint.* does not fit"):
            tracer.randint(0, high)
    with pytest.raises(OverflowError, match="meshgrid does not fit"):
        tracer.meshgrid(T(HUGE))
    with pytest.raises(IndexError, match=str(HUGE[0])):
        F.embedding(T(HUGE), tracer.ones([3, 1]))
    tracer.jit.save(whole(lambda x: x * 100_000 % 7), tmp_path / "m", [InputSpec([None], "int64")])
    loaded = tracer.jit.load(tmp_path / "m")
    assert loaded(T(SMALL)).tolist() == [x * 100_000 % 7 for x in SMALL]
    with pytest.raises(OverflowError, match="does not fit"):
        loaded(T(LARGE))


@pytest.mark.parametrize("name", ["float64", tracer.float64, np.float64])
def test_float64_by_name_warns_once(name, recwarn):
    dtypes._warn_of_rounding.cache_clear()
    assert T(np.zeros(1)).dtype == tracer.float64 and not recwarn
    T([1.7e9], name), T([1.0]).astype(name)
    (warning,) = recwarn
    assert "JAX_ENABLE_X64" in str(warning.message) and "test_int64.py" in str(warning.message)
