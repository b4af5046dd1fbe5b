"""Lets the suite run on an accelerator too."""

import os

import pytest

# By default each process, so each worker and each script that a test starts, takes most of a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("native"):
        import jax

        if jax.default_backend() != "cpu":
            pytest.skip("the native kernels serve only the CPU")
