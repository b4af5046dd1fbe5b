"""`to_static`, and the function that it returns."""

from __future__ import annotations

import copy
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, TypeVar, overload

from tracer.core.errors import user_source
from tracer.core.modes import modes, require_python, settings
from tracer.core.tensor import Tensor
from tracer.jit.capture import Capture, capture
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.guards import DEFER, MISS, Fact
from tracer.jit.history import Explanation, History, difference
from tracer.jit.interpreter import attributes, calls, library
from tracer.jit.ipython import let_autoreload_update
from tracer.jit.trace import Lessons
from tracer.nn.layer import Layer
from tracer.runtime.deferred import run_deferred
from tracer.runtime.program import Program

MAX_ENTRIES = 64  # traces kept for each function; the least recently used goes first
WARN_AFTER = 12  # traces
PATIENCE = 16  # traces that gave nothing new, after which only one miss in RETRY_EVERY is traced
RETRY_EVERY = 64
L = TypeVar("L", bound=Layer)
F = TypeVar("F", bound=Callable[..., Any])


class _Entry(NamedTuple):
    call: Any
    facts: dict[str, Fact]
    program: Program | None


def _missed(function: Any, args: Any, kwargs: Any) -> Any:
    return MISS


class _Cache:
    """The traces of one function. Bound methods share that of the function in their class."""

    __slots__ = ("__dict__", "recent")

    def __init__(self, name: str, full_graph: bool, donate: bool) -> None:
        self.name, self.full_graph, self.donate = name, full_graph, donate
        self.recent: Any = _missed
        self.entries: list[_Entry] = []
        self.lessons = Lessons()
        self.history = History()
        self.lock = threading.RLock()
        self.traces = self.wasted = self.skipped = 0
        self.last_traced: list[Any] | None = None  # the arguments' types, for `jit.save`

    def call(self, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """The rest of a call for which the most recent trace gave MISS or DEFER."""
        if modes.recorder is not None or not settings.to_static or settings.check_numerics:
            return function(*args, **kwargs)
        if result is MISS:
            result = self._search(function, args, kwargs)
        elif self.entries[0].program is not None:
            self._note_rerun()
        if result is not MISS and result is not DEFER:
            return result
        return run_deferred(function, args, kwargs, self._note_break)

    def _note_break(self, source: Any) -> None:
        self.history.add("break", "Python needed the value of a tensor", source)

    def _note_rerun(self) -> None:
        self.history.add("rerun", "a check on a tensor's value failed", user_source())

    def _search(self, function: Any, args: Any, kwargs: Any) -> Any:
        entries = self.entries
        for whole in (True, False):  # guards that end in DEFER are partial, so they go last
            for entry in entries:
                if (entry.program is not None) is whole:
                    if (result := entry.call(function, args, kwargs)) is not MISS:
                        self._promote(entry)
                        if whole and result is DEFER:
                            self._note_rerun()
                        return result
        with self.lock:
            if self.entries is not entries:  # another thread has traced meanwhile
                found = None
            else:
                found = self._trace(function, args, kwargs)
        return (
            self._search(function, args, kwargs) if found is None else found(function, args, kwargs)
        )

    def _promote(self, entry: _Entry) -> None:
        entries = [entry, *[other for other in self.entries if other is not entry]]
        if entry.program is not None or all(other.program is None for other in entries):
            self.entries, self.recent = entries[:MAX_ENTRIES], entry.call
        elif not any(other is entry for other in self.entries):
            self.entries = [*self.entries[: MAX_ENTRIES - 1], entry]

    def _trace(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self.wasted >= PATIENCE and not self.full_graph:
            self.skipped += 1
            if self.skipped % RETRY_EVERY:
                self.history.add("defer", "what the function reads keeps changing", None)
                return _missed
        found = capture(function, args, kwargs, self.lessons, self.full_graph)
        if found.error is not None:
            return self._raising(found)
        tensors = not kwargs and all(isinstance(x, Tensor) for x in args)
        self.last_traced = [x._type for x in args] if tensors else None
        program = found.plan and found.plan.program
        self._note_trace(found, program)
        if found.problem is not None and self.full_graph:
            raise capture_error(self.name, found.problem, can_defer=True)
        call = (
            found.plan.compile(self.donate)
            if found.plan
            else found.guards.compile(["return DEFER"])
        )
        self._promote(_Entry(call, found.guards.facts, program))
        return call

    def _raising(self, found: Capture) -> Any:
        """The function raises for these arguments. Let it do so itself, from the user's own line."""

        def run(function: Any, args: Any, kwargs: Any) -> Any:
            result = run_deferred(function, args, kwargs, self._note_break)
            problem = Unsupported(f"tracing it raised {found.error!r}, though running it did not")
            self.history.add("defer", problem.reason, problem.source)
            if self.full_graph:
                raise capture_error(self.name, problem, can_defer=True) from found.error
            self._promote(_Entry(found.guards.compile(["return DEFER"]), found.guards.facts, None))
            return result

        return run

    def _note_trace(self, found: Capture, program: Program | None) -> None:
        facts = found.guards.facts
        cause, source = "the first call", facts["gradient mode"].source
        if self.entries:
            cause, source = difference([entry.facts for entry in self.entries], facts)
        self.history.add("recompile" if self.entries else "trace", cause, source)
        if found.problem is not None:
            self.history.add("defer", found.problem.reason, found.problem.source)
        self.traces += 1
        self.wasted += any(entry.program == program for entry in self.entries)
        if self.traces == WARN_AFTER:
            warnings.warn(
                f"{self.name} has been traced {WARN_AFTER} times and keeps recompiling; this time "
                f"{cause}{f' at {source}' if source else ''}. Its explain() lists every cause.",
                stacklevel=6,
            )


class StaticFunction:
    """A function that runs as compiled Programs. It behaves as the original does, on every call."""

    __slots__ = ("__dict__", "__weakref__", "_cache", "_function")

    def __init__(self, function: Any, input_spec: Any, full_graph: bool, donate: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__qualname__", type(function).__name__)
        self._function = function
        self._cache = _Cache(name.rpartition("<locals>.")[2], full_graph, donate)
        self._input_spec = input_spec

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._cache.recent(self._function, args, kwargs)
        if result is MISS or result is DEFER:
            return self._cache.call(self._function, args, kwargs, result)
        return result

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        if instance is None or type(self._function) is MethodType:
            return self
        bound = object.__new__(StaticFunction)
        bound._function, bound._cache = MethodType(self._function, instance), self._cache
        bound.__dict__ = self.__dict__
        return bound

    @property
    def __signature__(self) -> Any:
        return inspect.signature(self._function)

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        made = copy.copy(self)
        made._function = copy.deepcopy(self._function, memo)
        made.__wrapped__ = made._function  # type: ignore[attr-defined]
        return made

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The Program for these arguments. Nothing is run, and no weight or other state changes."""
        cache = self._cache
        with cache.lock:
            found = capture(self._function, args, kwargs, copy.deepcopy(cache.lessons), insist=True)
        return planned(cache.name, found).program

    def explain(self) -> Explanation:
        """Each trace, recompile and break so far, with its cause and the user's file and line."""
        return Explanation(self._cache.name, list(self._cache.history))

    def __repr__(self) -> str:
        return f"<to_static {self._cache.name}>"


def planned(name: str, found: Capture) -> Any:
    """The plan of a capture that has to be whole."""
    if isinstance(found.error, Exception):
        raise found.error
    if found.plan is None:
        problem = found.problem or Unsupported(str(found.error).rstrip("."))
        raise capture_error(name, problem, can_defer=False)
    return found.plan


def _call_nested(trace: Any, static: StaticFunction, *args: Any, **kwargs: Any) -> Any:
    function = attributes.get_attribute(trace, static, "_function")
    return calls.call(trace, function, list(args), kwargs)


def _bind_nested(trace: Any, static: StaticFunction, instance: Any, owner: Any = None) -> Any:
    function = attributes.get_attribute(trace, static, "_function")
    return (
        function
        if instance is None or type(function) is MethodType
        else MethodType(function, instance)
    )


library.HANDLERS[id(StaticFunction.__call__)] = _call_nested
library.HANDLERS[id(StaticFunction.__get__)] = _bind_nested
let_autoreload_update(StaticFunction)


class _Forward:
    """Calls the `forward` that a layer's class has now, which may not be the one it had."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.__qualname__ = type(layer).__name__

    @property
    def __wrapped__(self) -> Any:
        return type(self.layer).forward.__get__(self.layer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.layer).forward(self.layer, *args, **kwargs)


@overload
def to_static(
    function: L,
    input_spec: Sequence[Any] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
) -> L: ...
@overload
def to_static(
    function: Callable[..., Any],
    input_spec: Sequence[Any] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
) -> StaticFunction: ...
@overload
def to_static(
    function: None = ...,
    input_spec: Sequence[Any] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
) -> Callable[[Any], Any]: ...
def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    full_graph: bool = False,
    *,
    donate: bool = True,
) -> Any:
    """Compile a function, a method or a layer's `forward`. Only its speed changes.

    Where skipping the Python is proven safe, a call is one XLA call. Otherwise the Python runs and
    its ops run in compiled stretches, or with `full_graph` a CaptureError says what is in the way.
    A layer is changed in place and returned, with `program` and `explain` added.

    `input_spec` is the default for `jit.save`. `donate=False` keeps a step from reusing the memory
    of the state that it overwrites, so that even a failing device loses nothing.
    """
    if function is None:
        return functools.partial(
            to_static, input_spec=input_spec, full_graph=full_graph, donate=donate
        )
    if isinstance(function, Layer):
        own = vars(function).get("forward")
        inner = own._function if isinstance(own, StaticFunction) else own or _Forward(function)
        static = StaticFunction(inner, input_spec, full_graph, donate)
        vars(function)["forward"] = static
        for name in ("program", "explain"):
            if not hasattr(type(function), name) and (
                name not in vars(function) or own is not None
            ):
                vars(function)[name] = getattr(static, name)
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(to_static(function.__func__, input_spec, full_graph, donate=donate))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function or a Layer instance, not {function!r}.")
    inner = function._function if isinstance(function, StaticFunction) else function
    return StaticFunction(inner, input_spec, full_graph, donate)


def not_to_static(func: Any = None) -> Any:
    """Make a function run eagerly, op by op, even when a `to_static` function calls it."""
    if func is None:
        return not_to_static

    @functools.wraps(func)
    def eager(*args: Any, **kwargs: Any) -> Any:
        require_python(f"{func.__name__}() is marked not_to_static")
        recorder, modes.recorder = modes.recorder, None
        try:
            return func(*args, **kwargs)
        finally:
            modes.recorder = recorder

    return eager


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every `to_static` function in the process runs eagerly, as for debugging."""
    require_python("enable_to_static() changes a global setting")
    settings.change(to_static=bool(enable_to_static_bool))
