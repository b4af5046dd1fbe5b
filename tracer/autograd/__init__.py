"""Custom gradients, `backward` from several tensors at once, Jacobians and Hessians."""

from tracer.autograd.jacobians import hessian, jacobian
from tracer.autograd.py_layer import PyLayer, PyLayerContext, backward

__all__ = ["PyLayer", "PyLayerContext", "backward", "hessian", "jacobian"]
