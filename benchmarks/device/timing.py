"""Timing and checking on a device that works while Python goes on."""

import statistics
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np
import torch

from benchmarks.harness import interleave

PLATFORM = jax.default_backend()
TORCH_DEVICE = "cuda" if PLATFORM == "gpu" else "cpu"


def time_calls(
    contenders: Mapping[str, Callable[[], object]], small: bool, queued: int = 10
) -> dict[str, float]:
    """The median seconds a call takes when `queued` are made in a row, and then waited for."""

    def in_a_row(call):
        def run():
            for _ in range(1 if small else queued):
                result = call()
            wait_for(result)

        return run

    runs = {name: in_a_row(call) for name, call in contenders.items()}
    turns = interleave(runs, rounds=1 if small else 7, turn_seconds=0 if small else 0.02)
    return {name: statistics.median(x) / (1 if small else queued) for name, x in turns.items()}


def time_kernels(call: Callable[[], object]) -> float:
    """The seconds that a GPU is busy during a call, by the profiler, which also sees torch."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            wait_for(call())
        (path,) = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        lines = [line for plane in planes if "GPU" in plane.name for line in plane.lines]
        streams = [line for line in lines if line.name.startswith("Stream")]
        return 1e-9 * sum(event.duration_ns for line in streams for event in line.events)


def wait_for(result: object) -> None:
    jax.block_until_ready(result)
    if TORCH_DEVICE == "cuda":
        torch.cuda.synchronize()


def to_numpy(array) -> np.ndarray:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().double()
    return np.asarray(array).astype(np.float64)


def check_close(what: str, found, expected, tolerance: float) -> float:
    """The error's norm over the norm of `expected`. Raises if that is above `tolerance`."""
    found, expected = to_numpy(found), to_numpy(expected)
    if found.shape != expected.shape:
        raise AssertionError(f"{what}: the shape is {found.shape}, not {expected.shape}.")
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise AssertionError(f"{what}: the relative error is {error:.3g}, above {tolerance:g}.")
    return error
