"""Reading and writing by index, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer as T

pytestmark = pytest.mark.usefixtures("each_engine")

ARRAY = np.arange(36, dtype="float32").reshape(3, 4, 3)
position = st.integers(-3, 2)
limit = st.none() | st.integers(-5, 5)
entry = st.one_of(
    position,
    st.builds(slice, limit, limit, st.sampled_from([None, 1, 2, -1, -2])),
    st.lists(position, min_size=2, max_size=2),
    position.map(lambda n: np.array([[n], [0]])),
)


@st.composite
def indices(draw):
    entries = draw(st.lists(entry, max_size=3))
    for extra in draw(st.sampled_from([(), (None,), (...,), (None, ...)])):
        entries.insert(draw(st.integers(0, len(entries))), extra)
    return tuple(entries)


def in_two_steps(index):
    """For NumPy: the integers, and then the rest. An ellipsis of no axes parts nothing."""
    if not isinstance(index, tuple):
        return ..., index
    named = sum(entry is not None and entry is not ... for entry in index)
    fill = [slice(None)] * (ARRAY.ndim - named)
    entries = [each for entry in index for each in (fill if entry is ... else [entry])]
    first = [x if type(x) is int else slice(None) for x in entries if x is not None]
    return (*first, ...), tuple([x for x in entries if type(x) is not int])


def check_reads_and_writes(index):
    first, rest = in_two_steps(index)
    expected = ARRAY[first][rest]
    np.testing.assert_array_equal(T.to_tensor(ARRAY)[index].numpy(), expected, strict=True)
    written, x = ARRAY.copy(), T.to_tensor(ARRAY)
    written[first][rest] = -expected - 1
    x[index] = T.to_tensor(-expected - 1)
    np.testing.assert_array_equal(x.numpy(), written)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(indices())
def test_any_index_reads_and_writes_as_in_numpy_with_integers_first(index):
    check_reads_and_writes(index)


@pytest.mark.parametrize(
    "index",
    [
        ARRAY > 20,
        ARRAY[:, :, 0] > 99,
        (slice(None), np.array([True, False, True, False]), 1),
        ([], 0),
        (0, slice(None), [1, 2]),
        (slice(None), [0, 1], ..., [1, 2]),
    ],
)
def test_masks_and_separated_arrays_read_and_write_as_in_numpy_with_integers_first(index):
    check_reads_and_writes(index)


def test_an_index_may_hold_tensors():
    x, one = T.to_tensor(ARRAY), T.to_tensor(1)
    np.testing.assert_array_equal(x[one, one : one + 2].numpy(), ARRAY[1, 1:3])
    np.testing.assert_array_equal(x[[one, one]].numpy(), ARRAY[[1, 1]])
    x[x > 3] = 0
    assert x.sum().item() == 6


def test_a_narrow_index_reaches_along_a_long_axis():
    x = T.arange(300)
    assert x[T.to_tensor([-1, 100], "int8")].tolist() == [299, 100]
    assert x[T.to_tensor(-1, "int8")].item() == 299


def test_gradients_follow_reads_and_writes():
    x, value = (T.to_tensor(a, stop_gradient=False) for a in ([1.0, 2, 3], 5.0))
    y = x * 2
    y[1] = value
    y[[0, 0, 1]].sum().backward()
    assert (x.grad.tolist(), value.grad.item()) == ([4, 0, 0], 1)


@pytest.mark.parametrize(
    "index", [3, -4, [0, 3], (0, 0, 0, 0), (..., ...), 1.0, np.array([True, False]), "a"]
)
def test_a_bad_index_raises_and_writes_nothing(index):
    x = T.to_tensor(ARRAY)
    with pytest.raises(IndexError):
        x[index]
    with pytest.raises(IndexError):
        x[index] = 0
    np.testing.assert_array_equal(x.numpy(), ARRAY)
