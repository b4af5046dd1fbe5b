"""One attempt to capture a call whole."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

from tracer.core.errors import is_library_file, user_source
from tracer.core.modes import modes, settings
from tracer.core.registry import x64
from tracer.ir.block import Source
from tracer.jit.errors import Retry, SideExit, Unsupported
from tracer.jit.guards import Guards
from tracer.jit.interpreter import calls, iterators
from tracer.jit.plan import Plan
from tracer.jit.trace import Lessons, Trace


@dataclass
class Capture:
    """A `plan`, or the `problem` that stopped it, or the `error` that the function raises."""

    trace: Trace
    guards: Guards
    plan: Plan | None = None
    problem: Unsupported | None = None
    error: BaseException | None = None
    result: Any = None  # as the trace saw it
    source: Source | None = None  # where `error` was raised


def capture(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    lessons: Lessons,
    insist: bool,
    guarded: bool = True,
) -> Capture:
    """Trace `function(*args, **kwargs)`. Nothing outside changes."""
    lessons.unrolled = set()
    lessons.exact_gradients = False
    while True:
        trace = Trace(lessons, insist, guarded)
        found = Capture(trace, trace.guards)
        outer = modes.recorder, modes.grad, modes.amp
        try:
            modes.recorder = trace
            found.result = _run(trace, function, args, kwargs)
            if (modes.grad, modes.amp) != outer[1:]:
                raise Unsupported("the gradient or AMP mode is left changed", "Use a `with` block.")
            found.plan = Plan(trace, found.result)
            for path, value in trace.pinned.items():
                lessons.pins.setdefault(path, set()).add(value)
            return found
        except Retry:
            continue
        except Unsupported as problem:
            found.problem = problem.with_traceback(None)
        except RecursionError:
            found.problem = Unsupported("calls nest too deeply to trace")
        except (Exception, SideExit) as error:
            found.error = iterators.uncarried(error) if isinstance(error, Exception) else error
            found.source = trace.raised[1]
        finally:
            modes.recorder, modes.grad, modes.amp = outer
        if not trace.rolled:
            return found
        lessons.unrolled.add(trace.rolled[-1])


def _run(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    guards, outer = trace.guards, trace.outer
    code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
    if code is not None and not is_library_file(code.co_filename):
        trace.source = Source(code.co_filename, code.co_firstlineno)
    else:
        trace.source = user_source()
    guards.namespace.update(modes=modes, settings=settings, x64=x64)
    guards.require("modes.recorder is None")
    guards.require(f"{'' if modes.grad else 'not '}modes.grad")
    guards.require(f"modes.amp {'is' if modes.amp is None else '=='} {guards.constant(modes.amp)}")
    guards.require(f"settings.state is {guards.constant(settings.state)}")
    guards.require(f"{'' if x64.value else 'not '}x64.value")
    guards.note("gradient mode", "on" if modes.grad else "off")
    guards.note("auto_cast", "off" if modes.amp is None else repr(modes.amp))
    guards.note("the default dtype", settings.default_dtype + ", x64" * x64.value)
    guards.note("the arguments", f"{len(args)} by position and {list(kwargs)} by name")
    names = _argument_names(function, len(args))
    given = [outer.track(*entry) for entry in zip(args, guards.unpack("args", len(args)), names)]
    guards.require(f"[*kwargs] == {guards.constant(list(kwargs))}" if kwargs else "not kwargs")
    named = {name: outer.track(x, f"kwargs[{name!r}]", name) for name, x in kwargs.items()}
    return calls.call(trace, outer.track(function, "function", ""), given, named)


def _argument_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]
