"""The launcher and `spawn`: however a job ends, it says why and leaves no process behind."""

import os
import signal
import time

import pytest
from test_many_devices import start

import tracer.distributed as dist
from tracer.distributed import launch, spawning

FAILS = """
import os, sys, paddle, paddle.distributed as dist
dist.init_parallel_env()
print("pid", os.getpid(), paddle.__name__, *sys.argv[1:])
dist.barrier()
if dist.get_rank() == 1:
    raise KeyError("the cause")
dist.barrier()
"""

SLEEPS = """
import os, time
try:
    print(os.getpid())
    time.sleep(200)
except KeyboardInterrupt:
    time.sleep(0.2)
    print("saved")
"""


def is_gone(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.slow
def test_through_the_alias_a_failure_is_shown_and_ends_the_other_rank(tmp_path):
    (script := tmp_path / "train.py").write_text(FAILS)
    launcher = ("-m", "tracer", "-m", "paddle.distributed.launch", "--nproc_per_node=2")
    with start(*launcher, "--log_dir", tmp_path, script, "--rank", "a b") as process:
        try:
            output = process.communicate(timeout=200)[0]
        finally:
            process.kill()
    assert process.returncode == 1, output
    assert "Rank 1 failed" in output and 'train.py", line 7' in output and "the cause" in output
    assert output.count("tracer --rank a b") == 1
    for rank in "01":
        assert is_gone((tmp_path / f"workerlog.{rank}").read_text().split("pid ")[1].split()[0])


@pytest.mark.slow
def test_ctrl_c_gets_to_each_rank_and_lets_it_save(tmp_path):
    (script := tmp_path / "train.py").write_text(SLEEPS)
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits "ignore"
    with start("-m", "tracer.distributed.launch", script) as process:
        try:
            pid = process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=100)[0] == "saved\n"
        finally:
            signal.signal(signal.SIGINT, outer)
            process.kill()
    assert process.returncode == 130 and is_gone(pid)


def test_spawn_names_a_rank_that_was_killed_and_ends_the_rest():
    job = dist.spawn(time.sleep, (200,), nprocs=2, join=False)
    assert not job.join(0.01) and "PADDLE_MASTER" not in os.environ
    job.processes[1].kill()
    with pytest.raises(RuntimeError, match="Rank 1 was killed by signal 9"):
        job.join()
    assert not job.processes[0].is_alive()


def test_each_process_is_told_its_place(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    names = ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_RANK", "FLAGS_selected_gpus")
    found = spawning.environments(None, "7,4", "127.0.0.1:1", nodes=3, node=1)
    assert ["".join(x[name] for name in names) for x in found] == ["2602", "3610"]
    assert spawning.environments(1, None)[0]["PADDLE_MASTER"].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no file 'missing.py'"),
        (["--nproc_per_node", "0", __file__], "at least 1"),
        (["--nproc_per_node", "2", "--gpus", "0", __file__], "one GPU each"),
        (["--gpus", "first", __file__], "GPUs are numbers"),
        (["--nnodes", "2", __file__], "need --master"),
        (["--rank", "1", __file__], "below --nnodes"),
        (["--master", "127.0.0.1", __file__], "HOST:PORT"),
        (["--log_dir", __file__, __file__], "exists"),
        (["--max_restart=3", __file__], "unrecognized"),
    ],
)
def test_a_bad_command_starts_nothing(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(launch, "Job", None)
    with pytest.raises(SystemExit):
        launch.launch(arguments)
    assert message in capsys.readouterr().err
