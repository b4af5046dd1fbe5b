"""A graph of NumPy calls, and the function that runs it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.core.dtypes import DType
from tracer.ir.types import Shape

Function: TypeAlias = Callable[..., Any]

# Costs are rough nanoseconds.
CALL = 500  # of a NumPy function, whatever its size
COPY = 0.25  # of an element, in a pass that is as quick as memory
ROW = 8  # of each start of NumPy's innermost loop
MAX_FOLDED = 4096  # elements of a constant that is worked out once, and kept

_serials = itertools.count()


class Value:
    """An input, a `constant`, or the result of `function(*operands)`. Nothing writes to one.

    A broadcast is put off, since ufuncs do it for free: `shape` may be any that NumPy broadcasts
    to the shape in the jaxpr. With no axes, it may be a NumPy scalar when it is run.
    """

    __slots__ = (
        "calls",
        "constant",
        "dtype",
        "flags",
        "function",
        "is_part",
        "operands",
        "reshapes",
        "serial",
        "shape",
        "work",
    )

    def __init__(self, shape: Shape, dtype: DType, constant: Any = None) -> None:
        self.shape, self.dtype, self.constant = shape, dtype, constant
        self.function: Function | None = None
        self.operands: Sequence[Value] = ()
        self.calls = self.work = 0.0  # NumPy calls, and the cost of their elements
        self.is_part = False  # whether it may be a view that keeps a larger array alive
        self.reshapes = False  # whether it is only its operand in another shape
        self.flags: Value | None = None  # the booleans that it was cast from, if it was
        self.serial = next(_serials)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def equals(self, number: float) -> bool:
        """Whether it is one element, which is known to be `number`."""
        return self.constant is not None and self.size == 1 and self.constant.item() == number


def constant(item: Any, dtype: DType | type | None = None) -> Value:
    array = np.asarray(item, dtype)
    return Value(array.shape, array.dtype, array)


def apply(
    function: Function,
    operands: Sequence[Value],
    shape: Shape,
    dtype: DType,
    work: float = 0,
    calls: float = 1,
) -> Value:
    """`function(*operands)`, which is worked out now if they are constants."""
    if all(x.constant is not None for x in operands) and math.prod(shape) <= MAX_FOLDED:
        if work < 100 * MAX_FOLDED:
            return Value(shape, dtype, np.asarray(function(*[x.constant for x in operands])))
    made = Value(shape, dtype)
    made.function, made.operands, made.work, made.calls = function, operands, work, calls
    return made


def several(
    function: Function,
    operands: Sequence[Value],
    types: Iterable[tuple[Shape, DType]],
    work: float,
    calls: float,
) -> list[Value]:
    """`apply`, for a function that gives a sequence of arrays."""
    whole = Value((), np.dtype(object))
    whole.function, whole.operands, whole.work, whole.calls = function, operands, work, calls
    return [
        apply(operator.itemgetter(i), [whole], shape, dtype, calls=0.2)
        for i, (shape, dtype) in enumerate(types)
    ]


def view(function: Function, x: Value, shape: Shape, work: float = 0, part: bool = False) -> Value:
    """`function(x)`, which copies nothing. `work` is what its strides will cost later."""
    made = apply(function, [x], shape, x.dtype, work, 0.5)
    made.is_part = part or x.is_part
    return made


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    x = x.operands[0] if x.reshapes and x.shape != shape else x
    if x.shape == shape:
        return x
    made = view(operator.methodcaller("reshape", shape), x, shape)
    made.reshapes = made.function is not None
    return made


def transposed(x: Value, order: Sequence[int]) -> Value:
    shape = tuple([x.shape[axis] for axis in order])
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(x, shape)
    work = x.size * (2 * COPY + ROW / max(x.shape[moved[-1]], 1))
    return view(operator.methodcaller("transpose", tuple(order)), x, shape, work)


def dense(x: Value, shape: Shape) -> Value:
    """`x`, with the broadcast that was put off."""
    if x.shape == shape:
        return x
    size, dtype = math.prod(shape), x.dtype
    if x.size == size and size:
        return reshaped(x, shape)

    def fill(array: Any) -> Any:
        result = np.empty(shape, dtype)
        result[...] = array
        return result

    return apply(fill, [x], shape, dtype, size * COPY + ROW * rows(shape, [x.shape]), 1.5)


def rows(shape: Shape, operands: Iterable[Shape]) -> float:
    """How often NumPy starts its innermost loop, to broadcast operands to `shape`."""
    shortest = size = math.prod(shape)
    for other in operands:
        if other != shape and math.prod(other) > 1:
            run, kinds = 1, set()
            for wanted, own in zip(shape[::-1], itertools.chain(other[::-1], itertools.repeat(1))):
                if wanted > 1:
                    kinds.add(own == wanted)
                run *= wanted if len(kinds) < 2 else 1
            shortest = min(shortest, run)
    return size / shortest - 1 if shortest else 0


class Graph:
    """The calls that `outputs` need. An input of None is an operand that is not used."""

    def __init__(self, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> None:
        self.inputs, self.outputs = inputs, outputs
        found, stack = set(outputs), list(outputs)
        while stack:
            for x in stack.pop().operands:
                if x not in found:
                    found.add(x)
                    stack.append(x)
        ordered = sorted(found, key=operator.attrgetter("serial"))
        self.constants = [x for x in ordered if x.constant is not None]
        self.steps = [x for x in ordered if x.function is not None]
        self.calls = sum([x.calls for x in self.steps])
        self.work = sum([x.work for x in self.steps])

    def function(self) -> Callable[..., Sequence[Any]]:
        """From the arrays of the inputs to those of the outputs."""
        if len(self.steps) == 1 and list(self.outputs) == self.steps:
            only: Any = self.steps[0].function
            if list(self.steps[0].operands) == list(self.inputs):
                return lambda *arrays: (only(*arrays),)
        slots = {x: i for i, x in enumerate([*self.inputs, *self.constants, *self.steps])}

        def getter(values: Sequence[Value]) -> Function:
            found = [slots[x] for x in values]
            if len(found) > 1:
                return operator.itemgetter(*found)
            return operator.itemgetter(slice(found[0], found[0] + 1) if found else slice(0))

        constants = [x.constant for x in self.constants]
        steps: list[Any] = [(x.function, getter(x.operands)) for x in self.steps]
        results = getter(self.outputs)

        def run(*arrays: Any) -> Any:
            values = [*arrays, *constants]
            for function, operands in steps:
                values.append(function(*operands(values)))
            return results(values)

        return run
