"""`print`, `logging` and `warnings.warn`, which become entries in the log of effects.

Each call replays the real function, so the stream, levels, filters and handlers are those of that
moment and need no guards. The exception is a filter that turns a warning into an error, which
would end the function half way: then the Python has to run.
"""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import calls, containers, text
from tracer.jit.frontend.state import Args, Kwargs, Trace
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.replay import Site, is_transparent, may_raise, stand_in_code
from tracer.jit.guards.sources import NONE, USER_CODE, Constant, call_of
from tracer.jit.symbolic.overlay import Report
from tracer.jit.symbolic.readback import LateText

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def _log(
    trace: Trace,
    function: Callable[..., object],
    args: Args,
    kwargs: Kwargs,
    sites: list[Site] | None = None,
) -> None:
    name, overlay = function.__name__, trace.overlay
    if not trace.guarded:
        raise Unsupported(f"{name}() is an effect that only Python can have")
    if trace.catching:
        raise Unsupported(f"{name}() is called where an error from it would be caught")
    # Only the last value of each place is replayed, so the report would miss a passing change.
    modules = [vars(module) for module in (sys, logging, warnings)]
    if any(overlay.has_written(table) or id(table) in overlay.copies for table in modules) or any(
        issubclass(cls, logging.Filterer | logging.Manager) for cls in trace.tracker.distinct
    ):
        raise Unsupported(f"{name}() follows a change to where its text goes")
    overlay.log[Report(function, args, kwargs, sites or [], trace.readback.reached())] = None


def _print(trace: Trace, /, *items: object, file: Any = None, **options: object) -> None:
    is_stream = trace.tracker.tracks(file) and (
        file is sys.stdout or file is sys.stderr or type(file) in (io.TextIOWrapper, io.StringIO)
    )
    if file is not None and not is_stream:
        raise Unsupported(f"print() writes to a {type(file).__name__}")
    options = containers.plain(trace, options)
    print(file=io.StringIO(), **options)  # raises for a bad option
    parts = [x if text.can_freeze(trace, x) else calls.call(trace, str, [x], {}) for x in items]
    shown = tuple([text.frozen(trace, text.unified(trace, part)) for part in parts])
    _log(trace, print, shown, {**options, "file": file})


def _sites(trace: Trace, stacklevel: object) -> list[Site]:
    """The traced calls that a report with this `stacklevel` looks through, innermost first."""
    if type(stacklevel) is not int or stacklevel < 1:
        raise Unsupported(f"a report has a stacklevel of {stacklevel!r}")
    sites: list[Site] = []
    for call in reversed(trace.stack):
        if call is None:
            raise Unsupported("a report names a line in a generator or comprehension")
        origin = call.function.origin
        if not is_transparent(path := origin.__code__.co_filename):
            code = stand_in_code(path, getattr(call.function.node, "name", "<lambda>"), call.line)
            sites.append((code, trace.tracker.namespace(origin, "__globals__")))
        if len(sites) == stacklevel:
            break
    return sites


def _logging(function: Callable[..., object], is_method: bool) -> Callable[..., None]:
    def apply(trace: Trace, /, *args: Any, stacklevel: object = 1, **others: object) -> None:
        owner, rest = args[:is_method], args[is_method:]
        if others or not all(map(trace.tracker.tracks, owner)):
            raise Unsupported(f"logging is given {', '.join(others) or 'a new logger'}")
        has_level = function.__name__ == "log"
        if len(rest) <= has_level or (has_level and not isinstance(rest[0], int)):
            raise Unsupported("logging is given no level or no message")
        given = (*owner, *text.frozen(trace, rest))
        _log(trace, function, given, {"stacklevel": stacklevel}, _sites(trace, stacklevel))

    return apply


def _is_enabled(trace: Trace, logger: logging.Logger, level: object) -> object:
    number, tracker = containers.plain(trace, level), trace.tracker
    if not tracker.tracks(logger) or any(issubclass(x, logging.Logger) for x in tracker.distinct):
        raise Unsupported("a logger is changed and then asked for its level")
    source = call_of(
        logging.Logger.isEnabledFor, tracker.source(logger), Constant(number), raises=USER_CODE
    )
    path = f"{tracker.path(logger)}.isEnabledFor({number})"
    return tracker.track(logging.Logger.isEnabledFor(logger, number), source, path)


def _get_logger(trace: Trace, name: object = None) -> object:
    key = containers.plain(trace, name)
    if key and not isinstance(logging.root.manager.loggerDict.get(key), logging.Logger):
        known = call_of(logging.root.manager.loggerDict.get, Constant(key))
        trace.guards.require(IsTrue(call_of(isinstance, known, Constant(logging.Logger)), False))
        raise Unsupported(f"the logger {key!r} is made")
    source = call_of(logging.getLogger, Constant(key))
    return trace.tracker.track(logging.getLogger(key), source, f"getLogger({key!r})")


def _warn(trace: Trace, message: Any, category: Any = None, stacklevel: Any = 1) -> None:
    category = UserWarning if category is None else category
    is_category = isinstance(category, type) and issubclass(category, Warning)
    if type(message) not in (str, LateText) or not is_category:
        raise Unsupported("warn() is given something other than a text and a category")
    if getattr(sys.flags, "context_aware_warnings", False):
        raise Unsupported("the warning filters belong to a context")
    sites, place = _sites(trace, stacklevel), None
    if len(sites) == stacklevel:
        place = sites[-1][1].get("__name__", "<string>"), sites[-1][0].co_firstlineno
    known = message if type(message) is str else None
    raises = may_raise(known, category, place)
    operands = Constant(known), trace.tracker.track_class(category)
    where = NONE if place is None else Constant(place)
    trace.guards.require(IsTrue(call_of(may_raise, *operands, where), raises))
    trace.guards.note(f"whether a {category.__name__} is an error", str(raises))
    if raises:
        raise Unsupported(f"a filter may turn a {category.__name__} into an error")
    _log(trace, warnings.warn, (message, category), {"stacklevel": stacklevel}, sites)


HANDLERS: dict[object, Callable[..., object]] = {
    print: _print,
    warnings.warn: _warn,
    logging.getLogger: _get_logger,
    logging.Logger.isEnabledFor: _is_enabled,
    **{
        getattr(owner, name): _logging(getattr(owner, name), owner is logging.Logger)
        for owner in (logging, logging.Logger)
        for name in _LEVELS
    },
}
