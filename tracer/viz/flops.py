"""`flops`: the arithmetic of one forward pass, counted layer by layer as Paddle counts it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracer import nn
from tracer.core.modes import require_python
from tracer.nn.conv import _Conv
from tracer.nn.layer import Layer
from tracer.viz.layers import described_call, print_calls, watch_calls, zeros_of

Hook = Callable[[Any, Any, Any], object]


def _convolution(layer: Any, x: Any, y: Any) -> int:
    channels = x.shape[-1 if layer._data_format.endswith("C") else 1] // layer._groups
    return int(y.size * (channels * math.prod(layer.weight.shape[2:]) + (layer.bias is not None)))


# Each takes the layer, its first input and its output.
_COUNTS: dict[tuple[type[Layer], ...], Callable[[Any, Any, Any], int]] = {
    (_Conv,): _convolution,
    (nn.Linear,): lambda layer, x, y: layer.weight.shape[0] * y.size,
    (nn.BatchNorm, nn.BatchNorm2D): lambda layer, x, y: 2 * x.size,
    (nn.LeakyReLU, nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D): lambda layer, x, y: y.size,
    (nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D): lambda layer, x, y: (
        y.size * (math.prod(a // b for a, b in zip(x.shape, y.shape)) + 1)
    ),
    (nn.ReLU, nn.ReLU6, nn.Dropout): lambda layer, x, y: 0,
}


def flops(
    net: Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type[Layer], Hook] | None = None,
    print_detail: bool = False,
) -> int:
    """Run `net` once on an input of this shape, and print and return its multiply-adds.

    It counts convolutions, linear layers, 2-D batch norm, leaky ReLU and average pooling, and
    names the other layers. For a class in `custom_ops`, `hook(layer, inputs, outputs)` adds the
    count to `layer.total_ops`. `Program.cost()` gives XLA's count of every op instead.
    """
    require_python("flops() prints")
    if not isinstance(net, Layer):
        raise TypeError(f"flops takes a Layer, not {type(net).__name__}.")
    rows: list[tuple[str, ...]] = []
    counts: list[int] = []
    uncounted: set[str] = set()

    def note(name: str, layer: Layer, inputs: Any, outputs: Any) -> None:
        count = _count(layer, inputs, outputs, (custom_ops or {}).get(type(layer)))
        if count is None and layer.sublayers():
            return
        if count is None:
            uncounted.add(type(layer).__name__)
        counts.append(count or 0)
        size = sum(parameter.size for parameter in layer.parameters())
        rows.append((*described_call(name, layer, inputs, outputs), f"{size:,}", f"{counts[-1]:,}"))

    watch_calls(net, zeros_of(input_size, None), note)
    if print_detail:
        print_calls(rows, "Params", "Flops")
    if uncounted:
        print(f"Counted as zero: {', '.join(sorted(uncounted))}")
    print(f"Total Flops: {sum(counts)}     Total Params: {sum(x.size for x in net.parameters())}")
    return sum(counts)


def _count(layer: Layer, inputs: Any, outputs: Any, hook: Hook | None) -> int | None:
    if hook is None:
        rules = (rule for classes, rule in _COUNTS.items() if isinstance(layer, classes))
        return next((rule(layer, inputs[0], outputs) for rule in rules), None)
    layer.total_ops = 0
    try:
        hook(layer, inputs, outputs)
        return int(vars(layer)["total_ops"])
    finally:
        delattr(layer, "total_ops")
