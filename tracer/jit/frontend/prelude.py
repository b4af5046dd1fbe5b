"""Built-ins that call back into traced code, written in Python so that they are traced too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in list(items):
        start = start + item
    return start


def prod(items: Any, /, *, start: Any = 1) -> Any:
    for item in list(items):
        start = start * item
    return start


def any_(items: Any, /) -> bool:
    found = False
    for item in items:
        found = found or (True if item else False)
        if is_surely(found, True):
            break
    return found


def all_(items: Any, /) -> bool:
    holds = True
    for item in items:
        holds = holds and (True if item else False)
        if is_surely(holds, False):
            break
    return holds


def is_surely(value: Any, answer: bool) -> bool:
    """Whether `value` is `answer` whatever the tensors hold. The interpreter supplies this."""
    raise NotImplementedError


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if item is wanted or item == wanted:
            return True
    return False


def extreme(largest: bool, args: Any, key: Any = None, **options: Any) -> Any:
    items = list(args[0] if len(args) == 1 else args)
    if not items:
        if "default" in options:
            return options["default"]
        raise ValueError("the sequence is empty")
    best = items[0]
    score = best if key is None else key(best)
    for item in items[1:]:
        value = item if key is None else key(item)
        if value > score if largest else value < score:
            best, score = item, value
    return best


def map_(function: Any, rows: Any) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


def filter_(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if item if function is None else function(item):
            yield item


def chain(groups: Any) -> Iterator[Any]:
    for group in groups:
        yield from group


def accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    started = initial is not None
    if started:
        yield initial
    for item in items:
        initial = item if not started else initial + item if func is None else func(initial, item)
        started = True
        yield initial


def reduce(function: Any, items: Any, *initial: Any) -> Any:
    rest = [*initial, *items]
    if not rest:
        raise TypeError("reduce() of empty iterable with no initial value")
    value = rest[0]
    for item in rest[1:]:
        value = function(value, item)
    return value


def not_equal(a: Any, b: Any) -> Any:
    cls: Any = type(a)
    equal = cls.__eq__(a, b)
    return equal if equal is NotImplemented else not equal


def call_partial(partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    return partial.func(*partial.args, *args, **{**partial.keywords, **kwargs})
