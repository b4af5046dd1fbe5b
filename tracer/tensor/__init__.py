"""Functions on tensors, by topic. Each declares its own names and methods: see `declarations`."""

from tracer.tensor import (  # noqa: F401  (importing a module runs its declarations)
    arithmetic,
    constants,
    conversion,
    creation,
    device,
    elementwise,
    indexing,
    logic,
    manipulation,
    matrices,
    methods,
    norms,
    operators,
    products,
    reduction,
    sampling,
    selection,
    shorthands,
    sorting,
    statistics,
    writing,
)
from tracer.tensor.declarations import FUNCTIONS

__native__ = True  # `to_static` calls these functions as they are; see `core.modes.native`

__all__ = list(FUNCTIONS)
globals().update(FUNCTIONS)
