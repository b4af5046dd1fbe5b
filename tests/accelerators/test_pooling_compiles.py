"""Every pooling mode, with its gradient, compiles to a few kernels that stay on the device."""

import re
from functools import partial

import jax
import pytest
from compilers import TARGET, Compiled, compile_for_target
from jax import ShapeDtypeStruct as Shape
from jax.sharding import PartitionSpec

from tracer_ops import POOL_MODES, lookup_pool, portable, segment_pool
from tracer_ops.backend import Lowering, using

ROWS, SEQUENCES, WIDTH = 16_384, 256, 128


def with_gradient(pool):
    def function(values, indices, cotangent):
        pooled, pull = jax.vjp(lambda values: pool(values, indices), values)
        return pooled, pull(cotangent)

    return function


def compile_pooling(mode, sequences=SEQUENCES, dtype="float32", specs=None, width=WIDTH):
    return compile_for_target(
        with_gradient(partial(segment_pool, mode=mode)),
        Shape((ROWS, width), dtype),
        Shape((sequences + 1,), "int32"),
        Shape((sequences, width), dtype),
        specs=specs,
    )


def scatters_into_rows(compiled):
    return [shape for shape in compiled.shapes_of("scatter") if f"[{ROWS}," in shape]


def test_the_checks_can_fail():
    values, ids = Shape((ROWS, WIDTH), "float32"), Shape((SEQUENCES,), "int32")
    gather_gradient = jax.grad(lambda values, ids: values[ids].sum())
    assert scatters_into_rows(compile_for_target(gather_gradient, values, ids))
    for on_host in (partial(jax.debug.callback, print), lambda x: segment_pool(x, [0, 1], "sum")):
        assert Compiled(jax.jit(on_host).lower(values).compile().as_text()).host_calls


@pytest.mark.parametrize(
    ("mode", "sequences", "dtype"),
    [
        *[(mode, SEQUENCES, "float32") for mode in POOL_MODES],
        ("average", SEQUENCES, "bfloat16"),
        ("max", 4_096, "float32"),
    ],
)
def test_pooling_stays_on_the_device_and_gathers_its_gradient(mode, sequences, dtype):
    compiled = compile_pooling(mode, sequences, dtype)

    compiled.assert_stays_on_device()
    assert scatters_into_rows(compiled) == []
    assert compiled.count("while") == 0


@pytest.mark.parametrize("mode", ["max", "min"])
def test_max_and_min_need_no_more_kernels_than_jax_ops_with_ready_made_ids(mode):
    segment_op = getattr(jax.ops, f"segment_{mode}")
    baseline = compile_for_target(
        with_gradient(partial(segment_op, num_segments=SEQUENCES, indices_are_sorted=True)),
        Shape((ROWS, WIDTH), "float32"),
        Shape((ROWS,), "int32"),
        Shape((SEQUENCES, WIDTH), "float32"),
    )

    assert 0 < compile_pooling(mode).kernels <= min(baseline.kernels, {"gpu": 5, "tpu": 9}[TARGET])


@pytest.mark.parametrize(
    ("mode", "sequences", "dtype", "width"),
    [
        ("sum", 100_000, "float32", 16),
        ("average", SEQUENCES, "bfloat16", 100),
        ("sqrt", 1, "float32", 1),
        ("max", 100_000, "bfloat16", 64),
        ("min", SEQUENCES, "float32", 1_030),
        ("first", SEQUENCES, "bfloat16", 3),
        ("last", SEQUENCES, "float32", 256),
    ],
)
def test_pallas_pooling_compiles_to_its_own_kernels(mode, sequences, dtype, width):
    with using(Lowering[f"MOSAIC_{TARGET.upper()}"]):
        compiled = compile_pooling(mode, sequences, dtype, width=width)

    compiled.assert_stays_on_device()
    launches = len(re.findall(r'custom_call_target="(?:mosaic_gpu|tpu_custom_call)', compiled.text))
    # A GPU reduces the tiles of long sequences in a launch of their own.
    assert launches == (3 if TARGET == "gpu" and mode not in ("first", "last") else 2)
    assert compiled.count("scatter") == compiled.count("while") == 0


def test_the_fused_lookup_stays_on_the_device():
    compiled = compile_for_target(
        with_gradient(lambda table, indices: sum(lookup_pool(table, *indices, POOL_MODES))),
        Shape((5_000, WIDTH), "float32"),
        (Shape((ROWS,), "int32"), Shape((SEQUENCES + 1,), "int32")),
        Shape((SEQUENCES, WIDTH), "float32"),
    )

    compiled.assert_stays_on_device()
    assert scatters_into_rows(compiled) == []


def test_rows_split_over_four_chips_are_pooled_there_and_then_combined():
    with portable():
        specs = [PartitionSpec("data"), PartitionSpec(), PartitionSpec()]
        compiled = compile_pooling("sum", specs=specs)

    compiled.assert_stays_on_device()
    assert compiled.count("all-reduce") > 0
    assert compiled.count("all-gather") == 0
