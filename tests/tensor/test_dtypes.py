"""Each dtype has the bits that its name says: results equal NumPy's, in every tier."""

import copy
import io
import operator
import pickle

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer import optimizer as O

pytestmark = pytest.mark.usefixtures("each_engine")

T = tracer.to_tensor
SMALL, LARGE, HUGE = [7, 5, 0], [7, 50_000, -(2**31)], [2**62 + 5, -3, 2**40]
STAMPS = 1.7e9 + np.array([0, 30, 30.001])


def deferred(function):
    return tracer.to_static(lambda *args: (np.random.rand(), function(*args))[1])


def whole(function):
    return tracer.to_static(function, full_graph=True)


TIERS = pytest.mark.parametrize(
    "wrap", [lambda f: f, deferred, whole], ids=["eager", "deferred", "whole"]
)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.fixture
def in_float64():
    tracer.set_default_dtype("float64")
    yield
    tracer.set_default_dtype("float32")


# Integers


def arithmetic(x):
    hashed = (x * 1_000_003 + 17) % 99_991
    return hashed, abs(x).sum(), (x << 20) ^ (x >> 3), x > 2**35, x[1:] // 3, x.cumsum(), x.argmin()


@TIERS
def test_integers_wrap_at_their_own_width(wrap):
    function = wrap(arithmetic)
    for values in [*map(np.array, (SMALL, LARGE, HUGE)), np.array(LARGE, "int32")]:
        for found, expected in zip(function(T(values)), arithmetic(values), strict=True):
            assert_equal(found, expected)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.lt, operator.eq]


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_equal_numpys_to_the_bit(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(["int64", "int32", "float64"][seed % 3])
    if dtype.kind == "i":
        arrays = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 16), dtype)
        choices = [*OPERATORS, operator.xor, lambda a, b: a % (b | 1), lambda a, b: a // (b | 1)]
    else:
        arrays, choices = rng.normal(size=(3, 16)) * 1e9, [*OPERATORS, operator.truediv]
    pool = [(T(x), x) for x in arrays]
    for _ in range(40):
        function, (i, j) = rng.choice(choices), rng.integers(len(pool), size=2)
        with np.errstate(all="ignore"):
            found, expected = (function(a, b) for a, b in zip(pool[i], pool[j]))
        assert_equal(found, expected)
        pool += [(found, expected)] * (expected.dtype == dtype)


def test_integers_of_two_dtypes_compare_by_value():
    most = T(np.array([2**64 - 1, 5], "uint64"))
    assert (most > T([-1, 2**40])).tolist() == [True, False]
    assert (T([-1, 5]) == most).tolist() == [False, True]
    assert (T([44], "uint8") == 300).tolist() == [False]


@TIERS
def test_floats_past_32_bits_are_cast_exactly(wrap):
    function = wrap(lambda x: (x * 2).astype("int64") % 7)
    for values in ([2.5, -1.5], [3e9, -1.7e12]):
        x = np.array(values, "float32")
        assert_equal(function(T(x)), (x * 2).astype("int64") % 7)


def test_int64_is_moved_sorted_and_reduced_exactly():
    x, array, most = T(HUGE), np.array(HUGE), T([2**31 - 1] * 2)
    batch = Ragged.from_list([HUGE[:1], HUGE[1:]])
    for found, expected in [
        (tracer.concat([T([1]), x]), [1, *HUGE]),
        (x.sort(), np.sort(array)),
        (x.argsort(), array.argsort()),
        (x.topk(2)[1], [0, 2]),
        (x.nonzero(), [[0], [1], [2]]),
        (x.clip(0, 9), [9, 0, 9]),
        (x.unique(), np.unique(array)),
        (tracer.meshgrid(x)[0], HUGE),
        (most.mean(), 2**31 - 1),
        (T([-(2**31)]) // -1, [2**31]),
        (T([3]) ** 30, [3**30]),
        (tracer.einsum("i,i->", most, T([2, 2])), 2**33 - 4),
        (F.linear(most[None], T([[2], [2]])), [[2**33 - 4]]),
        (F.sequence_pool(Ragged.from_lengths(most, [2]), "sum"), [2**32 - 2]),
        (F.sequence_reverse(Ragged.from_list([HUGE])).values, HUGE[::-1]),
        (F.sequence_concat([Ragged.from_list([HUGE])] * 2).values, HUGE * 2),
        (tracer.geometric.segment_sum(most, T([0, 0])), [2**32 - 2]),
        (tracer.geometric.send_u_recv(most, T([0, 1]), T([1, 1])), [0, 2**32 - 2]),
        (Ragged.from_lengths(most, [2]).mean(), 2**31 - 1),
        (batch.to_padded(), [[HUGE[0], 0], HUGE[1:]]),
        (batch.lengths, [1, 2]),
        (batch.positions.values, [0, 0, 1]),
    ]:
        assert_equal(found, np.asarray(expected))
    assert tracer.iinfo("int64").max == 2**63 - 1 and tracer.finfo("float64").eps == 2**-52


@pytest.mark.parametrize("sparse", [False, True])
@TIERS
def test_ids_of_64_bits_are_hashed_into_a_table(wrap, sparse):
    table = nn.Embedding(11, 1, sparse=sparse)
    table.weight.set_value(np.zeros((11, 1)))
    optimizer = O.SGD(1.0, parameters=table.parameters())

    @wrap
    def step(batch):
        F.sequence_pool(table(batch % 11), "sum").sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step(Ragged.from_list([HUGE[:1], HUGE[1:]]))
    assert (-table.weight[:, 0]).tolist() == np.bincount(np.array(HUGE) % 11, None, 11).tolist()
    if wrap is whole:
        assert "check" not in [op.type for op in step.program(Ragged.from_list([HUGE])).ops]


LOOKUPS = [
    lambda ids, x: F.embedding(ids, x),
    lambda ids, x: F.one_hot(ids, 2),
    lambda ids, x: F.cross_entropy(x, ids),
    lambda ids, x: x.gather(ids),
    lambda ids, x: tracer.geometric.send_u_recv(x, ids, ids),
    lambda ids, x: F.sequence_pool(Ragged.from_padded(x, ids), "sum"),
]


@pytest.mark.parametrize("wrap", [lambda f: f, whole], ids=["eager", "whole"])
def test_an_id_is_checked_before_it_is_narrowed(wrap):
    for look_up in LOOKUPS:
        with pytest.raises((IndexError, ValueError)):
            wrap(look_up)(T([0, 2**32 + 1]), tracer.ones([2, 2])).numpy()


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


def test_randint_takes_any_limits_and_draws_alike_however_they_come():
    def drawn(high, dtype=None):
        tracer.seed(0)
        return tracer.randint(0, high, [64], dtype).tolist()

    assert drawn(1000) == drawn(T(1000)) == drawn(1000, "int32")
    assert drawn(2**40) == drawn(T(2**40)) and 2**39 < max(drawn(2**40)) < 2**40
    for high in (2**40, T(2**40)):
        with pytest.raises(OverflowError, match="does not fit in int32"):
            drawn(high, "int32")


# Copies


def reloaded(x):
    tracer.save(x, file := io.BytesIO())
    file.seek(0)
    return tracer.load(file)


def loaded_by_batch(x):
    (batch,) = next(iter(tracer.io.DataLoader(tracer.io.TensorDataset([x]), batch_size=3)))
    return batch


COPIES = [
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: Ragged.from_list([x[:1], x[1:]]).values,
    lambda x: (Ragged.from_lengths(x, [3]) * 1).to_padded(3)[0],
    lambda x: tracer.from_dlpack(x.numpy()),
    lambda x: x.gather(T([0, 1, 2], "int32")),
    copy.deepcopy,
    reloaded,
    loaded_by_batch,
]


@pytest.mark.parametrize("array", [np.array(HUGE), np.array(LARGE, "int32"), STAMPS], ids=str)
def test_copies_keep_every_bit(array):
    for copied in COPIES:
        assert_equal(copied(T(array)), array)


def test_a_loader_collates_python_numbers_as_numpy_does():
    stamps, ids = next(iter(tracer.io.DataLoader(list(zip(STAMPS.tolist(), HUGE)), batch_size=3)))
    assert_equal(stamps, STAMPS)
    assert_equal(ids, np.array(HUGE))


# Float64

MODELS = {
    "linear": (lambda: nn.Sequential(nn.Linear(4, 4), nn.PReLU(), nn.LayerNorm(4)), (2, 4)),
    "norm": (lambda: nn.Sequential(nn.BatchNorm1D(4), nn.GELU(), nn.Linear(4, 2)), (3, 4)),
    "conv": (lambda: nn.Sequential(nn.Conv2D(1, 2, 2), nn.GroupNorm(1, 2)), (1, 1, 3, 3)),
    "transposed": (lambda: nn.Conv1DTranspose(2, 1, 2), (1, 2, 3)),
    "lstm": (lambda: nn.LSTM(4, 2), (1, 2, 4)),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 4, 0.0), (1, 2, 4)),
}


def output(model, x):
    y = model(x)
    return y[0] if isinstance(y, tuple) else y


@pytest.mark.exhaustive(drawn=4)
@pytest.mark.parametrize("name", MODELS)
def test_a_float64_model_has_the_gradients_of_finite_differences(name, in_float64):
    (make, shape), rng = MODELS[name], np.random.default_rng(0)
    tracer.seed(0)
    model, x = make(), T(rng.normal(size=shape))
    assert {each.dtype for each in model.state_dict().values()} == {tracer.float64}
    loss = whole(lambda: (output(model, x) + 0.1).sin().sum())
    loss().backward()
    weight = model.parameters()[0]
    start, direction, ends = weight.numpy(), rng.normal(size=weight.shape), []
    for step in (1e-6, -1e-6):
        weight.set_value(start + step * direction)
        ends.append(loss().item())
    slope = (weight.grad.numpy() * direction).sum()
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, 1e-8, 1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_the_models_dtype_wins_over_the_inputs(name):
    make, shape = MODELS[name]
    model, x = make(), np.random.default_rng(0).normal(size=shape)
    found = output(model, T(x))
    assert found.dtype == tracer.float32
    np.testing.assert_allclose(found.numpy(), output(model, T(x, "float32")).numpy(), 1e-4, 1e-5)
    assert output(model.to(dtype="float64"), T(x, "float32")).dtype == tracer.float64


def test_states_masks_and_label_weights_may_be_float64():
    x, state = T(np.ones((1, 2, 4))), T(np.ones((1, 1, 2)))
    batch = Ragged.from_list([np.ones((2, 4))])
    for found in [
        nn.GRU(4, 2)(x, state)[1],
        nn.LSTMCell(4, 2)(x[0, :1], (state[0], state[0]))[0],
        nn.GRU(4, 2)(batch, state)[1],
        nn.Linear(4, 2)(batch),
        nn.LayerNorm(4)(batch),
        nn.MultiHeadAttention(4, 2)(x, attn_mask=T(np.zeros((2, 2)))),
        F.cross_entropy(x[0].astype("float32"), T([0, 1]), T(np.ones(4))),
    ]:
        assert found.dtype == tracer.float32
    with tracer.amp.auto_cast(dtype="bfloat16"):
        assert nn.Conv1D(2, 1, 2)(x).dtype == tracer.bfloat16


@TIERS
def test_adam_keeps_64_bits(wrap):
    value, first, second = np.array([0.3, -1.7]), 0, 0
    parameter = T(value, stop_gradient=False)
    schedule = O.lr.ExponentialDecay(0.1, 0.9)
    optimizer = O.AdamW(schedule, parameters=[parameter], weight_decay=0.1)

    @wrap
    def step():
        (parameter * parameter).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for count in (1, 2, 3):
        rate, gradient = schedule(), 2 * value
        step()
        schedule.step()
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        change = first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-8)
        value = value * (1 - rate * 0.1) - rate * change
    np.testing.assert_allclose(parameter.numpy(), value, 1e-13)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_optax_keeps_its_state_in_the_parameters_precision(dtype):
    optax = pytest.importorskip("optax")
    parameter = T([0.3], dtype, stop_gradient=False)
    rule = optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(0.1, 0.1, 9), 0.9)
    optimizer = O.Optax(optax.apply_if_finite(rule, 2), [parameter])
    parameter.sum().backward()
    optimizer.step()
    state = optimizer.state_dict().values()
    assert max(x.dtype.name for x in state if x.is_floating_point()) == dtype
    np.testing.assert_allclose(parameter.item(), 0.2, 1e-6)
    assert not jax.config.jax_enable_x64


def test_python_floats_take_the_default_dtype(in_float64):
    mask = T([True])
    for found in [
        T([0.1]),
        tracer.full([1], 0.1),
        tracer.linspace(0.1, 1, 1),
        tracer.arange(0.1, 1),
        tracer.where(mask, 0.1, 0.2),
        tracer.distribution.Normal([0.1], 1.0).mean,
        Ragged.from_list([[0.1]]).values,
    ]:
        assert_equal(found, np.array([0.1]))


# Complex numbers


@TIERS
def test_a_complex_gradient_holds_those_of_both_parts(wrap):
    def loss(z):
        w = tracer.exp(z * (0.1 + 0.3j)) / z + z.conj() * z**2
        return (
            w.abs() + w.angle() * w.real() + tracer.complex(z.imag(), z.real()).sqrt().imag()
        ).sum()

    def by_numpy(z):
        w = np.exp(z * (0.1 + 0.3j)) / z + z.conj() * z**2
        return abs(w) + np.angle(w) * w.real + np.sqrt(z.imag + 1j * z.real).imag

    array = np.array([0.3 + 1.1j, -0.7 + 0.2j])
    z = T(array, stop_gradient=False)
    found = wrap(loss)(z)
    found.backward()
    slopes = [(by_numpy(array + step) - by_numpy(array - step)) / 2e-6 for step in (1e-6, 1e-6j)]
    np.testing.assert_allclose(found.item(), by_numpy(array).sum(), 1e-13)
    np.testing.assert_allclose(z.grad.numpy(), slopes[0] + 1j * slopes[1], 1e-7)


def test_an_op_with_no_meaning_for_complex_numbers_refuses_them():
    z, x = T([1j, 2]), tracer.ones([2])
    for call in [
        lambda: z < z,
        lambda: z.max(),
        lambda: z.sort(),
        lambda: z.floor(),
        lambda: F.relu(z),
        lambda: F.mse_loss(x, z),
        lambda: x.masked_fill(x > 0, z[0]),
        lambda: x.clone().__setitem__(0, z[0]),
    ]:
        with pytest.raises(ValueError, match=r"no complex numbers.*test_dtypes.py"):
            call()
