"""Attention compiles for the device, in memory that does not grow with the square of the length."""

import jax
import numpy as np
from compilers import compile_for_target
from jax import ShapeDtypeStruct as Shape

import tracer
import tracer.nn.functional as F
from tracer_ops.attention import segment_attention

GIB = 2**30


def test_long_causal_attention_and_its_gradient_need_less_than_2_gib():
    @tracer.to_static
    def both_ways(q, k, v):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y, tracer.grad(y, [q, k, v], v)

    values = np.zeros((8, 4096, 16, 64), "bfloat16")
    program = both_ways.program(*[tracer.to_tensor(values, stop_gradient=False) for _ in range(3)])
    compiled = compile_for_target(program.to_jax(), *program.inputs)

    compiled.assert_stays_on_device()
    assert 0 < compiled.temporary_bytes < 2 * GIB


def test_packed_attention_and_its_gradient_stay_on_the_device():
    def both_ways(q, k, v, cotangent, offsets):
        def attend(*qkv):
            return segment_attention(*qkv, offsets, offsets, scale=0.125, causal=True)

        y, pull = jax.vjp(attend, q, k, v)
        return y, pull(cotangent)

    rows = [Shape((32_768, 16, 64), "bfloat16")] * 4
    compiled = compile_for_target(both_ways, *rows, Shape((65,), "int32"), rough=True)

    compiled.assert_stays_on_device()
    assert 0 < compiled.temporary_bytes < 2 * GIB
