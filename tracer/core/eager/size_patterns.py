"""One op with variables for some of its sizes, and its executables at a capacity.

A call's *sizes* are the numbers in its operands' shapes and in its size attributes, in order. The
rest of the call is its *family*. A pattern stands for a call only if giving its variables values
yields exactly that call's sizes, so a poor guess at a pattern costs time and nothing else.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend.core import jaxprs_in_params

from tracer.core import x64
from tracer.core.registry import Kernel, OpDef, Signature
from tracer.ir.sizes import evaluate_size
from tracer.ir.types import TensorType, number_type
from tracer.sizes import capacity_of, declare, fit, is_free, require_rules, run_at_capacity
from tracer.sizes.capacities import Sizes
from tracer.sizes.extents import Dim, Shape
from tracer.sizes.step import shapes_of

Shapes: TypeAlias = tuple[tuple[int, ...] | None, ...]  # with None for one that is fixed

LEAST = 2  # 1 broadcasts and 0 is empty, so code that tells them apart would not see a variable
MAX_EXECUTABLES = 1024
_PRODUCTS_PER_ELEMENT = 32  # that a matrix product makes in the time it takes to write an element


class OpCall(NamedTuple):
    op: OpDef
    signature: Signature
    attrs: Mapping[str, Any]

    @property
    def key(self) -> Hashable:
        """Of its Kernel, among those of the op."""
        return (*self.signature, *self.attrs.items())

    def exact_kernel(self) -> Kernel:
        return Kernel(self.op, self.signature, dict(self.attrs))

    def with_sizes(self, change: Callable[[Dim], Dim]) -> OpCall:
        def changed(item: object) -> object:
            if type(item) is tuple:
                return tuple(map(changed, item))
            return change(item) if type(item) is int or is_free(item) else item

        signature = [
            x.with_shape(map(change, x.shape)) if type(x) is TensorType and x.shape else x
            for x in self.signature
        ]
        attrs = {k: changed(x) if k in self.op.sizes else x for k, x in self.attrs.items()}
        return OpCall(self.op, tuple(signature), attrs)

    def split(self) -> tuple[Hashable, Sizes]:
        """The family and the sizes."""
        sizes: list[int] = []

        def taken(size: int) -> int:
            sizes.append(size)
            return 0

        return (self.op, self.with_sizes(taken).key), tuple(sizes)


class Formula(NamedTuple):
    """How a call's sizes follow from variables: a number or an expression for each of them.

    `variables` gives the position of each among the sizes. `order` has pairs of (lesser, greater).
    """

    sizes: tuple[int | str, ...]
    variables: tuple[tuple[str, int], ...]
    order: tuple[tuple[str, str], ...] = ()

    def solve(self, sizes: Sizes) -> dict[str, int] | None:
        """The values of the variables that give `sizes`, if there are any."""
        if any(type(x) is int and x != size for x, size in zip(self.sizes, sizes)):
            return None
        values = {name: sizes[position] for name, position in self.variables}
        for text, size in zip(self.sizes, sizes):
            if type(text) is str and (size < LEAST or evaluate_size(text, values) != size):
                return None
        is_ordered = all(
            evaluate_size(a, values) <= evaluate_size(b, values) for a, b in self.order
        )
        return values if is_ordered else None

    def kernel(self, call: OpCall) -> tuple[Kernel, Sequence[Dim]]:
        """`call` traced with the variables, and those."""
        names = [name for name, _ in self.variables]
        facts = [f"{name} >= {LEAST}" for name in names] + [f"{a} <= {b}" for a, b in self.order]
        variables = jax.export.symbolic_shape(", ".join(names), constraints=facts)
        values = dict(zip(names, variables))
        dims = iter([evaluate_size(x, values) if type(x) is str else x for x in self.sizes])
        return call.with_sizes(lambda _: next(dims)).exact_kernel(), variables


def formulas(seen: Sequence[Sizes]) -> Iterator[Formula]:
    """Formulas that fit all of `seen`. Each assumes more than the one before."""
    columns = list(zip(*seen))
    changing = sorted({column for column in columns if len(set(column)) > 1})

    def formula(texts: dict[Sizes, str], free: Mapping[str, Sizes]) -> Formula:
        sizes = tuple([texts.get(column, column[0]) for column in columns])
        return Formula(sizes, tuple([(name, columns.index(x)) for name, x in free.items()]))

    names = {column: f"n{columns.index(column)}" for column in changing}
    yield formula(names, {name: column for column, name in names.items()})
    texts: dict[Sizes, str] = {}
    free: dict[str, Sizes] = {}
    for column in changing:  # the smaller first, since they are the factors of the larger
        texts[column] = _expression(column, free) or names[column]
        if texts[column] == names[column]:
            free[names[column]] = column
    related = formula(texts, free)
    if len(free) < len(changing):
        yield related
    # A slice must know that it is within its axis, and a window that the axis is long enough.
    order = [
        (texts[a], texts[b])
        for a, b in itertools.permutations(free.values(), 2)
        if all(map(int.__le__, a, b))
    ]
    fixed = [size for size in related.sizes if type(size) is int]
    for name, column in free.items():
        if above := [size for size in fixed if size >= max(column)]:
            order.append((name, str(min(above))))
    if order:
        yield related._replace(order=tuple(order))
    yield related._replace(order=(*order, *[(str(min(x)), name) for name, x in free.items()]))


def _expression(column: Sizes, free: Mapping[str, Sizes]) -> str | None:
    """`column` as a whole multiple of a variable, a product or a sum, plus a number."""
    terms = dict(free)
    for count in (2, 3):
        for names in itertools.combinations_with_replacement(free, count):
            rows = list(zip(*[free[name] for name in names]))
            terms["*".join(names)] = tuple(map(math.prod, rows))
            terms[f"({' + '.join(names)})"] = tuple(map(sum, rows))
    for text, term in terms.items():
        if spread := max(term) - min(term):
            factor = (max(column) - min(column)) // spread
            offset = column[0] - factor * term[0]
            if all(size == factor * x + offset for size, x in zip(column, term)):
                return f"{factor}*{text} + {offset}"
    return None


class Cost(NamedTuple):
    """Of one call, in elements."""

    work: int
    largest: int  # of all its arrays
    passed: int  # the largest of its operands and results


class Pattern:
    """A Kernel of symbolic sizes. Making one raises unless all of it can run at a capacity."""

    def __init__(self, kernel: Kernel, variables: Sequence[Dim]) -> None:
        self.kernel, self.variables = kernel, variables
        self.names = list(map(str, variables))
        types = [number_type(x) if isinstance(x, type) else x for x in kernel.signature]
        with x64.enabled():
            jaxpr = jax.make_jaxpr(kernel.call)(*[x and x.abstract() for x in types])
        require_rules(jaxpr)
        self.free_operands = [i for i, x in enumerate(types) if x and any(map(is_free, x.shape))]
        self._operands = [x.shape for x in types if x is not None]
        self._computed = collections.Counter(_computed_in(jaxpr.jaxpr))
        shapes: list[Shape] = [*self._operands, *[x.shape for x in kernel.outputs]]
        self._passed = set(shapes)
        shapes += itertools.chain.from_iterable(self._computed)
        self._texts = {dim: str(dim) for shape in shapes for dim in shape if is_free(dim)}

    def lengths(self, values: Mapping[str, int]) -> dict[Dim, int]:
        """What each free dimension is, for these values of the variables."""
        return {dim: evaluate_size(text, values) for dim, text in self._texts.items()}

    def cost(self, lengths: Mapping[Dim, int]) -> Cost:
        def size(shape: Shape) -> int:
            return math.prod([dim if type(dim) is int else lengths[dim] for dim in shape])

        work, largest = 0, 0
        for (shape, summed), count in self._computed.items():
            elements = size(shape)
            work += count * elements * (1 + size(summed) // _PRODUCTS_PER_ELEMENT)
            largest = max(largest, elements)
        passed = max(map(size, self._passed))
        return Cost(work, max(largest, passed), passed)

    def run(self, capacities: Sizes, outputs: Shapes, sizes: jax.Array, *arrays: Any) -> Any:
        """The results, in the shapes `outputs`. The arrays may be at any capacity."""

        def declared(sizes: jax.Array, *operands: Any) -> Any:
            for i, (variable, capacity) in enumerate(zip(self.variables, capacities)):
                declare(sizes[i], variable, capacity)
            return self.kernel.call(*operands)

        known = dict(zip(self.names, capacities))
        leaves, tree = jax.tree.flatten(arrays)
        leaves = [
            fit(x, [capacity_of(dim, known) for dim in shape]) if shape else x
            for x, shape in zip(leaves, self._operands, strict=True)
        ]
        args = [sizes, *jax.tree.unflatten(tree, leaves)]
        results, _ = run_at_capacity(declared, args, [sizes.shape, *self._operands])
        return [x if shape is None else fit(x, shape) for x, shape in zip(results, outputs)]


def _computed_in(jaxpr: Any) -> Iterator[tuple[Shape, Shape]]:
    """The shape of each result that costs more at a capacity, and of the sum in each entry."""
    for eqn in jaxpr.eqns:
        summed: Shape = ()
        if eqn.primitive.name == "dot_general":
            axes = eqn.params["dimension_numbers"][0][1]
            summed = tuple([shapes_of(eqn.invars)[1][axis] for axis in axes])
        elif eqn.primitive.name == "conv_general_dilated":
            axes = eqn.params["dimension_numbers"].rhs_spec[1:]
            summed = tuple([shapes_of(eqn.invars)[1][axis] for axis in axes])
        for shape in shapes_of(eqn.outvars):
            if any(map(is_free, (*shape, *summed))):
                yield shape, summed
        for inner in jaxprs_in_params(eqn.params):
            yield from _computed_in(inner)


@functools.lru_cache(maxsize=MAX_EXECUTABLES)
def executable(pattern: Pattern, capacities: Sizes, operands: Shapes, outputs: Shapes) -> Any:
    """`pattern.run`, jitted. Each has one executable, since `operands` is part of the key."""

    def run(*args: Any) -> Any:
        return pattern.run(capacities, outputs, *args)

    run.__name__ = f"{pattern.kernel.op.name}_at_capacity"
    return x64.jit(run)
