"""A train step at a capacity, with a mask that values decide, compiles for the device."""

import jax
from compilers import compile_for_target

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.runtime.free import FreeBlock
from tracer.runtime.lowering import run


def test_a_step_with_free_sizes_stays_on_the_device(monkeypatch):
    words, layer = nn.Embedding(500, 64), nn.TransformerEncoderLayer(64, 4, 128)
    optimizer = tracer.optimizer.Adam(parameters=[*words.parameters(), *layer.parameters()])

    @tracer.to_static(full_graph=True, dynamic=True)
    def step(ids):
        real = ids != 0
        logits = layer(words(ids), real[:, None, None]) @ words.weight.T
        loss = F.cross_entropy(logits[real], ids[real])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    variants, make = [], FreeBlock._variant
    monkeypatch.setattr(
        FreeBlock, "_variant", lambda *xs: variants.append(make(*xs)) or variants[-1]
    )
    step(tracer.randint(0, 500, [12, 21]))
    block, padded = variants[0].block, dict(variants[0].padded)
    inputs = [
        jax.ShapeDtypeStruct(padded.get(i, x.shape), x.dtype) for i, x in enumerate(block.inputs)
    ]

    compile_for_target(lambda *arrays: run(block, arrays), *inputs).assert_stays_on_device()

    assert (16, 32) in padded.values()
