"""Bad arguments are refused with the cause."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tracer_ops import lookup_pool, segment_ids, segment_pool

VALUES = np.ones((4, 2), "float32")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"offsets": [1, 4]}, ValueError, "must start at 0, but start at 1"),
        ({"offsets": [0, 3, 2]}, ValueError, r"offsets\[1\] is 3 and offsets\[2\] is 2"),
        ({"offsets": np.uint8([0, 3, 2])}, ValueError, "must never fall"),
        ({"offsets": [0, 5]}, ValueError, "end at 5, but there are only 4 rows"),
        ({"offsets": [0, 2**32 + 1]}, ValueError, "only 4 rows"),
        ({"offsets": []}, ValueError, r"no sequences has offsets \[0\]"),
        ({"offsets": [0.0, 4.0]}, TypeError, "offsets must be integers"),
        ({"offsets": [[0, 4]]}, ValueError, r"one axis, but has shape \(1, 2\)"),
        ({"mode": "mean"}, ValueError, "'mean'. Use one of sum, average, sqrt, max, min, first"),
        ({"mode": None}, ValueError, "unknown mode None"),
        ({"values": VALUES > 0}, TypeError, "has dtype bool"),
        ({"values": VALUES * 1j}, TypeError, "has dtype complex"),
        ({"values": np.float32(1)}, ValueError, "is a scalar"),
        ({"values": np.full(4, 2**40)}, OverflowError, "would wrap to int32"),
        ({"values": np.ones(4, "int32"), "pad_value": 0.5}, ValueError, "cannot hold"),
        ({"values": np.ones(4, "int32"), "pad_value": -np.inf}, ValueError, "cannot hold"),
        ({"values": np.ones(4, "uint8"), "pad_value": -1}, ValueError, "cannot hold"),
        ({"pad_value": np.zeros(2)}, TypeError, "pad_value must be a Python number"),
    ],
)
def test_segment_pool_names_what_is_wrong(changes, error, message):
    with pytest.raises(error, match=message):
        segment_pool(**{"values": VALUES, "offsets": [0, 4], "mode": "max", **changes})


def test_offsets_that_are_known_are_checked_inside_jit_and_on_a_device():
    with pytest.raises(ValueError, match="only 4 rows"):
        jax.jit(lambda values: segment_pool(values, [0, 9], "sum"))(VALUES)
    with pytest.raises(ValueError, match="segment_ids: offsets end at 9"):
        segment_ids(jnp.array([0, 9]), 4)


@pytest.mark.parametrize("bad", [-1, 4, 2**32])
def test_lookup_pool_refuses_an_id_outside_the_table_unless_it_is_spare(bad):
    with pytest.raises(IndexError, match=rf"ids\[1\] is {bad}, but the table has 4 rows"):
        lookup_pool(VALUES, [0, bad], [0, 2], "sum")
    assert lookup_pool(VALUES, [0, bad], [0, 1], "sum").tolist() == [[1, 1]]


def test_lookup_pool_refuses_an_empty_tuple_of_modes():
    with pytest.raises(ValueError, match=r"unknown mode \(\)"):
        lookup_pool(VALUES, [0], [0, 1], ())


@pytest.mark.cpu_only
def test_a_broken_library_warns_once_and_pooling_still_works(tmp_path):
    broken = tmp_path / "kernels.so"
    broken.write_text("not a library")
    script = f"""
import pathlib, sys, tracer_ops
tracer_ops.backend.SEGMENTS.path = pathlib.Path({str(broken)!r})
print([tracer_ops.segment_pool([1.0, 2.0], [0, 2], mode).item() for mode in ("sum", "last")])
print("tracer" in sys.modules)
"""
    command = [sys.executable, "-W", "always", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[3.0, 2.0]", "False"], done.stderr
    assert done.stderr.count("native CPU kernels could not be loaded") == 1
