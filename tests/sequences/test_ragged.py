"""Making a Ragged, and getting its contents back."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ragged_samples import assert_holds, leaf, parameter, pieces, quick

import tracer
import tracer.nn.functional as F
from tracer import Ragged
from tracer.demo.compiles import CompileCounter
from tracer.sizes.capacities import capacity_for

DOCUMENTS = [[[1, 2], [], [3]], [], [[4, 5, 6]]]
token_lists = st.lists(st.lists(st.integers(-9, 9), max_size=5), max_size=5)


@quick
@given(token_lists)
def test_every_constructor_and_view_agrees_with_the_lists(lists):
    lengths, flat = [len(x) for x in lists], np.array(sum(lists, []), "int64")
    offsets = [0, *np.cumsum(lengths, dtype=int).tolist()]
    padded = np.zeros((len(lists), max(lengths, default=0)), "int64")
    for row, sequence in zip(padded, lists):
        row[: len(sequence)] = sequence
    for batch in (
        Ragged.from_list(lists),
        Ragged.from_list([np.array(x, "int64") for x in lists]),
        Ragged.from_list([tracer.to_tensor(x, "int64") for x in lists]),
        Ragged.from_lengths(flat, lengths),
        Ragged.from_offsets(tracer.to_tensor(flat), tracer.to_tensor(offsets)),
        Ragged.from_lod(flat, [offsets]),
        Ragged.from_padded(padded, lengths),
    ):
        assert batch.to_list() == [x.tolist() for x in batch] == lists
        assert (len(batch), batch.lengths.tolist(), batch.lod) == (len(lists), lengths, [offsets])
        assert (batch.shape, batch.ndim, batch.dtype) == ([-1], 1, tracer.int64)
        np.testing.assert_array_equal(batch.values.numpy(), flat)
        np.testing.assert_array_equal(batch.to_padded().numpy(), padded)


def test_two_levels_nest_index_and_pad():
    batch = Ragged.from_list(DOCUMENTS, levels=2)

    assert batch.lod == [[0, 3, 3, 4], [0, 2, 2, 3, 6]]
    assert Ragged.from_lod(batch.values, batch.lod).to_list() == DOCUMENTS
    assert [document.to_list() for document in batch] == DOCUMENTS
    assert batch[::-1].to_list() == DOCUMENTS[::-1]
    assert batch[-1][0].tolist() == [4, 5, 6]
    assert batch.lengths.tolist() == [3, 0, 1]
    assert batch.to_padded(pad_value=-1)[0].tolist() == [[1, 2, -1], [-1, -1, -1], [3, -1, -1]]


def test_sequences_are_chosen_by_position_slice_list_or_mask():
    lists = [[1, 2], [], [3], [4, 5, 6]]
    batch = Ragged.from_list(lists)

    assert batch[-1].tolist() == batch[tracer.to_tensor(3)].tolist() == [4, 5, 6]
    assert batch[1:3].to_list() == lists[1:3]
    assert batch[[3, 0, 3]].to_list() == [lists[3], lists[0], lists[3]]
    assert batch[batch.lengths > 1].to_list() == [lists[0], lists[3]]
    assert batch[[]].to_list() == []
    with pytest.raises(IndexError, match="sequence 4 is out of range"):
        batch[4]
    with pytest.raises(IndexError, match="sequence_first_step"):
        batch[:, 0]


def test_gradients_pass_through_constructors_and_views():
    padded = parameter(3, 4, 2)
    batch = Ragged.from_padded(padded, [2, 0, 3])
    again = Ragged.from_list(list(Ragged.from_lengths(batch.values, [2, 0, 3])))

    (again[[2, 2, 0]].to_padded() * 3).sum().backward()

    expected = np.zeros((3, 4, 2))
    expected[0, :2], expected[2, :3] = 3, 6
    np.testing.assert_array_equal(padded.grad.numpy(), expected)


def test_second_derivatives_pass_through_views():
    x = tracer.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
    cubes = (Ragged.from_lengths(x, [2, 1]) ** 3).values.sum()

    (slope,) = tracer.grad(cubes, x, create_graph=True)

    np.testing.assert_allclose(tracer.grad(slope.sum(), x)[0].numpy(), [6, 12, 18], rtol=1e-5)


def test_it_keeps_its_numbers_when_its_sources_change():
    array, tensor, lengths = np.arange(3.0), tracer.to_tensor([0.0, 1.0, 2.0]), np.array([1, 2])
    batches = [Ragged.from_lengths(array, lengths), Ragged.from_lengths(tensor, lengths)]

    array[0], tensor[0], lengths[0] = 9, 9, 0
    with pytest.raises(ValueError, match="never changes"):
        batches[0].values[0] = 9

    assert [batch.to_list() for batch in batches] == [[[0], [1, 2]]] * 2


def test_rows_of_any_rank_survive_pickling_and_copying():
    arrays = pieces([2, 0, 1], (2, 3))
    for clone in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        assert_holds(clone(Ragged.from_list(arrays)), arrays)
    assert Ragged.from_list(arrays).shape == [-1, 2, 3]


def test_mixed_numbers_and_dtypes_are_read_as_to_tensor_reads_them():
    assert Ragged.from_list([[1], [2.5]]).to_list() == [[1.0], [2.5]]
    assert Ragged.from_list([[True], [False]]).dtype == tracer.bool
    assert Ragged.from_list([[1], []], dtype="float16").dtype == tracer.float16
    assert Ragged.from_list(range(n) for n in range(3)).to_list() == [[], [0], [0, 1]]


def test_the_repr_shows_the_sequences_and_no_spare_rows():
    assert repr(Ragged.from_list([[4, 8], []])) == (
        "Ragged(sequences=2, shape=[-1], dtype=int64, stop_gradient=True,\n"
        "       [[4, 8],\n"
        "        []])"
    )


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Ragged.from_offsets([1, 2], [0, 3, 2]), ValueError, r"offsets\[1\] is 3"),
        (lambda: Ragged.from_offsets([1, 2], [1, 2]), ValueError, "start at 0, but start at 1"),
        (lambda: Ragged.from_offsets([1, 2], [0, 1]), ValueError, "end at 1, but values has 2"),
        (lambda: Ragged.from_offsets([1, 2], []), ValueError, "offsets is empty"),
        (lambda: Ragged.from_lengths([1, 2], [3, -1]), ValueError, "cannot be negative"),
        (lambda: Ragged.from_lengths([1, 2], [2**32 + 2]), ValueError, "add up to 4294967298"),
        (lambda: Ragged.from_lengths([1, 2], [1.0, 1.0]), TypeError, "must be integers"),
        (lambda: Ragged.from_lengths(3, [1]), ValueError, "is a scalar"),
        (lambda: Ragged.from_lod([1, 2], [0, 2]), ValueError, "one or two lists"),
        (lambda: Ragged.from_lod([1, 2], [[0, 3], [0, 1, 2]]), ValueError, "level 0.*end at 3"),
        (lambda: Ragged.from_padded([[1, 2]], [3]), ValueError, r"lengths\[0\] is 3"),
        (lambda: Ragged.from_padded([[1, 2]], [1, 1]), ValueError, r"must be \[2, steps"),
        (lambda: Ragged.from_list([1, 2]), TypeError, "list of sequences"),
        (lambda: Ragged.from_list(["some text"]), TypeError, "token ids"),
        (lambda: Ragged.from_list([["a"]]), TypeError, "numbers, not str"),
        (lambda: Ragged.from_list([[2**70]]), OverflowError, "does not fit"),
        (lambda: Ragged.from_list(DOCUMENTS), ValueError, "levels=2"),
        (lambda: Ragged.from_list([[1, 2]]).to_padded(1), ValueError, "a sequence has 2 rows"),
        (lambda: Ragged.from_list([[1]]).to_padded(2, 0.5), ValueError, "cannot hold"),
        (lambda: np.asarray(Ragged.from_list([[1]])), TypeError, "not an array"),
    ],
)
def test_bad_input_is_explained_with_the_users_line(make, error, message):
    with pytest.raises(error, match=f"{message}.*test_ragged.py"):
        make()


def test_capacities_hold_the_rows_and_waste_little_when_large():
    for rows in [0, 1, 512, 513, *np.geomspace(1e3, 1e8, 200).astype(int).tolist()]:
        assert rows <= capacity_for(rows) <= max(512, 2 * rows)
        assert rows < 2**14 or capacity_for(rows) <= (1.5 if rows < 2**18 else 1.25) * rows
    assert capacity_for(3, row_size=224 * 224) == 8


def test_constructors_and_views_compile_nothing():
    generator = np.random.default_rng(0)
    with CompileCounter() as compiles:
        for _ in range(5):
            batch = leaf(pieces(generator.integers(0, 9, 4)))
            Ragged.from_padded(batch.to_padded(), batch.lengths)
            Ragged.from_lengths(batch.values, batch.lengths).detach()[1:].to_list()
            Ragged.from_list(list(batch))
    assert compiles.count == 0


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_a_thousand_random_batches_compile_a_few_times(wrap):
    pool = wrap(lambda batch: F.sequence_pool(batch, "max"))
    generator = np.random.default_rng(0)
    with CompileCounter() as compiles:
        for _ in range(1000):
            lengths = generator.integers(0, generator.integers(2, 129), 64)
            pool(Ragged.from_lengths(np.ones((lengths.sum(), 2), "float32"), lengths))
    assert compiles.count <= 6


def test_tensor_lengths_keep_a_function_whole_and_are_still_checked():
    @tracer.to_static(full_graph=True)
    def round_trip(padded, lengths, flat):
        batch = Ragged.from_padded(padded, lengths) + Ragged.from_lengths(flat, lengths)
        return batch.to_padded(3), batch.lengths, len(batch), batch

    padded, flat = tracer.ones([2, 3]), tracer.to_tensor([1.0, 2.0, 3.0])
    for lengths, expected in [([1, 2], [[2, 0, 0], [3, 4, 0]]), ([3, 0], [[2, 3, 4], [0, 0, 0]])]:
        dense, found, count, batch = round_trip(padded, tracer.to_tensor(lengths), flat)
        assert (dense.tolist(), found.tolist(), count) == (expected, lengths, 2)
        assert batch.values.tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="add up to"):
        round_trip(padded, tracer.to_tensor([1, 1]), flat)[0].numpy()


def test_views_that_need_the_lengths_defer_and_stay_right():
    scale = parameter(3)
    last_rows = tracer.to_static(lambda batch: (batch * scale).values[-1] + batch[0].sum())
    for lengths in ([1, 2], [3, 1]):
        arrays = pieces(lengths)
        scale.clear_grad()

        result = last_rows(Ragged.from_list(arrays))
        result.sum().backward()

        expected = arrays[-1][-1] * scale.numpy() + arrays[0].sum()
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(scale.grad.numpy(), arrays[-1][-1])
