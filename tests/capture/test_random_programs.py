"""A few thousand of the generator's programs. `random_programs.py` runs any number."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from random_programs import check


def run_without_xla(first, count, *flags, sabotage=""):
    """In a process of its own, since `--no-xla` would leave unjitted functions in the caches."""
    code = f"import sys, random_programs; {sabotage}\nsys.exit(random_programs.main())"
    command = [sys.executable, "-c", code, str(first), str(first + count), "--no-xla", *flags]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


def assert_agree(first, count, *flags):
    done = run_without_xla(first, count, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) whole", done.stdout)[1]) > count / 2


@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize("first", range(0, 2400, 100))
def test_random_programs_agree_with_eager_mode(first):
    assert_agree(first, 100)


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize("first", range(0, 800, 40))
def test_programs_full_of_objects_agree_with_eager_mode(first):
    assert_agree(first, 40, "--objects")


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize("seed", range(300, 364))
def test_random_programs_agree_when_xla_compiles_them(seed):
    assert check(seed)


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=1)
@pytest.mark.parametrize("first", range(0, 96, 12))
def test_programs_with_edge_values_agree_when_xla_compiles_them(first):
    outcomes = [check(seed, edges=True) for seed in range(first, first + 12)]
    assert outcomes.count("whole") >= len(outcomes) / 3


@pytest.mark.slow
def test_the_comparison_notices_a_missing_guard():
    sabotage = "from tracer.jit.guards.builder import Guards; Guards.require_value = lambda *_: 0"
    done = run_without_xla(0, 20, sabotage=sabotage)
    assert done.returncode == 1 and re.search("FAILED .* eager .* static", done.stdout)
