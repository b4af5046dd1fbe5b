"""Large table: 1,000,000 x 64, 256 bags of 20 ids, sum pooling and lazy Adam.

The baseline is torch's sparse `EmbeddingBag` with `SparseAdam`. Each step takes a new batch.
"""

import itertools
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import tracer
import tracer.nn.functional as F
from benchmarks.device.steps import CLASSES, WIDTH, Bags, TorchBags, torch_step, with_starts
from benchmarks.harness import Row, measure, report, rows_against
from tracer import Ragged

ROWS = 1_000_000
OURS, EAGER, TENTH, TORCH = "tracer", "tracer, eager", "a tenth of the rows", "torch SparseAdam"


def batches_for(rows: int):
    rng = np.random.default_rng(0)
    return [
        (rng.integers(0, rows, 256 * 20), np.full(256, 20), rng.integers(0, CLASSES, 256))
        for _ in range(200)
    ]


def our_step(rows: int, whole: bool = True):
    model, endless = Bags(rows), itertools.cycle(batches_for(rows))
    adam = tracer.optimizer.Adam(parameters=model.parameters(), lazy_mode=True)

    def step(tokens, labels):
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss

    def run():
        ids, lengths, labels = next(endless)
        loss = call(Ragged.from_lengths(ids, lengths), tracer.to_tensor(labels))
        return loss.item(), model.out.bias.numpy()  # an eager update ends after the loss

    call = tracer.to_static(step, full_graph=True) if whole else step
    return run


def their_step():
    model = TorchBags(ROWS, ("sum",), sparse=True)
    adams = (
        torch.optim.SparseAdam([model.table]),
        torch.optim.Adam(model.out.parameters(), fused=True),
    )
    return torch_step(model, adams, with_starts(batches_for(ROWS)))


def peak_in_tables(whole: bool) -> float:
    """How far 20 steps raise the peak memory of a process, after a run with a small table."""
    peaks = []
    for rows in (ROWS // 50, ROWS):
        step = our_step(rows, whole)
        for _ in range(20):
            step()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return (peaks[1] - peaks[0]) * (1 if sys.platform == "darwin" else 1024) / (ROWS * WIDTH * 4)


def run() -> list[Row]:
    rows = []
    for name in (OURS, EAGER):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(peak_in_tables, name == OURS).result()
        # The table and Adam's two moments make 3, and a second copy would make 4.
        rows.append(Row("Large table, peak memory in tables", name, None, peak, 3.5, at_most=True))
    steps = {
        TORCH: their_step(),
        OURS: our_step(ROWS),
        EAGER: our_step(ROWS, whole=False),
        TENTH: our_step(ROWS // 10),
    }
    seconds = measure(steps, rounds=9, turn_seconds=0.3, pause_seconds=0.05)
    growth = seconds[OURS] / seconds.pop(TENTH)
    return [
        *rows_against("Large table, a step", seconds, TORCH, {OURS: 2.5}),
        Row("Large table, time for ten times the rows", OURS, None, growth, 2, TENTH, True),
        *rows,
    ]


if __name__ == "__main__":
    report(run())
