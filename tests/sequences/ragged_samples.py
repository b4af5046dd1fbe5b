"""Batches as lists of NumPy arrays, the form that the oracles work on."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import tracer
from tracer import Ragged

quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)
# Four sequences each time, so that the examples share their executables.
four_lengths = st.lists(st.sampled_from([0, 0, 1, 2, 3, 7]), min_size=4, max_size=4)


def pieces(lengths, features=(3,), seed=0):
    generator = np.random.default_rng(seed)
    return [generator.normal(size=(n, *features)).astype("float32") for n in lengths]


def leaf(arrays):
    batch = Ragged.from_list(arrays)
    batch.stop_gradient = False
    return batch


def parameter(*shape, seed=1):
    values = np.random.default_rng(seed).normal(size=shape).astype("float32")
    return tracer.to_tensor(values, stop_gradient=False)


def assert_holds(batch, arrays, tolerance=1e-5):
    assert batch.lengths.tolist() == [len(array) for array in arrays]
    expected = np.concatenate(arrays)
    np.testing.assert_allclose(batch.values.numpy(), expected, rtol=tolerance, atol=tolerance)


def pool_loop(arrays, mode, pad=0.0):
    rule = {
        "sum": lambda x: x.sum(0),
        "average": lambda x: x.mean(0),
        "sqrt": lambda x: x.sum(0) / np.sqrt(len(x)),
        "max": lambda x: x.max(0),
        "min": lambda x: x.min(0),
        "logsumexp": lambda x: np.logaddexp.reduce(x),
        "first": lambda x: x[0],
        "last": lambda x: x[-1],
    }[mode]
    return np.stack([rule(x) if len(x) else np.full(x.shape[1:], pad) for x in arrays])


def numeric_gradient(function, arrays, step=1e-5):
    """Central differences, in float64, of a scalar function of a list of arrays."""
    arrays = [array.astype("float64") for array in arrays]
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients):
        for index in np.ndindex(array.shape):
            array[index] += step
            above = function(arrays)
            array[index] -= 2 * step
            gradient[index] = (above - function(arrays)) / (2 * step)
            array[index] += step
    return gradients
