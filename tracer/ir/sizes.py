"""Sizes that are only known when a Program is called, such as `2*n + 1`.

JAX shows what such a size is made of only by printing it. That text is the saved form too, and this
is the one module that parses it.
"""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from tracer.ir import intervals

Dim: TypeAlias = Any  # an int, or one of JAX's symbolic dimensions

# Shared, so that equal traces have equal types, and find the same Kernels and executables.
SCOPE = jax.export.SymbolicScope()
MAX_TEXT = 10_000  # characters
MAX_POWER = 8

ON_ARRAYS = {"max": np.maximum, "min": np.minimum}  # for sizes that are NumPy arrays
_SIGNS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_CALLED = ("floordiv", "mod", "max", "min")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,  # what a number in the text becomes
    **{name: getattr(operator, name) for name in _SIGNS.values()},
    # A Program checks its divisors, but has types in its untaken branches too.
    "floordiv": lambda a, b: 0 if type(b) is int and b == 0 else a // b,
    "mod": lambda a, b: 0 if type(b) is int and b == 0 else a % b,
    "max": jax.core.max_dim,
    "min": jax.core.min_dim,
}
_ON_RANGES = {**intervals.RULES, "int": lambda n: (n, n)}


def is_free(dim: object) -> bool:
    return type(dim) is not int and bool(jax.export.is_symbolic_dim(dim))  # type: ignore[arg-type]


def free_in(item: object) -> Iterator[Dim]:
    """The free sizes in a shape or an attribute."""
    if isinstance(item, tuple | list):
        for part in item:
            yield from free_in(part)
    elif is_free(item):
        yield item


def variable(name: str, scope: Any) -> Dim:
    return jax.export.symbolic_shape(name, scope=scope)[0]


@functools.lru_cache(maxsize=4096)
def names_in(size: Dim | str) -> tuple[str, ...]:
    """The variables of a size, each once."""
    words = re.findall(r"[A-Za-z_]\w*", str(size))
    return tuple([word for word in dict.fromkeys(words) if word not in _CALLED])


def evaluate_size(
    size: Dim | str, sizes: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] = {}
) -> Any:
    """The value of a size for these values of its variables. ValueError for text that is no size.

    For values that are not ints or symbolic dimensions, `functions` replace some of `FUNCTIONS`.
    """
    try:
        return _value(_parsed(size), sizes, {**FUNCTIONS, **functions})
    except (SyntaxError, RecursionError, MemoryError, KeyError, ZeroDivisionError):
        raise ValueError(f"the size {str(size)[:60]!r} cannot be worked out") from None


def substituted(size: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`size` with the variables that `sizes` names replaced. Others stay."""
    names = names_in(size) if is_free(size) else ()
    if not any(name in sizes for name in names):
        return size
    kept = {name: variable(name, size.scope) for name in names if name not in sizes}
    return evaluate_size(size, {**sizes, **kept})


def loses_zero(size: Dim | str, values: Mapping[str, int]) -> bool:
    """Whether giving some variables these values leaves a size that is wrong if the rest are 0.

    JAX takes a variable to be at least 1, so `min(count, n)` becomes 1 once `n` is.
    """
    rest = [name for name in names_in(size) if name not in values]
    if not rest or len(rest) == len(names_in(size)):
        return False
    left = evaluate_size(size, {**values, **{name: variable(name, SCOPE) for name in rest}})
    zeros = dict.fromkeys(rest, 0)
    return bool(substituted(left, zeros) != evaluate_size(size, {**values, **zeros}))


def range_of_size(size: Dim, ranges: Mapping[str, intervals.Range]) -> intervals.Range:
    """The least and the most that a size can be. It need not grow with its variables."""
    found: intervals.Range = evaluate_size(size, ranges, _ON_RANGES)
    return found


@functools.lru_cache(maxsize=4096)
def _parsed(size: Dim | str) -> ast.expr:
    text = str(size)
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
            result = functions["sub"](functions["int"](0), value(operand))
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if 0 < power <= MAX_POWER:
            result = functools.reduce(functions["mul"], [value(base)] * power)
        case ast.BinOp(left, sign, right):
            result = functions[_SIGNS[type(sign)]](value(left), value(right))
        case ast.Call(ast.Name(name), [left, right], []) if name in _CALLED:
            result = functions[name](value(left), value(right))
        case _:
            raise SyntaxError
    if type(result) is int and abs(result) >= 2**63:
        raise ValueError("a size is too large")
    return result
