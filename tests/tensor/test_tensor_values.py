"""Tensor functions against NumPy, and their gradients against finite differences."""

import jax
import numpy as np
import pytest

import tracer as T

pytestmark = pytest.mark.usefixtures("each_engine")

rng = np.random.default_rng(0)
X, Y = rng.uniform(0.2, 0.9, (2, 3, 4))
IDS, PICKS = np.array([2, 0, 2]), np.array([[3, 0], [1, 1], [0, 2]])


def added_at(x, places, updates, combine=np.add):
    x = x.copy()
    combine.at(x, places, updates)
    return x


CASES = {
    "operators": (lambda x, y: (1 - x) / y + x**y % 0.4, lambda x, y: (1 - x) / y + x**y % 0.4),
    "unary": (lambda x, y: x.log().abs() * y.rsqrt(), lambda x, y: abs(np.log(x)) / np.sqrt(y)),
    "clip": (lambda x, y: x.clip(0.4, 0.7).maximum(y), lambda x, y: np.fmax(x.clip(0.4, 0.7), y)),
    "lerp": (lambda x, y: T.lerp(x, y, 0.7), lambda x, y: 0.3 * x + 0.7 * y),
    "std": (lambda x, y: x.std(1) * y.prod(1), lambda x, y: x.std(1, ddof=1) * y.prod(1)),
    "logsumexp": (lambda x, y: x.logsumexp(0), lambda x, y: np.log(np.exp(x).sum(0))),
    "running": (lambda x, y: x.cumsum(1) + y.cumprod(0), lambda x, y: x.cumsum(1) + y.cumprod(0)),
    "matmul": (lambda x, y: T.matmul(x, y, transpose_y=True), lambda x, y: x @ y.T),
    "einsum": (lambda x, y: T.einsum("ij,ij->j", x, y), lambda x, y: (x * y).sum(0)),
    "norm": (lambda x, y: x.norm(3, 1), lambda x, y: np.linalg.norm(x, 3, 1)),
    "concat": (
        lambda x, y: T.concat([x, y], 1).split([3, -1], 1)[1],
        lambda x, y: np.c_[x, y][:, 3:],
    ),
    "roll": (lambda x, y: x.roll(5, 1).flip(0), lambda x, y: np.roll(x, 5, 1)[::-1]),
    "where": (lambda x, y: T.where(x > y, x, 2.0), lambda x, y: np.where(x > y, x, 2)),
    "masked_select": (lambda x, y: x.masked_select(x > y), lambda x, y: x[x > y]),
    "gather": (lambda x, y: x.gather(T.to_tensor(IDS), 1), lambda x, y: x[:, IDS]),
    "index_add": (lambda x, y: x.index_add(IDS, 0, y), lambda x, y: added_at(x, IDS, y)),
    "scatter": (lambda x, y: x.scatter(IDS, y), lambda x, y: np.stack([y[1], x[1], y[2]])),
    "put_along_axis": (
        lambda x, y: x.put_along_axis(PICKS, y[:, :2], 1, "mul"),
        lambda x, y: added_at(x, (np.arange(3)[:, None], PICKS), y[:, :2], np.multiply),
    ),
    "sort": (lambda x, y: x.sort(descending=True), lambda x, y: -np.sort(-x)),
    "topk": (lambda x, y: x.topk(2, 0, largest=False)[0], lambda x, y: np.sort(x, 0)[:2]),
    "in place": (lambda x, y: (x * y).add_(x).exp_(), lambda x, y: np.exp(x * y + x)),
}


@pytest.mark.parametrize("name", CASES)
def test_value_matches_numpy_and_gradient_matches_finite_differences(name):
    ours, reference = CASES[name]
    x, y = (T.to_tensor(a, stop_gradient=False) for a in (X, Y))
    result, expected = ours(x, y), reference(X, Y)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-5)

    draw = np.random.default_rng(1)
    weights, (dx, dy) = draw.normal(size=expected.shape), draw.normal(size=(2, *X.shape)) * 1e-6
    result.backward(T.to_tensor(weights))
    change = ((reference(X + dx, Y + dy) - reference(X - dx, Y - dy)) * weights).sum() / 2
    found = sum((t.grad.numpy() * d).sum() for t, d in ((x, dx), (y, dy)) if t.grad is not None)
    assert found == pytest.approx(change, rel=1e-3)


def test_to_tensor_copies_its_input():
    for dtype in ("float32", "float64", "int64", "bool"):
        array = np.ones((2, 3), dtype).T
        tensor = T.to_tensor(array)
        array[:] = 0
        assert tensor.numpy().all() and tensor.shape == [3, 2]


def test_to_tensor_takes_tensors_jax_arrays_and_lists_of_them():
    half = T.to_tensor([1, 2], "float16", stop_gradient=False)
    assert T.to_tensor([half, half]).dtype == T.float16
    assert T.to_tensor(half).stop_gradient
    assert T.to_tensor([0.5, half[1]]).tolist() == [0.5, 2]
    assert T.to_tensor(jax.numpy.arange(2), "float32").tolist() == [0.0, 1.0]


def test_dtypes_promote_by_rank_and_narrow_integers_do_not_wrap():
    half, byte = T.ones([2], "float16"), T.to_tensor([44, 200], "uint8")
    assert (half * T.to_tensor(2.0)).dtype == (half * 2.5).dtype == T.float16
    assert (half * T.ones([2])).dtype == (byte / 2).dtype == T.float32
    assert (byte == 300).tolist() == [False, False]
    assert byte.clip(-5, 300).tolist() == [44, 200]
    assert byte.sum().item() == 244
    assert (T.to_tensor([2, 1, -1]) ** -1).tolist() == [0, 1, -1]
    assert T.to_tensor([15, 25, -26]).round(-1).tolist() == [20, 20, -30]


def test_64_bit_dtypes_are_real_with_x64():
    with jax.enable_x64(True):
        big = T.to_tensor([2**40 + 5]) + T.arange(1) + T.full([1], 2**40, "int64")
        assert big.tolist() == [2**41 + 5]
        assert big.argmax().dtype == np.int64
        assert (big * 0.5).dtype == T.ones([1]).dtype == np.float32


def test_an_array_on_the_left_gives_a_tensor_and_none_is_unequal():
    x = T.ones([2])
    assert isinstance(np.ones(2) * x, T.Tensor) and isinstance(np.float32(2) * x, T.Tensor)
    assert (x == None) is False and (x != "x") is True  # noqa: E711
    assert {x: 1}[x] == 1


def test_a_new_number_compiles_nothing():
    x = T.ones([5])

    def work(v):
        return x**v, x.clip(-v, v), x.scale(v), T.full([5], v), x.roll(int(v)), x.clone().fill_(v)

    compiles = []

    def listen(event, duration, **details):
        compiles.append(event.endswith("backend_compile_duration"))

    work(4.5), work(4.5)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        work(5.5), work(7.25)
        assert not any(compiles)
        jax.jit(lambda x: x + 1)(1)  # which shows that a compile would be heard
        assert any(compiles)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_in_place_forms_keep_the_object_and_spare_earlier_copies():
    x = T.to_tensor([1.0, 2.0])
    clone, array = x.clone(), x.numpy()
    assert x.add_(x).scale_(2.0).reshape_([2, 1]) is x
    assert x.tolist() == [[4], [8]] and clone.tolist() == array.tolist() == [1, 2]
    assert T.ones([2], "float16").add_(clone).dtype == T.float16


def test_an_in_place_result_without_a_gradient_cuts_the_old_one():
    x = T.to_tensor([3.0], stop_gradient=False)
    ((x * 5).floor_divide_(2.0) + (x * 5).uniform_() + x).backward()
    assert x.grad.tolist() == [1]


@pytest.mark.cpu_only
def test_dlpack_shares_on_the_way_out_and_copies_on_the_way_in():
    x = T.ones([64]) * 2
    assert np.from_dlpack(x).ctypes.data == T.to_dlpack(x).unsafe_buffer_pointer()
    array = np.arange(3)
    tensor = T.from_dlpack(array)
    array[:] = 9
    assert tensor.tolist() == [0, 1, 2]


def test_the_device_in_use_is_accepted():
    place = T.set_device(T.get_device())
    assert T.to_tensor(1, place=place).place == place
    assert T.zeros([1], device=T.get_device(), requires_grad=True).stop_gradient is False
    T.disable_static(place)
    assert T.in_dynamic_mode()


def test_draws_follow_the_seed_and_their_distributions():
    def draw():
        T.seed(3)
        weights = T.to_tensor([1.0, 0.0, 3.0])
        size = [4000]
        draws = T.uniform(size, min=2, max=4), T.normal(1.0, 2.0, size), T.randint(2, 5, size)
        draws += T.bernoulli(T.full(size, 0.2)), weights.multinomial(4000, True)
        return [x.numpy() for x in (*draws, weights.tile([4000, 1]).multinomial(2)[:, 0])]

    first = draw()
    np.testing.assert_array_equal(first, draw())
    np.testing.assert_allclose(np.mean(first, 1), [3, 1, 3, 0.2, 1.5, 1.5], atol=0.1)
    np.testing.assert_allclose(np.std(first, 1), [0.58, 2, 0.82, 0.4, 0.87, 0.87], atol=0.1)
    assert 1 not in first[4] and 1 not in first[5]
    assert sorted(T.randperm(9).tolist()) == list(range(9))
    assert T.rand([3]).tolist() != T.rand([3]).tolist()
    assert T.uniform([3], seed=1).tolist() == T.uniform([3], seed=1).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + T.ones([5]), ValueError, r"add.*\[3, 4\].*\[5\].*test_tensor_values.py"),
        (lambda x: x @ x, ValueError, "matmul"),
        (lambda x: x.reshape([5, -1]), ValueError, "reshape"),
        (lambda x: x.sum(2), ValueError, "axis 2"),
        (lambda x: x.split(2), ValueError, "equal parts"),
        (lambda x: x.clip(2, 1), ValueError, "min"),
        (lambda x: x[0].add_(x), ValueError, "In place"),
        (lambda x: x.gather(T.to_tensor([3])), IndexError, "gather: index 3"),
        (lambda x: x.gather_nd(T.to_tensor([[0, 4]])), IndexError, "gather_nd"),
        (lambda x: x.put_along_axis(T.to_tensor([[-5]]), 1, 1), IndexError, "put_along_axis"),
        (lambda x: x.index_select(x[0]), TypeError, "integer"),
        (lambda x: T.metric.accuracy(x, T.to_tensor([0, 1, 4])), IndexError, "label 4"),
        (lambda x: T.arange(2) // 0, ZeroDivisionError, "zero"),
        (lambda x: 3 % T.arange(2), ZeroDivisionError, "zero"),
        (lambda x: T.to_tensor(2**40, "int32"), OverflowError, "does not fit"),
        (lambda x: T.full([1], 1e19, "int64"), OverflowError, "does not fit"),
        (lambda x: T.arange(0, 2**32, 2**30, "int32"), OverflowError, "does not fit"),
        (lambda x: T.to_tensor("one"), TypeError, "str"),
        (lambda x: T.multinomial(T.to_tensor([1.0, 0.0]), 2), ValueError, "2 or more"),
        (lambda x: T.bernoulli(x * 2), ValueError, "probability"),
        (lambda x: x.to("xpu:7"), ValueError, "JAX_PLATFORMS"),
        (lambda x: x.max(dim=1), TypeError, "dim"),
        (lambda x: x.sum(axis=0, dim=1), ValueError, "twice"),
        (lambda x: x.sum(colour=1), TypeError, "colour"),
        (lambda x: x.requires_grad_().zero_(), ValueError, "leaf"),
    ],
)
def test_bad_input_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call(T.ones([3, 4]))


def with_numbers(x, rate, position):
    made = T.to_tensor([rate, 1.0]).sum() + T.full([1], rate) + T.arange(position, position + 3)
    return made + x.clip(-rate, rate) ** rate + (T.arange(3) // position).roll(position)


def test_changing_numbers_stay_right_under_to_static():
    compiled, x = T.to_static(with_numbers, full_graph=True), T.to_tensor([0.5, 1.0, 9.0])
    for rate, position in [(1.5, 1), (2.5, 2), (3.5, 3), (0.5, 4)]:
        expected = with_numbers(x, rate, position).numpy()
        np.testing.assert_allclose(
            compiled(x, rate, position).numpy(), expected, rtol=1e-5, atol=1e-5
        )
