"""What Python can do with a size that is free. The oracle is NumPy, or else eager mode."""

import math
import warnings

import counting
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, geometric, nn
from tracer.static import InputSpec

TABLE = np.arange(60, dtype="float32").reshape(20, 3)
table = tracer.to_tensor(TABLE)
FREE_ROWS = InputSpec([None, 3])


def rows(count, width=3):
    return np.random.default_rng(count).normal(size=(count, width)).astype("float32")


def plain(result):
    if isinstance(result, tuple | list):
        return list(map(plain, result))
    return result.numpy() if isinstance(result, tracer.Tensor) else result


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    else:
        assert (type(found), found) == (type(expected), expected)


def kinds(static):
    return [event.kind for event in static.explain().events]


def branching(x):
    return x.sum(0) if x.shape[0] > 5 else x.mean(0)


def looping(x):
    total = x[0] * 0
    for i in range(len(x)):
        total = total * 0.5 + x[i] * i
    return total


def catching(x):
    try:
        return x[6]
    except IndexError:
        return x[0]


# name: (on tensors, on NumPy arrays if that differs, the most traces)
PROGRAMS = {
    "numbers": (lambda x: (len(x), x.size, x.shape[0] // 2, math.sqrt(len(x))), None, 1),
    "types": (lambda x: (isinstance(len(x), int), type(len(x)) is int, f"{len(x):03}"), None, 1),
    "scale": (lambda x: x / len(x) ** 0.5 + (len(x) - 1) % 3, None, 1),
    "branch": (branching, None, 2),
    "equal": (lambda x: (x * 2 if len(x) == 7 else x, len(x) in (4, 9)), None, 4),
    "reshape": (lambda x: x.reshape([3, x.shape[0]]).reshape([-1])[len(x) :], None, 1),
    "slices": (lambda x: (x[-1], x[len(x) - 2], x[1:] - x[:-1], x[::-1][: len(x) // 2]), None, 1),
    "table": (lambda x: x + table[: len(x)], lambda x: x + TABLE[: len(x)], 1),
    "shape_tensor": (
        lambda x: tracer.ones([tracer.shape(x)[0], 1]) + x,
        lambda x: x + 1,
        1,
    ),
    "loop": (looping, None, 1),
    "mask": (lambda x: (x[x[:, 0] > 0], len(x[x > 0]), x[x > 9].sum()), None, 1),
    "nonzero": (
        lambda x: (tracer.nonzero(x > 0), x.masked_select(x[:1] > 0)),
        lambda x: (np.argwhere(x > 0), x[np.broadcast_to(x[:1] > 0, x.shape)]),
        1,
    ),
    "one_row_of_a_mask": (lambda x: x[x[:, 0] > 0.5].squeeze(), None, 1),
    "one_row_after_a_mask": (lambda x: x[x[:, 0] < np.inf][3:].squeeze(), None, 1),
    "to_a_multiple": (
        lambda x: F.pad(x, [0, (2 - len(x) % 2) % 2, 0, 0]).reshape([-1, 2, x.shape[1]]),
        lambda x: np.pad(x, [(0, len(x) % 2), (0, 0)]).reshape(-1, 2, 3),
        1,
    ),
    "whole_window": (
        lambda x: (F.max_pool1d(x.T[None], len(x)), F.avg_pool2d(x[None, None], x.shape)),
        lambda x: (x.max(0)[None, :, None], x.mean().reshape(1, 1, 1, 1)),
        1,
    ),
    "square": (
        lambda x: F.one_hot(tracer.arange(len(x)), len(x)) + tracer.diag(x[:, 0]),
        lambda x: np.diag(x[:, 0] + 1),
        1,
    ),
    "top_half": (
        lambda x: x.topk(len(x) // 2, 0)[0],
        lambda x: -np.sort(-x, 0)[: len(x) // 2],
        1,
    ),
    "equal_to_a_tensor": (
        lambda x: ((x[:, 0] < 9).sum() == len(x), len(x[x > 0]) != (x > 0).sum()),
        lambda x: (np.True_, np.False_),
        1,
    ),
    "mask_in_a_branch": (
        lambda x: x[x > 1.3].mean() if (x > 1.3).any() else x[x < 0].sum(),
        None,
        1,
    ),
    "sizes_one_by_one": (
        lambda x: x.view(len(x), -1) + tracer.ones(1, len(x), 1),
        lambda x: x[None] + 1,
        1,
    ),
    "python_list": (lambda x: [row.sum() for row in x][-2], None, 4),
    "dict_key": (lambda x: x * {7: 2.0}.get(len(x), 1.0), None, 4),
    "caught": (catching, None, 4),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_function_of_a_free_size_gives_what_numpy_gives(name):
    function, oracle, most = PROGRAMS[name]
    static = tracer.to_static(function, dynamic=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*compiled again for each size")
        for count in (4, 7, 9, 5):
            x = rows(count)
            assert_same(plain(static(tracer.to_tensor(x))), (oracle or function)(x))
    assert static._cache.traces <= most
    assert name == "caught" or "defer" not in kinds(static)


def test_cross_takes_a_free_axis_on_the_calls_where_it_is_the_first_of_size_three():
    static = tracer.to_static(lambda x: tracer.cross(x, x * x), dynamic=True)
    for count, axis in [(4, 1), (3, 0)]:
        x = rows(count)
        assert_same(static(tracer.to_tensor(x)).numpy(), np.cross(x, x * x, axis=axis))


def test_the_smallest_of_a_free_size_end_with_its_nans():
    static = tracer.to_static(lambda x: x.topk(4, largest=False)[1], dynamic=True)
    assert static(tracer.to_tensor([np.nan, 2, np.nan, np.nan, 1])).tolist() == [4, 1, 0, 2]


def test_equal_all_compares_the_true_sizes():
    static = tracer.to_static(lambda x, y: tracer.equal_all(x, y), dynamic=True)
    for sizes in [(3, 4), (5, 2), (6, 6)]:
        x, y = (tracer.to_tensor(np.ones(size)) for size in sizes)
        assert static(x, y).item() == (sizes[0] == sizes[1])


def test_a_jax_function_that_compares_a_size_gets_the_true_answer():
    scaled = tracer.from_jax(lambda x: x * 2 if x.shape == (7, 3) else x)
    static = tracer.to_static(lambda x: scaled(x), dynamic=True)
    for count in (4, 5, 7):
        assert_same(static(tracer.to_tensor(rows(count))).numpy(), rows(count) * (1 + (count == 7)))
    assert static._cache.traces == 2


def test_randperm_of_a_free_size_draws_what_it_does_eagerly():
    static = tracer.to_static(lambda x: tracer.randperm(len(x)), dynamic=True)
    for count in (1625, 1626):  # one more round of sorting
        tracer.seed(0)
        found = static(tracer.to_tensor(rows(count))).tolist()
        tracer.seed(0)
        assert found == tracer.randperm(count).tolist()
    assert static._cache.traces == 1


def test_one_small_call_does_not_fix_a_size_for_good():
    static = tracer.to_static(lambda x: x[: len(x) - 5], dynamic=True)
    for count in (9, 3, 12):
        assert_same(static(tracer.to_tensor(rows(count))).numpy(), rows(count)[: count - 5])
    assert "fixed" not in kinds(static)


def test_sizes_of_zero_and_one_get_their_own_traces():
    static = tracer.to_static(lambda x: (x.squeeze(), x[1:].sum()), full_graph=True)
    for count in (3, 4, 1, 0, 2, 5):
        x = rows(count)
        assert_same(plain(static(tracer.to_tensor(x))), (x.squeeze(), x[1:].sum()))


def test_a_short_last_batch_never_slows_the_others():
    static = tracer.to_static(lambda x: x.mean(0))
    full = tracer.to_tensor(rows(8))
    static(full), static(full)
    before = counting.frames(static, full)
    static(tracer.to_tensor(rows(3)))
    assert counting.frames(static, full) == before


def test_a_size_that_stops_changing_earns_its_exact_executable():
    static = tracer.to_static(lambda x: x.cumsum(0))
    for count in [3, 4, *[5] * 70]:
        result = static(tracer.to_tensor(rows(count)))
    assert "exactly 5" in static.explain()
    assert_same(result.numpy(), rows(5).cumsum(0))


@pytest.mark.parametrize(
    ("options", "compiles"),
    [
        ({}, 2),
        ({"dynamic": True}, 1),
        ({"dynamic": False}, 3),
        ({"input_spec": [InputSpec([None, 3])]}, 1),
    ],
)
def test_dynamic_and_input_spec_say_when_a_size_goes_free(options, compiles):
    bias = len(str(options))  # so that no case finds another's executable
    static = tracer.to_static(lambda x: x.sum(0) + bias, **options)
    with counting.compiles() as seen:
        for count in (4, 5, 6):
            static(tracer.to_tensor(rows(count)))
    assert len(seen) == compiles


def test_dynamic_is_refused_unless_it_is_a_bool_or_none():
    with pytest.raises(TypeError, match="dynamic is None, True or False"):
        tracer.to_static(abs, dynamic="auto")


def test_an_op_with_no_rule_is_compiled_for_each_size_and_named_early():
    spectrum = tracer.from_jax(lambda x: abs(jnp.fft.fft(x, axis=0)))

    def f(x, y):
        return spectrum(x) + y.sum()

    static = tracer.to_static(f, full_graph=True)
    with pytest.warns(UserWarning, match="each size of axis 0 of x, since from_jax.*Pad that size"):
        for count, width in [(3, 2), (4, 3), (5, 4), (6, 5)]:
            x, y = rows(count), rows(width)
            found = static(tracer.to_tensor(x), tracer.to_tensor(y))
            assert_same(found.numpy(), abs(np.fft.fft(x, axis=0)) + y.sum())
    (event,) = [event for event in static.explain().events if event.kind == "fixed"]
    assert event.source.line == f.__code__.co_firstlineno + 1
    with counting.compiles() as seen:
        static(tracer.to_tensor(x), tracer.to_tensor(rows(7)))  # the other size is still free
    assert not seen


def test_errors_are_those_of_the_true_size():
    static = tracer.to_static(lambda x, y, index: (x + y)[index])
    for count in (3, 4, 5):
        x = tracer.to_tensor(rows(count))
        static(x, x, tracer.to_tensor([count - 1]))
    with pytest.raises(IndexError, match=r"5 is out of range: it must be in \[-5, 5\)"):
        static(x, x, tracer.to_tensor([5]))
    with pytest.raises(ValueError, match=r"float32\[5, 3\], float32\[4, 3\]"):
        static(x, x[:4], tracer.to_tensor([0]))
    assert "fixed" not in kinds(static)


def test_a_size_that_has_not_changed_goes_free_with_one_that_it_must_equal():
    static = tracer.to_static(lambda x, y: x + y if x.shape[0] == y.shape[0] else x)
    for first, second in [(3, 5), (5, 5), (6, 6), (4, 4)]:
        x, y = rows(first), rows(second)
        found = static(tracer.to_tensor(x), tracer.to_tensor(y))
        assert_same(found.numpy(), x + y if first == second else x)
    assert static._cache.traces == 3


def test_sizes_that_are_related_share_a_variable():
    static = tracer.to_static(lambda x, y, z: x[1:] + y + z.reshape([-1, 2, 3]).sum(1))
    for count in (3, 4, 6, 9):
        x, y, z = rows(count + 1), rows(count), rows(2 * count)
        found = static(*map(tracer.to_tensor, (x, y, z)))
        assert_same(found.numpy(), x[1:] + y + z.reshape(-1, 2, 3).sum(1))
    assert static._cache.traces == 2


def test_a_changing_int_that_is_used_as_a_size_goes_free():
    static = tracer.to_static(lambda n: tracer.arange(n + 1) * table[:n].sum(), full_graph=True)
    for n in (3, 4, 9, 5, 12):
        assert_same(static(n).numpy(), np.arange(n + 1) * TABLE[:n].sum())
    assert static._cache.traces == 2


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_flow_through_a_layer_of_free_sizes(create_graph):
    weight = rows(3)
    w = tracer.to_tensor(weight, stop_gradient=False)
    static = tracer.to_static(lambda x: (x @ w)[x[:, 0] > 0] / len(x), dynamic=True)
    for count in (4, 7, 5):
        array = rows(count)
        x = tracer.to_tensor(array, stop_gradient=False)
        y = static(x)
        seed = rows(len(y))
        found = tracer.grad(y, [x, w], tracer.to_tensor(seed), create_graph=create_graph)
        spread = np.zeros_like(array)
        spread[array[:, 0] > 0] = seed / count
        assert_same(plain(found), (spread @ weight.T, array.T @ spread))
    assert static._cache.traces == 1


def test_a_sparse_table_gets_only_the_rows_that_were_looked_up():
    embedding = nn.Embedding(10, 2, sparse=True)
    optimizer = tracer.optimizer.Adam(0.1, parameters=embedding.parameters(), lazy_mode=True)
    static = tracer.to_static(lambda ids: embedding(ids).sum(), dynamic=True)
    for ids in ([0, 1, 2], [5, 6, 6, 7, 8]):
        before = embedding.weight.numpy()
        static(tracer.to_tensor(ids)).backward()
        optimizer.step()
        optimizer.clear_grad()
        assert np.flatnonzero((embedding.weight.numpy() != before).any(1)).tolist() == sorted(
            {*ids}
        )


def test_an_argument_of_a_free_size_can_be_written_in_place():
    @tracer.to_static(dynamic=True, full_graph=True)
    def f(x):
        x[0] = 0
        x.unsqueeze_(0)

    for count in (3, 5):
        x, expected = tracer.to_tensor(rows(count)), rows(count)[None]
        expected[0, 0] = 0
        f(x)
        assert x.shape == [1, count, 3]
        assert_same(x.numpy(), expected)


def test_to_padded_and_the_number_of_sequences_are_free():
    @tracer.to_static(full_graph=True)
    def f(x):
        return x.to_padded(pad_value=-1), F.sequence_mask(x), len(x)

    for lengths in ([2, 3], [4, 0, 1], [1, 5, 2, 2], [7, 2]):
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        x = Ragged.from_lengths(np.arange(sum(lengths)), lengths)
        expected = np.where(mask, mask.cumsum().reshape(mask.shape) - 1, -1), mask, len(lengths)
        assert_same(plain(f(x)), expected)
    assert f._cache.traces == 2


def test_segment_ids_may_be_computed_and_are_still_checked():
    @tracer.to_static(full_graph=True, dynamic=True)
    def f(x, ids):
        return geometric.segment_mean(x, ids // 2)

    for ids in (np.array([0, 1, 4, 5, 5]), np.array([0, 2, 3, 7])):
        x = rows(len(ids))
        groups = [x[ids // 2 == i] for i in range(ids[-1] // 2 + 1)]
        expected = np.stack([each.sum(0) / max(len(each), 1) for each in groups])
        assert_same(f(tracer.to_tensor(x), tracer.to_tensor(ids)).numpy(), expected)
    with pytest.raises(ValueError, match="must be sorted, but 3 at position 0"):
        f(tracer.to_tensor(x), tracer.to_tensor(ids[::-1].copy()))


def test_large_integers_stay_exact_at_a_capacity():
    static = tracer.to_static(lambda x: (x * 1000003, (x * 1000003).sum()), dynamic=True)
    for count in (3, 5):
        x = np.arange(count) + 2**33
        product, total = static(tracer.to_tensor(x))
        assert (product.tolist(), total.item()) == ((x * 1000003).tolist(), (x * 1000003).sum())


def test_on_an_accelerator_results_go_back_in_with_no_trip_to_the_host():
    static = tracer.to_static(lambda x: tracer.concat([x, x[-1:] * 2]), dynamic=True)
    with counting.as_on_an_accelerator():
        x = static(tracer.to_tensor(np.ones((2, 1), "float32")))
        with counting.device_reads() as reads:
            for _ in range(5):
                x = static(x)
    assert not reads
    assert x.numpy().ravel().tolist() == [1, 1, 2, 4, 8, 16, 32, 64]


@pytest.mark.parametrize("static", [False, True])
def test_a_reshape_into_unrelated_sizes_is_refused_when_they_do_not_fit(static):
    def like(x, y):
        return x.reshape(y.shape)

    like = tracer.to_static(like, dynamic=True) if static else like
    for a, b, c, d in [(3, 4, 2, 6), (5, 6, 10, 3), (7, 6, 21, 2), (9, 10, 18, 5), (11, 12, 33, 4)]:
        found = like(*map(tracer.to_tensor, (rows(a, b), rows(c, d))))
        assert_same(found.numpy(), rows(a, b).reshape(c, d))
    with pytest.raises(ValueError, match="reshape"):
        like(*map(tracer.to_tensor, (rows(13, 14), rows(34, 7))))
