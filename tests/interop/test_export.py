"""`jit.export`, and a runtime that has only JAX."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.static import InputSpec

RUNTIME = """
import json, sys
sys.modules["tracer"] = sys.modules["tracer_ops"] = None  # importing either now fails
import jax, numpy as np
model = jax.export.deserialize(bytearray(open("model.hlo", "rb").read()))
results = []
for rows, offsets, images in json.load(sys.stdin):
    tokens = np.array(rows, "int64"), np.array(offsets, "int32")
    with jax.enable_x64(True):
        results.append(model.call(tokens, np.array(images, "float32")).tolist())
print(json.dumps([model.platforms, results]))
"""


class Captioned(nn.Layer):
    """Uses the ops that have a native CPU kernel, which the runtime does not have."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 16)
        self.see = nn.Sequential(
            nn.Conv2D(16, 16, 3), nn.BatchNorm2D(16), nn.MaxPool2D(2), nn.Dropout()
        )

    def forward(self, tokens, images):
        x = F.sequence_pool(self.embed(tokens), "max") + self.see(images).reshape(
            [images.shape[0], -1]
        )
        return x / x.shape[0] if images.sum() > 0 else -x


@pytest.mark.slow
def test_an_export_runs_at_any_batch_size_where_there_is_no_tracer(tmp_path):
    model, rng = Captioned(), np.random.default_rng(0)
    spec = [InputSpec([None], "int64", lod_level=1), InputSpec([None, 16, 4, 4])]
    tracer.jit.export(model, tmp_path / "model.hlo", spec)
    calls = [
        ([1, 4, 0], [0, 2, 2, 3], rng.random((3, 16, 4, 4)).tolist()),
        ([2], [0, 1], (-rng.random((1, 16, 4, 4))).tolist()),
    ]
    bad_id = ([5], *calls[1][1:])

    done = subprocess.run(
        [sys.executable, "-c", RUNTIME],
        input=json.dumps([*calls, bad_id]),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode == 0, done.stderr
    platforms, results = json.loads(done.stdout)
    assert platforms == ["cpu", "cuda", "tpu"] and np.isnan(results.pop()).all()
    assert model.training
    tracer.to_static(model.eval())
    for (rows, offsets, images), found in zip(calls, results, strict=True):
        with tracer.no_grad():
            expected = model(Ragged.from_offsets(rows, offsets), tracer.to_tensor(images))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_jax_function_and_a_loaded_program_can_be_exported(tmp_path):
    tracer.jit.save(lambda x: x * x.shape[0], tmp_path / "model", [InputSpec([None])])
    loaded, total = tracer.jit.load(tmp_path / "model"), tracer.from_jax(jax.numpy.cumsum)

    tracer.jit.export(lambda x: {"y": total(loaded(x))}, tmp_path / "hlo", [InputSpec([None])])

    exported = jax.export.deserialize(bytearray((tmp_path / "hlo").read_bytes()))
    assert exported.call(np.ones(3, "float32"))["y"].tolist() == [3, 6, 9]


def test_a_size_that_the_model_cannot_take_gives_nan(tmp_path):
    table = tracer.arange(4, dtype="float32")
    tracer.jit.export(lambda x: x + table[: x.shape[0]], tmp_path / "hlo", [InputSpec([None])])

    exported = jax.export.deserialize(bytearray((tmp_path / "hlo").read_bytes()))

    assert exported.call(np.ones(2, "float32")).tolist() == [1, 2]
    assert np.isnan(exported.call(np.ones(5, "float32"))).all()


def test_an_unknown_platform_is_refused(tmp_path):
    with pytest.raises(ValueError, match="platforms is a list of some of"):
        tracer.jit.export(F.relu, tmp_path / "hlo", [InputSpec([None])], platforms="cpu")
    assert not list(tmp_path.iterdir())
