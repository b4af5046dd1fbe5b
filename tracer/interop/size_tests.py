"""Makes `==` on a symbolic size as careful as `<`, in a JAX function that is exported.

JAX answers False where two sizes merely may differ, so `if x.shape[0] == 7` would take one side for
every size. It offers no hook there, so Python's profile hook watches for the comparison.
"""

from __future__ import annotations

import contextlib
import cProfile
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jax.errors import InconclusiveDimensionOperation

from tracer.sizes import is_free

_KNOW_OF_SYMBOLS = ("jax", "jaxlib", "tracer", "tracer_ops")


@contextlib.contextmanager
def decided_equality() -> Iterator[None]:
    """Within this, `==` and `!=` raise if the answer depends on the value of a size."""
    previous: Any = sys.getprofile()
    sys.setprofile(_watch)
    try:
        yield
    finally:
        if isinstance(previous, cProfile.Profile):
            previous.enable()
        else:
            sys.setprofile(previous)


def _watch(frame: FrameType, event: str, result: object) -> None:
    code = frame.f_code
    if event != "return" or code.co_name != "__eq__" or result is not False:
        return
    operands = [frame.f_locals.get(name) for name in code.co_varnames[:2]]
    if len(operands) == 2 and is_free(operands[0]) and _is_asked_by_user(frame):
        _require_different(*operands)


def _is_asked_by_user(frame: FrameType) -> bool:
    caller = frame.f_back
    if caller is not None and caller.f_code.co_name == "__ne__":
        caller = caller.f_back
    module = "" if caller is None else caller.f_globals.get("__name__", "")
    return module.partition(".")[0] not in _KNOW_OF_SYMBOLS


def _require_different(size: Any, other: Any) -> None:
    """A free size is at least 2. For the rest, `>` raises the error that leads to a guard."""
    if is_free(other) or (isinstance(other, int) and other > 1):
        if not (size > other or size < other):
            raise InconclusiveDimensionOperation(f"The function tests whether {size} is {other}.")
