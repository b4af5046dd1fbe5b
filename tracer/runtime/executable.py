"""The jitted forms of a Block, shared by all Blocks of the same structure."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
from jax.typing import ArrayLike

from tracer.core import x64
from tracer.core.autograd.residuals import Residuals
from tracer.ir.block import Block
from tracer.ir.passes import outline_segments
from tracer.runtime.differentiation import both_passes, padded_passes
from tracer.runtime.lowering import declarations, kernel_of, run
from tracer.runtime.passes.fusion import fuse_lookups
from tracer.runtime.passes.native import use_native_layers
from tracer.runtime.passes.ordering import order_lookups
from tracer.runtime.passes.shortcuts import keep_shortcuts

MAX_EXECUTABLES = 256  # that are kept with no function to own them, as deferred graphs are

# Rewrites applied, in order, before lowering. They keep a Block's inputs and outputs.
PASSES: list[Callable[[Block], Block]] = [fuse_lookups, order_lookups, keep_shortcuts]

# Each lasts while something can still call it.
_executables: weakref.WeakValueDictionary[Block, Executables] = weakref.WeakValueDictionary()


def executables_for(block: Block) -> Executables:
    return _executables.get(block) or _executables.setdefault(block, Executables(block))


def optimised(block: Block) -> Block:
    for rewrite in PASSES:
        block = rewrite(block)
    return block


class Executables:
    """Each form is compiled on its first call."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.stateful: dict[Any, Any] = {}  # see runtime.state

    @cached_property
    def lowered(self) -> Block:
        return use_native_layers(optimised(self.block))

    def _jit(self, program: Callable[..., Any]) -> Callable[..., Any]:
        block = self.lowered
        is_narrow = not declarations(block) and all(x.dtype.itemsize < 8 for x in block.inputs)
        if is_narrow and all(kernel_of(op).is_narrow for op in block.ops):
            return x64.jit_narrow(program)
        return x64.jit(program)

    @cached_property
    def plain(self) -> Any:
        """The Block as a jitted function that returns a tuple."""

        def program(*inputs: ArrayLike) -> tuple[jax.Array, ...]:
            return tuple(run(self.lowered, inputs))

        return self._jit(program)

    @cached_property
    def single(self) -> Any:
        """The same for one output, returned bare: JAX does that faster than a tuple."""

        def program(*inputs: ArrayLike) -> jax.Array:
            return run(self.lowered, inputs)[0]

        return self._jit(program)

    @cached_property
    def differentiable(self) -> Residuals:
        """A forward pass, and a backward one whose key is the outputs given and inputs wanted.

        That returns the gradients, and a flag for each whose existence depends on a branch.
        The cotangents may be followed by an array for each gradient to be added to.
        """
        block = outline_segments(self.lowered)
        return Residuals(*(padded_passes if declarations(block) else both_passes)(block))
