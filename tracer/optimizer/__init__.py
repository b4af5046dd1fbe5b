"""Optimizers, and in `lr` their schedules. A step is one op for all parameters."""

from tracer.optimizer import lr
from tracer.optimizer.base import Optimizer
from tracer.optimizer.optax import Optax
from tracer.optimizer.rules import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optax", "Optimizer", "RMSProp", "lr"]
