"""Check tracer's results on the device that JAX has, time it there, and write one report.

Run it from a checkout, in any environment that has JAX, optax and torch. It installs nothing and
needs no network. It exits with 1 if a result is wrong; a missed speed target is only reported.
"""

import argparse
import importlib
import os
import platform
import sys
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("results", "pooling", "attention", "steps")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try it on a CPU")
    parser.add_argument("--report", type=Path, default=ROOT / "benchmarks/results/device.md")
    options = parser.parse_args()
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"no part called {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    options.report.parent.mkdir(parents=True, exist_ok=True)

    sys.path.insert(0, str(ROOT / "ops"))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the device
    from benchmarks.harness import table

    sections, failed = [heading(options.small)], []
    print(sections[0], flush=True)
    for name in options.parts or PARTS:
        start, rows, error = time.perf_counter(), [], ""
        try:
            for row in importlib.import_module(f"benchmarks.device.{name}").run(options.small):
                if not rows or row.workload != rows[-1].workload:
                    print(f"{time.perf_counter() - start:4.0f} s  {row.workload}", file=sys.stderr)
                rows.append(row)
        except Exception:  # the other parts can still be measured
            failed.append(name)
            error = f"\n\n**FAILED**\n\n```\n{traceback.format_exc()}```"
        sections.append(f"## {name} ({time.perf_counter() - start:.0f} s)\n\n{table(rows)}{error}")
        print(f"\n{sections[-1]}", flush=True)
        options.report.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print(f"\nReport: {options.report}" + (f"\nFAILED: {', '.join(failed)}" if failed else ""))
    return 1 if failed else 0


def heading(small: bool) -> str:
    import jax
    import torch

    from benchmarks.device.timing import TORCH_DEVICE

    return (
        f"# tracer on {jax.devices()[0].device_kind}\n\n"
        f"Python {platform.python_version()}, JAX {jax.__version__}, "
        f"torch {torch.__version__} on {TORCH_DEVICE}, "
        f"TRACER_KERNELS={os.environ.get('TRACER_KERNELS', 'auto')}"
        f"{', tiny sizes' if small else ''}. Times are medians of interleaved rounds."
    )


if __name__ == "__main__":
    sys.exit(main())
