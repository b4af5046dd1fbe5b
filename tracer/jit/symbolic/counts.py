"""Sizes that values decide, such as the length of `x[mask]`. The Program computes them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Op, Operand, Value
from tracer.ir.sizes import ON_ARRAYS, Dim, evaluate_size, free_in, is_free, names_in, variable
from tracer.ir.substitution import Substitution
from tracer.jit.symbolic.facts import Count
from tracer.jit.symbolic.free_sizes import FreeSizes
from tracer.jit.symbolic.speculation import Region, Speculation
from tracer.runtime.lowering import kernel_of
from tracer.runtime.ops import free_size

_KEEPS_COUNT = ("reshape", "flatten", "squeeze", "unsqueeze")
_MOST_TRIED = 1 << 16  # of a count


class Counts:
    """Each belongs to the region that declares it, and ends with it."""

    def __init__(self, sizes: FreeSizes, speculation: Speculation) -> None:
        self._sizes, self._regions = sizes, speculation.regions
        self._made: set[str] = set()
        self._dims: dict[int, Dim] = {}  # by the number of the count
        self._numbers: dict[Hashable, int] = {}
        self._makers: dict[Operand, Op] = {}
        self._numbered: dict[Region, int] = {}  # ops

    def can_declare(self) -> bool:
        return self._sizes.profile.counts and all(x.takes_counts for x in self._regions)

    def new_variable(self) -> Dim:
        self._made.add(name := f"count{len(self._made)}")
        return variable(name, self._sizes.scope)

    def has_any(self, dims: Iterable[Dim]) -> bool:
        return any(name in self._made for dim in free_in(tuple(dims)) for name in names_in(dim))

    def of(self, count: Tensor, most: Dim) -> Dim:
        """The variable for `count`. `x[mask]` and `y[mask]` get the same one."""
        key = self._number(count._data.value)
        if self._dims.get(key) not in [x.dim for each in self._regions for x in each.counts]:
            self._dims[key] = self.new_variable()
            self.declare(self._dims[key], count, most)
        return self._dims[key]

    def declare(self, dim: Dim, count: Tensor, most: Dim) -> None:
        self._sizes.is_used = True
        free_size(count, dim=dim, capacity=most)  # the recorded op binds the variable
        self._regions[-1].counts.append(Count(dim, most))

    def _number(self, wanted: Value) -> int:
        """Value numbering: equal for two values that the same ops compute from the same inputs."""
        numbers = self._numbers

        def number(key: Hashable) -> int:
            return numbers.setdefault(key, len(numbers))

        for region in self._regions:
            for op in region.ops[self._numbered.get(region, 0) :]:
                inputs = list(op.inputs)
                while op.type == "count_true" and self._is_reshaped(inputs[0]):
                    inputs[0] = self._makers[inputs[0]].inputs[0]
                operands = [number(x) if type(x) is Value else repr(x) for x in inputs]
                for position, value in enumerate(op.outputs):
                    numbers[value] = number((op.type, position, *operands, *op.attrs.items()))
                    self._makers[value] = op
            self._numbered[region] = len(region.ops)
        return number(wanted)

    def _is_reshaped(self, value: Operand) -> bool:
        return value in self._makers and self._makers[value].type in _KEEPS_COUNT

    def finish(self) -> None:
        """End the current region. Check a size against 0 or 1 only if an op differs there.

        That goes for each count, and for sizes that follow from one, as that of `x[mask][1:]` does.
        """
        region = self._regions[-1]
        ops = Block((), region.ops, ()).walk() if region.counts else ()
        uses = [(op, dims) for op in ops if not op.blocks and (dims := _dims_of(op))]
        ended = self._made - {str(x.dim) for each in self._regions for x in each.counts}
        for count in list(region.counts):
            (name,) = names_in(count.dim)
            users = [(op, dims) for op, dims in uses if any(name in names_in(x) for x in dims)]
            users = [(op, dims) for op, dims in users if op.type != "resize"]
            hold_at = functools.partial(_hold_at, [op for op, _ in users])
            failing = [size for size in (0, 1) if not hold_at(self._given(name, size))]
            self._require_above(count.dim, failing)
            for dim in dict.fromkeys([dim for _, dims in users for dim in dims]):
                if ended.isdisjoint(names_in(dim)):
                    edges = _edges(dim, name, self._sizes.example)
                    self._require_above(dim, [size for size, at in edges if not hold_at(at)])

    def _given(self, name: str, size: int) -> dict[str, int]:
        """`name` at `size`, and at 0 each count that this leaves nothing to count."""
        values = {name: size}
        for other in self._regions[-1].counts:
            if Substitution(values).size(other.most) == 0:
                values.setdefault(str(other.dim), 0)
        return values

    def _require_above(self, dim: Dim, failing: list[int]) -> None:
        if failing:
            least = max(failing) + 1
            message = f"A size that values decide is below {least}, which an op here needs."
            check(self._sizes.number(dim) >= least, ValueError(located(message)))


def _dims_of(op: Op) -> list[Dim]:
    shapes = [x.shape for x in (*op.inputs, *op.outputs) if type(x) is Value]
    return [dim for shape in shapes for dim in shape if is_free(dim)]


def _edges(dim: Dim, name: str, known: Mapping[str, int]) -> Iterator[tuple[int, dict[str, int]]]:
    """0 and 1, each with values of the variables for which `dim` has just come to that.

    Only those in which the count `name` is at least 2.
    """
    values = {other: known.get(other, 2) for other in names_in(dim)}
    if name not in values:
        return
    counts = np.arange(1, _MOST_TRIED)
    with np.errstate(divide="ignore"):
        sizes = evaluate_size(dim, {**values, name: counts}, ON_ARRAYS)
    is_edge = sizes[1:-1] < np.maximum(sizes[:-2], sizes[2:])
    for size in (0, 1):
        for count in counts[1:-1][is_edge & (sizes[1:-1] == size)][:1].tolist():
            yield size, {**values, name: count}


def _hold_at(ops: Iterable[Op], values: Mapping[str, int]) -> bool:
    substitution = Substitution(values)
    try:
        return all(
            kernel_of(op).outputs == tuple([value.type for value in op.outputs])
            for op in map(substitution.op, ops)
        )
    except Exception:  # whatever it is, the check then leaves such a call to Python
        return False
