"""Steps with 64-bit ids and floats compile for the device, and have 64 bits only where asked."""

import re

import jax
import numpy as np
import pytest
from compilers import TARGET, compile_for_target
from jax import ShapeDtypeStruct as Shape

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer_ops import lookup_pool
from tracer_ops.backend import Lowering, using


def compiled_step(dtype):
    table, out = nn.Embedding(1000, 64), nn.Linear(64, 7)
    model = nn.LayerList([table, out]).to(dtype=dtype)
    optimizer = tracer.optimizer.Adam(parameters=model.parameters())

    @tracer.to_static(full_graph=True)
    def step(ids, labels):
        loss = F.cross_entropy(out(F.dropout(F.sequence_pool(table(ids % 1000), "max"))), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    ids = Ragged.from_lengths(np.arange(640) * 2**33, [20] * 32)
    program = step.program(ids, tracer.arange(32) % 7)
    compiled = compile_for_target(program.to_jax(), *program.inputs, rough=True)
    compiled.assert_stays_on_device()
    return compiled.text


def test_a_step_takes_int64_ids_and_computes_in_float32():
    text = compiled_step("float32")
    assert re.search(r"s64\[\d{3,}\]", text)
    assert not re.search(r"f64\[\d+,", text)


@pytest.mark.skipif(TARGET == "tpu", reason="a TPU has no float64")
def test_a_float64_step_computes_in_float64():
    text = compiled_step("float64")
    assert "f64[1000,64]" in text and "f32[1000,64]" not in text


def test_pallas_serves_a_lookup_of_int64_ids():
    def both_ways(table, ids, offsets):
        return jax.value_and_grad(lambda x: lookup_pool(x, ids, offsets, "max").sum())(table)

    arrays = Shape((5_000, 128), "float32"), Shape((16_384,), "int64"), Shape((257,), "int32")
    with using(Lowering[f"MOSAIC_{TARGET.upper()}"]):
        compiled = compile_for_target(both_ways, *arrays)

    assert re.search('custom_call_target="(mosaic_gpu|tpu_custom_call)', compiled.text)
