"""VGG (Simonyan and Zisserman, 2015)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer import nn
from tracer.core.tensor import Tensor
from tracer.vision.models.pretrained import load_pretrained

_SIXTEEN = (64, 64, "M", 128, 128, "M", *[256] * 3, "M", *[512] * 3, "M", *[512] * 3, "M")
_FROM_TIMM = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


class VGG(nn.Layer):
    """Three linear layers after `features`, which gives 512 channels; see `vgg.make_layers`."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(7)
        if num_classes > 0:
            hidden = [(nn.Linear(n, 4096), nn.ReLU(), nn.Dropout()) for n in (512 * 7 * 7, 4096)]
            self.classifier = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Any:
        x = self.features(x)
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def make_layers(cfg: Sequence[Any], batch_norm: bool = False) -> nn.Sequential:
    """A 3 × 3 convolution and a ReLU for each number of channels, and a max pool for each "M"."""
    layers, channels = nn.Sequential(), 3
    for entry in cfg:
        if entry == "M":
            layers.append(nn.MaxPool2D(2))
            continue
        layers.append(nn.Conv2D(channels, entry, 3, padding=1))
        layers.extend([nn.BatchNorm2D(entry), nn.ReLU()] if batch_norm else [nn.ReLU()])
        channels = entry
    return layers


def vgg16(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
    """A `VGG` of 16 layers. Its pretrained weights are `timm/vgg16.tv_in1k`, or `vgg16_bn`'s."""
    model = VGG(make_layers(_SIXTEEN, batch_norm), **kwargs)
    if pretrained:
        checkpoint = "timm/vgg16_bn.tv_in1k" if batch_norm else "timm/vgg16.tv_in1k"
        load_pretrained(model, checkpoint, "classifier.6", lambda name: _FROM_TIMM.get(name, name))
    return model
