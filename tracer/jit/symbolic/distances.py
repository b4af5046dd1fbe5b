"""Finds that two traced integers differ by a constant, as the ends of `x[i * k : i * k + k]` do."""

from __future__ import annotations

from collections.abc import Iterable

from tracer.ir.block import Op, Operand, Value

_SAME = ("assign", "detach", "full", "integer", "weak")
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul"}


def constant_distance(ops: Iterable[Op], start: Value, stop: Value) -> int | None:
    """`stop - start`, if it is the same whatever the inputs are. Sums are taken not to overflow."""
    makers = {item.outputs[0]: item for item in ops if item.outputs}
    terms: dict[Operand, int] = {start: -1}  # `stop - start`, as a factor for each value and for 1
    terms[stop] = terms.get(stop, 0) + 1
    for value, item in reversed(makers.items()):
        if terms.get(value) and (parts := _linear(item, makers)) is not None:
            factor = terms.pop(value)
            for operand, weight in parts:
                key, size = (None, operand) if type(operand) is int else (operand, 1)
                terms[key] = terms.get(key, 0) + factor * weight * size
    constant = terms.pop(None, 0)
    return None if any(terms.values()) else constant


def _linear(item: Op, makers: dict[Value, Op]) -> list[tuple[Operand, int]] | None:
    """The op's result as a weighted sum of its operands, if it is one."""
    if not all(map(_is_integer, (*item.inputs, item.outputs[0]))):
        return None
    if item.type in _SAME:
        return [(item.inputs[0], 1)]
    name = item.attrs["name"] if item.type == "calculate" else _ARITHMETIC.get(item.type)
    if name not in _ARITHMETIC.values():
        return None
    a, b = (_literal(x, makers) for x in item.inputs)
    if name != "mul":
        return [(a, 1), (b, 1 if name == "add" else -1)]
    return [(a, b)] if type(b) is int else [(b, a)] if type(a) is int else None


def _literal(operand: Operand, makers: dict[Value, Op]) -> Operand:
    maker = makers.get(operand) if type(operand) is Value else None
    is_filled = maker is not None and maker.type == "full" and type(maker.inputs[0]) is int
    return maker.inputs[0] if maker and is_filled else operand


def _is_integer(operand: Operand) -> bool:
    if type(operand) is not Value:
        return type(operand) is int
    return operand.dtype.kind == "i" and operand.dtype.itemsize >= 4 and operand.type.size == 1
