"""Optimizers, and in `lr` their schedules. A step is one op for all parameters."""

from tracer.optimizer import lr
from tracer.optimizer._optax import Optax
from tracer.optimizer._optimizer import Optimizer
from tracer.optimizer._rules import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optax", "Optimizer", "RMSProp", "lr"]
