"""Paddle's generated names, such as `linear_0.w_0`: a key, and how often it has been used."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator

from tracer.core.modes import require_python


class NameGenerator:
    """Counts the uses of each key."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

    def __call__(self, key: str) -> str:
        return f"{self._prefix}{key}_{next(self._counts[key])}"


_generator = NameGenerator()


def generate(key: str) -> str:
    """`key_0` the first time, then `key_1`, and so on."""
    require_python("a name is generated")
    return _generator(key)


def switch(new_generator: NameGenerator | None = None) -> NameGenerator:
    """Count from zero again, or go on with a generator that `switch` gave. Returns the old one."""
    global _generator
    require_python("the name generator is switched")
    old, _generator = _generator, new_generator or NameGenerator()
    return old


@contextlib.contextmanager
def guard(new_generator: str | NameGenerator | None = None) -> Iterator[None]:
    """Count from zero inside a `with` block. A string goes in front of every name."""
    old = switch(NameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(old)
