import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
from tracer import Ragged
from tracer.io import BatchSampler, DataLoader, IterableDataset, TensorDataset, random_split


class Computed:
    def __init__(self, function, length=50):
        self.function, self.length = function, length

    def __getitem__(self, i):
        return self.function(i)

    def __len__(self):
        return self.length


class Stream(IterableDataset):
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return iter(range(self.length))


def one_batch(samples, **options):
    (batch,) = DataLoader(samples, batch_size=len(samples), **options)
    return batch


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 12), st.integers(1, 5), st.booleans(), st.integers(0, 3), st.booleans())
def test_batches_arrive_whole_and_in_order(count, size, drop_last, workers, buffered):
    expected = [list(range(count))[i : i + size] for i in range(0, count, size)]
    expected = [batch for batch in expected if len(batch) == size or not drop_last]
    options = {"drop_last": drop_last, "num_workers": workers, "use_buffer_reader": buffered}
    for dataset in (Stream(count), range(count)):
        loader = DataLoader(dataset, batch_size=size, **options)
        assert [batch.tolist() for batch in loader] == expected
    assert len(loader) == len(expected)


def test_samplers_set_the_order():
    def order(sampler):
        batches = BatchSampler(sampler=sampler, batch_size=4)
        return [i for batch in DataLoader(range(9), batch_sampler=batches) for i in batch.tolist()]

    tracer.seed(0)
    assert order(tracer.io.SequenceSampler(range(9))) == list(range(9))
    shuffled = order(tracer.io.RandomSampler(range(9)))
    assert shuffled != sorted(shuffled) == list(range(9))
    assert len(set(order(tracer.io.RandomSampler(range(9), num_samples=7)))) == 7
    repeated = order(tracer.io.RandomSampler(range(9), True, 200))
    assert len(repeated) == 200 and set(repeated) == set(range(9))
    with pytest.raises(ValueError, match="replacement=True"):
        tracer.io.RandomSampler(range(9), num_samples=10)


def test_shuffles_differ_by_epoch_and_repeat_from_a_seed():
    def epochs(workers):
        tracer.seed(3)
        data = TensorDataset([np.arange(20), Ragged.from_list([[i] * (i % 3) for i in range(20)])])
        train, _ = random_split(data, [0.9, 0.1])
        loader = DataLoader(train, batch_size=6, shuffle=True, num_workers=workers)
        return [[x for a, b in loader for x in zip(a.tolist(), b.to_list())] for _ in range(2)]

    first, second = epochs(0)
    assert first != second and sorted(first) == sorted(second) and len(dict(first)) == 18
    assert all(tokens == [i] * (i % 3) for i, tokens in first)
    assert epochs(2) == [first, second]


@pytest.mark.parametrize("draw", [np.random.rand, lambda: tracer.rand([]).item()])
def test_a_random_dataset_does_not_race_the_training_loop(draw):
    def run(**options):
        tracer.seed(0)
        np.random.seed(0)
        return [(x.item(), draw()) for x in DataLoader(Computed(lambda i: draw(), 9), **options)]

    assert run() == run(use_buffer_reader=False)


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tracer-loader")]


def test_a_stream_with_workers_runs_ahead_on_a_thread_that_ends_with_the_iterator():
    ahead = threading.Event()
    batches = iter(
        DataLoader((ahead.set() or i if i == 2 else i for i in range(50)), num_workers=1)
    )
    next(batches)
    assert ahead.wait(30)
    threads = loader_threads()
    del batches
    for thread in threads:
        thread.join(30)
    assert threads and not loader_threads()


def test_a_workers_exception_comes_after_the_good_batches():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in DataLoader(Computed(lambda i: 6 // (3 - i)), num_workers=2):
            seen.append(batch.item())
    assert seen == [2, 3, 6]


def test_a_stuck_worker_times_out():
    with pytest.raises(TimeoutError):
        list(DataLoader(Computed(lambda i: time.sleep(i) or i, 2), num_workers=1, timeout=0.01))


def test_nested_samples_are_stacked_field_by_field():
    def sample(i):
        image = {"pixels": np.full((2, 3), i, "uint8"), "mean": tracer.to_tensor([i / 2])}
        return image, f"name{i}", (i, 0.5), ["word"] * i

    image, names, (number, half), words = one_batch([sample(1), sample(2)])
    assert (image["pixels"].shape, image["pixels"].dtype) == ([2, 2, 3], "uint8")
    assert image["mean"].tolist() == [[0.5], [1]]
    assert (names, words) == (["name1", "name2"], [["word"], ["word", "word"]])
    assert (number.tolist(), half.tolist(), half.dtype) == ([1, 2], [0.5, 0.5], "float64")


@pytest.mark.parametrize("kind", [list, tuple, np.array, tracer.to_tensor])
def test_unequal_sequences_become_a_ragged(kind):
    tokens, labels = one_batch([(kind([4, 8]), 0), (kind([15]), 1)])
    assert (tokens.to_list(), labels.tolist()) == ([[4, 8], [15]], [0, 1])


def test_documents_become_two_levels():
    documents = [[[1], [2, 3]], [[4]]]
    assert one_batch([{"text": x} for x in documents])["text"].to_list() == documents


@pytest.mark.parametrize("ragged", [True, [0]])
def test_a_field_asked_for_is_ragged_in_every_batch(ragged):
    samples = [([1.5, 2.0], 0), ([3.0, 4.0], 1), ([], 2), ([], 3), ([5.0], 4)]
    batches = [x for x, _ in DataLoader(samples, batch_size=2, ragged=ragged)]
    assert [x.to_list() for x in batches] == [[[1.5, 2], [3, 4]], [[], []], [[5]]]
    assert all(x.dtype == "float32" for x in batches)


def test_a_field_that_turns_ragged_warns_and_stays_ragged():
    samples = [{"ids": np.arange(n)} for n in (2, 2, 1, 2, 3)]
    with pytest.warns(UserWarning, match=r"ragged=\['ids'\]"):
        kinds = [type(x["ids"]) for x in DataLoader(samples, batch_size=2)]
    assert kinds == [tracer.Tensor, Ragged, Ragged]


@pytest.mark.parametrize("item", [7, "word"])
def test_lists_that_came_transposed_and_prove_to_be_sequences_are_an_error(item):
    samples = [([item] * n, 0) for n in (2, 2, 1, 2, 3, 3)]
    with pytest.raises(ValueError, match=r"transposed.*ragged=\[0\]"):
        list(DataLoader(samples, batch_size=2))
    for batch, options in ((samples, {"ragged": [0]}), (samples[2:], {})):
        batches = [x for x, _ in DataLoader(batch, batch_size=2, **options)]
        found = [row for x in batches for row in (x if item == "word" else x.to_list())]
        assert found == [row for row, _ in batch]


@pytest.mark.parametrize("is_stream", [False, True])
def test_with_no_workers_nothing_is_read_before_it_is_asked_for(is_stream):
    reads = []

    def noted(i):
        reads.append(threading.current_thread())
        return i

    items = map(noted, range(5))
    options = {} if is_stream else {"batch_sampler": ([i] for i in items)}
    for count, _ in enumerate(DataLoader(items if is_stream else Computed(noted), **options), 1):
        assert reads == [threading.current_thread()] * count * (2 - is_stream)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_sampler_may_fill_one_list_again(workers):
    def pairs():
        chosen = []
        for i in range(0, 12, 2):
            chosen[:] = i, i + 1
            yield chosen

    for dataset in (range(12), TensorDataset([np.arange(12)])):
        batches = DataLoader(dataset, batch_sampler=pairs(), num_workers=workers)
        assert np.ravel([np.asarray(x) for x in batches]).tolist() == list(range(12))


def test_own_sampler_own_collate_and_no_batching():
    sampler = BatchSampler(sampler=[4, 2, 0], batch_size=2)
    loader = DataLoader(range(5), batch_sampler=sampler, collate_fn=lambda x: (np.array(x), len(x)))
    assert [(x.tolist(), n) for x, n in loader()] == [([4, 2], 2), ([0], 1)]
    assert [x.tolist() for x in DataLoader([np.arange(2)], batch_size=None)] == [[0, 1]]


def test_gradients_reach_a_tensor_dataset():
    x = tracer.to_tensor([1.0, 2.0], stop_gradient=False)
    for (batch,) in DataLoader(TensorDataset([x])):
        (batch * batch).sum().backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda: one_batch([(np.ones((2, 3)),), (np.ones((2, 4)),)]),
            r"field 0.*\(2, 3\), \(2, 4\)",
        ),
        (lambda: one_batch([np.ones((1, 3)), np.ones((2, 4))]), "first axis"),
        (lambda: one_batch([{"a": 1}, {"b": 1}]), "keys"),
        (lambda: one_batch([("a", 1), ("b",)]), "number of fields"),
        (lambda: one_batch([(1, None)]), "field 1, a NoneType"),
        (lambda: one_batch([1, None]), "NoneType"),
        (lambda: one_batch([1, "2"]), "str"),
        (lambda: one_batch([2**70]), "does not fit"),
        (lambda: one_batch([{"a": [1]}], ragged=["b"]), "field 'b'"),
        (lambda: DataLoader([1], batch_size=0), "batch_size"),
        (lambda: DataLoader(Stream(1), shuffle=True), "stream"),
        (lambda: DataLoader([1], feed_list=[]), "feed_list"),
        (lambda: TensorDataset([np.ones(2), np.ones(3)]), r"\[2, 3\]"),
        (lambda: random_split(range(5), [2, 2]), "5 samples"),
    ],
)
def test_bad_data_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError, OverflowError, NotImplementedError), match=cause):
        call()


def test_joined_datasets_and_a_shuffled_subset():
    class Stream(tracer.io.IterableDataset):
        def __iter__(self):
            return iter("ab")

    joined = tracer.io.ConcatDataset([[1, 2], [], [3]])
    assert (list(joined), len(joined), joined[-3]) == ([1, 2, 3], 3, 1)
    assert list(tracer.io.ChainDataset([Stream(), Stream()]).__iter__()) == list("abab")
    sampler = tracer.io.SubsetRandomSampler(range(10, 40))
    assert sorted(sampler) == list(range(10, 40)) and list(sampler) != list(sampler)
    assert sorted(tracer.io.WeightedRandomSampler([1, 0, 9], 2, False)) == [0, 2]
    with pytest.raises(ValueError, match="3 or more above 0"):
        tracer.io.WeightedRandomSampler([1, 0, 9], 3, False)
