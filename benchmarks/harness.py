"""Times contenders in turns, so that a busy machine slows all of them alike, and reports ratios.

A benchmark is a module here with `run() -> list[Row]`, ending in
`if __name__ == "__main__": report(run())`.
"""

import importlib
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One figure.

    `ratio` is a speed-up over `baseline`, and should reach `target`. With `at_most` it is a cost or
    a count, and should not pass `target`. `seconds` is None for a figure that is not one timing.
    """

    workload: str
    contender: str
    seconds: float | None = None
    ratio: float | None = None
    target: float | None = None
    baseline: str = ""
    at_most: bool = False

    @property
    def met(self) -> bool | None:
        """Whether the target is met, or None if there is none."""
        if self.target is None or self.ratio is None:
            return None
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target


def interleave(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 7,
    turn_seconds: float = 0.02,
    turn_calls: int = 1,
    pause_seconds: float = 0.0,
) -> dict[str, list[float]]:
    """The median seconds a call takes in each turn. A call must wait for its own result.

    Each is called once untimed. Then in every round each has a turn of about `turn_seconds`, and at
    least `turn_calls` calls. `pause_seconds` before a turn lets earlier threads stop spinning.
    """
    for call in contenders.values():
        call()
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(pause_seconds)
            turns[name].append(_take_turn(call, turn_seconds, turn_calls))
    return turns


def measure(contenders: Mapping[str, Callable[[], object]], **turn_taking) -> dict[str, float]:
    """The median seconds a call of each contender takes, over the turns of `interleave`."""
    turns = interleave(contenders, **turn_taking)
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def compare(
    workload: str,
    contenders: Mapping[str, Callable[[], object]],
    baseline: str,
    targets: Mapping[str, float] | None = None,
    *,
    rounds: int = 7,
    turn_seconds: float = 0.02,
) -> list[Row]:
    """Measure the contenders, and give each a row with its speed-up over `baseline`."""
    seconds = measure(contenders, rounds=rounds, turn_seconds=turn_seconds)
    return rows_against(workload, seconds, baseline, targets)


def rows_against(
    workload: str,
    seconds: Mapping[str, float],
    baseline: str,
    targets: Mapping[str, float] | None = None,
) -> list[Row]:
    """Turn timings into rows, each with its speed-up over `baseline`."""
    return [
        Row(workload, name, taken, seconds[baseline] / taken, (targets or {}).get(name), baseline)
        for name, taken in seconds.items()
    ]


def run_module(name: str) -> list[Row]:
    """Run the benchmark in `benchmarks/<name>.py`."""
    rows: list[Row] = importlib.import_module(f"benchmarks.{name}").run()
    return rows


def report(rows: Iterable[Row]) -> None:
    """Print the rows as a Markdown table."""
    print(table(rows))


def table(rows: Iterable[Row]) -> str:
    """The rows as a Markdown table."""
    lines = [("workload", "contender", "time", "ratio", "against", "target"), *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _take_turn(call: Callable[[], object], seconds: float, calls: int) -> float:
    clock = time.perf_counter
    times: list[float] = []
    end = clock() + seconds
    while len(times) < calls or clock() < end:
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def _cells(row: Row) -> tuple[str, ...]:
    ratio = "" if row.ratio is None else f"{row.ratio:.2f}".removesuffix(".00")
    target = ""
    if row.met is not None:
        target = f"{'<=' if row.at_most else '>='} {row.target:g}: {'met' if row.met else 'MISSED'}"
    return row.workload, row.contender, _duration(row.seconds), ratio, row.baseline, target


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
