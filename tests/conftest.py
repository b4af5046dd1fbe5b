"""Lets the suite run on an accelerator too."""

import importlib.util
import os
import sys

import pytest

# By default each process, so each worker and each script that a test starts, takes most of a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    import jax  # not at the top: tests/accelerators checks its environment first

    if jax.default_backend() == "cpu":
        return
    if item.get_closest_marker("cpu_only"):
        pytest.skip("it needs the CPU")
    # Convolutions, and oracles in plain JAX, would use TF32. test_precision.py checks the default.
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(autouse=True)
def fixed_sizes():
    """The sizes of different tests are not one size that keeps changing."""
    yield
    if "tracer" in sys.modules:
        from counting import forget_sizes

        forget_sizes()


# A machine that was set up for an accelerator, and cannot install anything, may lack it.
collect_ignore = [] if importlib.util.find_spec("chardet") else ["demo"]


def pytest_report_header():
    return [f"not run, for lack of chardet: tests/{folder}" for folder in collect_ignore]
