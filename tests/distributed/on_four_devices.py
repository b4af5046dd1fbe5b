"""Run by test_many_devices.py, under pytest, in a process with four CPU devices."""

import jax
import numpy as np
import pytest
from parallel_models import (
    Images,
    Text,
    assert_same_training,
    assert_still_sharded,
    shard_shape,
    train,
)

import tracer
import tracer.distributed as dist
import tracer.nn.functional as F
from tracer import nn
from tracer.static import InputSpec

LINE = dist.ProcessMesh([0, 1, 2, 3], dim_names=["x"])
GRID = dist.ProcessMesh([[0, 1], [2, 3]], dim_names=["data", "model"])


def test_data_parallel_training_on_ragged_batches_gives_the_losses_of_one_device():
    assert_same_training(train(Text, mesh=LINE, data=0), train(Text))


def test_data_and_tensor_parallel_training_gives_the_losses_and_statistics_of_one_device():
    found = train(Images, GRID, data=0, weights=1)

    assert_same_training(found, train(Images))
    assert_still_sharded(*found[1:], parts=2)


def test_an_eager_step_keeps_a_weight_and_its_optimizer_state_sharded():
    layer = nn.Linear(4, 8, bias_attr=False)
    before, opt = layer.weight.numpy(), tracer.optimizer.Momentum(0.5, parameters=[layer.weight])
    dist.shard_tensor(layer.weight, LINE, [dist.Shard(1)])

    layer(dist.shard_tensor(np.ones((4, 4), "float32"), LINE, [dist.Shard(0)])).sum().backward()
    opt.step()

    np.testing.assert_allclose(layer.weight, before - 2, atol=1e-5)
    assert shard_shape(layer.weight) == shard_shape(opt.state_dict()["velocity.0"]) == [4, 2]


def test_a_sharded_tensor_keeps_its_64_bits():
    for values in (np.arange(4) + 2**40, np.arange(4) + 2**-40):
        sharded = dist.shard_tensor(values, LINE, [dist.Shard(0)])
        assert shard_shape(sharded) == [1] and (sharded * 2).tolist() == (values * 2).tolist()


def test_loading_weights_keeps_them_sharded():
    layer = nn.Linear(4, 8)
    dist.shard_tensor(layer.weight, LINE, [dist.Shard(1)])

    layer.set_state_dict(nn.Linear(4, 8).state_dict())
    assert shard_shape(layer.weight) == [4, 2]
    layer.weight.set_value(np.ones((4, 8)))
    assert shard_shape(layer.weight) == [4, 2]


def test_a_ragged_batch_is_divided_and_pooled_where_it_lies():
    whole = tracer.Ragged.from_lengths(np.ones((400, 4), "float32"), [100, 0, 250, 50])
    batch = dist.shard_tensor(whole, LINE, [dist.Shard(0)])
    program = tracer.to_static(lambda x: F.sequence_pool(x, "sum")).program(batch)
    arrays = [part.__jax_array__() for part in batch._parts()]

    text = jax.jit(program.to_jax()).lower(*arrays).compile().as_text()

    assert batch.to_list() == whole.to_list()
    assert shard_shape(batch._rows) == [128, 4]
    assert "all-gather" not in text and "tracer_pool" not in text


def test_an_activation_can_be_sharded_inside_a_step_and_the_program_saved(tmp_path):
    layer = nn.Linear(4, 8)

    def forward(x):
        return dist.shard_tensor(layer(x), LINE, [dist.Shard(1)]) * 2

    x = tracer.ones([2, 4])
    for function in (forward, tracer.to_static(forward, full_graph=True)):
        layer.clear_gradients()
        y = function(x)
        y.sum().backward()
        assert shard_shape(y) == [2, 2]
        np.testing.assert_array_equal(layer.weight.grad, np.full((4, 8), 4))
    tracer.jit.save(forward, tmp_path / "model", [InputSpec([None, 4])])
    again = tracer.jit.load(tmp_path / "model")(x)
    np.testing.assert_allclose(again, y, atol=1e-5)
    assert shard_shape(again) == [2, 8]


def test_a_batch_that_does_not_divide_is_replicated_with_a_warning():
    with pytest.warns(UserWarning, match="4 devices cannot share 6") as caught:
        x = dist.shard_tensor(np.ones((6, 2), "float32"), LINE, [dist.Shard(0)])
    assert shard_shape(x) == [6, 2] and caught[0].filename == __file__


def test_a_sharded_index_is_still_checked():
    ids = dist.shard_tensor([0, 1, 2, 3], LINE, [dist.Shard(0)])
    with pytest.raises(IndexError, match="4 is out of range"):
        nn.Embedding(4, 2)(ids + 1)


def test_a_table_sharded_by_rows_trains_lazily_and_its_moments_are_sharded_too():
    def trained(mesh):
        tracer.seed(0)
        table = nn.Embedding(5000, 4, sparse=True)
        opt = tracer.optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode=True)
        if mesh:
            dist.shard_tensor(table.weight, mesh, [dist.Shard(0)])

        def step(tokens):
            (F.sequence_pool(table(tokens), "sum") ** 2).sum().backward()
            opt.step()
            opt.clear_grad()

        whole = tracer.to_static(step, full_graph=True)
        for run, ids in zip((whole, whole, step), ([0, 4999, 0], [1250, 7, 3000], [7, 2600, 7])):
            run(tracer.Ragged.from_lengths(np.array(ids), [2, 1]))
        return table.weight, opt.state_dict()["moment1.0"], opt.state_dict()["moment2.0"]

    for found, expected in zip(trained(LINE), trained(None)):
        np.testing.assert_allclose(found, expected, atol=1e-6)
        assert shard_shape(found) == [1250, 4]
