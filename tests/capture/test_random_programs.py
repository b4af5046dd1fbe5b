"""A few hundred of the generator's programs. `random_programs.py` runs any number."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from random_programs import check


def run_without_xla(count, *flags, sabotage=""):
    """In a process of its own, since `--no-xla` would leave unjitted functions in the caches."""
    code = f"import sys, random_programs; {sabotage}\nsys.exit(random_programs.main())"
    command = [sys.executable, "-c", code, "0", str(count), "--no-xla", *flags]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


@pytest.mark.parametrize(("count", "flags"), [(300, ()), (100, ("--objects",))])
def test_random_programs_agree_with_eager_mode(count, flags):
    done = run_without_xla(count, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) whole", done.stdout)[1]) > count * 2 / 3


@pytest.mark.parametrize("seed", range(300, 308))
def test_random_programs_agree_when_xla_compiles_them(seed):
    assert check(seed)


def test_programs_with_edge_values_agree_when_xla_compiles_them():
    outcomes = [check(seed, edges=True) for seed in range(24)]
    assert outcomes.count("whole") > 16


def test_the_comparison_notices_a_missing_guard():
    sabotage = "from tracer.jit.guards.builder import Guards; Guards.require_value = lambda *_: 0"
    done = run_without_xla(20, sabotage=sabotage)
    assert done.returncode == 1 and re.search("FAILED .* eager .* static", done.stdout)
