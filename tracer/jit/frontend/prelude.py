"""Built-ins that call back into traced code, written in Python so that they are traced too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def prod(items: Any, /, *, start: Any = 1) -> Any:
    rest = iter(items)  # having a name, it is taken item by item rather than as a scan
    for item in rest:
        start = start * item
    return start


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if item is wanted or item == wanted:
            return True
    return False


def extreme(largest: bool, items: Any, /, key: Any = None, **options: Any) -> Any:
    best = score = None
    started = False
    rest = iter(items)
    for item in rest:
        value = item if key is None else key(item)
        if not started or (value > score if largest else value < score):
            best, score = item, value
        started = True
    if not started and "default" not in options:
        raise ValueError("the sequence is empty")
    return best if started else options["default"]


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


def accumulate(items: Any, /, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    started = initial is not None
    if started:
        yield initial
    for item in items:
        initial = item if not started else initial + item if func is None else func(initial, item)
        started = True
        yield initial


def reduce(function: Any, items: Any, /, *initial: Any) -> Any:
    (value,) = initial or [None]
    started = len(initial) > 0
    rest = iter(items)
    for item in rest:
        value = function(value, item) if started else item
        started = True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return value


def itemgetter(item: Any, *keys: Any) -> Any:
    found = [item[key] for key in keys]
    return found[0] if len(keys) == 1 else tuple(found)


def attrgetter(item: Any, *paths: str) -> Any:
    found = [reduce(getattr, path.split("."), item) for path in paths]
    return found[0] if len(paths) == 1 else tuple(found)


def methodcaller(item: Any, name: str, *args: Any) -> Any:
    return getattr(item, name)(*args)


def not_equal(a: Any, b: Any) -> Any:
    cls: Any = type(a)
    equal = cls.__eq__(a, b)
    return equal if equal is NotImplemented else not equal


def call_partial(partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    return partial.func(*partial.args, *args, **{**partial.keywords, **kwargs})
