"""Nested lists, tuples and dicts of values, such as the states of a recurrent cell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def is_sequence(item: object) -> bool:
    return isinstance(item, (list, tuple, dict))


def flatten(nest: Any) -> list[Any]:
    """The leaves of nested lists, tuples and dicts. Those of a dict come in its own order."""
    if not is_sequence(nest):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest
    return [leaf for part in parts for leaf in flatten(part)]


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """`func` of the corresponding leaves of each structure, nested as the first one is."""
    first = structure[0]
    if not is_sequence(first):
        return func(*structure)
    if not all(is_sequence(other) and len(other) == len(first) for other in structure):
        raise ValueError("map_structure: the structures are not nested in the same way.")
    if isinstance(first, dict):
        pairs = [(key, map_structure(func, *[x[key] for x in structure])) for key in first]
        return type(first)(pairs)
    parts = [map_structure(func, *group) for group in zip(*structure)]
    return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
