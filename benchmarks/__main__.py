"""Run every benchmark, or those named, then print one table and save a chart of the targets."""

import argparse
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row, report, run_module

HERE = Path(__file__).parent


def save_chart(rows: list[Row], path: Path) -> None:
    """Draw each figure that has a target as a multiple of it, so that right of 1 is good."""
    judged = [row for row in rows if row.met is not None and row.ratio and row.target][::-1]
    figure = Figure(figsize=(11, 1.2 + 0.28 * len(judged)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(judged)),
        [row.target / row.ratio if row.at_most else row.ratio / row.target for row in judged],
        color=["#2a7f62" if row.met else "#c8553d" for row in judged],
        tick_label=[f"{row.workload}: {row.contender}" for row in judged],
    )
    axes.bar_label(bars, [f" {row.ratio:.2f} (target {row.target:g})" for row in judged], size=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.25, y=0.01)
    axes.set_xlabel("result relative to its target (further right is better)")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(HERE)]) if not module.ispkg]
    known = [name for name in modules if "\ndef run(" in (HERE / f"{name}.py").read_text()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"no benchmark called {', '.join(unknown)}; choose from {', '.join(known)}")
    rows: list[Row] = []
    for name in names:
        print(f"Running {name} ...", file=sys.stderr)
        # A process for each, so that none inherits another's compile caches, threads or heap.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(run_module, name).result()
    report(rows)
    chart = HERE / "results" / "targets.png"
    save_chart(rows, chart)
    print(f"\nChart: {chart}")


if __name__ == "__main__":
    main()
