"""Functions on tensors, by topic. Importing this package installs Tensor's methods."""

import sys
from typing import Any

from tracer.tensor import methods as methods
from tracer.tensor import ragged_methods as ragged_methods

__native__ = True  # `to_static` calls these functions as they are; see `core.modes.native`


def __getattr__(name: str) -> Any:
    """Paddle has each top-level tensor function at `paddle.tensor` too."""
    found = getattr(sys.modules["tracer"], name, None)
    if not getattr(found, "__module__", "").startswith("tracer.tensor."):
        raise AttributeError(f"module 'tracer.tensor' has no attribute {name!r}")
    return found
