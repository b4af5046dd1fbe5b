"""Why an error was raised, as data, for library code that has to tell one ValueError from another.

The error keeps its built-in class, which is what users catch and what a traceback shows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

C = TypeVar("C")
E = TypeVar("E", bound=BaseException)


@dataclass(frozen=True)
class LeafOverwritten:
    """An in-place op was applied to a leaf that needs a gradient."""


def caused_by(error: E, cause: object) -> E:
    vars(error)["_tracer_cause"] = cause
    return error


def cause_of(error: BaseException | None, kind: type[C]) -> C | None:
    """The cause of this kind that `error` has, or an error that it was raised in place of."""
    while error is not None:
        if isinstance(cause := vars(error).get("_tracer_cause"), kind):
            return cause
        error = error.__context__
    return None
