"""Calls a Block of free sizes: pads its inputs, runs it at a capacity, and trims its results.

The caller gives the sizes that the host knows. Those that values decide, such as the length of
`x[mask]`, come back as extra outputs, and are read only if a result's shape has one.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import jax

from tracer.core import x64
from tracer.core.autograd.node import Cotangent, Parent
from tracer.core.autograd.sparse import IndexedRows
from tracer.core.eager.padded import at_capacity, trimmed
from tracer.core.storage import jax_checks_results
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Op, Value
from tracer.ir.cache import BoundedCache
from tracer.ir.locks import Lock
from tracer.ir.passes import free_sizes_of, outline_segments
from tracer.ir.sizes import evaluate_size, loses_zero, names_in
from tracer.ir.substitution import Substitution
from tracer.ir.types import TensorType, number_type
from tracer.runtime.differentiation import both_passes
from tracer.runtime.executable import Executables
from tracer.runtime.lowering import declarations, evaluate, kernel_of
from tracer.runtime.numbers import pack_numbers, with_number_input
from tracer.runtime.partial import PartialProgram, ProgramNode
from tracer.sizes import NoRule, capacity_of, require_rules
from tracer.sizes.capacities import Capacities, Choice, Sizes
from tracer.sizes.extents import Dim, Shape

T = TypeVar("T")
MAX_VARIANTS = 32  # of one Block
SEVERAL = 3  # combinations of sizes, which a short last batch does not make
MAX_REMEMBERED = 1024  # combinations of sizes


def declaring(block: Block, dims: Sequence[Dim], capacities: Sizes) -> Block:
    """`block`, ready to run at these capacities, with the true sizes as one more input."""
    if not dims:
        return block
    sizes = [Value(number_type(int)) for _ in dims]
    ops = [
        Op("free_size", (size,), (Value(size.type),), {"dim": dim, "capacity": capacity})
        for size, dim, capacity in zip(sizes, dims, capacities, strict=True)
    ]
    return with_number_input(Block(block.inputs, [*ops, *block.ops], block.outputs), sizes)


@dataclass(frozen=True)
class Variant(Generic[T]):
    """A Block for one Choice. `padded` has the position and stored shape of each free input."""

    block: Block
    executable: T
    is_exact: bool
    padded: list[tuple[int, tuple[int, ...]]]


class Shapes:
    """The true shapes on one call."""

    def __init__(self, sizes: dict[str, int], counts: dict[str, jax.Array]) -> None:
        self._sizes, self._counts = sizes, counts
        self._known: dict[Dim, int] = {}

    def size(self, dim: Dim) -> int:
        if type(dim) is int:
            return dim
        if dim not in self._known:
            counts = {x: int(self._counts[x]) for x in names_in(dim) if x in self._counts}
            self._known[dim] = evaluate_size(dim, self._sizes | counts)
        return self._known[dim]

    def trim(self, array: jax.Array, shape: Shape) -> Any:
        return trimmed(array, tuple(map(self.size, shape)))

    def with_counts(self, counts: dict[str, jax.Array]) -> Shapes:
        return Shapes(self._sizes, counts) if counts else self

    def substitution(self) -> Substitution:
        return Substitution(self._sizes | {name: int(x) for name, x in self._counts.items()})


class Listener:
    """Hears what becomes of a Block's free sizes."""

    def compiles_again(self, choice: Choice) -> None:
        """For each variant but the first."""

    def keeps_changing(self) -> None:
        """The calls have had several different sizes."""


class FreeBlock(Generic[T]):
    """The variants of `block`, whose variables `dims` each call gives. `make` compiles one."""

    def __init__(
        self,
        block: Block,
        dims: Sequence[Dim],
        largest: Sizes,
        make: Callable[[Block], T],
        listener: Listener,
    ) -> None:
        counted = {str(op.attrs["dim"]): op for op in block.ops if op.type == "free_size"}
        counts = [op.outputs[0] for op in counted.values()]
        self.block = Block(block.inputs, block.ops, [*block.outputs, *counts])
        self._counted = list(counted)
        self._most = {str(op.attrs["dim"]): op.attrs["capacity"] for op in declarations(block)}
        self._dims, self._make, self._listener = dims, make, listener
        self._names = list(map(str, dims))
        self._outputs = block.outputs
        self._free_outputs = [i for i, x in enumerate(block.outputs) if x.type.is_free]
        self._capacities = Capacities(self._work, largest)
        self._variants: BoundedCache[Choice, Variant[T]] = BoundedCache(MAX_VARIANTS)
        self._sizes: dict[Sizes, tuple[Any, Shapes]] = {}
        self._values = collections.Counter(x.shape for op in block.walk() for x in op.outputs)
        self._several_devices, self._lock = jax.device_count() > 1, Lock()

    def _work(self, capacities: Sizes) -> int:
        """The number of elements that the ops compute."""
        known = dict(zip(self._names, capacities))
        for name, most in self._most.items():
            known[name] = capacity_of(most, known)
        stored = {dim: capacity_of(dim, known) for dim in set().union(*self._values)}
        return sum(n * math.prod(map(stored.__getitem__, x)) for x, n in self._values.items())

    def prepare(
        self, sizes: Sizes, inputs: Iterable[Any], first: int = 0
    ) -> tuple[Variant[T], list[Any], Shapes]:
        """The variant to run and its arrays, for the Block's inputs from `first` on.

        An input with a free shape is given as its Tensor.
        """
        arrays = list(inputs)
        choice = self._capacities.choose(sizes)
        # Padding would move the shards' boundaries.
        is_sharded = self._several_devices and any(map(_is_sharded, arrays))
        if is_sharded or jax_checks_results():
            choice = Choice(sizes, True)
        variant = self._variants.find(choice)
        if variant is None:
            with self._lock:
                variant = self._variants.get(choice, lambda: self._variant(choice))
        for position, shape in variant.padded:
            tensor = arrays[position - first]
            stored = tensor._fetch() if variant.is_exact else at_capacity(tensor, shape)
            arrays[position - first] = stored
        known = self._sizes.get(sizes)
        if known is None:
            if len(self._sizes) >= MAX_REMEMBERED:
                self._sizes = {}
            known = pack_numbers(sizes), Shapes(dict(zip(self._names, sizes)), {})
            self._sizes[sizes] = known
            if len(self._sizes) == SEVERAL:
                self._listener.keeps_changing()
        if not variant.is_exact:
            arrays.append(known[0])
        return variant, arrays, known[1]

    def _variant(self, choice: Choice) -> Variant[T]:
        if self._variants.items():
            self._listener.compiles_again(choice)
        known, is_exact = dict(zip(self._names, choice.capacities)), choice.is_exact
        dims = {dim for op in self.block.ops for dim in free_sizes_of(op)} if self._most else ()
        is_exact = (is_exact and not any(loses_zero(dim, known) for dim in dims)) or not known
        if is_exact:
            block = Substitution(known).block(self.block) if known else self.block
        else:
            block = declaring(self.block, self._dims, choice.capacities)
        padded = [
            (i, tuple([capacity_of(dim, known) for dim in x.shape]))
            for i, x in enumerate(self.block.inputs)
            if x.type.is_free
        ]
        return Variant(block, self._make(block), is_exact, padded)

    def finish(
        self, results: Sequence[Any], shapes: Shapes, first: int = 0
    ) -> tuple[list[Any], Shapes]:
        """The data of the Block's outputs from `first` on, and the shapes with the counts known."""
        count = len(self._outputs) - first
        shapes = shapes.with_counts(dict(zip(self._counted, results[count:])))
        found = list(results[:count])
        for position in self._free_outputs:
            shape = self._outputs[position].shape
            found[position - first] = shapes.trim(found[position - first], shape)
        return found, shapes


def _is_sharded(item: object) -> bool:
    data = item._data if isinstance(item, Tensor) else None
    return isinstance(data, jax.Array) and len(data.sharding.device_set) > 1


def require_rules_for(block: Block, live: Sequence[int]) -> None:
    """Raise NoRule unless `block` can run at a capacity, with the gradients of the outputs `live`.

    The error's `op` is the op to blame, if one is.
    """
    lowered = Executables(block).lowered
    forward, backward = both_passes(outline_segments(lowered))

    def both(*inputs: jax.Array) -> object:
        if not live:
            return evaluate(lowered, inputs)
        outputs, saved = forward(*inputs)
        return backward(saved, [outputs[i] for i in live], (live, range(len(inputs))))

    try:
        require_rules(_jaxpr(both, [value.type for value in block.inputs]))
    except NoRule as error:
        error.op = next((op for op in lowered.ops if not _has_rules(op, bool(live))), None)
        raise


def _has_rules(op: Op, with_gradient: bool) -> bool:
    kernels = [kernel_of(op)]
    if with_gradient and op.diff:
        kernels.append(kernels[0].gradient(op.diff, tuple([x.type.inexact for x in op.outputs])))
    try:
        for kernel in kernels:
            require_rules(_jaxpr(kernel.call, kernel.signature))
    except NoRule:
        return False
    return True


def _jaxpr(function: Callable[..., object], signature: Sequence[TensorType | type | None]) -> Any:
    types = [number_type(x) if isinstance(x, type) else x for x in signature]
    return x64.scoped(jax.make_jaxpr(function))(
        *[x and jax.core.ShapedArray(x.shape, x.dtype, weak_type=x.weak) for x in types]
    )


def call_plain(free: FreeBlock[Any], sizes: Sizes, *inputs: Any) -> list[Any]:
    variant, arrays, shapes = free.prepare(sizes, inputs)
    return free.finish(variant.executable(*arrays), shapes)[0]


def call_stateful(
    free: FreeBlock[Any],
    state: Sequence[Tensor],
    data: Sequence[Any],
    inputs: Sequence[Any],
    done: list[Any],
) -> list[Any]:
    """As a StatefulCall, with the sizes before the other inputs."""
    variant, arrays, shapes = free.prepare(inputs[0], inputs[1:], len(state))
    return free.finish(variant.executable(state, data, arrays, done), shapes, len(state))[0]


def call_differentiable(
    free: FreeBlock[PartialProgram], parents: Sequence[Parent], sizes: Sizes, *inputs: Any
) -> tuple[ProgramNode, list[Any]]:
    variant, arrays, shapes = free.prepare(sizes, inputs)
    results = variant.executable.forward(*arrays)
    outputs, shapes = free.finish(results, shapes)
    node = PaddedNode(variant.executable, (*arrays, *results), parents)
    node.shapes = shapes
    return node, outputs


class PaddedNode(ProgramNode):
    """A ProgramNode whose arrays are at a capacity."""

    __slots__ = ("shapes",)
    shapes: Shapes

    def add_to_leaves(self, cotangents: dict[int, Cotangent]) -> bool:
        is_fixed = not any(kind.is_free for kind in self.program.types)
        return is_fixed and super().add_to_leaves(cotangents)

    def _seeds(self, cotangents: dict[int, Cotangent]) -> list[Any]:
        outputs = self._arrays()[len(self.program.block.inputs) :]
        return [at_capacity(seed, outputs[i].shape) for i, (seed, _) in cotangents.items()]

    def _wrapped(self, gradient: Any, kind: TensorType) -> Tensor | IndexedRows:
        if kind.is_free:
            kind = kind.with_shape(map(self.shapes.size, kind.shape))
            gradient = trimmed(gradient, kind.shape)
        return super()._wrapped(gradient, kind)

    def _exact(self) -> tuple[Block, Sequence[Any]]:
        block = self.program.block
        arrays = [
            self.shapes.trim(x, value.shape) for x, value in zip(self._arrays(), block.inputs)
        ]
        return self.shapes.substitution().block(block), arrays
