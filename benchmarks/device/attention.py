"""Each lowering of attention, forward and backward, beside plain JAX and torch."""

import contextlib
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention as torch_attention

from benchmarks.device.timing import TORCH_DEVICE, check_close, time_calls
from benchmarks.harness import Row, rows_against
from tracer_ops.attention import dense_attention, segment_attention
from tracer_ops.backend import Lowering, using
from tracer_ops.matrix import default_precision

TOLERANCES = {"float32": 2e-5, "bfloat16": 2e-2}


def draw(shape, dtype: str):
    """A query, a key, a value and a cotangent, for JAX and for torch."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for _ in range(4)]
    tensors = [torch.from_numpy(x).to(TORCH_DEVICE, getattr(torch, dtype)) for x in arrays]
    return [jnp.asarray(x, dtype) for x in arrays], [x.requires_grad_() for x in tensors]


def compile_both_ways(attend, arrays, *indices, lowering=contextlib.nullcontext):
    def both_ways(q, k, v, cotangent, *indices):
        with lowering(), default_precision():
            y, pull = jax.vjp(lambda *qkv: attend(*qkv, *indices), q, k, v)
            return y, *pull(cotangent)

    return partial(jax.jit(both_ways).lower(*arrays, *indices).compile(), *arrays, *indices)


def torch_both_ways(tensors, **options):
    """On [batch, steps, heads, size]."""
    *qkv, cotangent = tensors
    y = torch_attention(*(x.transpose(1, 2) for x in qkv), **options).transpose(1, 2)
    return y, *torch.autograd.grad(y, qkv, cotangent)


def by_numpy(q, k, v, dy, causal: bool):
    """One head of one sequence, in float64: the result and the three gradients."""
    q, k, v, dy = (np.asarray(x).astype("float64") for x in (q, k, v, dy))
    scale = q.shape[1] ** -0.5
    weights = np.exp(q @ k.T * scale) * (np.tri(len(q)) if causal else 1)
    weights /= weights.sum(1, keepdims=True)
    y = weights @ v
    d_scores = weights * (dy @ v.T - (dy * y).sum(1, keepdims=True)) * scale
    return y, d_scores @ k, d_scores.T @ q, weights.T @ dy


def check(title: str, results, arrays, place, causal: bool) -> None:
    expected = by_numpy(*(x[place] for x in arrays), causal)
    for found, right in zip(results, expected, strict=True):
        check_close(title, found[place], right, TOLERANCES[found.dtype.name])


def dense(shape, dtype: str, small: bool) -> Iterator[Row]:
    title = f"causal attention {' x '.join(map(str, shape))} {dtype}"
    arrays, tensors = draw(shape, dtype)
    ours = partial(dense_attention, scale=shape[3] ** -0.5, causal=True)
    calls = {
        "tracer": compile_both_ways(ours, arrays),
        "jax.nn": compile_both_ways(partial(jax.nn.dot_product_attention, is_causal=True), arrays),
    }
    if dtype != "float32" and jax.default_backend() == "gpu":
        cudnn = partial(using, Lowering.CUDNN)
        calls["tracer, cuDNN"] = compile_both_ways(ours, arrays, lowering=cudnn)
    for name, call in calls.items():
        check(f"{name}, {title}", call(), arrays, np.s_[-1, :, -1], True)
        memory = call.func.memory_analysis().temp_size_in_bytes / 2**30
        yield Row(f"{title}, GiB of temporaries", name, ratio=memory)
    calls["torch"] = partial(torch_both_ways, tensors, is_causal=True)
    yield from rows_against(title, time_calls(calls, small, 2), "torch")


def ragged(name: str, lengths, heads: int, size: int, dtype: str, small: bool) -> Iterator[Row]:
    title = f"ragged attention, {name}, {dtype}"
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype("int32")
    arrays, _ = draw((offsets[-1], heads, size), dtype)
    ours = partial(segment_attention, scale=size**-0.5)
    calls = {"tracer": compile_both_ways(ours, arrays, *jax.device_put([offsets] * 2))}
    for i in (0, np.argmax(lengths)):
        check(title, calls["tracer"](), arrays, np.s_[offsets[i] : offsets[i + 1], -1], False)

    padded, tensors = draw((len(lengths), max(lengths), heads, size), dtype)
    mask = (np.arange(max(lengths)) < lengths[:, None])[:, None, None]
    on_device = torch.from_numpy(mask).to(TORCH_DEVICE)
    calls["torch, padded"] = partial(torch_both_ways, tensors, attn_mask=on_device)
    bias = jnp.where(mask, 0.0, -np.inf)
    calls["tracer, padded"] = compile_both_ways(
        partial(dense_attention, scale=size**-0.5), padded, bias
    )
    yield from rows_against(title, time_calls(calls, small, 2), "torch, padded")


def run(small: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    if small:
        yield from dense((2, 64, 2, 16), "bfloat16", small)
        yield from ragged("5 of 1-40", rng.integers(1, 41, 5), 2, 16, "float32", small)
        return
    yield from dense((8, 4096, 16, 64), "bfloat16", small)
    yield from dense((8, 1024, 16, 64), "float32", small)
    yield from ragged("256 of 1-128", rng.integers(1, 129, 256), 4, 32, "float32", small)
    lengths = np.minimum(rng.lognormal(5, 1, 64).astype(int) + 1, 4096)
    yield from ragged("64 log-normal", lengths, 16, 64, "bfloat16", small)
