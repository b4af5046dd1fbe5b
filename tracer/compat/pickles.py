"""A pickle names the module of each class in it, so a module that moves keeps its old name."""

import importlib
import sys

MOVED = {
    "tracer.amp._auto_cast": "tracer.amp.casting",
    "tracer.amp._scaler": "tracer.amp.scaler",
    "tracer.core.ragged": "tracer.ragged.ragged",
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

sys.modules.update({old: importlib.import_module(new) for old, new in MOVED.items()})
