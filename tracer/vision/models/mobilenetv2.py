"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from typing import Any

from tracer import nn
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.vision.models.pretrained import load_pretrained

# Table 2 of the paper: expansion, channels, blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _in_eights(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def _unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU6())


class InvertedResidual(nn.Layer):
    """Widens, filters each channel on its own, and narrows. It adds its input if that fits."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        super().__init__()
        self.stride, self.use_res_connect = stride, stride == 1 and inp == oup
        wide = round(inp * expand_ratio)
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_unit(inp, wide, 1)]),
            _unit(wide, wide, 3, stride, groups=wide),
            nn.Conv2D(wide, oup, 1, bias_attr=False),
            nn.BatchNorm2D(oup),
        )

    def forward(self, x: Tensor) -> Any:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Layer):
    """A light classifier of depthwise convolutions. `scale` multiplies its widths."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        width, self.last_channel = _in_eights(32 * scale), _in_eights(1280 * max(scale, 1))
        self.features = nn.Sequential(_unit(3, width, 3, 2))
        for expansion, channels, blocks, first_stride in _STAGES:
            for stride in [first_stride] + [1] * (blocks - 1):
                inputs, width = width, _in_eights(channels * scale)
                self.features.append(InvertedResidual(inputs, width, stride, expansion))
        self.features.append(_unit(width, self.last_channel, 1))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            head = nn.Linear(self.last_channel, num_classes)
            self.classifier = nn.Sequential(nn.Dropout(0.2), head)

    def forward(self, x: Tensor) -> Any:
        x = self.features(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def _from_timm() -> dict[str, str]:
    names = {"conv_stem": "features.0.0", "bn1": "features.0.1", "classifier": "classifier.1"}
    names |= {"conv_head": "features.18.0", "bn2": "features.18.1"}
    first = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
    others = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1"}
    others |= {"conv_pwl": "2", "bn3": "3"}
    blocks = [f"blocks.{i}.{j}" for i, stage in enumerate(_STAGES) for j in range(stage[2])]
    for number, block in enumerate(blocks, 1):
        for theirs, ours in (first if number == 1 else others).items():
            names[f"{block}.{theirs}"] = f"features.{number}.conv.{ours}"
    return names


def mobilenet_v2(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> MobileNetV2:
    """A `MobileNetV2`. Its pretrained weights, for scale 1, are `timm/mobilenetv2_100.ra_in1k`."""
    if pretrained and scale != 1:
        message = f"mobilenet_v2 has pretrained weights only for scale=1.0, not {scale}."
        raise ValueError(located(message))
    model = MobileNetV2(scale, **kwargs)
    if pretrained:
        names = _from_timm()
        checkpoint = "timm/mobilenetv2_100.ra_in1k"
        load_pretrained(model, checkpoint, "classifier.1", lambda name: names.get(name, name))
    return model
