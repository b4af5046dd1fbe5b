"""The only module that imports Pallas. It launches kernels, and interprets them on a CPU.

Importing Pallas is slow, so this module is loaded when a kernel first needs it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu

Ref: TypeAlias = Any  # Pallas has no public type for a reference and its views
Types: TypeAlias = Sequence[jax.ShapeDtypeStruct]

ds, when, program_id = pl.ds, pl.when, pl.program_id

_THREADS = 128  # of a warpgroup, which runs one program


@dataclass(frozen=True)
class Columns:
    """A GPU program's block of columns. Each thread holds a few, so no two need to communicate."""

    start: jax.Array
    size: int
    layout: Any  # None in the interpreter

    def load(self, matrix: Ref, row: jax.Array) -> jax.Array:
        """This block of one row."""
        view = matrix.at[row, pl.ds(self.start, self.size)]
        if self.layout is None:
            return jnp.asarray(view[...])
        index = [()] if jax.__version_info__ < (0, 11) else []
        return plgpu.load(view, *index, layout=self.layout, optimized=False)

    def store(self, matrix: Ref, row: jax.Array, values: jax.Array) -> None:
        """Write this block of one row."""
        view, values = matrix.at[row, pl.ds(self.start, self.size)], values.astype(matrix.dtype)
        if self.layout is None or jax.__version_info__ < (0, 12):
            view[...] = values
        else:
            plgpu.store(view, values, optimized=False)  # type: ignore[attr-defined, unused-ignore]

    def full(self, scalar: jax.typing.ArrayLike) -> jax.Array:
        """The scalar in every column. Mosaic GPU broadcasts nothing by itself."""
        values = jnp.full(self.size, scalar)
        return values if self.layout is None else plgpu.layout_cast(values, self.layout)


def launch_on_gpu(
    body: Callable[..., None], programs: int, results: Types, *operands: Any
) -> Sequence[jax.Array]:
    """Run `body(program, columns, *operands, *results)` for each program and block of columns.

    The body gets references to global memory. Operands may be trees. The results are matrices of
    one width, which is at least 2. If blocks do not divide it, the last overlaps its neighbour.
    """
    width = results[0].shape[1]
    vector = min(width & -width, 4)  # columns that a thread moves at once; they must be aligned
    size = min(1 << (width.bit_length() - 1), _THREADS * vector)
    blocks = pl.cdiv(width, size)
    grid = (programs * blocks,)  # CUDA limits every other axis to 65,535
    arrays, tree = jax.tree.flatten(operands)

    def run(place: jax.Array, layout: Any, refs: Sequence[Ref]) -> None:
        program, block = lax.div(place, np.int32(blocks)), lax.rem(place, np.int32(blocks))
        columns = Columns(jnp.minimum(block * size, width - size), size, layout)
        body(program, columns, *jax.tree.unflatten(tree, refs[: len(arrays)]), *refs[len(arrays) :])

    def interpreted(*refs: Ref) -> None:
        run(pl.program_id(0), None, refs)

    @functools.wraps(body, assigned=("__name__",))
    def compiled(*refs: Ref) -> None:
        run(lax.axis_index("place"), _layout(size), refs)

    options = plgpu.CompilerParams(
        lowering_semantics=plgpu.LoweringSemantics.Lane,
        unsafe_no_auto_barriers=True,  # no kernel here reads what it writes
    )
    return _by_platform(
        arrays,
        cpu=pl.pallas_call(interpreted, results, grid=grid, interpret=True),
        cuda=plgpu.kernel(
            compiled, out_type=results, grid=grid, grid_names=("place",), compiler_params=options
        ),
    )


def _layout(size: int) -> Any:
    """Spreads a vector over a warpgroup's 4 x 32 threads. Those left over repeat the others."""
    if size >= _THREADS:
        return plgpu.Layout.WG_STRIDED((size,), vec_size=size // _THREADS)
    if size > 32:
        tiles, warps, lanes = ((size,), (32,), (1,)), (plgpu.Replicated(2), -3), (-2,)
    else:
        spare = (plgpu.Replicated(32 // size),) if size < 32 else ()
        tiles, warps, lanes = ((size,), (1,)), (plgpu.Replicated(4),), (*spare, -2)  # type: ignore[assignment]
    return plgpu.Layout.TILED(plgpu.Tiling(tiles), warp_dims=warps, lane_dims=lanes, vector_dim=-1)


def block(shape: tuple[int | None, ...], index: Callable[..., Any], scalars: bool = False) -> Any:
    """Which block of an array a TPU program sees. With `scalars` it reads single numbers there."""
    return pl.BlockSpec(shape, index, memory_space=pltpu.SMEM if scalars else None)


def launch_on_tpu(
    body: Callable[..., None],
    grid: tuple[int, int],
    scalars: Sequence[jax.Array],
    operands: Sequence[tuple[jax.Array, Any]],
    results: Sequence[tuple[jax.ShapeDtypeStruct, Any]],
) -> Sequence[jax.Array]:
    """Run `body(*scalars, *operands, *results)` on the `block` that each comes with.

    The grid's second axis runs in order, and a block of a result stays in fast memory for as long
    as its index stays the same. Index functions get the position in the grid, then `scalars`.
    """
    (arrays, blocks_in), (types, blocks_out) = zip(*operands), zip(*results)
    call = functools.partial(
        pl.pallas_call,
        body,
        types,
        grid_spec=pltpu.PrefetchScalarGridSpec(len(scalars), grid, blocks_in, blocks_out),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
    )
    return _by_platform([*scalars, *arrays], cpu=call(interpret=True), tpu=call())


def _by_platform(arrays: Sequence[jax.Array], **calls: Callable[..., Any]) -> Sequence[jax.Array]:
    if jax.default_backend() != "cpu":
        del calls["cpu"]  # `backend.lower` has given that platform to XLA
    branches = {name: lambda *xs, call=call: tuple(call(*xs)) for name, call in calls.items()}
    with jax.enable_x64(False):  # or each Python number in a kernel would have 64 bits
        results: Sequence[jax.Array] = lax.platform_dependent(*arrays, **branches)
    return results
