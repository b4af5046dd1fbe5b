"""One attempt to capture a call whole."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from tracer.core.errors import is_library_file, user_source
from tracer.core.modes import modes, settings
from tracer.ir.block import Source as Line
from tracer.jit.errors import Retry, SideExit, Unsupported
from tracer.jit.frontend import calls, iterators
from tracer.jit.frontend.state import Args, Kwargs, Trace
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import Equals, HasKeys, Is, IsTrue
from tracer.jit.guards.sources import ARGS, FUNCTION, KWARGS, NONE, Constant, Field, Item
from tracer.jit.kinds import signature_of
from tracer.jit.plan import Plan, make_plan
from tracer.jit.symbolic.numbers import NotASize
from tracer.jit.symbolic.profile import Profile

Function = Callable[..., object]


@dataclass
class Capture:
    """A `plan`, or the `problem` that stopped it, or the `error` that the function raises."""

    trace: Trace
    guards: Guards
    first_line: Line | None  # of the function, or of the call if the function is the library's
    plan: Plan | None = None
    problem: Unsupported | None = None
    error: BaseException | None = None
    error_line: Line | None = None
    result: object = None  # as the trace saw it


def capture(
    function: Function,
    args: Args,
    kwargs: Kwargs,
    profile: Profile,
    must_capture: bool,
    guarded: bool = True,
) -> Capture:
    """Trace `function(*args, **kwargs)`. Nothing outside changes.

    If that fails after a loop became one op, it is tried again with that loop unrolled. If it
    fails after text was left for later, it is tried again with that text made at once. If it
    needs the size of a tensor that a branch gave one of two shapes, that becomes a free size.
    """
    profile.unrolled = set()
    profile.exact_gradients = profile.pins_text = profile.indexes_rows = False
    profile.merges_shapes = False
    while True:
        trace = Trace(profile, must_capture, guarded)
        found = Capture(trace, trace.guards, None)
        outer = modes.recorder, modes.grad, modes.amp
        try:
            modes.recorder = trace.graph
            found.first_line = trace.graph.source = _first_line(function)
            found.result = _run(trace, function, args, kwargs)
            if (modes.grad, modes.amp) != outer[1:]:
                raise Unsupported("the gradient or AMP mode is left changed", "Use a `with` block.")
            trace.graph.finish()
            found.plan = make_plan(trace, found.result)
            for path, value in trace.graph.numbers.pinned.items():
                profile.pins.setdefault(path, set()).add(value)
            return found
        except Retry:
            continue
        except Unsupported as problem:
            found.problem = problem.with_traceback(None)
        except RecursionError:
            found.problem = Unsupported("calls nest too deeply to trace")
        except (Exception, SideExit) as error:
            found.error = iterators.uncarried(error) if isinstance(error, Exception) else error
            found.error_line = trace.raised[1]
        finally:
            modes.recorder, modes.grad, modes.amp = outer
        has_choice = not guarded and trace.graph.two_shapes and profile.sizes.counts
        if has_choice and isinstance(found.problem, NotASize) and not profile.merges_shapes:
            profile.merges_shapes = True
        elif trace.rolled:
            profile.unrolled.add(trace.rolled[-1])
        elif trace.readback.has_host_text:
            profile.unrolled, profile.pins_text = set(), True
        else:
            return found


def _first_line(function: Function) -> Line | None:
    code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
    if code is None or is_library_file(code.co_filename):
        return user_source()
    return Line(code.co_filename, code.co_firstlineno)


def _run(trace: Trace, function: Function, args: Args, kwargs: Kwargs) -> object:
    guards, track = trace.guards, trace.tracker.track
    _guard_modes(guards)
    guards.note("the arguments", f"{len(args)} by position and {list(kwargs)} by name")
    names = argument_names(function, len(args))
    trace.profile.sizes.arguments = frozenset({*names, *kwargs, "args"} - {"self"})
    given = [track(*entry) for entry in zip(args, guards.unpack(ARGS, len(args)), names)]
    guards.require(HasKeys(KWARGS, tuple(kwargs)) if kwargs else IsTrue(KWARGS, expected=False))
    named = {name: track(x, Item(KWARGS, Constant(name)), name) for name, x in kwargs.items()}
    return calls.call(trace, track(function, FUNCTION, ""), given, named)


def _guard_modes(guards: Guards) -> None:
    amp = Field(Constant(modes), "amp")
    guards.require(Is(Field(Constant(modes), "recorder"), NONE))
    guards.require(IsTrue(Field(Constant(modes), "grad"), bool(modes.grad)))
    guards.require(Is(amp, NONE) if modes.amp is None else Equals(amp, Constant(modes.amp)))
    guards.require(Is(Field(Constant(settings), "state"), Constant(settings.state)))
    guards.note("gradient mode", "on" if modes.grad else "off")
    guards.note("auto_cast", "off" if modes.amp is None else repr(modes.amp))
    guards.note("the default dtype", settings.default_dtype)


def argument_names(function: Function, count: int) -> list[str]:
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]
