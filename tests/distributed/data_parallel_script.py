"""A training script as Paddle's users write it. test_data_parallel.py launches it."""

import copy
import sys

import numpy as np
import pytest

import tracer as paddle
import tracer.distributed as dist
from tracer import nn

BATCH = 8  # of all processes together


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(40, 4, sparse=True), nn.Linear(4, 1)
        self.unused = nn.Linear(1, 1)

    def forward(self, ids):
        return self.out(paddle.tanh(self.table(ids)))


def train(tier):
    """The job's losses and the model, with gradients that add up over two batches."""
    paddle.seed(dist.get_rank())  # so the processes start from different weights
    model = paddle.DataParallel(Net())
    # Momentum shows a sum in place of a mean, and lazy Adam a row that should not have moved.
    lazy = paddle.optimizer.Adam(0.05, parameters=model.parameters()[:1], lazy_mode=True)
    opt = paddle.optimizer.Momentum(0.1, parameters=model.parameters()[1:])
    samples = [(i, np.float32([i % 3])) for i in range(32)]
    size = BATCH // dist.get_world_size()
    sampler = paddle.io.DistributedBatchSampler(samples, size, shuffle=True)
    loader = paddle.io.DataLoader(samples, batch_sampler=sampler)

    def backward(ids, targets):
        loss = nn.functional.mse_loss(model(ids), targets)
        loss.backward()
        return loss

    def step(first, second):
        with model.no_sync():
            backward(*first)
        loss = backward(*second)
        for each in (lazy, opt):
            each.step()
            each.clear_grad()
        dist.all_reduce(loss)
        return loss / dist.get_world_size()

    if tier == "model":
        paddle.jit.to_static(model, full_graph=True)
    elif tier == "step":
        step = paddle.jit.to_static(step, full_graph=True)
    losses = []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        batches = iter(loader)
        losses += [step(first, second).item() for first, second in zip(batches, batches)]
    assert model._layers.unused.weight.grad is None
    return losses, model


def check_collectives(rank):
    def after(collective, values, *args):
        tensor = paddle.to_tensor(values[rank])
        collective(tensor, *args).wait()
        return tensor.tolist()

    for name, expected in {"SUM": 8, "MAX": 6, "MIN": 2, "PROD": 12, "AVG": 4}.items():
        for values in ([2.0, 6.0], [2, 6]):
            assert after(dist.all_reduce, values, dist.ReduceOp[name]) == expected
    assert after(dist.all_reduce, [2**30, 1]) == 2**30 + 1
    assert after(dist.all_reduce, [2**62, 1]) == 2**62 + 1
    assert after(dist.all_reduce, np.array([1, 2**-40])) == 1 + 2**-40
    for values in ([np.nan, 1.5], [3, -(2**40)], np.array([0, 0.1]), [False, True]):
        assert after(dist.broadcast, values, 1) == values[1]
    for values in ([[0.5], [1.5]], [[3], [-(2**40)]]):
        dist.all_gather(parts := [], paddle.to_tensor(values[rank]))
        assert [part.tolist() for part in parts] == values
    assert after(dist.all_reduce, [False, True], dist.ReduceOp.MAX) is True
    assert after(dist.reduce, [2.0, 6.0], 1) == [2, 8][rank]
    objects = [{"a": None}, "é" * 5000]
    dist.all_gather_object(found := ["old"], objects[rank])
    assert found == objects
    dist.broadcast_object_list(found := [objects[rank], rank], 1)
    assert found == [objects[1], 1]

    @paddle.to_static(full_graph=True)
    def whole(x):
        dist.all_reduce(x * 1)  # the other process waits for it, though nothing here uses it
        dist.all_gather(parts := [], x + 1)
        return parts[0] * parts[1]

    assert [whole(paddle.to_tensor(rank + i)).item() for i in (1, 2)] == [6, 12]


class Normed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(9, 3), nn.SyncBatchNorm(3), nn.Linear(3, 1)

    def forward(self, ids):
        rows = self.out(self.norm(self.embed(ids) + 100).tanh())
        return rows.square().sum()


def train_normed(wrap, ragged):
    """Each process has a batch of another size in every step. One process takes both."""
    paddle.seed(0)
    rank, size = dist.get_rank(), dist.get_world_size()
    model, rng = paddle.DataParallel(Normed()), np.random.default_rng(0)
    opt = paddle.optimizer.SGD(0.01 * size, parameters=model.parameters())

    @wrap
    def step(ids):
        model(ids).backward()
        opt.step()
        opt.clear_grad()

    for i in range(5):
        shares = [rng.integers(0, 9, n).tolist() for n in (9 + i, 20 - 2 * i)]
        ids = shares[rank] if size > 1 else shares[0] + shares[1]
        step(paddle.Ragged.from_list([ids[:2], ids[2:]]) if ragged else paddle.to_tensor(ids))
    return model.state_dict(), step


def check_failed_checks(rank):
    """A check that fails in one process neither skips an exchange nor repeats one."""

    @paddle.to_static(full_graph=True)
    def checked(x):
        assert x != 1, "before"
        dist.all_reduce(total := x * 1)
        assert x != 2, "after"
        return total

    def attempt(value):
        try:
            return checked(paddle.to_tensor(value)).item()
        except AssertionError as error:
            return str(error)

    found = list(map(attempt, [[1.0, 2.0, 3.0], [10.0, 20.0]][rank]))
    assert found == [["before", "after", 23], [12, 23]][rank]


def check_averaging(rank):
    class Choosy(nn.Layer):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList([self.create_parameter([1]) for _ in range(2)])
            self.register_buffer("count", paddle.to_tensor([rank + 2**40]))
            self.register_buffer("time", paddle.to_tensor([rank + 0.1], "float64"))

        def forward(self):
            return self.weights[rank] * (2.0 + 4 * rank)

    def gradients():
        return [p.grad and p.grad.item() for p in model.parameters()]

    model = copy.deepcopy(paddle.DataParallel(Choosy(), last_comm_buffer_size=0))
    assert model._layers.count.tolist() == [2**40] and model._layers.time.tolist() == [0.1]
    with model.no_sync():
        model().backward()
    assert gradients() == [[2, None], [None, 6]][rank]
    model().backward()
    assert gradients() == [2, 6]

    @paddle.to_static(full_graph=True)
    def whole():
        model.clear_gradients(False)
        model().backward()

    for _ in range(2):
        whole() if rank else whole.__wrapped__()  # the processes need not be in one tier
        assert gradients() == [1, 3]
    model.parameters()[rank].register_hook(lambda gradient: gradient * 2)
    paddle.to_static(whole.__wrapped__)()
    assert gradients() == [2, 6]
    with pytest.raises(ValueError, match="differ in their shapes"):
        paddle.DataParallel(nn.Linear(1, 1 + rank))


def main(folder):
    paddle.set_device("cpu")
    rank = dist.ParallelEnv().local_rank
    assert dist.ParallelEnv().dev_id == rank and not dist.is_initialized()
    with pytest.raises(RuntimeError, match="init_parallel_env"):
        paddle.DataParallel(Net())
    if dist.get_world_size() > 1:
        dist.init_parallel_env()
    check_collectives(rank)
    check_averaging(rank)
    check_failed_checks(rank)
    dist.all_gather(noise := [], paddle.rand([]))
    assert noise[0] != noise[1]

    for tier in ("eager", "model", "step"):
        losses, model = train(tier)
        if rank == 0:
            paddle.save([losses, model.state_dict()], f"{folder}/{tier}")
        dist.barrier()
        for name, value in paddle.load(f"{folder}/{tier}")[1].items():
            np.testing.assert_array_equal(model.state_dict()[name], value)
    whole = paddle.to_static(full_graph=True, dynamic=True)
    runs = [train_normed(*how) for how in ((lambda f: f, False), (whole, False), (whole, True))]
    assert not [x for x in runs[1][1].explain().events if x.kind in ("recompile", "fixed")]
    paddle.save([state for state, _ in runs], f"{folder}/normed{rank}")


if __name__ == "__main__":
    main(sys.argv[1])
