"""DataParallel over two real processes, and how a process finds its place in a job."""

import itertools

import jax
import numpy as np
import pytest
from data_parallel_script import Net, train, train_normed
from fit_script import fitted, results
from test_many_devices import run_two_processes

import tracer
import tracer.distributed as dist
from tracer.distributed import processes


@pytest.mark.slow
def test_two_processes_get_the_losses_and_weights_of_one(tmp_path):
    run_two_processes("data_parallel_script.py", tmp_path)

    losses, model = train("step")
    assert model.state_dict().keys() == Net().state_dict().keys()
    for tier in ("eager", "model", "step"):
        found, state = tracer.load(tmp_path / tier)
        np.testing.assert_allclose(found, losses, rtol=1e-4, err_msg=tier)
        for name, value in model.state_dict().items():
            np.testing.assert_allclose(state[name], value, atol=1e-4, err_msg=f"{tier} {name}")
    expected, _ = train_normed(lambda step: step, ragged=False)  # alone, it is plain batch norm
    for state in tracer.load(tmp_path / "normed0") + tracer.load(tmp_path / "normed1"):
        for name, value in expected.items():
            np.testing.assert_allclose(state[name], value, rtol=1e-4, atol=2e-4, err_msg=name)


@pytest.mark.slow
def test_two_processes_fit_resume_evaluate_and_predict_as_one(tmp_path):
    run_two_processes("fit_script.py", tmp_path)

    expected = results(fitted(4))
    for rank in "01":
        np.testing.assert_allclose(tracer.load(tmp_path / f"rank{rank}"), expected, atol=1e-5)


def test_the_shares_of_a_batch_make_up_the_batch():
    for count, size, replicas in itertools.product([1, 6, 11], [1, 2], [1, 2, 3]):
        samplers = [
            tracer.io.DistributedBatchSampler(range(count), size, replicas, rank)
            for rank in range(replicas)
        ]
        steps = list(zip(*samplers, strict=True))
        indices = [i for shares in steps for share in shares for i in share]
        assert indices == [i % count for i in range(count + -count % replicas)]
        assert all(len(set(map(len, shares))) == 1 for shares in steps)
        assert len(steps) == len(samplers[0])


HERE, THERE = "127.0.0.1:1", "first.invalid:1"
ENDPOINTS = "first.invalid:1,first.invalid:2,second.invalid:1,second.invalid:2"


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({"PADDLE_MASTER": HERE}, [3]),
        ({"PADDLE_MASTER": HERE, "FLAGS_selected_gpus": "6", "PADDLE_LOCAL_RANK": "1"}, [6]),
        ({"PADDLE_MASTER": HERE, "JAX_LOCAL_DEVICE_IDS": "6,7"}, [6, 7]),
        ({"PADDLE_MASTER": HERE, "CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [3]),
        ({"PADDLE_MASTER": HERE, "CUDA_VISIBLE_DEVICES": "7"}, None),
        ({"PADDLE_MASTER": THERE, "PADDLE_LOCAL_RANK": "1"}, [1]),
        ({"PADDLE_MASTER": THERE, "PADDLE_LOCAL_RANK": "0"}, [0]),
        ({"PADDLE_MASTER": THERE, "PADDLE_LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "1"}, None),
        ({"PADDLE_TRAINER_ENDPOINTS": ENDPOINTS}, [1]),
        ({"PADDLE_MASTER": THERE}, None),
    ],
)
def test_the_last_of_four_processes_asks_jax_for_its_own_gpu(variables, gpus, monkeypatch):
    asked = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in {**variables, "PADDLE_TRAINERS_NUM": "4", "PADDLE_TRAINER_ID": "3"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(processes, "has_jax_started", lambda: False)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: asked.append(given))

    environment = dist.ParallelEnv()
    dist.init_parallel_env()

    assert [given["local_device_ids"] for given in asked] == [gpus]
    assert (environment.rank, environment.nranks, environment.dev_id) == (3, 4, (gpus or [0])[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dist.all_reduce(x, group=[0]), "group must be None"),
        (lambda x: dist.all_reduce(x, "sum"), "ReduceOp"),
        (lambda x: dist.all_reduce(1.0), "takes a Tensor"),
        (lambda x: dist.broadcast(x, 1), "rank below 1"),
        (lambda x: dist.reduce(x, -1), "rank below 1"),
        (lambda x: dist.spawn(print, nprocs=0), "at least 1"),
        (lambda x: dist.spawn(print, start_method="fork"), "cannot run in a fork"),
        (lambda x: tracer.DataParallel(print), "takes a Layer"),
        (lambda x: tracer.io.DistributedBatchSampler([1], 1, 2, 2), "rank must be"),
        (
            lambda x: dist.init_parallel_env(
                coordinator_address=HERE, num_processes=2, process_id=0
            ),
            "too late",
        ),
    ],
)
def test_a_bad_call_is_refused(call, message, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", None)
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call(tracer.ones([1]))
