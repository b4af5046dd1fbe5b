"""The benchmarks are too slow for CI, so a renamed import could break one unseen."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_benchmark_can_be_imported():
    names = [f"benchmarks.{path.stem}" for path in sorted(ROOT.glob("benchmarks/[a-z]*.py"))]
    command = [sys.executable, "-c", f"import {', '.join(names)}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
