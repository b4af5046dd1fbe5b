"""Tensors that share their elements, though XLA's arrays cannot.

A view holds its base and the steps from it. A write goes back through the inverses of the steps,
and replaces the base's value. A view whose base has changed derives itself again when it is next
read. So whatever writes to a base, a compiled step included, need know nothing of its views.

A view that `tracks` its base shares its place on the tape too. One that does not, as `detach`
gives, is the base of the views that are made from it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tracer.core.dispatch import copy_of
from tracer.core.modes import ModeScope, modes
from tracer.core.storage import INDIRECT
from tracer.core.strides import Strides, contiguous, is_dense
from tracer.core.tensor import Tensor, assign_all, wrap
from tracer.ir.types import Shape


class Kind(NamedTuple):
    """One way to make a view. Each function takes the arguments of a Step after those named.

    take(x): the view's value.
    put(x, value): `x`, with `value` in place of what `take` gives.
    strides(shape, strides, view's shape): the view's. With `may_copy`, None where Paddle copies.
    """

    take: Callable[..., Tensor]
    put: Callable[..., Tensor]
    strides: Callable[..., Strides | None]
    may_copy: bool = False


class Step:
    """The last step of a path from a base. It leads to a tensor of this `shape`."""

    __slots__ = ("args", "kind", "previous", "shape", "strides")

    def __init__(self, previous: Step | None, kind: Kind, args: tuple[Any, ...], shape: Shape):
        self.previous, self.kind, self.args, self.shape = previous, kind, args, shape
        self.strides: Strides | None = None  # until they are needed


class Memory:
    """What the views of one base hold. The base holds it weakly, to leave it in `move_out`."""

    __slots__ = ("__weakref__", "base")

    def __init__(self, base: Tensor) -> None:
        self.base = base


class View:
    """How a tensor follows from its base. `seen` is the base's state when it last did."""

    __slots__ = ("last", "memory", "seen", "tracks")

    def __init__(self, base: Tensor, last: Step | None, tracks: bool) -> None:
        memory = base._memory and base._memory()
        if memory is None:
            memory = Memory(base)
            base._memory = weakref.ref(memory)
        self.memory: Memory = memory
        self.last, self.tracks = last, tracks
        self.seen = _state_of(base)

    @property
    def steps(self) -> list[Step]:
        return _path_to(self.last)

    def refresh(self, tensor: Tensor) -> None:
        """Bring `tensor`, whose view this is, up to date with the base."""
        base = self.memory.base
        if base._view is not None:
            base._view.refresh(base)
        (data, version, edge), now = self.seen, _state_of(base)
        has_moved = self.tracks and now[2] is not edge
        if not has_moved and version == now[1] and (data is now[0] or _became(data, now[0])):
            return
        with ModeScope("grad", has_moved):
            value = self._values(base)[-1]
        if modes.recorder is not None:
            modes.recorder.will_refresh(tensor, value)
        tensor._data, tensor._bounds = value._snapshot(), value._bounds
        if has_moved:
            tensor._edge, tensor._stop = value._edge, value._stop
        self.seen = now

    def write(self, tensor: Tensor, value: Tensor, on_tape: bool) -> None:
        """Give `tensor` the numbers of `value`. If that raises, nothing has changed."""
        base = self.memory.base
        root_of(base)._require_writable()
        with ModeScope("grad", on_tape and self.tracks):
            whole, steps = value, self.steps
            for step, parent in zip(steps[::-1], self._values(base, len(steps) - 1)[::-1]):
                whole = shaped_like(parent, step.kind.put(parent, whole, *step.args))
            if modes.grad:
                base._become(whole)
            else:
                assign_all([base], [whole if steps else copy_of(value)])
        if not self.tracks and on_tape and not value._stop:
            if modes.recorder is not None:
                modes.recorder.will_change(tensor, "_edge")
            tensor._data, tensor._bounds = value._data, value._bounds
            tensor._edge, tensor._stop = value._edge, False
            self.seen = _state_of(base._refresh())

    def untracked(self, tensor: Tensor) -> View:
        """The view for `tensor` once it has a place of its own on the tape."""
        self.refresh(tensor)
        return _detached(self.memory.base, self.last) if self.tracks else self

    def _values(self, base: Tensor, count: int | None = None) -> list[Tensor]:
        """The base, and what each of the first `count` steps gives."""
        steps = self.steps
        values = [base if steps else copy_of(base)]
        for step in steps[:count]:
            values.append(step.kind.take(values[-1], *step.args))
        return values


def _state_of(base: Tensor) -> tuple[Any, int, object]:
    data = base._data
    return data, data.version if type(data) in INDIRECT else 0, base._edge


def _became(old: Any, new: Any) -> bool:
    """Whether `new` is the same numbers, only moved to the device."""
    return type(old) in INDIRECT and old.device_array() is new


def note(result: Tensor, parent: object, kind: Kind, *args: Any) -> Tensor:
    """`result`, which is `kind.take(parent, *args)`, made a view of `parent` if Paddle's is one."""
    if type(result) is Tensor and isinstance(parent, Tensor):
        tracks = modes.grad or parent._stop
        link(result, parent, [(kind, args, result._type.shape)], tracks)
    return result


def link(
    tensor: Tensor,
    parent: Tensor,
    path: Iterable[tuple[Kind, tuple[Any, ...], Shape]],
    tracks: bool,
) -> None:
    """Make `tensor`, which has the numbers that `path` leads to from `parent`, a view of it."""
    if 0 in tensor._type.shape:
        return
    view = parent._view
    base, last = (view.memory.base, view.last) if view and view.tracks else (parent, None)
    for kind, args, shape in path:
        step = Step(last, kind, args, shape)
        if kind.may_copy and _strides(base, step) is None:
            return
        last = step
    tensor._view = View(base, last, True) if tracks else _detached(base, last)


def _detached(base: Tensor, last: Step | None) -> View:
    """A view that leads past every tensor with a graph, so that it keeps no graph alive."""
    while (outer := base._view) is not None:
        steps, base, last = _path_to(last), outer.memory.base, outer.last
        for step in steps:
            last = Step(last, step.kind, step.args, step.shape)
    if base._edge is not None and not (modes.recorder is not None and modes.recorder.whole):
        root = wrap(base._snapshot(), base._type)
        root._bounds, root._read_only = base._bounds, base._read_only
        base._view, base = View(root, None, False), root
    return View(base, last, False)


def _path_to(step: Step | None) -> list[Step]:
    found = []
    while step is not None:
        found.append(step)
        step = step.previous
    return found[::-1]


def _strides(base: Tensor, last: Step | None) -> Strides | None:
    """The strides that Paddle would have after `last`, or None if that step copies."""
    pending = []
    while last is not None and last.strides is None:
        pending.append(last)
        last = last.previous
    shape, strides = (
        (base._type.shape, strides_of(base)) if last is None else (last.shape, last.strides)
    )
    for step in reversed(pending):
        strides = step.strides = step.kind.strides(shape, strides, step.shape, *step.args)
        shape = step.shape
    return strides


def strides_of(x: Tensor) -> Strides | None:
    if x._view is not None:
        return _strides(x._view.memory.base, x._view.last)
    if modes.recorder is not None:
        modes.recorder.takes_as_contiguous(x)
    return contiguous(x._type.shape)


def is_contiguous(x: Tensor) -> bool:
    """Whether Paddle would hold the elements in order, with no gaps."""
    if modes.recorder is not None and not modes.recorder.is_contiguous(root_of(x)):
        return False
    strides = strides_of(x)
    return strides is None or is_dense(x._type.shape, strides)


def root_of(x: Tensor) -> Tensor:
    """The tensor that holds the elements of `x`, which may be `x` itself."""
    while x._view is not None:
        x = x._view.memory.base
    return x


def is_shared(x: Tensor) -> bool:
    """Whether `x` is a view, or has one."""
    return x._view is not None or (x._memory is not None and x._memory() is not None)


def are_apart(some: Sequence[Tensor], roots: Sequence[Tensor]) -> bool:
    """Whether none of `some` has its elements in one of `roots`."""
    return set(map(root_of, some)).isdisjoint(roots)


def is_alone(x: Tensor, *others: Tensor) -> bool:
    """Whether `x` shares memory with none of `others`."""
    return are_apart(others, [root_of(x)])


def is_writable(x: Tensor, on_tape: bool) -> bool:
    """Whether a write to the view `x` would get through to its base."""
    base = x._view.memory.base if x._view is not None and x._view.tracks else x
    is_leaf = not base._stop and base._edge is None
    return root_of(x)._read_only is None and not (on_tape and is_leaf)


def shaped_like(x: Tensor, result: Tensor) -> Tensor:
    """`result`, which has the sizes of `x`, with its free ones written as they are for `x`."""
    return result if modes.recorder is None else modes.recorder.shaped_like(x, result)


def write_back(x: Tensor, value: Tensor, on_tape: bool) -> None:
    """Give the view `x` the value that a compiled function left in its stand-in."""
    if x._view is not None:
        x._view.write(x, value, on_tape)


def move_out(x: Tensor) -> None:
    """Before `x` gets other memory: the tensors that it shares the old one with keep that."""
    if modes.recorder is not None:
        modes.recorder.will_move_out(x)
    x._refresh()
    if x._memory is not None and (memory := x._memory()) is not None:
        heir = wrap(x._snapshot(), x._type)
        heir._edge, heir._stop, heir._bounds = x._edge, x._stop, x._bounds
        heir._view, heir._memory, heir._read_only = x._view, x._memory, x._read_only
        memory.base, x._memory = heir, None
    x._view = None
    vars(x).pop("_read_only", None)


def read_only(x: Tensor, reason: str) -> Tensor:
    """`x`, which from now on answers a write with this error message."""
    if type(x) is Tensor:
        x._read_only = reason
    return x
