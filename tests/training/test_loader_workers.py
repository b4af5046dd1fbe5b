"""A DataLoader's workers, and the batches that it sends to the device ahead of time."""

import multiprocessing
import os
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
from tracer import Ragged, nn
from tracer.io import DataLoader, IterableDataset, get_worker_info, loader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


class Computed:
    def __init__(self, function, length=8):
        self.function, self.length = function, length
        self.lock = threading.Lock()  # so that it cannot be pickled

    def __getitem__(self, i):
        return self.function(i)

    def __len__(self):
        return self.length


def values(dataset, **options):
    return [x.tolist()[0] for x in DataLoader(dataset, **options)]


@pytest.mark.parametrize("opened_here", [False, True])
def test_each_worker_has_its_own_position_in_a_file(tmp_path, opened_here):
    both_have_moved = multiprocessing.Barrier(2)

    class Records:
        file = None

        def __len__(self):
            return 6

        def __getitem__(self, i):
            self.file = self.file or open(tmp_path / "records", "rb", buffering=0)
            self.file.seek(i)
            both_have_moved.wait(30)
            return self.file.read(1)[0]

    (tmp_path / "records").write_bytes(bytes(range(20)))
    records = Records()
    with open(tmp_path / "records", "rb", buffering=0) as file:
        records.file = file if opened_here else None
        assert values(records, num_workers=2) == list(range(6))
    assert not multiprocessing.active_children()


def draws(i):
    own = tracer.io.RandomSampler(range(10**6), num_samples=1)
    return np.array([np.random.randint(10**6), random.randrange(10**6), *own])


@pytest.mark.parametrize("forks", [True, False])
def test_seeded_workers_repeat_and_share_no_numbers(forks, monkeypatch):
    monkeypatch.setattr(loader, "can_fork", lambda: forks)

    def run():
        tracer.seed(1)
        np.random.seed(1)
        epochs = [values(Computed(draws), num_workers=3) for _ in range(2)]
        return [*np.ravel(epochs), np.random.randint(10**6)]

    first = run()
    assert first == run() and len(set(first)) == len(first)


@pytest.mark.parametrize("forks", [True, False])
def test_the_init_function_prepares_each_workers_own_dataset(forks, monkeypatch):
    monkeypatch.setattr(loader, "can_fork", lambda: forks)

    class Tagged(list):
        tag = -1

        def __getitem__(self, i):
            return np.array([self.tag, get_worker_info().num_workers, np.random.randint(1000)])

    def init(worker):
        get_worker_info().dataset.tag = worker
        np.random.seed(worker)

    streams = [np.random.RandomState(worker) for worker in range(2)]
    dataset = Tagged(range(4))
    expected = [[i % 2, 2, streams[i % 2].randint(1000)] for i in range(4)]
    assert values(dataset, num_workers=2, worker_init_fn=init) == expected
    assert dataset.tag == -1 and get_worker_info() is None


@pytest.mark.parametrize("init", [None, np.random.seed])
def test_a_stream_that_splits_itself_is_read_once(init):
    class Split(IterableDataset):
        def __iter__(self):
            return iter(range(get_worker_info().id, 5, get_worker_info().num_workers))

    assert values(Split(), num_workers=2, worker_init_fn=init) == list(range(5))


@pytest.mark.parametrize("persistent", [False, True])
def test_persistent_workers_serve_every_pass_and_end_with_the_loader(persistent):
    batches = DataLoader(
        Computed(lambda i: os.getpid()), num_workers=2, persistent_workers=persistent
    )
    seen = {x.item() for _ in range(2) for x in batches}
    assert len(seen - {os.getpid()}) == (2 if persistent else 4)
    next(iter(batches))
    list(batches)
    del batches
    assert not multiprocessing.active_children()


def test_tensors_and_raggeds_are_made_in_the_workers():
    def collate(samples):
        return Ragged.from_list([[i] * i for i in samples]), tracer.to_tensor(samples), os.getpid()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ((tokens, ids, pid),) = DataLoader(
            range(3), batch_size=3, collate_fn=collate, num_workers=1
        )
    assert (tokens.to_list(), ids.tolist()) == ([[], [1], [2, 2]], [0, 1, 2]) and pid != os.getpid()


def test_a_dataset_runs_tensor_ops_in_the_workers():
    def sample(i):
        return (tracer.to_tensor([i, 1]).cumsum(0) * 2).numpy()[1], os.getpid()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found, pids = zip(*DataLoader(Computed(sample), num_workers=2))
    assert [x.item() for x in found] == [2 * i + 2 for i in range(8)]
    assert os.getpid() not in [pid.item() for pid in pids]


def forgiving(i):
    try:
        return int(jnp.add(i, 0))
    except Exception:
        return -1


@pytest.mark.parametrize(
    "sample",
    [
        forgiving,
        lambda i: i if i < 5 else forgiving(i),
        lambda i: int(jnp.add(i, 0)),
        lambda i: int(jax.jit(lambda x: x + 0)(i)),
        lambda i: int(jax.device_put(i)),
        lambda i: tracer.to_tensor(float(i), stop_gradient=False),
    ],
)
def test_a_dataset_that_needs_jax_is_loaded_in_the_main_process(sample):
    sample(7)  # compiled code fails in a child in another way than new code does
    with pytest.warns(UserWarning, match="take turns in the main process"):
        assert values(Computed(sample), num_workers=2) == list(range(8))


def test_a_worker_that_dies_or_raises_is_reported():
    def fail(i):
        raise RuntimeError("bad record")

    with pytest.raises(RuntimeError, match="worker 1 ended with exit code 3"):
        values(Computed(lambda i: os._exit(3) if i else 0, 2), num_workers=2)
    with pytest.raises(RuntimeError, match="bad record"):
        values(Computed(fail), num_workers=2)
    with pytest.raises(KeyError) as caught:
        values(Computed(lambda i: {}[i]), num_workers=2)
    assert __file__ in caught.value.__notes__[0]


@pytest.mark.parametrize("workers", [0, 1])
def test_with_an_accelerator_a_step_finds_its_batch_on_the_device(workers, monkeypatch):
    monkeypatch.setattr(loader, "_has_accelerator", lambda: True)
    table = nn.Embedding(9, 2)

    @tracer.to_static(full_graph=True)
    def step(batch):
        return nn.functional.sequence_pool(table(batch["tokens"]), "sum") + table(batch["label"])

    samples = [{"tokens": [i] * (1 + i % 2), "label": i} for i in range(10)]
    *good, bad = DataLoader(samples, batch_size=2, num_workers=workers)
    with tracer.no_grad():
        step(good[0])
        with jax.transfer_guard_host_to_device("disallow"):
            results = [step(batch) for batch in good[1:]]
        with pytest.raises(IndexError, match="9 is out of range"):
            step(bad)
    np.testing.assert_allclose(results[0], table.weight.numpy()[[2, 3]] * [[2], [3]], rtol=1e-6)
    assert good[1]["label"]._bounds == (2, 3)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_datasets_own_generator_differs_between_workers_and_passes(make):
    def two_passes():
        generator = make(0)
        dataset = tracer.io.Subset(Computed(lambda i: generator.random()), range(4))
        return values(dataset, num_workers=2) + values(dataset, num_workers=2)

    drawn = two_passes()
    assert len(set(drawn)) == 8 and two_passes() == drawn


def test_a_dataset_that_relies_on_a_thread_is_loaded_in_the_main_process():
    with ThreadPoolExecutor(1) as threads:
        dataset = Computed(lambda i: threads.submit(int, i).result(), 3)
        assert dataset[1] == 1
        with pytest.warns(UserWarning, match="running thread"):
            assert values(dataset, num_workers=2, timeout=20) == [0, 1, 2]


def test_a_thread_that_a_class_keeps_does_not_stop_the_fork():
    done = threading.Event()

    class Progress:
        monitor = threading.Thread(target=done.wait, daemon=True)

    Progress.monitor.start()
    found = values(Computed(lambda i: Progress() and os.getpid(), 1), num_workers=1)
    done.set()
    assert found != [os.getpid()]
