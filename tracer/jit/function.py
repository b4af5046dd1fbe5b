"""`to_static`, and the function that it returns."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from tracer.core.modes import modes, require_python, settings
from tracer.jit.cache import Cache
from tracer.jit.capture import Capture, argument_names, capture
from tracer.jit.codegen import DEFER, MISS
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.frontend import attributes, calls, library
from tracer.jit.frontend.ipython import let_autoreload_update
from tracer.jit.frontend.state import Trace
from tracer.jit.generalising import capture_freely
from tracer.jit.history import Explanation
from tracer.jit.kinds import signature_of
from tracer.jit.plan import Plan
from tracer.jit.symbolic.size_profile import Place, SizeProfile
from tracer.nn.layer import Layer
from tracer.runtime.program import Program
from tracer.static.build_strategy import BuildStrategy, check_compiler_options
from tracer.static.input_spec import InputSpec

L = TypeVar("L", bound=Layer)


class _Signature:
    """That of the function, bound or not. A property would hide the class's own."""

    def __get__(self, static: StaticFunction | None, owner: type) -> inspect.Signature | None:
        return None if static is None else signature_of(static._function)


class StaticFunction:
    """A function that runs as compiled Programs. It behaves as the original does, on every call."""

    __slots__ = ("__dict__", "__weakref__", "_cache", "_function")
    __signature__ = _Signature()

    def __init__(
        self,
        function: Any,
        input_spec: Any,
        full_graph: bool,
        donate: bool,
        dynamic: bool | None = None,
    ) -> None:
        own = ("__dict__",) if type(function) is FunctionType else ()
        functools.update_wrapper(self, function, updated=own)
        name = getattr(function, "__qualname__", type(function).__name__)
        self._function = function
        self._cache = Cache(name.rpartition("<locals>.")[2], full_graph, donate, dynamic)
        self._cache.profile.sizes.declared = _free_axes(function, input_spec)
        self._input_spec = input_spec

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._cache.recent(self._function, args, kwargs)
        if result is MISS or result is DEFER:
            return self._cache.call(self._function, args, kwargs, result)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> StaticFunction:
        if instance is None or type(self._function) is not FunctionType:
            return self
        bound = object.__new__(StaticFunction)
        bound._function, bound._cache = MethodType(self._function, instance), self._cache
        bound.__dict__ = self.__dict__
        return bound

    @property
    def __self__(self) -> object:
        return self._function.__self__

    @property
    def __func__(self) -> StaticFunction:
        return self._around(self._function.__func__)

    def _around(self, function: object) -> StaticFunction:
        """One that shares the traces and attributes of this one, for another `function`."""
        made = object.__new__(StaticFunction)
        made._function, made._cache, made.__dict__ = function, self._cache, self.__dict__
        return made

    def __eq__(self, other: object) -> bool:
        """Two bindings of a method to one object are equal, as Python's are."""
        if type(other) is not StaticFunction:
            return NotImplemented
        return self._cache is other._cache and bool(self._function == other._function)

    def __hash__(self) -> int:
        return hash((self._cache, id(getattr(self._function, "__self__", None))))

    def __copy__(self) -> StaticFunction:
        return self

    def _follow(self, layer: Layer, twin: Layer) -> None:
        """If this is the compiled `forward` of `layer`, give its shallow copy one of its own."""
        if type(self._function) is _Forward and self._function.self is layer:
            made = self._around(_Forward(twin))
            made.__dict__ = {**vars(self), "__wrapped__": made._function}
            vars(twin)["forward"] = made
            for name in ("program", "explain"):
                if getattr(vars(twin).get(name), "__self__", None) is self:
                    vars(twin)[name] = getattr(made, name)

    def __deepcopy__(self, memo: dict[int, object]) -> StaticFunction:
        if type(self._function) is FunctionType:
            return self
        made = memo[id(self)] = object.__new__(StaticFunction)
        vars(made).update(vars(self))
        made._function, made._cache = copy.deepcopy(self._function, memo), self._cache
        vars(made)["__wrapped__"] = made._function
        return made

    def __reduce__(self) -> Any:
        """Pickled by name like any function, or as what it wraps. Its traces stay behind."""
        name = vars(self).get("__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return StaticFunction, (
            self._function,
            self._input_spec,
            self._cache.full_graph,
            self._cache.donate,
            self._cache.profile.sizes.dynamic,
        )

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The Program for these arguments. Nothing is run, and no weight or other state changes."""
        cache = self._cache
        with cache.lock:
            profile = copy.deepcopy(cache.profile)
            profile.sizes = SizeProfile(dynamic=False)
            attempt = functools.partial(capture, self._function, args, kwargs, profile, True)
            found = capture_freely(attempt, profile.sizes)
        return planned(cache.name, found).program

    def explain(self) -> Explanation:
        """Each trace, recompile and break so far, with its cause and the user's file and line."""
        return Explanation(self._cache.name, list(self._cache.history), self._cache.history.advice)

    def __repr__(self) -> str:
        return f"<to_static {self._cache.name}>"


def _free_axes(function: Any, input_spec: object) -> set[Place]:
    """The axes that are None in the InputSpecs of the arguments."""
    specs = list(input_spec) if isinstance(input_spec, list | tuple) else []
    names = [name for name in argument_names(function, len(specs) + 1) if name != "self"]
    return {
        Place(f"{name}[offsets]" if spec.lod_level and axis == 0 else name, axis)
        for name, spec in zip(names, specs)
        if isinstance(spec, InputSpec)
        for axis, size in enumerate(spec.shape)
        if size in (None, -1)
    }


def planned(name: str, found: Capture) -> Plan:
    """The plan of a capture that has to be whole."""
    if isinstance(found.error, Exception):
        raise found.error
    if found.plan is None:
        problem = found.problem or Unsupported(str(found.error).rstrip("."))
        raise capture_error(name, problem, can_defer=False)
    return found.plan


def _call_nested(
    trace: Trace, static: StaticFunction, /, *args: object, **kwargs: object
) -> object:
    function = attributes.get_attribute(trace, static, "_function")
    return calls.call(trace, function, list(args), kwargs)


def _bind_nested(
    trace: Trace, static: StaticFunction, instance: object, owner: object = None
) -> object:
    function = attributes.get_attribute(trace, static, "_function")
    binds = instance is not None and type(function) is FunctionType
    return MethodType(function, instance) if binds else function


library.HANDLERS[id(StaticFunction.__call__)] = _call_nested
library.HANDLERS[id(StaticFunction.__get__)] = _bind_nested
let_autoreload_update(StaticFunction)


class _Forward:
    """Calls the `forward` that a layer's class has now, which may not be the one it had."""

    def __init__(self, layer: Layer) -> None:
        self.self = layer  # the name that `explain()` will show
        self.__qualname__ = type(layer).__name__

    @property
    def __self__(self) -> Layer:
        return self.self

    @property
    def __wrapped__(self) -> object:
        return type(self.self).forward.__get__(self.self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return type(self.self).forward(self.self, *args, **kwargs)


@overload
def to_static(  # type: ignore[overload-overlap]  # a Layer is a callable too
    function: L,
    input_spec: Sequence[object] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
    dynamic: bool | None = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
) -> L: ...
@overload
def to_static(
    function: Callable[..., Any],
    input_spec: Sequence[object] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
    dynamic: bool | None = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
) -> StaticFunction: ...
@overload
def to_static(
    function: None = ...,
    input_spec: Sequence[object] | None = ...,
    full_graph: bool = ...,
    *,
    donate: bool = ...,
    dynamic: bool | None = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
) -> Callable[[Any], Any]: ...
def to_static(
    function: Any = None,
    input_spec: Sequence[object] | None = None,
    full_graph: bool = False,
    *,
    donate: bool = True,
    dynamic: bool | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
) -> Any:
    """Compile a function, a method or a layer's `forward`. Only its speed changes.

    Where skipping the Python is proven safe, a call is one XLA call. Otherwise the Python runs and
    its ops run in compiled stretches, or with `full_graph` a CaptureError says what is in the way.
    A layer is changed in place and returned, with `program` and `explain` added.

    A size goes free once it is seen to change, and then one compile serves many. `dynamic=True`
    frees the arguments' sizes from the first call, as a None in `input_spec` does for its axis, and
    `dynamic=False` never does. `input_spec` is also the default for `jit.save`.

    `donate=False` keeps a step from reusing the memory of the state that it overwrites, so that
    even a failing device loses nothing.
    Paddle's `build_strategy` and `backend="CINN"` ask for fused ops, which XLA always gives.
    """
    check_compiler_options(build_strategy, backend)
    if dynamic is not None and type(dynamic) is not bool:
        raise TypeError(f"dynamic is None, True or False, not {dynamic!r}.")
    options = input_spec, full_graph, donate, dynamic
    again: Any = functools.partial(
        to_static, input_spec=input_spec, full_graph=full_graph, donate=donate, dynamic=dynamic
    )
    if function is None:
        return again
    if isinstance(function, Layer):
        own = vars(function).get("forward")
        inner = own._function if isinstance(own, StaticFunction) else own or _Forward(function)
        static = StaticFunction(inner, *options)
        vars(function)["forward"] = static
        for name in ("program", "explain"):
            if not hasattr(type(function), name) and (
                name not in vars(function) or own is not None
            ):
                vars(function)[name] = getattr(static, name)
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(again(function.__func__))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function or a Layer instance, not {function!r}.")
    inner = function._function if isinstance(function, StaticFunction) else function
    return StaticFunction(inner, *options)


def not_to_static(func: Any = None) -> Any:
    """Make a function run eagerly, op by op, even when a `to_static` function calls it.

    `jit.save` and `jit.export` record its ops like any others.
    """
    if func is None:
        return not_to_static

    @functools.wraps(func)
    def eager(*args: object, **kwargs: object) -> object:
        require_python(f"{func.__name__}() is marked not_to_static")
        recorder, modes.recorder = modes.recorder, modes.first_recorder
        try:
            return func(*args, **kwargs)
        finally:
            modes.recorder = recorder

    vars(eager)["_tracer_eager"] = func
    return eager


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every `to_static` function in the process runs eagerly, as for debugging."""
    require_python("enable_to_static() changes a global setting")
    settings.change(to_static=bool(enable_to_static_bool))
