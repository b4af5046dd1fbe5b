"""Nested values, optional imports and generated names."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from tracer.compat import unique_name, version
from tracer.nn.nests import flatten, map_structure
from tracer.nn.nests import is_sequence as is_sequence

__all__ = [
    "deprecated",
    "flatten",
    "map_structure",
    "pack_sequence_as",
    "require_version",
    "try_import",
    "unique_name",
]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: these leaves, nested as `structure` is."""
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"The structure has {count} leaves, but {len(flat_sequence)} are given.")
    leaves: Iterator[Any] = iter(flat_sequence)
    return map_structure(lambda _: next(leaves), structure)


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """The module, or an ImportError with `err_msg` or with what to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = {"cv2": "opencv-python"}.get(module_name, module_name.partition(".")[0])
        advice = f"{module_name} cannot be imported. Install it: pip install {package}"
        raise ImportError(err_msg or advice) from error


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless `version.full_version` is within these bounds, such as "2.5" and "3.3.1"."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in f"{text}.0.0.0".split(".")[:4]]

    own = numbers(version.full_version)
    if own < numbers(min_version) or (max_version is not None and own > numbers(max_version)):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"This needs Paddle {wanted}; tracer follows {version.full_version}.")


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Mark a function as outdated. At `level` 1 a call warns, and at 2 it raises."""

    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        parts = [
            f"{function.__name__} is deprecated{since and f' since {since}'}.",
            update_to and f"Use {update_to}.",
            reason,
        ]
        message = " ".join(filter(None, parts))

        @functools.wraps(function)
        def outdated(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return outdated if level else function

    return mark
