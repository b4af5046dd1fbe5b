"""Sizes that values decide, such as the length of `x[mask]`. The Program computes them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ir.block import Op, Operand, Value
from tracer.ir.sizes import ON_ARRAYS, evaluate_size, names_in
from tracer.ir.substitution import Substitution
from tracer.jit.kinds import is_free_size
from tracer.jit.symbolic.free_sizes import FreeSizes
from tracer.padding.extents import Dim
from tracer.runtime.lowering import kernel_of
from tracer.runtime.ops import free_size, in_range

_KEEPS_COUNT = ("reshape", "flatten", "squeeze", "unsqueeze")
_INT32_MAX = 2**31 - 1
_MOST_TRIED = 1 << 16  # of a count


class Counts:
    """`tensors` has the value of each variable. `ops` are those of the Program so far."""

    def __init__(self, sizes: FreeSizes, ops: Sequence[Op]) -> None:
        self._sizes, self._ops = sizes, ops
        self.tensors: dict[str, Tensor] = {}
        self._dims: dict[int, tuple[Dim, bool]] = {}  # by the number of the count
        self._numbers: dict[Hashable, int] = {}
        self._makers: dict[Operand, Op] = {}
        self._numbered = 0  # ops

    def declare(self, count: Tensor, most: Dim) -> tuple[Dim, bool]:
        """A dimension for `count`, and whether it is its own rather than one to `require`.

        `x[mask]` and `y[mask]` get the same one.
        """
        number = self._number(count._data.value)
        if number not in self._dims:
            name = f"count{len(self.tensors)}"
            dim = self._assumed(name, most)
            self._dims[number] = dim, str(dim) == name
            if str(dim) == name:
                self.tensors[name] = free_size(count, dim=dim, capacity=most)
        return self._dims[number]

    def require(self, count: Tensor, dim: Dim) -> None:
        other = located(f"This size depends on values, and has to be {dim} here.")
        check(in_range(count, dim, dim + 1, None), ValueError(other))

    def _assumed(self, name: str, most: Dim) -> Dim:
        if is_free_size(most):  # in `jit.save`, the inputs' sizes have a scope of their own
            self._sizes.scope = most.scope
        for kind, subject, other in self._sizes.profile.assumptions:
            if kind == "equal" and subject == name:
                return self._sizes.symbol(other)
        return self._sizes.symbol(name)

    def _number(self, wanted: Value) -> int:
        """Value numbering: equal for two values that the same ops compute from the same inputs."""
        numbers = self._numbers

        def number(key: Hashable) -> int:
            return numbers.setdefault(key, len(numbers))

        for op in self._ops[self._numbered :]:
            inputs = list(op.inputs)
            while op.type == "count_true" and self._is_reshaped(inputs[0]):
                inputs[0] = self._makers[inputs[0]].inputs[0]
            operands = [number(x) if type(x) is Value else repr(x) for x in inputs]
            for position, value in enumerate(op.outputs):
                numbers[value] = number((op.type, position, *operands, *op.attrs.items()))
                self._makers[value] = op
        self._numbered = len(self._ops)
        return number(wanted)

    def _is_reshaped(self, value: Operand) -> bool:
        return value in self._makers and self._makers[value].type in _KEEPS_COUNT

    def finish(self, ops: Iterable[Op]) -> None:
        """Check a size against 0 or 1 only if some op has another type or an error there.

        That goes for each count, and for sizes that follow from one, as that of `x[mask][1:]` does.
        """
        uses = [(op, dims) for op in ops if (dims := _dims_of(op))]
        known = {name: number.value for name, number in self._sizes.variables.items()}
        for name, count in self.tensors.items():
            users = [(op, dims) for op, dims in uses if name in names_in(str(dims))]
            hold_at = functools.partial(_hold_at, [op for op, _ in users])
            _require_above(count, [size for size in (0, 1) if not hold_at({name: size})])
            for dim in dict.fromkeys([dim for _, dims in users for dim in dims]):
                edges = _edges(str(dim), name, known)
                _require_above(dim, [size for size, values in edges if not hold_at(values)])


def _require_above(size: Tensor | Dim, failing: list[int]) -> None:
    if failing:
        least = max(failing) + 1
        message = f"A size that values decide is below {least}, which an op here needs."
        check(in_range(size, least, _INT32_MAX, None), ValueError(located(message)))


def _dims_of(op: Op) -> list[Dim]:
    shapes = [x.shape for x in (*op.inputs, *op.outputs) if type(x) is Value]
    return [dim for shape in shapes for dim in shape if is_free_size(dim)]


def _edges(text: str, name: str, known: Mapping[str, int]) -> Iterator[tuple[int, dict[str, int]]]:
    """0 and 1, each with values of the variables for which the size `text` has just come to that.

    Only those in which the count `name` is at least 2.
    """
    values = {other: known.get(other, 2) for other in names_in(text)}
    if name not in values:
        return
    counts = np.arange(1, _MOST_TRIED)
    with np.errstate(divide="ignore"):
        sizes = evaluate_size(text, {**values, name: counts}, ON_ARRAYS)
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
