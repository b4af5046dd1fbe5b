"""Distinct values, bins and searches stay in one Program at any size, and can be saved."""

import numpy as np
import pytest
from counting import compiles

import tracer
from tracer.static import InputSpec

T = tracer.to_tensor


def runs(x):
    starts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]][: len(x)])
    lengths = np.diff(np.r_[starts, len(x)])
    return x[starts], np.repeat(np.arange(len(starts)), lengths), lengths


def rows(x):
    return np.stack([x % 2, x // 3], 1)


# For each: the function, and NumPy's. `x` has integers, and `y` sorted floats that end in NaN.
CASES = {
    "unique": (
        lambda x, y: tracer.unique(x - 2, True, True, True),
        lambda x, y: np.unique(x - 2, True, True, True),
    ),
    "unique floats": (
        lambda x, y: tracer.unique(y.flip(0).round(), return_counts=True),
        lambda x, y: np.unique(y.round(), return_counts=True, equal_nan=False),
    ),
    "unique rows": (
        lambda x, y: tracer.unique(tracer.stack([x % 2, x // 3], 1), True, True, True, 0),
        lambda x, y: np.unique(rows(x), True, True, True, 0),
    ),
    "unique_consecutive": (lambda x, y: x.unique_consecutive(True, True), lambda x, y: runs(x)),
    "bincount": (
        lambda x, y: [x.bincount(), tracer.bincount(x * 2, x / 2, 5)],
        lambda x, y: [np.bincount(x), np.bincount(x * 2, x / 2, 5)],
    ),
    "searchsorted": (
        lambda x, y: [x.bucketize(y), tracer.searchsorted(y[None], y[None], right=True)[0]],
        lambda x, y: [np.searchsorted(y, x), np.searchsorted(y, y, "right")],
    ),
}


def check(function, expected, sizes):
    for n, m in sizes:
        rng = np.random.default_rng([n, m])
        x = rng.integers(0, 7, n)
        y = np.sort(np.r_[np.nan, np.nan, rng.integers(0, 14, m) / 2][:m]).astype("float32")
        for ours, theirs in zip(function(T(x), T(y)), expected(x, y), strict=True):
            assert ours.shape == list(theirs.shape)
            np.testing.assert_array_equal(ours.numpy(), theirs)


@pytest.mark.parametrize("name", CASES)
def test_it_is_whole_at_free_sizes(name):
    function, expected = CASES[name]
    static = tracer.to_static(function, full_graph=True, dynamic=True)
    with compiles() as seen:
        check(static, expected, [(n, 32 - n) for n in range(20, 11, -1)])
    assert len(seen) <= 3
    check(function, expected, [(0, 0), (1, 1), (9, 5)])


@pytest.mark.parametrize("name", CASES)
def test_it_can_be_saved(name, tmp_path):
    function, expected = CASES[name]
    tracer.jit.save(function, tmp_path / "f", [InputSpec([None], "int64"), InputSpec([None])])
    check(tracer.jit.load(tmp_path / "f"), expected, [(9, 8), (1, 1), (0, 0)])


def test_bins_beyond_a_programs_room_are_counted_or_refused(tmp_path):
    def count(x):
        return tracer.bincount(x.astype("int64"))

    static, x = tracer.to_static(count), T([3.0, 5000.0])
    assert [static(each).shape for each in (x / 100, x, x / 100)] == [[51], [5001], [51]]
    tracer.jit.save(count, tmp_path / "f", [InputSpec([None])])
    with pytest.raises(IndexError, match="Raise minlength"):
        tracer.jit.load(tmp_path / "f")(x)
    with pytest.raises(ValueError, match=">= 0"):
        static(-x)
