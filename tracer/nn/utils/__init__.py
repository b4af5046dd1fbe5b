"""Clipping gradients in place, flattening parameters, and weights computed from others."""

from tracer.nn.utils.gradients import clip_grad_norm_, clip_grad_value_
from tracer.nn.utils.reparametrize import remove_weight_norm, spectral_norm, weight_norm
from tracer.nn.utils.vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
