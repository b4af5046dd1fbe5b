"""A forked child gets an error where JAX would hang."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ops_raise_in_a_child_and_host_tensors_still_work():
    static = tracer.to_static(lambda x: x * 2)
    x = tracer.to_tensor([1.0])
    uses = [
        lambda: x + 1,
        lambda: static(x),
        lambda: tracer.jit.not_to_static(tracer.exp)(x),
        lambda: ThreadPoolExecutor(1).submit(tracer.exp, x).result(),
    ]
    for use in uses:
        use().numpy()

    def child():
        assert tracer.to_tensor([2]).tolist() == [2]
        for use in uses:
            with pytest.raises(RuntimeError, match=r'forked.*"spawn"'):
                use()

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
