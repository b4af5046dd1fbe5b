"""The example gives the logits that torch's own functions give with timm's checkpoint."""

import runpy
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import tracer

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet50.py"))


def torch_logits(weights, x):
    def unit(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        x = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *[weights[f"{norm}.{part}"] for part in parts])

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        y = unit(x, f"{block}.conv1", f"{block}.bn1").relu()
        y = unit(y, f"{block}.conv2", f"{block}.bn2", stride).relu()
        if block.endswith(".0"):
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + unit(y, f"{block}.conv3", f"{block}.bn3")).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_pretrained_logits_are_torchs():
    waves = np.sin(np.arange(224 * 224).reshape(224, 224) / 37) * np.ones((3, 1, 1))
    images = np.stack([waves, np.random.default_rng(0).normal(size=waves.shape)]).astype("float32")
    weights = {name: torch.tensor(array) for name, array in EXAMPLE["download"]().items()}
    expected = torch_logits(weights, torch.tensor(images)).numpy()

    with tracer.no_grad():
        found = tracer.to_static(EXAMPLE["pretrained"](), full_graph=True)(tracer.to_tensor(images))

    assert expected.std() > 0.5
    np.testing.assert_allclose(found.numpy(), expected, atol=2e-4)
