"""A training script as Paddle's users write it. test_data_parallel.py runs it twice at once."""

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
        step = paddle.jit.to_static(step, full_graph=dist.get_world_size() == 1)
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
    for values in ([np.nan, 1.5], [3, -4], [False, True]):
        assert after(dist.broadcast, values, 1) == values[1]
    for values in ([[0.5], [1.5]], [[3], [-4]]):
        dist.all_gather(parts := [], paddle.to_tensor(values[rank]))
        assert [part.tolist() for part in parts] == values


def check_averaging(rank):
    class Choosy(nn.Layer):
        def __init__(self):
            super().__init__()
            self.weights = nn.ParameterList([self.create_parameter([1]) for _ in range(2)])
            self.register_buffer("count", paddle.to_tensor([rank + 5]))

        def forward(self):
            return self.weights[rank] * (2.0 + 4 * rank)

    def gradients():
        return [p.grad and p.grad.item() for p in model.parameters()]

    model = copy.deepcopy(paddle.DataParallel(Choosy(), last_comm_buffer_size=0))
    assert model._layers.count.tolist() == [5]
    with model.no_sync():
        model().backward()
    assert gradients() == [[2, None], [None, 6]][rank]
    model().backward()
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
    dist.all_gather(noise := [], paddle.rand([]))
    assert noise[0] != noise[1]

    for tier in ("eager", "model", "step"):
        losses, model = train(tier)
        if rank == 0:
            paddle.save([losses, model.state_dict()], f"{folder}/{tier}")
        dist.barrier()
        for name, value in paddle.load(f"{folder}/{tier}")[1].items():
            np.testing.assert_array_equal(model.state_dict()[name], value)


if __name__ == "__main__":
    main(sys.argv[1])
