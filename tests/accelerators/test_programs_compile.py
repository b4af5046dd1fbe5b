"""Control flow, exports and the data-parallel step compile for the device and never leave it."""

import json
import math
import re

import jax
import pytest
from compilers import compile_for_target
from jax import ShapeDtypeStruct as Shape
from jax.sharding import PartitionSpec

import tracer
from tracer import Ragged, nn
from tracer.demo.classifier import Intent, make_step
from tracer.static import InputSpec
from tracer_ops import portable

BATCH = 96  # no weight has an axis of this size


class Adaptive(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        x = self.left(x) if x.sum() > 0 else self.right(x) * 2
        while x.abs().max() > 0.1:
            x = self.left(x).tanh() / 2
        return x


def test_a_train_step_with_a_branch_and_a_loop_stays_on_the_device():
    step = tracer.to_static(make_step(Adaptive()))
    program = step.program(tracer.ones([BATCH, 32]), tracer.zeros([BATCH], "int64"))

    compiled = compile_for_target(program.to_jax(), *program.inputs)

    compiled.assert_stays_on_device()
    assert {"cond", "while", "cond_grad", "while_grad"} <= {op.type for op in program.ops}
    assert compiled.count("conditional") > 0 and compiled.count("while") > 1


def test_float32_products_stay_float32():
    def precisions():
        step = tracer.to_static(make_step(nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 128))))
        program = step.program(tracer.ones([BATCH, 256]), tracer.zeros([BATCH], "int64"))
        lines = compile_for_target(program.to_jax(), *program.inputs).text.splitlines()
        products = [x for x in lines if re.search(r' dot\(| convolution\(|="__cublas', x)]
        return {"highest" in line.lower() for line in products}

    assert precisions() == {True}
    with jax.default_matmul_precision("bfloat16"):
        assert precisions() == {False}


def test_an_export_with_a_free_batch_size_compiles(tmp_path):
    spec = [InputSpec([None], "int64", lod_level=1)]
    tracer.jit.export(Intent(2500, 77), tmp_path / "model", spec)
    exported = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))

    tokens = Shape((1024,), "int64"), Shape((BATCH + 1,), "int32")

    compile_for_target(exported.call, tokens).assert_stays_on_device()


def images():
    model = nn.Sequential(
        nn.Conv2D(8, 16, 3), nn.BatchNorm2D(16), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10)
    )
    return model, tracer.ones([BATCH, 8, 8, 8]), BATCH


def text():
    tokens = Ragged.from_list([list(range(i % 19)) for i in range(BATCH)])
    return Intent(2500, 77), tokens, tokens._rows.shape[0]


def result_shapes(compiled, collective):
    results = re.findall(rf"= (.*?) {collective}(?:-done)?\(", compiled.text)
    return re.findall(r"\w+\[[\d,]*\]", " ".join(results))


def reduced_elements(compiled):
    shapes = [x for x in result_shapes(compiled, "all-reduce") if x.startswith("f32")]
    return sum(math.prod(json.loads(shape.removeprefix("f32"))) for shape in shapes)


@pytest.mark.parametrize(("make", "gathered"), [(images, set()), (text, {"f32[96,64]", "f32[96]"})])
def test_the_data_parallel_step_sums_gradients_and_never_gathers_the_batch(make, gathered):
    model, batch, rows = make()
    with portable():  # as in a process that has four devices
        program = tracer.to_static(make_step(model)).program(batch, tracer.zeros([BATCH], "int64"))
        divided = [x.shape[:1] in ((BATCH,), (rows,)) for x in program.inputs]
        specs = [PartitionSpec("data") if on else PartitionSpec() for on in divided]
        compiled = compile_for_target(program.to_jax(), *program.inputs, specs=specs)

    compiled.assert_stays_on_device()
    assert sum(divided) == 2
    assert reduced_elements(compiled) >= sum(x.size for x in model.parameters() if x.ndim > 1)
    # A sequence's rows may lie on any chip, so the gradient of what was pooled goes to all of them.
    assert set(result_shapes(compiled, "all-gather")) <= gathered


def test_a_step_at_level_o2_that_writes_to_a_view_stays_on_the_device():
    model = nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256))
    optimizer = tracer.optimizer.Adam(parameters=model.parameters())
    tracer.amp.decorate(model, optimizer, level="O2", dtype="bfloat16")

    @tracer.to_static(full_graph=True)
    def step(x):
        with tracer.amp.auto_cast(level="O2", dtype="bfloat16"):
            y = model(x)
            y.T[0] = 0
        y.astype("float32").square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    program = step.program(tracer.ones([BATCH, 256]))
    compiled = compile_for_target(program.to_jax(), *program.inputs, rough=True)
    compiled.assert_stays_on_device()
    assert "bf16[256,256]" in compiled.text
