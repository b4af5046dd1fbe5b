"""The public face of a traced function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
from jax.typing import ArrayLike

from tracer.ir.block import Block
from tracer.ir.printing import format_block
from tracer.ir.verify import verify
from tracer.runtime.executable import optimised
from tracer.runtime.lowering import evaluate, kernel_of

if TYPE_CHECKING:
    from tracer.viz.program import ProgramMethods
else:
    ProgramMethods = Block


class Program(ProgramMethods):
    """What a `to_static` function computes: `ops` that turn `inputs` into `outputs`.

    Inputs and outputs are tensors and nothing else, each with a `.shape` and a `.dtype`. Weights
    and other state are inputs, and whatever the function overwrites is an output.
    """

    def to_jax(self) -> Callable[..., tuple[jax.Array, ...]]:
        """A pure JAX function from one array for each input to a tuple of the outputs.

        It raises nothing that depends on values. Where the function could (an `assert`, an index
        computed on the device), the last output is an int32 that is nonzero if it would have.
        """
        block = optimised(self)
        guarded = any(op.diff for op in block.ops)

        def program(*inputs: ArrayLike) -> tuple[jax.Array, ...]:
            if len(inputs) != len(block.inputs):
                raise TypeError(
                    f"This Program takes {len(block.inputs)} arrays, not {len(inputs)}."
                )
            return tuple(evaluate(block, inputs, guarded))

        return program

    def verify(self) -> None:
        """Raise ValueError if the Program is malformed."""
        verify(self, lambda op: kernel_of(op).outputs)

    def __repr__(self) -> str:
        return format_block(self)
