"""The public face of a traced function."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import jax
from jax.typing import ArrayLike

from tracer.core import x64
from tracer.core.dtypes import DType
from tracer.ir.block import Block
from tracer.ir.passes import outline_segments
from tracer.ir.printing import format_block
from tracer.ir.verify import verify
from tracer.runtime import enclosed
from tracer.runtime.cost import Cost
from tracer.runtime.executable import Executables, optimised
from tracer.runtime.lowering import declarations, kernel_of, run
from tracer_ops import portable


class Program(Block):
    """What a `to_static` function computes: `ops` that turn `inputs` into `outputs`.

    Inputs and outputs are tensors and nothing else, each with a `.shape` and a `.dtype`. Weights
    and other state are inputs, and whatever the function overwrites is an output.
    """

    _draw: ClassVar[Callable[[Block, int | None], str]]  # `tracer.viz` supplies it

    def to_jax(self) -> Callable[..., tuple[jax.Array, ...]]:
        """A pure JAX function from one array for each input to a tuple of the outputs.

        It raises nothing that depends on values. Where the function could (an `assert`, an index
        computed on the device), the last output is an integer that is nonzero if it would have.
        It computes in its own dtypes whatever JAX's x64 switch says, and widens a 32-bit array
        that it is given for a 64-bit input.
        """
        function = as_function(self)

        def widening(*inputs: jax.Array) -> tuple[jax.Array, ...]:
            return function(*[widened(x, value.dtype) for x, value in zip(inputs, self.inputs)])

        def program(*inputs: ArrayLike) -> tuple[jax.Array, ...]:
            if len(inputs) != len(self.inputs):
                raise TypeError(f"This Program takes {len(self.inputs)} arrays, not {len(inputs)}.")
            outputs: tuple[jax.Array, ...] = enclosed.call(widening, *inputs)
            return outputs

        return program

    def verify(self) -> None:
        """Raise ValueError if the Program is malformed."""
        verify(self, lambda op: kernel_of(op).outputs)

    def to_svg(self, depth: int | None = None) -> str:
        """The picture of the Program as SVG text, which a notebook draws. It needs pygraphviz.

        `depth` is how many levels of layers to open. By default, as many as stay readable.
        """
        if depth is not None and (type(depth) is not int or depth < 0):
            raise ValueError(f"depth is a number of levels, 0 or more, or None; not {depth!r}.")
        return Program._draw(self, depth)

    def save_svg(self, path: str | os.PathLike[str], depth: int | None = None) -> None:
        """Write `to_svg(depth)` to a file. It follows the viewer's light or dark theme."""
        Path(path).write_text(self.to_svg(depth), encoding="utf-8")

    def stablehlo(self, platform: str | None = None, debug_info: bool = False) -> str:
        """The StableHLO that XLA is given, for "cpu", "cuda" or "tpu", or the default device.

        With `debug_info`, each operation has the names of its layers, as the profiler shows them.
        """
        if platform not in (None, "cpu", "cuda", "rocm", "tpu"):
            raise ValueError(f"platform is 'cpu', 'cuda', 'rocm' or 'tpu', not {platform!r}.")
        return str(_lowered(self, platform).as_text(debug_info=debug_info))

    def cost(self) -> Cost:
        """The FLOPs and memory of one call, according to XLA. This compiles the Program."""
        if not all(isinstance(size, int) for value in self.inputs for size in value.shape):
            raise ValueError("This Program has sizes that are left open, so it has no one cost.")
        compiled = _lowered(self, None).compile()
        # XLA cannot count a native, Pallas or cuDNN kernel, so this is plain XLA, not yet compiled.
        # Only the CPU's back end can count that.
        with portable(), jax.default_device(jax.local_devices(backend="cpu")[0]):
            work = _lowered(self, "cuda").cost_analysis() or {}
        memory = compiled.memory_analysis()
        return Cost(
            int(work.get("flops", 0)),
            int(work.get("transcendentals", 0)),
            memory.argument_size_in_bytes,
            memory.output_size_in_bytes,
            memory.temp_size_in_bytes,
        )

    def __repr__(self) -> str:
        return format_block(self)


def as_function(program: Block) -> Callable[..., tuple[jax.Array, ...]]:
    """`Program.to_jax` for a caller that traces, transforms and lowers it with x64 on."""
    if declarations(program) and any(x.type.is_free for x in program.outputs):
        raise ValueError(
            "An output's size depends on values, and a JAX function cannot return that. "
            "Reduce it first, or keep the shape by using where()."
        )
    block = outline_segments(optimised(program))
    guarded = any(op.diff for op in block.ops)
    return lambda *inputs: tuple(run(block, inputs, guarded))


@x64.scoped
def widened(array: jax.Array, dtype: DType) -> jax.Array:
    """`array` in `dtype`, if that has 64 bits and `array` has what JAX makes of it with x64 off."""
    halved = array.dtype.kind == dtype.kind and 2 * array.dtype.itemsize == dtype.itemsize
    return array.astype(dtype) if halved and dtype.itemsize >= 8 else array


def _lowered(program: Block, platform: str | None) -> Any:
    # Not the shared executables: those may carry the layer names of an equal Program.
    block = Executables(program).lowered

    def main(*inputs: ArrayLike) -> tuple[jax.Array, ...]:
        return tuple(run(block, inputs))

    main.__name__ = "program"
    with x64.enabled():
        traced = jax.jit(main).trace(*[value.type.abstract() for value in program.inputs])
        return traced.lower(lowering_platforms=(platform,) if platform else None)
