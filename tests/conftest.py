"""Draws the exhaustive cases, and lets the suite run on an accelerator too."""

import importlib.util
import os
import sys

import pytest
import sampling

# By default each process, so each worker and each script that a test starts, takes most of a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TRACER_CACHE", "off")


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every exhaustive case")


def pytest_configure():
    sampling.seed()  # before any worker starts


@pytest.hookimpl(trylast=True)  # after `-k`, so that a case that is asked for runs
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all-cases"):
        left_out = sampling.left_out(items, sampling.seed())
        config.hook.pytest_deselected(items=left_out)
        unwanted = set(left_out)
        items[:] = [item for item in items if item not in unwanted]


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--all-cases"):
        terminalreporter.line(f"exhaustive cases are drawn with TEST_SEED={sampling.seed()}")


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


@pytest.fixture(params=["auto", "xla"])
def each_engine(request):
    from counting import on_engine

    with on_engine(request.param):
        yield


@pytest.fixture
def on_xla():
    """For a test of what XLA compiles in eager mode."""
    from counting import on_engine

    with on_engine("xla"):
        yield


# A machine that was set up for an accelerator, and cannot install anything, may lack it.
collect_ignore = [] if importlib.util.find_spec("chardet") else ["demo"]


def pytest_report_header():
    return [f"not run, for lack of chardet: tests/{folder}" for folder in collect_ignore]
