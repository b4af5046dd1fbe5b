"""Finds that two traced integers differ by a constant, as the ends of `x[i * k : i * k + k]` do."""

from __future__ import annotations

from tracer.ir.block import Op, Operand, Value

_SAME = ("assign", "detach", "full", "integer", "weak")
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul"}


class Lineage:
    """The op that made each value, so that a question about one does not read the whole trace."""

    def __init__(self) -> None:
        self._makers: dict[Value, Op] = {}
        self._order: dict[Operand, int] = {}
        self._maybe_constant: set[Value] = set()

    def add(self, item: Op) -> None:
        self._makers.update(dict.fromkeys(item.outputs, item))
        self._order.update(dict.fromkeys(item.outputs, len(self._order)))
        # An output of control flow need not depend on every operand.
        if item.blocks or not any(type(x) is Value and self.varies(x) for x in item.inputs):
            self._maybe_constant.update(item.outputs)

    def varies(self, value: Value) -> bool:
        """Whether `value` is sure to depend on an input."""
        return value not in self._maybe_constant

    def distance(self, start: Value, stop: Value) -> int | None:
        """`stop - start`, if it is the same for all inputs. Sums are taken not to overflow."""
        terms: dict[Operand, int] = {start: -1}  # as a factor for each value, and for 1
        terms[stop] = terms.get(stop, 0) + 1
        # The newest value goes first, so the walk ends as soon as the two sides meet.
        while values := [x for x, factor in terms.items() if factor and isinstance(x, Value)]:
            newest = max(values, key=lambda x: self._order.get(x, -1))
            maker = self._makers.get(newest)
            if maker is None or (parts := _linear(maker, self._makers)) is None:
                return None
            factor = terms.pop(newest)
            for operand, weight in parts:
                key, size = (None, operand) if type(operand) is int else (operand, 1)
                terms[key] = terms.get(key, 0) + factor * weight * size
        return terms.get(None, 0)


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
