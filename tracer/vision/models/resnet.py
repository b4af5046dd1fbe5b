"""Residual networks (He et al., 2016). A bottleneck has its stride in the middle, as in Paddle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tracer import nn
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import one_of
from tracer.vision.models.pretrained import load_pretrained

_STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2D:
    padding = size // 2 * dilation
    return nn.Conv2D(inputs, outputs, size, stride, padding, dilation, groups, bias_attr=False)


class BasicBlock(nn.Layer):
    """Two 3 × 3 convolutions, added to the input, or to `downsample` of it."""

    expansion: ClassVar[int] = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("For groups, a width or a dilation, use BottleneckBlock.")
        norm = norm_layer or nn.BatchNorm2D
        self.conv1, self.bn1 = _conv(inplanes, planes, 3, stride), norm(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = _conv(planes, planes, 3), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(nn.Layer):
    """Convolutions of sizes 1, 3 and 1, added to the input, or to `downsample` of it."""

    expansion: ClassVar[int] = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2D
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _conv(inplanes, width, 1), norm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride, dilation, groups), norm(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), norm(outputs)
        self.relu = nn.ReLU()
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(y)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Layer):
    """Four stages of `block`, which is `resnet.BasicBlock` or `resnet.BottleneckBlock`.

    `depth` is 18, 34, 50, 101 or 152, or a list of how many blocks each stage has.
    """

    def __init__(
        self,
        block: type[BasicBlock | BottleneckBlock],
        depth: int | Sequence[int] = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if not isinstance(depth, Sequence):
            depth = _STAGES[one_of(depth, _STAGES, "ResNet: depth")]
        if len(depth) != 4 or min(depth) < 1:
            raise ValueError(f"ResNet has four stages of at least one block each, not {depth}.")
        self.groups, self.base_width, self.inplanes = groups, width, 64
        self.num_classes, self.with_pool = num_classes, with_pool
        self.conv1, self.bn1 = _conv(3, 64, 7, 2), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        self.layer1 = self._make_layer(block, 64, depth[0])
        self.layer2 = self._make_layer(block, 128, depth[1], 2)
        self.layer3 = self._make_layer(block, 256, depth[2], 2)
        self.layer4 = self._make_layer(block, 512, depth[3], 2)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(
        self, block: type[BasicBlock | BottleneckBlock], planes: int, blocks: int, stride: int = 1
    ) -> nn.Sequential:
        inputs, outputs, shortcut = self.inplanes, planes * block.expansion, None
        if stride != 1 or inputs != outputs:
            shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2D(outputs))
        self.inplanes, options = outputs, (self.groups, self.base_width)
        first = block(inputs, planes, stride, shortcut, *options)
        rest = [block(outputs, planes, 1, None, *options) for _ in range(blocks - 1)]
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _resnet(depth: int, pretrained: bool, options: dict[str, Any]) -> ResNet:
    model = ResNet(BasicBlock if depth < 50 else BottleneckBlock, depth, **options)
    if pretrained:
        load_pretrained(model, f"timm/resnet{depth}.a1_in1k", head="fc")
    return model


def resnet18(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A `ResNet` of 18 layers. Its pretrained weights are `timm/resnet18.a1_in1k`."""
    return _resnet(18, pretrained, kwargs)


def resnet34(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A `ResNet` of 34 layers. Its pretrained weights are `timm/resnet34.a1_in1k`."""
    return _resnet(34, pretrained, kwargs)


def resnet50(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A `ResNet` of 50 layers. Its pretrained weights are `timm/resnet50.a1_in1k`."""
    return _resnet(50, pretrained, kwargs)


def resnet101(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A `ResNet` of 101 layers. Its pretrained weights are `timm/resnet101.a1_in1k`."""
    return _resnet(101, pretrained, kwargs)


def resnet152(pretrained: bool = False, **kwargs: Any) -> ResNet:
    """A `ResNet` of 152 layers. Its pretrained weights are `timm/resnet152.a1_in1k`."""
    return _resnet(152, pretrained, kwargs)
