"""Pretrained models give the logits that torch's own functions give with timm's checkpoints."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

import tracer
from tracer.vision import models


def unit(weights, x, conv, norm, stride=1):
    filters = weights[f"{conv}.weight"]
    x = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2, 1, len(x[0]) // len(filters[0]))
    parts = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *[weights[f"{norm}.{part}"] for part in parts])


def resnet50(weights, x):
    x = F.max_pool2d(unit(weights, x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        y = unit(weights, x, f"{block}.conv1", f"{block}.bn1").relu()
        y = unit(weights, y, f"{block}.conv2", f"{block}.bn2", stride).relu()
        if block.endswith(".0"):
            x = unit(weights, x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + unit(weights, y, f"{block}.conv3", f"{block}.bn3")).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def mobilenet_v2(weights, x):
    x = F.relu6(unit(weights, x, "conv_stem", "bn1", 2))
    x = F.relu6(unit(weights, x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = unit(weights, x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for block in sorted({name[:10] for name in weights if "conv_pwl" in name}):
        stride = 2 if block[-3:] in ("1.0", "2.0", "3.0", "5.0") else 1
        y = F.relu6(unit(weights, x, f"{block}.conv_pw", f"{block}.bn1"))
        y = F.relu6(unit(weights, y, f"{block}.conv_dw", f"{block}.bn2", stride))
        y = unit(weights, y, f"{block}.conv_pwl", f"{block}.bn3")
        x = x + y if x.shape == y.shape else y
    x = F.relu6(unit(weights, x, "conv_head", "bn2"))
    return F.linear(x.mean((2, 3)), weights["classifier.weight"], weights["classifier.bias"])


@pytest.mark.parametrize(
    ("oracle", "checkpoint"),
    [(resnet50, "timm/resnet50.a1_in1k"), (mobilenet_v2, "timm/mobilenetv2_100.ra_in1k")],
)
def test_pretrained_logits_are_torchs(oracle, checkpoint):
    waves = np.sin(np.arange(224 * 224).reshape(224, 224) / 37) * np.ones((3, 1, 1))
    images = np.stack([waves, np.random.default_rng(0).normal(size=waves.shape)]).astype("float32")
    weights = load_file(hf_hub_download(checkpoint, "model.safetensors"))
    expected = oracle(weights, torch.tensor(images)).numpy()

    model = getattr(models, oracle.__name__)(pretrained=True).eval()
    with tracer.no_grad():
        found = tracer.to_static(model, full_graph=True)(tracer.to_tensor(images))

    assert expected.std() > 0.5
    np.testing.assert_allclose(found.numpy(), expected, atol=2e-4)


def test_other_classes_get_a_new_head_and_other_widths_are_refused():
    whole, tuned = (models.resnet18(True, num_classes=n).state_dict() for n in (1000, 3))
    assert tuned["fc.weight"].shape == [512, 3]
    assert all((tuned[key] == whole[key]).all() for key in whole if not key.startswith("fc."))
    with pytest.raises(ValueError, match="layer1.0.conv1.weight.*only num_classes"):
        models.resnet50(True, width=32)


def test_the_example_classifies_a_file(tmp_path, capsys):
    Image.new("RGB", (300, 250), "red").save(tmp_path / "red.png")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet50.py"))
    example["main"]([tmp_path / "red.png"])
    assert capsys.readouterr().out.count("%") == 5
