"""A pickle names each class in it and its module, so what moves or goes keeps its old name."""

import importlib
import sys
from typing import Any

import numpy as np

from tracer.core import dtypes
from tracer.core.storage import Opaque

MOVED = {
    "tracer.amp._auto_cast": "tracer.amp.casting",
    "tracer.amp._scaler": "tracer.amp.scaler",
    "tracer.core.gradients": "tracer.core.autograd.gradients",
    "tracer.core.ragged": "tracer.ragged.ragged",
    "tracer.core.recomputation": "tracer.core.autograd.recomputation",
    "tracer.core.sparse": "tracer.core.autograd.sparse",
    "tracer.core.tape": "tracer.core.autograd.tape",
    "tracer.io._collate": "tracer.io.collate",
    "tracer.io._datasets": "tracer.io.datasets",
    "tracer.io._loader": "tracer.io.loader",
    "tracer.io._samplers": "tracer.io.samplers",
    "tracer.optimizer._optax": "tracer.optimizer.optax",
    "tracer.optimizer._optimizer": "tracer.optimizer.base",
    "tracer.optimizer._rules": "tracer.optimizer.rules",
    "tracer.optimizer._update": "tracer.optimizer.update",
    "tracer.static._input_spec": "tracer.static.input_spec",
}


class WideDType(Opaque):
    """What `tracer.int64` or `tracer.float64` from a pickle of version 0.1 becomes.

    The pickle makes the object before it gives the name, so it cannot be NumPy's own dtype. NumPy
    and tracer take it for one, and as an Opaque it is a constant to `to_static`.
    """

    name: str

    @property
    def dtype(self) -> dtypes.DType:
        return np.dtype(self.name)

    def __eq__(self, other: object) -> bool:
        return self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return np.dtype, (self.name,)


vars(dtypes).update(WideDType=WideDType, FULL_INT64=dtypes.int64)
sys.modules.update({old: importlib.import_module(new) for old, new in MOVED.items()})
