"""What steers dispatch: per-thread modes, process-wide settings, and marks for `to_static`."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, ParamSpec, TypeVar

import numpy as np

if TYPE_CHECKING:
    from tracer.core.recorder import Recorder

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Amp(NamedTuple):
    """Mixed precision: `low` and `full` name ops that override their registered class.

    Those in `uncast` have no class, so they follow their inputs.
    """

    dtype: np.dtype[Any]
    low: frozenset[str] = frozenset()
    full: frozenset[str] = frozenset()
    uncast: frozenset[str] = frozenset()


class _Modes(threading.local):
    first_recorder: ClassVar[Recorder | None] = None  # of a new thread; see `core.forking`

    def __init__(self) -> None:
        self.grad = True
        self.amp: Amp | None = None
        self.recorder: Recorder | None = self.first_recorder


class _Settings:
    def __init__(self) -> None:
        self.default_dtype = "float32"
        self.to_static = True
        self.check_numerics = False
        self.printing: dict[str, Any] = {}  # keywords for `np.array2string`
        self.state: tuple[Any, ...] = ()
        self._states: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self.change()

    def change(self, **values: Any) -> None:
        """Set fields. `state` is interned, so one pointer test guards them all."""
        for name, value in values.items():
            setattr(self, name, value)
        state = (self.default_dtype, self.to_static, self.check_numerics)
        self.state = self._states.setdefault(state, state)


modes = _Modes()
settings = _Settings()


def traceable(function: F) -> F:
    """Let `to_static` call this library function without looking inside.

    It must depend on its arguments alone and change nothing but tensors. `__traceable__ = True`
    in a module, or in the `__init__.py` of a package around it, marks all of its functions.
    """
    function._tracer_traceable = True  # type: ignore[attr-defined]
    return function


def interpreted(function: F) -> F:
    """Make `to_static` read this library function like user code, since it calls user code."""
    function._tracer_traceable = False  # type: ignore[attr-defined]
    return function


def interpreted_as(simpler: Callable[..., Any]) -> Callable[[F], F]:
    """Make `to_static` read `simpler` in place of this library function.

    The two may differ only in how they present an error, since a call that raises runs its Python.
    """

    def mark(function: F) -> F:
        function._tracer_interpreted_as = simpler  # type: ignore[attr-defined]
        return function

    return mark


def require_python(reason: str) -> None:
    """Called before an effect that a Program cannot replay: the caller's Python must run."""
    if modes.recorder is not None:
        modes.recorder.require_python(reason)


def swap_mode(name: str, value: Any) -> Any:
    """Set this thread's `grad` or `amp` mode and return the old one."""
    old = getattr(modes, name)
    setattr(modes, name, value)
    return old


class Exit:
    """An `__exit__` that runs only C. Ctrl-C can stop a Python function before its first line."""

    def __init__(self, method: Callable[..., None]) -> None:
        self.method = method

    def __get__(self, scope: ModeScope | None, owner: object = None) -> Any:
        if scope is None:
            return self.method
        restores = map(setattr, [modes], [scope._name], iter(scope._outer.pop, scope))
        # `format` is the built-in that ignores spare arguments. Its lookup takes the next restore.
        return functools.partial("{0[0]!s:.0}".format, collections.defaultdict(restores.__next__))


class ModeScope:
    """Sets one mode for a `with` block or for every call of a decorated function."""

    def __init__(self, name: str, value: Any) -> None:
        self._name = name
        self._value = value
        self._outer: list[Any] = []

    def _enter(self) -> None:
        self._outer.append(swap_mode(self._name, self._value))

    @interpreted
    @interpreted_as(interpreted(_enter))
    def __enter__(self) -> None:
        mode = vars(modes)
        self._outer.append(mode[self._name])
        mode[self._name] = self._value  # no call follows, so Ctrl-C comes before it or in the block

    @Exit
    @interpreted
    def __exit__(self, *exception: object) -> None:
        swap_mode(self._name, self._outer.pop())

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        name, value = self._name, self._value

        @interpreted
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            with ModeScope(name, value):
                return function(*args, **kwargs)

        return scoped


for _method in (ModeScope.__init__, ModeScope.__call__):
    interpreted(_method)


@interpreted
def no_grad(func: Any = None) -> Any:
    """Turn gradients off: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    scope = ModeScope("grad", False)
    return scope if func is None else scope(func)


@interpreted
def enable_grad(func: Any = None) -> Any:
    """Turn gradients back on inside `no_grad`, as a `with` block or a decorator."""
    scope = ModeScope("grad", True)
    return scope if func is None else scope(func)


class set_grad_enabled(ModeScope):
    """Turn gradients on or off from now on, or until the end of a `with` block."""

    @interpreted
    def __init__(self, mode: bool) -> None:
        super().__init__("grad", bool(mode))
        self._outer = [swap_mode("grad", self._value)]

    @interpreted
    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    @interpreted
    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether ops in this thread are being recorded for `backward`."""
    return modes.grad


def guarded_size(dim: Any) -> int:
    """A size from a type, for Python to compute with: if it is free, a stand-in for the int."""
    found: int = dim if type(dim) is int or modes.recorder is None else modes.recorder.size(dim)
    return found
