"""Models of Paddle's toolkits, unedited, give Paddle's outputs and take its training step."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jaxlib
import measure
import models
import pytest

HERE = Path(__file__).parent
IN_CI = {
    "paddleclas.VisionTransformer",
    "paddleseg.FCN",
    "paddlenlp.BertForSequenceClassification",
    "ppgan.NLayerDiscriminator",
    "ppsci.HeatEquation",
    "ppdet.FPN",
}
TOLERANCE = 5e-3  # of each tensor's size; batch norm over a few rows magnifies rounding


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """A model's, in Paddle and in tracer. Each framework measures a toolkit in one process."""
    folder = tmp_path_factory.mktemp("toolkits")
    chosen = [item.callspec.params["name"] for item in request.session.items if is_model(item)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    if jaxlib.__version__.startswith("0.10."):  # XLA's older code generator starts up faster
        environment["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"

    @functools.cache
    def run(toolkit):
        names = dict.fromkeys(name for name in chosen if name.startswith(f"{toolkit}."))
        for framework in ("paddle", "tracer"):
            command = [sys.executable, HERE / "worker.py", framework, folder, *names]
            subprocess.run(command, check=True, env=environment)

    def of(name):
        run(name.partition(".")[0])
        found = [pickle.loads((folder / f"{name}.{x}").read_bytes()) for x in ("paddle", "tracer")]
        for side in found:
            assert "error" not in side, side["error"]
        return found

    return of


def is_model(item):
    return item.originalname == "test_a_model_gives_paddles_outputs_and_step"


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.in_ci] * (x in IN_CI)) for x in models.MODELS]
)
def test_a_model_gives_paddles_outputs_and_step(name, results):
    expected, found = results(name)
    assert any(change.any() for change in expected["eager"]["step"].values())
    for mode in ("eager", "static"):
        for stage, tensors in expected["eager"].items():
            error, where = measure.error(found[mode][stage], tensors)
            assert error < TOLERANCE, f"{mode}, {stage}: {where} is off by {error:.1e}"


@pytest.mark.in_ci
def test_the_manual_gives_the_count():
    assert IN_CI < models.MODELS.keys()
    toolkits = {name.partition(".")[0] for name in models.MODELS}
    assert len(toolkits) == 6 and len(models.MODELS) >= 40
    manual = (HERE.parents[1] / "docs" / "from-paddle.md").read_text(encoding="utf-8")
    assert f"{len(models.MODELS)} small models" in manual
