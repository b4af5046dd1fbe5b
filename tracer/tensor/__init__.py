"""Functions on tensors, by topic. Each declares its own names and methods: see `declarations`."""

from tracer.tensor import (  # noqa: F401  (importing a module runs its declarations)
    arithmetic,
    arranging,
    complex,
    constants,
    conversion,
    counting,
    covariance,
    creation,
    device,
    elementwise,
    frames,
    indexing,
    logic,
    manipulation,
    matrices,
    matrix_functions,
    methods,
    missing,
    norms,
    operators,
    parts,
    products,
    reduction,
    reinterpreting,
    sampling,
    selection,
    shorthands,
    sorting,
    special,
    spectra,
    statistics,
    writing,
)
from tracer.tensor.declarations import FUNCTIONS

__traceable__ = True  # `to_static` calls these as they are; see `core.modes.traceable`

__all__ = list(FUNCTIONS)
globals().update(FUNCTIONS)
