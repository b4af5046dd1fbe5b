"""The toolkits' models give in ONNX Runtime what they give in tracer."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import models
import pytest
from onnx_files import assert_same
from test_models import IN_CI

NOT_SAVED = {"ppsci.HeatEquation"}  # `jit.save` refuses these


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """A model's. Those of a toolkit are exported in one process."""
    folder = tmp_path_factory.mktemp("onnx")
    items = [item for item in request.session.items if item.path == Path(__file__)]
    chosen = [item.callspec.params["name"] for item in items]

    @functools.cache
    def run(toolkit):
        names = [name for name in chosen if name.startswith(f"{toolkit}.")]
        worker = Path(__file__).with_name("onnx_worker.py")
        subprocess.run([sys.executable, worker, folder, *names], check=True)

    def of(name):
        run(name.partition(".")[0])
        return pickle.loads((folder / name).read_bytes())

    return of


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.in_ci] * (x in IN_CI)) for x in models.MODELS]
)
def test_a_model_that_can_be_saved_can_be_exported(name, results):
    result = results(name)
    assert "error" not in result, result["error"]
    if "not saved" in result:
        assert name in NOT_SAVED, result["not saved"]
    else:
        assert_same(result["found"], result["expected"], 5e-4)
