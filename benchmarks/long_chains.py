"""Ten times the ops may cost at most 15 times the time of the first call, in both tiers."""

import time
from collections.abc import Callable

import numpy as np

import tracer
from benchmarks.harness import Row, report
from tracer import Tensor

Step = Callable[[Tensor, Tensor], Tensor]
STEPS: dict[str, Step] = {  # of two ops each
    "element-wise": lambda x, weight: tracer.tanh(x * 1.01),
    "products": lambda x, weight: tracer.tanh(x @ weight),
}


def first_call(step: Step, ops: int, tier: str) -> float:
    """Processor seconds. Each tier has its own width, or they would share an executable."""
    steps = [step] * (ops // 2)  # a loop over a range would become one op

    def chain(x: Tensor, weight: Tensor) -> Tensor:
        if tier == "deferred":
            np.random.rand()
        for each in steps:
            x = each(x, weight)
        return x

    width = 8 if tier == "whole" else 16
    x, weight = tracer.ones([4, width]), tracer.eye(width)
    start = time.process_time()
    tracer.to_static(chain, full_graph=tier == "whole")(x, weight).numpy()
    return time.process_time() - start


def run() -> list[Row]:
    rows = []
    for name, step in STEPS.items():
        for tier in ("whole", "deferred"):
            _, short, long = (first_call(step, ops, tier) for ops in (10, 1000, 10_000))
            rows.append(Row(f"10,000 ops, {name}", tier, long, long / short, 15, "1,000 ops", True))
    return rows


if __name__ == "__main__":
    report(run())
