"""Program's methods for looking at it, declared on a class so that editors and mypy see them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from tracer.ir.block import Block
from tracer.runtime.executable import Executables
from tracer.viz.markup import counted, escape, heading, page
from tracer.viz.picture import picture_of


@dataclass(frozen=True, repr=False)
class Cost:
    """XLA's estimate for one call of a Program.

    `flops` counts the body of a loop once, and leaves out functions such as `exp`, which are
    `transcendentals`. The bytes are for the default device. Outputs that replace inputs, as
    weights do, reuse their memory in a `to_static` call.
    """

    flops: int
    transcendentals: int
    input_bytes: int
    output_bytes: int
    temporary_bytes: int

    def __repr__(self) -> str:
        return (
            f"{_scaled(self.flops, 'FLOP')}; memory: {_scaled(self.input_bytes, 'B')} of inputs, "
            f"{_scaled(self.output_bytes, 'B')} of outputs, "
            f"{_scaled(self.temporary_bytes, 'B')} temporary"
        )


def _scaled(number: int, unit: str) -> str:
    power = min((len(str(number)) - 1) // 3, 5)
    return f"{number / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}"


class ProgramMethods(Block):
    def to_svg(self, depth: int | None = None) -> str:
        """The picture of the Program as SVG text, which a notebook draws. It needs pygraphviz.

        `depth` is how many levels of layers to open. By default, as many as stay readable.
        """
        if depth is not None and (type(depth) is not int or depth < 0):
            raise ValueError(f"depth is a number of levels, 0 or more, or None; not {depth!r}.")
        return picture_of(self, depth)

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
        # XLA cannot see into the native CPU kernels, so there the portable lowering is counted.
        on_cpu = jax.default_backend() == "cpu"
        work = (_lowered(self, "cuda") if on_cpu else compiled).cost_analysis() or {}
        memory = compiled.memory_analysis()
        return Cost(
            int(work.get("flops", 0)),
            int(work.get("transcendentals", 0)),
            memory.argument_size_in_bytes,
            memory.output_size_in_bytes,
            memory.temp_size_in_bytes,
        )

    def _repr_html_(self) -> str:
        sizes = (sum(1 for _ in self.walk()), "op"), (len(self.inputs), "input")
        facts = [counted(*size) for size in (*sizes, (len(self.outputs), "output"))]
        try:
            body, hint = self.to_svg(), "hover for source lines"
        except ImportError:
            body, hint = f"<pre>{escape(self)}</pre>", "pip install pygraphviz for a picture"
        return page(heading("Program", *facts, hint) + body)


def _lowered(program: Block, platform: str | None) -> Any:
    # Not the shared executables: those may carry the layer names of an equal Program.
    traced = Executables(program).plain.trace(*[value.type.abstract() for value in program.inputs])
    return traced.lower(lowering_platforms=platform and (platform,))
