"""Sizes that are only known when a Program is called, as text such as `2*n + 1`."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

MAX_TEXT = 10_000  # characters
MAX_POWER = 8

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
ON_ARRAYS = {"max": np.maximum, "min": np.minimum}  # for sizes that are NumPy arrays
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,  # what a number in the text becomes
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": jax.core.max_dim,
    "min": jax.core.min_dim,
}


def names_in(text: str) -> list[str]:
    """The variables of an expression, each once."""
    words = re.findall(r"[A-Za-z_]\w*", text)
    return [word for word in dict.fromkeys(words) if word not in _FUNCTIONS]


def evaluate_size(
    text: str, sizes: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] = {}
) -> Any:
    """The value of an expression, as JAX prints them. ValueError if it is anything else.

    For sizes that are not ints or symbolic dimensions, `functions` replace those of `_FUNCTIONS`.
    """
    try:
        return _value(_parsed(text), sizes, {**_FUNCTIONS, **functions})
    except (SyntaxError, RecursionError, MemoryError, KeyError, ZeroDivisionError):
        raise ValueError(f"the size {text[:60]!r} cannot be worked out") from None


def padded_size(size: Any, amount: Any) -> Any:
    """`size + amount`. Where that rounds `size` up to a multiple of k, it is written `k * (...)`.

    JAX cannot see that `n + -n % 4` divides by 4, so a reshape into windows would be refused.
    """
    total = size + amount
    factor = re.fullmatch(r"mod\(.*, (\d+)\)", str(amount))
    if factor is None:
        return total
    names, k = names_in(str(total)), int(factor[1])
    sizes = dict(zip(names, jax.export.symbolic_shape(", ".join(names), scope=amount.scope)))
    expanded = evaluate_size(str(total), sizes, {"mod": lambda a, b: a - a // b * b})
    return (size + k - 1) // k * k if expanded % k == 0 else total


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_TEXT or not re.fullmatch(r"[\w (),*^+-]+", text, re.ASCII):
        raise SyntaxError
    return ast.parse(text.replace("^", "**"), mode="eval").body


def _value(
    node: ast.expr, sizes: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
) -> Any:
    def value(part: ast.expr) -> Any:
        return _value(part, sizes, functions)

    match node:
        case ast.Constant(int(number)):
            result = functions["int"](number)
        case ast.Name(name):
            result = sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            result = -value(operand)
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if power <= MAX_POWER:
            result = value(base) ** power
        case ast.BinOp(left, kind, right):
            result = _OPERATORS[type(kind)](value(left), value(right))
        case ast.Call(ast.Name(name), [left, right], []):
            result = functions[name](value(left), value(right))
        case _:
            raise SyntaxError
    if type(result) is int and abs(result) >= 2**63:
        raise ValueError("a size is too large")
    return result
