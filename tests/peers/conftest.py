"""Most of these tests compile many tiny programs and run each once, so they compile cheaply."""

import os

import jax
import jaxlib
import pytest

# XLA's older code generator starts up faster. A flag that XLA does not know ends the process.
if jaxlib.__version__.startswith("0.10."):
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {flags}"


@pytest.fixture(scope="module")
def quick_compiles():
    """Skip LLVM's optimisation of the generated loops. XLA's own passes still run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
