"""The wait at the start: a notebook's first cells, and the first epoch of a compiled step.

Every figure is from a fresh process. A second run finds the first one's code on disk.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import Row, report

RUNS = 3
# The most time against eager torch, for the first run and for a second.
EPOCHS = {"Graphs": (5, 2.5), "Clicks": (3, 1.5), "Text": (1.2, 0.9), "Intent": (1.2, 0.7)}


def fresh(module: str, call: str, cache: str = "off"):
    code = f"import json; from benchmarks.{module} import *; print(json.dumps({call}))"
    environment = {**os.environ, "BENCHMARK_CACHE": cache}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    return json.loads(printed.splitlines()[-1])


def first_epoch(name: str, ours: bool) -> float:
    """For Intent, the whole run."""
    import numpy as np

    from benchmarks import changing_sizes, intent, sized_models

    if name == "Intent":
        corpus = intent.load(intent.BANKING77 if intent.BANKING77.is_dir() else None)
        return intent.whole_run(intent.OURS if ours else intent.TORCH, corpus)["seconds"]
    model = getattr(sized_models, name)
    batches = list(model.batches(np.random.default_rng(0)))
    if ours:
        step = changing_sizes.tracer_step(model())
    else:
        step = changing_sizes.torch_step(changing_sizes.WORKLOADS[name][0], compiled=False)
    begun = time.perf_counter()
    for batch in batches:
        step(batch)
    return time.perf_counter() - begun


def cells() -> list[Row]:
    calls = [f"seconds_for_each({library!r})" for library in ("tracer", "paddle")]
    runs = [[fresh("cells", call) for call in calls] for _ in range(RUNS)]
    ours, theirs = ([*map(statistics.median, zip(*times))] for times in zip(*runs))
    title, slow = f"Import and {len(ours) - 1} cells", sum(x > 0.1 for x in ours[1:])
    return [
        Row(title, "tracer", sum(ours), sum(ours) / sum(theirs), 2.5, "time of Paddle", True),
        Row("The cells alone", "tracer", sum(ours[1:])),
        Row("The cells alone", "Paddle", sum(theirs[1:])),
        Row("Cells over 0.1 s", "tracer", None, slow, len(ours) // 5, at_most=True),
    ]


def epochs(name: str) -> list[Row]:
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as cache:
            calls = [f"first_epoch({name!r}, {ours})" for ours in (False, True, True)]
            runs.append([fresh("first_steps", call, cache) for call in calls])
    torch, *ours = map(statistics.median, zip(*runs))
    titles = f"{name}, first run", f"{name}, second run"
    return [
        Row(title, "tracer", seconds, seconds / torch, most, "time of eager torch", True)
        for title, seconds, most in zip(titles, ours, EPOCHS[name])
    ]


def run(names=tuple(EPOCHS)) -> list[Row]:
    return cells() + [row for name in names for row in epochs(name)]


if __name__ == "__main__":
    report(run(sys.argv[1:] or tuple(EPOCHS)))
