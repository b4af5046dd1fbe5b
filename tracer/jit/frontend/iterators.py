"""Iteration. Every iterator in a trace is a Cursor, since advancing one cannot be undone."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple

import jax
import numpy as np

from tracer.core.tensor import Tensor
from tracer.ir.sizes import is_free
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, calls, containers
from tracer.jit.frontend.state import Trace
from tracer.jit.kinds import UNBOUND, Marker, TraceOnly, is_trace_only
from tracer.jit.symbolic.branches import distribute
from tracer.jit.symbolic.numbers import DeviceNumber, integer_of, is_size, select
from tracer.jit.symbolic.templates import Choice
from tracer.tensor.indexing import row

ENDLESS = 2**31 - 1  # the length of `itertools.count()`
_BROKEN = Marker("an iterator that has raised, after which a built-in one could go on")


class Stopped(Exception, TraceOnly):
    """Carries the traced code's StopIteration, which Python would not let out of a generator."""


def carried(error: Exception) -> Exception:
    return Stopped(error) if isinstance(error, StopIteration) else error


def uncarried(error: Exception) -> Exception:
    found: Exception = error.args[0] if isinstance(error, Stopped) else error
    return found


class Rows(NamedTuple):
    """A sequence by position: `item(i, rows)` makes item i from row i of each of `tensors`."""

    length: Any
    tensors: list[Tensor]
    item: Callable[[Any, Iterator[Tensor]], Any]


class Cursor(TraceOnly):
    """An iterator in a trace. It is `pure` if advancing it runs no traced code.

    Until it is first advanced, `rows` may describe its items by position, which a scan needs.
    """

    def __init__(
        self,
        trace: Trace,
        items: Iterable[Any],
        sources: Sequence[Cursor] = (),
        rows: Rows | None = None,
    ) -> None:
        self.trace = trace
        self.items = iter(items)
        self.created: int = min([trace.speculation.clock, *[source.created for source in sources]])
        self.pure: bool = all(source.pure for source in sources)
        self.rows = rows
        self.consumer: object = None  # if set, where this stands is not known to anyone else
        trace.fresh(self)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> object:
        self._will_advance()
        try:
            return next(self.items)
        except StopIteration:
            raise
        except Exception:
            self.consumer = _BROKEN
            raise

    def _will_advance(self) -> None:
        self.rows, region = None, self.trace.speculation.regions[-1]
        if self.consumer is _BROKEN:
            raise Unsupported("an iterator is used again after it has raised")
        if self.consumer is not None and self.consumer is not region.consumer:
            raise Unsupported("a tensor decides how far an iterator is consumed", "Use a list.")
        if self.created < region.started:
            if region.consumer is None:
                raise Unsupported("an iterator is advanced under a tensor condition")
            self.consumer = region.consumer


class Generator(Cursor):
    """A traced generator. One that is dropped half way must have no cleanup left to run.

    It `is_real` if the user's code would see a generator too, and not a `map` or the like.
    """

    def __init__(
        self, trace: Trace, steps: Any, has_cleanup: bool = False, is_real: bool = False
    ) -> None:
        super().__init__(trace, steps)
        self.is_real = is_real
        self.pure = False
        self.steps = steps
        self.returned: Any = None
        self.needs_cleanup = has_cleanup

    def __next__(self) -> object:
        return self.resume(self.steps.send, None)

    def resume(self, method: Any, argument: Any) -> object:
        self._will_advance()
        trace, source = self.trace, self.trace.graph.source
        trace.generators.discard(self)
        try:
            with trace.running(None):
                item = method(argument)
        except StopIteration as end:
            self.returned = end.value
            raise
        except Stopped as stopped:
            raise RuntimeError("generator raised StopIteration") from stopped.args[0]
        except Exception:
            self.consumer = self.consumer if self.is_real else _BROKEN
            raise
        finally:
            trace.graph.source = source
        if self.needs_cleanup:
            trace.generators.add(self)
        return item


GENERATOR_METHODS = {
    name: getattr(GeneratorType, name) for name in ("send", "throw", "close", "__next__")
}


def resume(trace: Trace, generator: Generator, method: str, argument: Any = None) -> object:
    """`generator.send(argument)` or `generator.throw(argument)`."""
    try:
        return generator.resume(getattr(generator.steps, method), argument)
    except StopIteration as end:
        raise Stopped(end) from None


def close(trace: Trace, generator: Generator) -> None:
    if generator in trace.generators:
        raise Unsupported("a generator is closed inside a `try` or `with`")
    generator.steps.close()


def range_of(trace: Trace, *bounds: object) -> range | DynamicRange:
    known = [_if_known(trace, x) if isinstance(x, Tensor) else x for x in bounds]
    if any(isinstance(x, Tensor | DeviceNumber) or is_size(x) for x in known):
        return DynamicRange(*known)
    return range(*containers.plain(trace, known))


def _if_known(trace: Trace, bound: Tensor) -> object:
    """The integer in a tensor that depends on no input, as `shape(x)[0]` does not."""
    if bound._type.inexact or bound._type.size != 1:
        return bound
    try:
        return trace.graph.sizes_in(bound).item()
    except Unsupported:
        return bound


class DynamicRange(TraceOnly):
    """A `range` whose bounds a tensor decides."""

    def __init__(self, *bounds: Any) -> None:
        numbers: list[Any] = [integer_of(x) if isinstance(x, Tensor) else x for x in bounds]
        self.start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        self.step = step.__index__()
        if self.step == 0:
            raise ValueError("range() arg 3 must not be zero")
        length = stop if type(self.start) is int and self.start == 0 else stop - self.start
        self.length = self._as_length(
            length if self.step == 1 else -(-length // self.step), len(bounds) == 1
        )

    @staticmethod
    def _as_length(length: Any, from_zero: bool) -> Any:
        """An int, a symbolic size for a scan, or a DeviceNumber for a `while`."""
        if type(length) is int:
            return length
        if is_size(length) and from_zero and (length >= 0) is True:
            return length.size
        number = DeviceNumber(select(True, length, 0))
        number.ceiling = jax.core.max_dim(length.size, 0) if is_size(length) else None
        return number


def _counting(start: Any, step: int, length: object) -> Rows:
    def item(position: Any, rows: Iterator[Tensor]) -> Any:
        scaled = position if step == 1 else position * step
        return scaled if type(start) is int and start == 0 else scaled + start

    return Rows(length, [], item)


def count(trace: Trace, start: object, step: object) -> Cursor:
    rows = _counting(start, step, ENDLESS) if type(start) is type(step) is int else None
    return Cursor(trace, itertools.count(*containers.plain(trace, (start, step))), rows=rows)


def _only_by_position() -> Iterator[object]:
    raise Unsupported(
        "Python needs the items of a sequence whose length is not fixed",
        "Use it directly in a `for` statement.",
    )
    yield


def iterate(trace: Trace, item: Any) -> Cursor:
    """`iter(item)`."""
    kind = type(item)
    if isinstance(item, Cursor):
        return item
    if kind is range:
        return Cursor(trace, item, rows=_counting(item.start, item.step, len(item)))
    if kind is DynamicRange:
        return Cursor(
            trace, _only_by_position(), rows=_counting(item.start, item.step, item.length)
        )
    if isinstance(item, Tensor) and item.ndim:
        length = item._type.shape[0]
        rows = Rows(length, [item], lambda position, rows: next(rows))
        if is_free(length):
            return Cursor(trace, _only_by_position(), rows=rows)
        return Cursor(trace, (row(item, i) for i in range(length)), rows=rows)
    if kind is np.ndarray:
        return Cursor(trace, containers.view(trace, item))
    is_plain = kind in containers.VIEWS or attributes.is_inert(
        trace, item, "__iter__", "__getitem__"
    )
    if is_plain or containers.is_builtin(trace, item, "__iter__"):
        return Cursor(trace, containers.walked(trace, item))
    if (method := attributes.special(trace, item, "__iter__")) is not UNBOUND:
        found = calls.call(trace, method, [], {})
        return found if isinstance(found, Cursor) else Generator(trace, _advancing(trace, found))
    if attributes.special(trace, item, "__getitem__") is not UNBOUND:
        return Generator(trace, _indexing(trace, item))
    raise TypeError(f"{kind.__name__!r} object is not iterable")


def iterator_of(trace: Trace, item: object) -> object:
    """`iter(item)` as traced code sees it, which may be an object with a `__next__` method."""
    own = None if is_trace_only(item) else attributes.class_attribute(trace, type(item), "__iter__")
    if type(own) is not FunctionType or isinstance(item, Tensor):
        return iterate(trace, item)
    found = calls.call(trace, own, [item], {})
    if not isinstance(found, Cursor) and attributes.special(trace, found, "__next__") is UNBOUND:
        raise TypeError(f"iter() returned non-iterator of type {type(found).__name__!r}")
    return found


def _advancing(trace: Trace, iterator: object) -> Iterator[object]:
    while True:
        try:
            yield advance(trace, iterator)
        except Stopped:
            return


def _indexing(trace: Trace, sequence: object) -> Iterator[object]:
    for position in itertools.count():
        try:
            yield containers.get_item(trace, sequence, position)
        except IndexError:
            return


def advance(trace: Trace, iterator: object, default: object = UNBOUND) -> object:
    """`next(iterator, default)`."""
    try:
        if isinstance(iterator, Cursor):
            return next(iterator)
        return calls.call(trace, attributes.get_attribute(trace, iterator, "__next__"), [], {})
    except (StopIteration, Stopped) as end:
        if default is UNBOUND:
            raise carried(end) from None
        return default


def each(trace: Trace, item: Any, in_order: bool = True) -> Iterable[Any]:
    """The items one at a time, for code that acts on each before it asks for the next.

    Without `in_order`, the caller does the same whatever the order of integers or texts.
    """
    if not in_order and type(item) in (set, frozenset):
        members = containers.view(trace, item)
        if set(map(type, members)) in ({int}, {str}):
            return list(members)
    return listed(trace, item) if type(item) in (Choice, tuple) else iterate(trace, item)


def listed(trace: Trace, item: object) -> list[Any]:
    if type(item) is Choice:
        found = distribute(trace.graph, item, lambda option: tuple(listed(trace, option)))
        if type(found) is not tuple:
            raise Unsupported("the length of a sequence depends on a tensor's value")
        return list(found)
    return list(item) if type(item) is tuple else list(iterate(trace, item))


def unpacked(trace: Trace, value: object, count: int, starred: list[bool]) -> list[object]:
    """The items for `count` assignment targets."""
    items = list(itertools.islice(each(trace, value), None if True in starred else count + 1))
    if True in starred and len(items) >= count - 1:
        at = starred.index(True)
        end = len(items) - (count - 1 - at)
        return [*items[:at], trace.fresh(items[at:end]), *items[end:]]
    if len(items) != count:
        raise ValueError(f"there are too many or too few values to unpack into {count}")
    return items


def zipped(trace: Trace, *iterables: object, strict: bool = False) -> Cursor:
    cursors = [iterate(trace, iterable) for iterable in iterables]
    parts = [cursor.rows for cursor in cursors if cursor.rows is not None]
    rows = None
    if 0 < len(parts) == len(cursors) and all(_same_length(x, parts[0]) for x in parts):
        tensors = [tensor for part in parts for tensor in part.tensors]
        rows = Rows(parts[0].length, tensors, lambda i, it: tuple([x.item(i, it) for x in parts]))
    return Cursor(trace, zip(*cursors, strict=containers.plain(trace, strict)), cursors, rows)


def _same_length(a: Rows, b: Rows) -> bool:
    if DeviceNumber in (type(a.length), type(b.length)):
        return a.length is b.length
    return bool(a.length == b.length)


def enumerated(trace: Trace, iterable: object, start: Any = 0) -> Cursor:
    cursor = iterate(trace, iterable)
    if start.__class__ is not int:
        start = operator.index(containers.plain(trace, start))
    inner, rows = cursor.rows, None
    if inner is not None:
        index = _counting(start, 1, inner.length).item
        rows = Rows(inner.length, inner.tensors, lambda i, it: (index(i, it), inner.item(i, it)))
    return Cursor(trace, ((start + i, x) for i, x in enumerate(cursor)), [cursor], rows)


def reversed_(trace: Trace, item: object) -> object:
    if type(item) is range:
        return iterate(trace, item[::-1])
    if type(item) is DynamicRange:
        final = item.start + (item.length - 1) * item.step
        return Cursor(trace, _only_by_position(), rows=_counting(final, -item.step, item.length))
    if isinstance(item, Tensor):
        backwards = iterate(trace, range(len(item))[::-1])
        last = len(item) - 1
        rows = Rows(len(item), [], lambda position, _: row(item, last - position))
        return Cursor(trace, (row(item, position) for position in backwards), rows=rows)
    if type(item) in (*containers.VIEWS, str) or containers.is_builtin(trace, item, "__reversed__"):
        return Cursor(trace, reversed(containers.view(trace, item)))
    if (method := attributes.special(trace, item, "__reversed__")) is not UNBOUND:
        return calls.call(trace, method, [], {})
    positions = range(containers.length(trace, item).__index__())[::-1]
    return Generator(trace, (containers.get_item(trace, item, i) for i in positions))


def combinator(function: Callable[..., Any], leading: int | None) -> Callable[..., object]:
    """An `itertools` function whose `leading` arguments are iterables, and the rest plain."""

    def apply(trace: Trace, *args: Any, **kwargs: Any) -> Cursor:
        cursors = [iterate(trace, arg) for arg in args[:leading]]
        passed = list(args[:1]) if function is itertools.repeat else cursors  # as they are
        filler = {"fillvalue": kwargs.pop("fillvalue")} if "fillvalue" in kwargs else {}
        rest, named = containers.plain(trace, (args[len(passed) :], kwargs))
        return Cursor(trace, function(*passed, *rest, **named, **filler), cursors)

    return apply
