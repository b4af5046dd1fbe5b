"""Sharded training, in processes of its own: JAX fixes its devices when it starts."""

import os
import subprocess
import sys
from pathlib import Path

import jaxlib
import numpy as np
import pytest
from parallel_models import Text, train

import tracer
import tracer.distributed as dist

HERE = Path(__file__).parent
# These processes mostly compile. XLA's older code generator is quicker at it, while it lasts.
QUICK = "--xla_cpu_use_fusion_emitters=false" if jaxlib.__version__.startswith("0.10.") else ""


def start(*arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment
        | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)


@pytest.mark.slow
def test_four_devices():
    flags = f"--xla_force_host_platform_device_count=4 {QUICK}"
    arguments = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
    finish(start(*arguments, HERE / "on_four_devices.py", XLA_FLAGS=flags))


def run_two_processes(script, folder):
    launcher = ("-m", "tracer.distributed.launch", "--nproc_per_node", 2)
    finish(start(*launcher, HERE / script, folder, XLA_FLAGS=QUICK))


@pytest.mark.slow
def test_two_processes_train_as_one_and_save_one_checkpoint(tmp_path):
    run_two_processes("one_of_two_processes.py", tmp_path)

    first, second = tracer.load(tmp_path / "rank0"), tracer.load(tmp_path / "rank1")
    losses, model, opt = train(Text)
    assert first[0] == second[0]
    np.testing.assert_array_equal(first[1], second[1])
    np.testing.assert_allclose(first[0], losses, rtol=1e-4)
    saved = tracer.load(tmp_path / "shared")
    for part, state in (("model", model.state_dict()), ("opt", opt.state_dict())):
        for name, value in state.items():
            np.testing.assert_allclose(saved[part][name], value, atol=2e-4, err_msg=name)


def test_one_process_is_a_job_of_its_own():
    dist.init_parallel_env()
    mesh = dist.ProcessMesh([0], dim_names=["x"])

    x = dist.shard_tensor([[1, 2]], mesh, [dist.Shard(-1)], "float32", stop_gradient=False)
    (x * x).sum().backward()

    assert (dist.get_rank(), dist.get_world_size()) == (0, 1)
    assert (mesh.shape, mesh.process_ids, mesh.get_dim_size("x")) == ([1], [0], 1)
    assert x.grad.tolist() == [[2.0, 4.0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mesh: dist.ProcessMesh([0, 99]), "must name devices"),
        (lambda mesh: dist.ProcessMesh([0], ["a", "b"]), "as many names"),
        (lambda mesh: dist.shard_tensor([1], mesh, [dist.Shard(1)]), "has no axes"),
        (lambda mesh: dist.shard_tensor([1], mesh, [dist.Replicate()] * 2), "2 placements"),
        (lambda mesh: dist.shard_tensor([1], mesh, [0]), "each placement"),
        (lambda mesh: dist.init_parallel_env(num_processes=2), "needs PADDLE_MASTER"),
    ],
)
def test_a_bad_layout_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(dist.ProcessMesh([0]))
