"""The version of Paddle whose API tracer follows, for programs that check it."""

from __future__ import annotations

__all__ = ["full_version", "major", "minor", "patch"]

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
commit = "unknown"


def cuda() -> str:
    """The CUDA that was compiled in: "False", as in Paddle for the CPU. JAX brings its own."""
    return "False"


cudnn = nccl = xpu = cinn = cuda
