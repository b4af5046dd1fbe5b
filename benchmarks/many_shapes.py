"""Memory and memory maps after 5,000 shapes of a three-op model, run eagerly. Linux only."""

import mmap
import sys
from pathlib import Path

import numpy as np

import tracer
from benchmarks.harness import Row, report

SHAPES = 5000


def in_use() -> tuple[float, int]:
    """Resident megabytes, and memory maps."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE / 2**20, len(Path("/proc/self/maps").read_text().splitlines())


def run() -> list[Row]:
    if sys.platform != "linux":
        return []
    samples = []
    for i in range(SHAPES):
        x = tracer.to_tensor(np.ones((1 + i // 70, 1 + i % 70), "float32"))
        tracer.tanh(x * 2).sum().item()
        if i % 100 == 99:
            samples.append(in_use())
            print(
                f"{i + 1} shapes: {samples[-1][0]:.0f} MB, {samples[-1][1]} maps", file=sys.stderr
            )
    early, late = np.max(samples[: len(samples) // 3], axis=0), np.max(samples, axis=0)
    return [
        Row(f"{SHAPES} shapes", name, None, ratio, 1.1, "peak in the first third", at_most=True)
        for name, ratio in zip(["peak memory", "peak maps"], late / early)
    ]


if __name__ == "__main__":
    report(run())
