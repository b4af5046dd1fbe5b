"""A forked child computes without XLA, which would hang."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ops_run_on_numpy_in_a_child_and_those_that_need_xla_raise():
    static = tracer.to_static(lambda x: x * 2)
    x, large = tracer.to_tensor([1.0]), tracer.ones([600, 600]).tanh()
    uses = [
        lambda: x + 1,
        lambda: static(x),
        lambda: (large * 2).flip(0)[:3, 5],
        lambda: tracer.jit.not_to_static(tracer.floor)(x),
        lambda: ThreadPoolExecutor(1).submit(tracer.floor, x).result(),
    ]
    expected = [use().tolist() for use in uses]

    def child():
        assert [use().tolist() for use in uses] == expected
        with pytest.raises(RuntimeError, match=r'svd needs XLA.*forked.*"spawn"'):
            tracer.linalg.svd(large)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    assert static(x).tolist() == [2]


def test_a_child_forked_before_jax_starts_can_use_it():
    script = """
import os, tracer
if os.fork() == 0:
    os._exit(int((tracer.ones([1]) + 6).item()))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
