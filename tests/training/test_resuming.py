"""A resumed loader gives the batches of one that never stopped."""

import io
import itertools
import pickle
import random

import numpy as np
import pytest

import tracer
from tracer.io import (
    BatchSampler,
    DataLoader,
    DistributedBatchSampler,
    IterableDataset,
    LengthBatchSampler,
    WeightedRandomSampler,
    get_worker_info,
    loader,
)

COUNT = 14


def noise():
    (own,) = tracer.io.RandomSampler(range(10**6), num_samples=1)
    return [np.random.rand(), np.random.randn(), random.random(), own]


class Augmented:
    def __init__(self, holds=False):
        self.generators = [np.random.default_rng(), random.Random()] * holds

    def __len__(self):
        return COUNT

    def __getitem__(self, i):
        return np.array([i, *noise(), *[x.random() for x in self.generators]])


class Stream(IterableDataset):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        for i in np.random.permutation(COUNT):
            yield np.array([i, self.epoch, *noise()])


class InPlace:
    """Its order depends on all earlier passes."""

    def __init__(self):
        self.order, self.passes = list(range(COUNT)), 0

    def __iter__(self):
        random.Random(self.passes).shuffle(self.order)
        yield from self.order
        self.passes += 1


class Lazy:
    """It draws for each batch, between the dataset's draws."""

    def __iter__(self):
        left = list(range(COUNT))
        while left:
            yield [left.pop(np.random.randint(len(left))) for _ in range(2)]


def seed_worker(worker):
    np.random.seed(worker)
    get_worker_info().dataset.generators = [np.random.default_rng(get_worker_info().seed + worker)]


def of(sampler):
    return {"batch_sampler": BatchSampler(sampler=sampler, batch_size=2)}


ORDERS = {
    "shuffle": lambda: {"batch_size": 2, "shuffle": True},
    "weighted": lambda: of(WeightedRandomSampler(range(COUNT), 12)),
    "lengths": lambda: {"batch_sampler": LengthBatchSampler([1, 2] * 7, 3, shuffle=True)},
    "distributed": lambda: {"batch_sampler": DistributedBatchSampler(range(COUNT), 1, 2, 1, True)},
    "lazy": lambda: {"batch_sampler": Lazy()},
    "in place": lambda: of(InPlace()),
}
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
    "seeded": {"num_workers": 2, "persistent_workers": True, "worker_init_fn": seed_worker},
}


def stored(state):
    file = io.BytesIO()
    tracer.save(state, file)
    return tracer.load(io.BytesIO(file.getvalue()))


def started(make, seed):
    tracer.seed(seed), np.random.seed(seed), random.seed(seed)
    batches = make()
    if isinstance(batches.batch_sampler, LengthBatchSampler):
        len(batches)  # as a schedule would ask
    return batches


def epoch(batches):
    return [x.tolist() for x in batches]


def check_resuming(make, stop):
    old = started(make, 1)
    epoch(old)
    rest = iter(old)
    epoch(itertools.islice(rest, stop))
    state = stored(old.state_dict())
    expected = [epoch(rest), epoch(old)]
    new = started(make, 2)
    new.set_state_dict(state)
    new.set_state_dict(stored(new.state_dict()))
    assert [epoch(new), epoch(new)] == expected and expected[0] != expected[1]


@pytest.mark.exhaustive(drawn=6)
@pytest.mark.parametrize(
    ("order", "workers", "stop"),
    [
        *itertools.product(ORDERS, ["none"], [0, 1, 3, 6]),
        *itertools.product(["lengths", "lazy", "in place"], ["two"], [1]),
        *itertools.product(["distributed"], ["persistent", "seeded"], [0, 3]),
        ("shuffle", "two", 7),
    ],
)
def test_a_loader_goes_on_in_mid_epoch(order, workers, stop):
    check_resuming(lambda: DataLoader(Augmented(True), **ORDERS[order](), **WORKERS[workers]), stop)


@pytest.mark.parametrize("workers", WORKERS)
def test_so_do_streams_and_workers_that_take_turns(workers, monkeypatch):
    monkeypatch.setattr(loader, "can_fork", lambda: False)
    for make in (Stream, lambda: Augmented(True)):
        check_resuming(lambda: DataLoader(make(), batch_size=2, **WORKERS[workers]), 3)


@pytest.mark.parametrize("is_made_first", [True, False])
@pytest.mark.parametrize(
    ("order", "workers"),
    [
        *itertools.product([*ORDERS][:5], ["none"]),
        ("distributed", "two"),
        ("shuffle", "persistent"),
    ],
)
def test_between_epochs_the_random_state_is_enough(order, workers, is_made_first):
    def make():
        return DataLoader(Augmented(), **ORDERS[order](), **WORKERS[workers])

    old = started(make, 1)
    epoch(old)
    if order == "lengths":
        len(old)
    state = stored(tracer.get_rng_state())
    expected = epoch(old)
    del old
    new = started(make, 2) if is_made_first else None
    tracer.set_rng_state(state)
    assert epoch(make() if new is None else new) == expected


def test_a_state_from_one_rank_serves_another():
    def make(rank):
        return DataLoader(
            range(12), batch_sampler=DistributedBatchSampler(range(12), 2, 2, rank, True)
        )

    first, second, new = make(0), make(1), make(1)
    epoch(first), epoch(second)
    next(iter(first))
    new.set_state_dict(first.state_dict())
    assert epoch(new) == epoch(second)[1:]


def test_a_field_that_was_ragged_stays_so_and_a_used_loader_can_be_pickled():
    old, new = (DataLoader([[1], [2, 3], [4], [5]], batch_size=2) for _ in range(2))
    next(iter(old))
    new.set_state_dict(stored(pickle.loads(pickle.dumps(old)).state_dict()))
    assert [x.to_list() for x in new] == [[[4], [5]]]


def test_what_cannot_be_resumed_is_an_error():
    class Unseeded:
        def __iter__(self):
            return iter(np.random.default_rng().permutation(40).reshape(4, 10))

    old = DataLoader(range(40), batch_sampler=Unseeded())
    next(iter(old))
    old.set_state_dict(old.state_dict())
    with pytest.raises(RuntimeError, match="after batch 1.*sampler gives other batches"):
        epoch(old)
    assert len(epoch(old)) == 4
    with pytest.raises(ValueError, match="'samples': 40.*'samples': 9"):
        DataLoader(range(9)).set_state_dict(old.state_dict())
