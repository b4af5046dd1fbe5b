"""Replacing a layer's weight by one that a hook computes from other parameters before each call."""

from __future__ import annotations

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.core.dispatch import op
from tracer.core.random import host_generator
from tracer.core.tensor import Parameter, Tensor, from_host
from tracer.nn.common import Linear
from tracer.nn.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from tracer.nn.functional.arguments import widened
from tracer.nn.initializer import Constant
from tracer.nn.layer import Layer
from tracer.nn.spectral import power_iteration, spectrally_normed
from tracer.ragged.reductions import deviation
from tracer.tensor.arguments import axis_in

L = TypeVar("L", bound=Layer)


class _Hook:
    """Sets the attribute `name` of a layer to `compute(layer)`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute(self, layer: Layer) -> Tensor:
        raise NotImplementedError

    def __call__(self, layer: Layer, inputs: Any) -> None:
        setattr(layer, self.name, self.compute(layer))

    def attach(self, layer: Layer, first: Tensor) -> None:
        delattr(layer, self.name)
        setattr(layer, self.name, first)
        layer.register_forward_pre_hook(self)


def _hook_on(layer: Layer, name: str) -> tuple[int, _Hook] | None:
    hooks = layer._forward_pre_hooks.items()
    return next(((key, x) for key, x in hooks if isinstance(x, _Hook) and x.name == name), None)


def _parameter(layer: Layer, name: str, what: str) -> Parameter:
    found = getattr(layer, name, None)
    if _hook_on(layer, name):
        raise RuntimeError(f"{what}: {name!r} is already computed from other parameters.")
    if not isinstance(found, Parameter):
        raise ValueError(f"{what}: this {type(layer).__name__} has no parameter {name!r}.")
    return found


def _add_copy(layer: Layer, name: str, value: Tensor) -> None:
    made = layer.create_parameter(value.shape, None, value.dtype, False, Constant(0))
    made.set_value(value)
    layer.add_parameter(name, made)


def _lengths(v: Array, dim: int | None) -> Array:
    others = tuple(axis for axis in range(v.ndim) if axis != dim)
    return deviation(jnp.sum(jnp.square(widened(v)), others, keepdims=True))


@op("weight_norm_lengths", differentiable=False)
def _initial_lengths(v: Array, *, dim: int | None) -> Array:
    return _lengths(v, dim).reshape(() if dim is None else -1).astype(v.dtype)


@op("weight_norm")
def _with_lengths(v: Array, g: Array, *, dim: int | None) -> Array:
    lengths = _lengths(v, dim)
    return (v * (g.reshape(lengths.shape) / jnp.maximum(lengths, 1e-12))).astype(v.dtype)


class _WeightNorm(_Hook):
    def compute(self, layer: Layer) -> Tensor:
        v, g = getattr(layer, self.name + "_v"), getattr(layer, self.name + "_g")
        weight: Tensor = _with_lengths(v, g, dim=self.dim)
        return weight


def weight_norm(layer: L, name: str = "weight", dim: int | None = 0) -> L:
    """Train a weight as a direction `<name>_v` and a length `<name>_g` for each index of `dim`.

    With `dim` None or, as in Paddle, -1, the whole weight has one length.
    """
    weight = _parameter(layer, name, "weight_norm")
    dim = None if dim is None or dim == -1 else axis_in(dim, weight.ndim, "weight_norm")
    _add_copy(layer, f"{name}_v", weight)
    _add_copy(layer, f"{name}_g", _initial_lengths(weight, dim=dim))
    hook = _WeightNorm(name, dim)
    hook.attach(layer, hook.compute(layer))
    return layer


def remove_weight_norm(layer: L, name: str = "weight") -> L:
    """Undo `weight_norm`: the weight, with its present value, is one parameter again."""
    key, hook = _hook_on(layer, name) or (0, None)
    if not isinstance(hook, _WeightNorm):
        raise ValueError(f"This {type(layer).__name__} has no weight_norm on {name!r}.")
    del layer._forward_pre_hooks[key]
    weight = hook.compute(layer)
    for suffix in ("", "_v", "_g"):
        delattr(layer, name + suffix)
    _add_copy(layer, name, weight)
    return layer


class _SpectralNorm(_Hook):
    def __init__(self, name: str, dim: int, steps: int, eps: float) -> None:
        super().__init__(name, dim)
        self.steps, self.eps = steps, eps

    def compute(self, layer: Layer) -> Tensor:
        weight, u, v = [getattr(layer, self.name + suffix) for suffix in ("_orig", "_u", "_v")]
        if layer.training:
            left, right = power_iteration(
                weight, u, v, dim=self.dim, steps=self.steps, eps=self.eps
            )
            u.set_value(left)
            v.set_value(right)
        normed: Tensor = spectrally_normed(weight, u, v, dim=self.dim)
        return normed


def spectral_norm(
    layer: L,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> L:
    """Divide a weight, now `<name>_orig`, by its largest singular value.

    In training each call improves the estimate, through the buffers `<name>_u` and `<name>_v`.
    `dim` is the axis of the rows, by default that of the layer's outputs.
    """
    weight = _parameter(layer, name, "spectral_norm")
    if n_power_iterations < 1:
        raise ValueError(f"n_power_iterations must be at least 1, not {n_power_iterations}.")
    if dim is None:
        dim = int(isinstance(layer, Linear | Conv1DTranspose | Conv2DTranspose | Conv3DTranspose))
    dim = axis_in(dim, weight.ndim, "spectral_norm")
    layer.add_parameter(f"{name}_orig", weight)
    for suffix, size in (("u", weight.shape[dim]), ("v", weight.size // weight.shape[dim])):
        drawn = host_generator().normal(size=size)
        layer.register_buffer(
            f"{name}_{suffix}", from_host(drawn / np.linalg.norm(drawn), weight.dtype)
        )
    _SpectralNorm(name, dim, n_power_iterations, eps).attach(layer, weight.clone())
    return layer
