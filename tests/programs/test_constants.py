"""XLA must not combine a Program's numbers: each op acts alone, as it does in NumPy."""

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
# A function of (NumPy or tracer, x), the dtype, and x.
CASES = {
    "epsilon": (lambda m, x: m.log(1 - x + 1e-8), "float32", [1, 0.5]),
    "half epsilon": (lambda m, x: m.log(1 - x + 1e-4), "float16", [1, 0.5]),
    "ints": (lambda m, x: 2**25 - x + 1, "float32", [2**25, 2**25 - 4]),
    "full": (lambda m, x: m.log(m.ones_like(x) - x + m.full_like(x, 1e-8)), "float32", [1, 0.5]),
    "half product": (lambda m, x: x * 300 * 300, "float16", [0, 1e-3]),
    "products": (lambda m, x: (x * 1e30) * (x * 1e30), "float32", [0, 1e-30]),
    "quotient": (lambda m, x: x / 1e-30 / 1e-30, "float32", [0, 1e-30]),
    "divisor": (lambda m, x: 1e30 / (x / 1e30), "float32", [1e30, 1e35]),
    "half quotient": (lambda m, x: x / 1e-5, "float16", [0, 1e-3]),
}


@pytest.mark.parametrize("case", CASES)
def test_both_tiers_give_what_numpy_gives(case):
    function, dtype, values = CASES[case]
    x = np.array(values, dtype)

    def deferred(x):
        x.numpy()
        return function(tracer, x)

    whole = tracer.to_static(lambda x: function(tracer, x), full_graph=True)
    for run in (whole, tracer.to_static(deferred)):
        np.testing.assert_allclose(run(tracer.to_tensor(x, dtype)), function(np, x), rtol=2e-3)


def chains(x):
    m = tracer
    return m.log(m.exp(x)), m.log(x**1.5), m.log2(2**x), m.sqrt(x * x), m.exp(x) * m.exp(-x)


def test_ops_overflow_and_give_nan_where_they_do_eagerly():
    x = tracer.to_tensor([100.0, -200.0, 1e30, 3.0])
    for found, expected in zip(tracer.to_static(chains, full_graph=True)(x), chains(x)):
        assert not np.isfinite(expected.numpy()).all()
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_division_by_one_number_is_rounded_as_numpys(wrap):
    x = np.array([*range(0, 4100, 41), 3e38, np.inf, np.nan], "float32")
    divide = wrap(lambda x, y: (x / 41, x[-3:] / 3e38, x / y, x / y.expand(x.shape)))
    found = divide(tracer.to_tensor(x), tracer.to_tensor(41.0))
    for ours, expected in zip(found, (x / 41, x[-3:] / 3e38, x / 41, x / 41)):
        np.testing.assert_array_equal(ours, expected)


def test_tensors_made_from_lists_are_not_combined_in_a_branch():
    @tracer.to_static(full_graph=True)
    def f(x):
        if x.sum() > 0:
            return tracer.to_tensor([1.0, 2.0]) - x + tracer.to_tensor([1e-8, 1e-9])
        return x

    np.testing.assert_allclose(f(tracer.to_tensor([1.0, 2.0])), [1e-8, 1e-9], rtol=1e-6)


@pytest.mark.parametrize("backward_inside", [True, False])
def test_a_cross_entropy_written_by_hand_has_a_finite_gradient(backward_inside):
    @tracer.to_static(full_graph=True)
    def loss(x):
        value = -tracer.log(1 - F.sigmoid(x) + 1e-8).sum()
        return value.backward() if backward_inside else value

    x = tracer.to_tensor([30.0, 0.0], stop_gradient=False)
    if (value := loss(x)) is not None:
        value.backward()
    np.testing.assert_allclose(x.grad, [0, 0.5], atol=1e-4)
