"""The pretrained examples give the same in ONNX Runtime. Other tests hold them to torch."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx_files import check, exported

from tracer.static import InputSpec
from tracer.vision.models import resnet50

pytestmark = pytest.mark.usefixtures("quick_compiles")


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_resnet50(tmp_path):
    model = resnet50(pretrained=True).eval()
    file = exported(model, tmp_path, [InputSpec([None, 3, None, None])])
    images = np.random.default_rng(0).normal(size=(2, 3, 70, 96)).astype("float32")
    check(model, file, images, tolerance=1e-4)


def test_minilm(tmp_path):
    minilm = example("minilm")
    model, sentences = minilm["pretrained"](), [text for pair in minilm["PAIRS"] for text in pair]
    file = exported(model, tmp_path, [InputSpec([None], "int64", lod_level=1)])
    check(model, file, minilm["tokenize"](minilm["load_tokenizer"](), sentences))


def test_distilgpt2_with_its_decoding_loop(tmp_path):
    gpt2 = example("gpt2")
    model, generate = gpt2["pretrained"](), gpt2["generate"]

    def continued(prompt):
        return generate(model, prompt, 40)

    file = exported(continued, tmp_path, [InputSpec([None], "int64")])
    prompt = gpt2["load_tokenizer"]().encode("This material may not be published, broadcast").ids
    check(continued, file, np.array(prompt))
    assert 2 < len(file(np.array(prompt))[0]) - len(prompt) < 40
