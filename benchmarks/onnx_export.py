"""ResNet-50 and MiniLM in ONNX Runtime, beside torch's own export of the same models.

Each export is timed once, after a tiny one has loaded what the exporter needs. tracer's includes
its comparison with the model, which torch's does not make.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers import AutoModel

import tracer
from benchmarks.harness import Row, measure, report
from benchmarks.language_models import BATCHES, TEXT
from examples import minilm
from tracer.static import InputSpec
from tracer.vision.models import resnet50

IMAGES = [1, 8]  # in a batch
FREE = torch.export.Dim.DYNAMIC


class TorchResNet(torch.nn.Module):
    """timm's ResNet-50, from its checkpoint."""

    def __init__(self):
        super().__init__()
        arrays = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
        self.names = list(arrays)
        for i, array in enumerate(arrays.values()):
            self.register_buffer(f"weight{i}", torch.tensor(array))

    def forward(self, x):
        weights = dict(zip(self.names, self.buffers()))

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
        x = F.adaptive_avg_pool2d(x, 1).flatten(1)
        return F.linear(x, weights["fc.weight"], weights["fc.bias"])


class TorchMiniLM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(minilm.CHECKPOINT)

    def forward(self, tokens):
        real = tokens != 0
        rows = self.encoder(tokens, real).last_hidden_state
        return F.normalize((rows * real[..., None]).sum(1) / real.sum(1, keepdim=True))


def export_both(name, ours, spec, theirs, example, free):
    """A session for each exporter's file, and a row for the time that the exports took."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {who: Path(folder, f"{who}.onnx") for who in ("tracer", "torch")}
        start = time.perf_counter()
        tracer.onnx.export(ours, paths["tracer"], [spec])
        middle = time.perf_counter()
        shapes = [dict.fromkeys(free, FREE)]
        torch.onnx.export(
            theirs.eval(), (example,), paths["torch"], dynamic_shapes=shapes, verbose=False
        )
        seconds, torchs = middle - start, time.perf_counter() - middle
        sessions = {who: onnxruntime.InferenceSession(path) for who, path in paths.items()}
    return sessions, [Row(f"{name}, export", "tracer", seconds, seconds / torchs, 1, "torch", True)]


def running(workload, sessions, inputs) -> Row:
    def call(who):
        feeds = {x.name: array for x, array in zip(sessions[who].get_inputs(), inputs[who])}
        return lambda: sessions[who].run(None, feeds)[0]

    calls = {who: call(who) for who in sessions}
    np.testing.assert_allclose(calls["tracer"](), calls["torch"](), atol=5e-4)
    seconds = measure(calls, turn_seconds=0.2, pause_seconds=0.1)
    ratio = seconds["tracer"] / seconds["torch"]
    return Row(f"{workload}, ONNX Runtime", "tracer", seconds["tracer"], ratio, 1.1, "torch", True)


def images() -> list[Row]:
    ours, spec = resnet50(pretrained=True).eval(), InputSpec([None, 3, 224, 224])
    example = torch.zeros(2, 3, 224, 224)
    sessions, rows = export_both("ResNet-50", ours, spec, TorchResNet(), example, [0])
    for count in IMAGES:
        batch = [np.random.default_rng(0).normal(size=(count, 3, 224, 224)).astype("float32")]
        rows.append(running(f"ResNet-50, {count} images", sessions, dict.fromkeys(sessions, batch)))
    return rows


def texts() -> list[Row]:
    ours, spec = minilm.pretrained(), InputSpec([None], "int64", lod_level=1)
    example = torch.ones(2, 9, dtype=torch.int64)
    sessions, rows = export_both("MiniLM", ours, spec, TorchMiniLM(), example, [0, 1])
    for sentences, words in BATCHES:
        counts = np.linspace(words, words // 2, sentences).astype(int)
        lines = [" ".join((TEXT * 4).split()[:count]) for count in counts]
        batch = minilm.tokenize(minilm.load_tokenizer(), lines)
        ids = list(map(torch.tensor, batch.to_list()))
        padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True).numpy()
        inputs = {"tracer": [batch.values.numpy(), np.int32(batch.lod[0])], "torch": [padded]}
        rows.append(running(f"MiniLM, {sentences} x {padded.shape[1]} tokens", sessions, inputs))
    return rows


def run() -> list[Row]:
    export_both("", tracer.nn.ReLU(), InputSpec([None]), torch.nn.ReLU(), torch.zeros(2), [0])
    return images() + texts()


if __name__ == "__main__":
    report(run())
