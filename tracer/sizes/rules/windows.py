"""Rules for convolutions and pooling. Spare entries hold the identity, so they act as padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import JaxprEqn

from tracer.sizes.extents import Dim, Extents, Shape, fit, is_free, positions, take
from tracer.sizes.step import Step, identity, rule, shapes_of


class _Slide(NamedTuple):
    """How a window of `extent` entries moves along an axis, giving `outputs` results."""

    axis: int
    low: Dim  # padding
    dilation: int  # of the operand
    extent: int
    stride: int
    outputs: int

    @property
    def length(self) -> int:
        """Of the padded and dilated operand."""
        return max(self.outputs - 1, 0) * self.stride + self.extent


def _prepared(
    x: Array, shape: Shape, slides: Sequence[_Slide], fill: Any, extents: Extents
) -> tuple[Array, tuple[tuple[int, int], ...], tuple[int, ...]]:
    """`x` with `fill` in its spare entries, and the fixed padding and dilation that are left."""
    x = extents.masked(x, shape, [slide.axis for slide in slides], fill)
    padding, dilations = [], []
    for slide in slides:
        axis, low, dilation = slide[:3]
        if is_free(low):
            x = extents.spread(x, shape[axis], axis, low, dilation, slide.length, fill)
            low, dilation = 0, 1
        padding.append((low, max(slide.length - low - (x.shape[axis] - 1) * dilation - 1, 0)))
        dilations.append(dilation)
    return x, tuple(padding), tuple(dilations)


def _has_fixed(eqn: JaxprEqn, *names: str) -> bool:
    return not any(map(is_free, jax.tree.leaves([eqn.params.get(name) for name in names])))


def _can_convolve(eqn: JaxprEqn) -> bool:
    """Groups cut an axis into equal parts, which a capacity would shift."""
    (lhs, rhs), (on_lhs, on_rhs, _) = shapes_of(eqn.invars), eqn.params["dimension_numbers"]
    groups = eqn.params["batch_group_count"], eqn.params["feature_group_count"]
    cut = [(lhs[axis], rhs[on_rhs[0]]) for axis, count in zip(on_lhs, groups) if count != 1]
    is_fixed = _has_fixed(eqn, "window_strides", "lhs_dilation", "rhs_dilation")
    return is_fixed and not any(map(is_free, jax.tree.leaves([groups, cut])))


@rule("conv_general_dilated", covers=_can_convolve)
def _convolve(step: Step) -> Any:
    (on_lhs, on_rhs, on_result), extents = step["dimension_numbers"], step.extents
    rhs = step.masked(1, on_rhs[1:], 0)
    slides = [
        _Slide(
            axis,
            step["padding"][i][0],
            step["lhs_dilation"][i],
            (rhs.shape[on_rhs[i + 2]] - 1) * step["rhs_dilation"][i] + 1,
            step["window_strides"][i],
            extents.capacity(step.result[on_result[i + 2]]),
        )
        for i, axis in enumerate(on_lhs[2:])
    ]
    lhs = step.masked(0, [on_lhs[1]], 0)
    lhs, padding, dilation = _prepared(lhs, step.shapes[0], slides, 0, extents)
    return step.bind(lhs, rhs, padding=padding, lhs_dilation=dilation)


def _can_pool(eqn: JaxprEqn) -> bool:
    names = ("window_dimensions", "window_strides", "base_dilation", "window_dilation")
    return _has_fixed(eqn, *names)


def _slides(step: Step, pooled: Shape) -> list[_Slide]:
    ones, parameters = (1,) * len(pooled), step.eqn.params
    return [
        _Slide(
            axis,
            step["padding"][axis][0],
            parameters.get("base_dilation", ones)[axis],
            (size - 1) * parameters.get("window_dilation", ones)[axis] + 1,
            step["window_strides"][axis],
            step.extents.capacity(pooled[axis]),
        )
        for axis, size in enumerate(step["window_dimensions"])
    ]


def _pooled(step: Step, fills: Sequence[Any]) -> Any:
    """For a primitive whose first operands each go with one of `fills`."""
    slides = _slides(step, step.result)
    found = [
        _prepared(x, step.shapes[0], slides, fill, step.extents)
        for x, fill in zip(step.operands, fills)
    ]
    operands = [x for x, _, _ in found] + step.operands[len(fills) :]
    return step.bind(*operands, padding=found[0][1], base_dilation=found[0][2])


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min", covers=_can_pool)
def _pool(step: Step) -> Any:
    operation = step.eqn.primitive.name.removeprefix("reduce_window_")
    return _pooled(step, [identity(operation, step.operands[0].dtype)])


@rule("reduce_window", covers=_can_pool)
def _pool_by_function(step: Step) -> Any:
    return _pooled(step, step.operands[len(step.operands) // 2 :])


def _never_selected(step: Step) -> Any:
    operation = "max" if step["select_prim"].name == "ge" else "min"
    return identity(operation, step.operands[1].dtype)


@rule("select_and_gather_add", covers=_can_pool)
def _pool_tangent(step: Step) -> Any:
    return _pooled(step, [0, _never_selected(step)])


@rule("select_and_scatter_add", covers=_can_pool)
def _unpool(step: Step) -> Any:
    (pooled, shape), extents = step.shapes, step.extents
    slides = _slides(step, pooled)
    x, padding, _ = _prepared(step.operands[1], shape, slides, _never_selected(step), extents)
    windows = [
        (length + sum(ends) - slide.extent) // slide.stride + 1
        for length, ends, slide in zip(x.shape, padding, slides)
    ]
    source = fit(step.masked(0, range(len(pooled)), 0), windows)
    result = step.bind(source, x, padding=padding)
    for slide in slides:
        if is_free(slide.low):
            stored = positions(extents.capacity(shape[slide.axis]))
            longer = [n + (axis == slide.axis) for axis, n in enumerate(result.shape)]
            result = take(fit(result, longer), stored + extents.size(slide.low), slide.axis)
    return result
