"""Writes through a selection: `x[i][j] = v`, `x[i].zero_()` and `x.detach().add_(y)` reach `x`.

A selection is a copy that remembers its parent, and where in the source it was made. A write whose
expression starts at that same place is passed on. Any other is to a selection that was kept, in a
variable say. That one stays a copy, with a warning, since in Paddle it would not. So does
what `reshape`, `transpose` and the like give, however it is written to.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tracer.core.dispatch import copy_of
from tracer.core.errors import is_library_file, user_frame, user_source
from tracer.core.modes import ModeScope, modes
from tracer.core.storage import Symbolic
from tracer.core.tensor import Tensor

Start = tuple[int | None, int | None]  # a line and a column
# In place of an index:
DETACHED = object()
REARRANGED = object()  # whether Paddle shares memory depends on strides, so a write only warns
_warned: set[object] = set()  # lines
REARRANGING: set[object] = set()  # functions

P = ParamSpec("P")
R = TypeVar("R")


class View:
    """A tensor was made as `parent[index]`, by the instruction at `place` in `code`.

    In a whole trace `code` is None, and `place` is where the expression starts. The parent is held
    weakly, so that a selection keeps no graph alive. `outer` is its own View, to remake it from.
    """

    __slots__ = ("code", "index", "outer", "parent", "place")

    def __init__(self, parent: Tensor, index: Any, code: CodeType | None, place: Any) -> None:
        # A `.data` or a cleared `.grad` has no graph, and has to be there to pass a write on.
        self.parent = weakref.ref(parent) if parent._on_write is None else lambda: parent
        self.index, self.code, self.place = index, code, place
        outer = parent._view
        chained = outer is not None and outer.code is code
        self.outer = outer if chained and (code is None or outer.place < place) else None

    def source(self) -> Tensor | None:
        """The parent, or None if nothing could see a write to it."""
        parent = self.parent()
        return parent if parent is not None or self.outer is None else self.outer.remade()

    def remade(self) -> Tensor | None:
        """The selection again, for one that is gone."""
        parent = self.source()
        if parent is None or not _is_basic(self.index):
            return None
        selection = copy_of(parent) if self.index is DETACHED else parent[self.index]
        selection._view = self
        return selection

    def up_to_date(self, selection: Tensor) -> Tensor:
        """What to write part of. In `x[i][j] += f()`, `f` may have changed the rest of `x[i]`."""
        fresh = self.remade() if self._is_being_written() else None
        return selection if fresh is None else fresh

    def write_back(self, written: Tensor, on_tape: bool) -> None:
        if self.warn_if_rearranged():
            return
        parent = self.source()
        if parent is None or not _is_basic(self.index):
            return
        if not self._is_being_written():
            _warn_once()
        elif self.index is DETACHED:
            parent.set_value(written)
        elif on_tape:
            parent[self.index] = written
        else:
            with ModeScope("grad", False):
                changed = copy_of(parent)
                changed[self.index] = written
            parent.set_value(changed)

    def warn_if_rearranged(self) -> bool:
        """Warn if the nearest tensor that could see a write is behind a reshape or the like."""
        view: View | None = self
        rearranged = False
        while view is not None and (view.index is REARRANGED or _is_basic(view.index)):
            rearranged = rearranged or view.index is REARRANGED
            if view.parent() is not None:
                if rearranged:
                    _warn_once()
                return rearranged
            view = view.outer
        return False

    def _is_being_written(self) -> bool:
        """Whether the expression that is writing starts with the one that made the selection."""
        if self.code is None:
            return modes.recorder is not None and modes.recorder.place == self.place
        frame = user_frame()
        if frame is None or frame.f_code is not self.code:
            return False
        starts = _starts(self.code)
        return starts[frame.f_lasti // 2] == starts[int(self.place) // 2]


def note(selection: Tensor, parent: Tensor, index: Any, caller: FrameType) -> Tensor:
    """`selection`, remembering its parent if the user's own code made it."""
    code = caller.f_code
    if type(selection) is Tensor and not is_library_file(code.co_filename):
        selection._view = View(parent, index, code, caller.f_lasti)
    return selection


def rearranging(function: Callable[P, R]) -> Callable[P, R]:
    """For a function whose result, in Paddle, shares the memory of its first argument."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result = function(*args, **kwargs)
        caller = sys._getframe(1)
        if not is_library_file(caller.f_code.co_filename):
            for part, parent in shared_parts(result, args):
                part._view = View(parent, REARRANGED, caller.f_code, caller.f_lasti)
        return result

    REARRANGING.add(call)
    return call


def shared_parts(result: object, args: Sequence[object]) -> list[tuple[Tensor, Tensor]]:
    """Each tensor that a `rearranging` function gave, with the one that it was made from."""
    parent = args[0] if args else None
    if not isinstance(parent, Tensor):
        return []
    parts = result if type(result) is list else [result]
    return [(x, parent) for x in parts if type(x) is Tensor and x is not parent]


@functools.lru_cache(maxsize=64)
def _starts(code: CodeType) -> list[Start]:
    """For each two bytes of `code`, where the expression that they belong to starts."""
    starts = [(line, column) for line, _, column, _ in code.co_positions()]
    # Python gives a method call the start of its name, if that is on a later line.
    moved: dict[Start, Start] = {}
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for before, instruction in itertools.pairwise(instructions):
        owner, start = starts[before.offset // 2], starts[instruction.offset // 2]
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and owner[0] != start[0]:
            moved[start] = moved.get(owner, owner)
    return [moved.get(start, start) for start in starts]


def _is_basic(index: Any) -> bool:
    """Whether Paddle gives a view for `index`. Arrays and masks give copies there too."""
    return index is DETACHED or all(
        entry is None
        or entry is ...
        or isinstance(entry, int | np.integer | slice | Symbolic)
        or (isinstance(entry, Tensor) and not entry.ndim)
        for entry in (index if isinstance(index, tuple) else (index,))
    )


def _warn_once() -> None:
    source = user_source()
    if source is not None and source not in _warned:
        _warned.add(source)
        message = (
            "This writes to a copy: the tensor that it was selected, reshaped or detached from "
            "stays as it is, though in Paddle it would change too. To change that one, write to "
            "it directly, as in x[i, j] = v; a Ragged never changes. To keep a copy with no "
            "warning, clone() it."
        )
        warnings.warn_explicit(message, UserWarning, *source)
