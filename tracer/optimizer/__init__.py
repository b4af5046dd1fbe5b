"""Optimizers, and in `lr` their schedules. A step is one op for all parameters."""

from tracer.optimizer import lr
from tracer.optimizer.base import Optimizer
from tracer.optimizer.lbfgs import LBFGS
from tracer.optimizer.optax import Optax
from tracer.optimizer.rules import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    NAdam,
    RAdam,
    RMSProp,
)

__all__ = [
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "LBFGS",
    "Lamb",
    "Momentum",
    "NAdam",
    "Optax",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "SGD",
    "lr",
]
