"""Making text: now where the values are known, and otherwise after the call."""

from __future__ import annotations

import operator
import string
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, calls, containers
from tracer.jit.frontend.state import Args, Kwargs, Trace
from tracer.jit.kinds import own_methods
from tracer.jit.symbolic.numbers import DeviceNumber, HostNumber, Number
from tracer.jit.symbolic.readback import Late, LateNumber, LateText
from tracer.jit.symbolic.templates import Choice

_NESTING = (list, tuple, dict)
_LATE = (DeviceNumber, LateNumber, LateText)
_METHODS: dict[object, tuple[str, ...]] = {  # in the order that each falls back on them
    repr: ("__repr__",),
    str: ("__str__", "__repr__"),
    format: ("__format__", "__str__", "__repr__"),
}


def converted(trace: Trace, function: Callable[..., str], args: Sequence[Any]) -> Any:
    """`str`, `repr` or `format` of `args`."""
    kind: Any = type(args[0] if args else "")
    if (
        issubclass(kind, BaseException)
        and kind.__str__ is BaseException.__str__
        and (own_methods(kind).isdisjoint(_METHODS[function]))
    ):
        trace.will_read_message(args[0])
        containers.plain(trace, args[0].args)
        return function(*args)
    is_plain = not args or attributes.is_inert(trace, args[0], *_METHODS[function])
    if not is_plain and not issubclass(kind, Number | Late | Tensor | type):
        for name in _METHODS[function]:
            method = attributes.class_attribute(trace, kind, name)
            if (
                type(method) is not FunctionType
                and getattr(method, "__objclass__", 0) is not object
            ):
                break
            if type(method) is FunctionType:
                rest = list(args[1:] or [""]) if name == "__format__" else []
                if name == "__format__" or not any(args[1:]):
                    return calls.call(trace, attributes.special(trace, args[0], name), rest, {})
    return made_by(trace, function, args, {})


def made_by(trace: Trace, function: Callable[..., object], args: Args, kwargs: Kwargs) -> Any:
    """`function(*args, **kwargs)`, for a built-in that formats or joins its arguments."""
    kinds = _kinds_in(trace, (*args, *kwargs.values())) if trace.guarded else set()
    if not any(kind in _LATE or issubclass(kind, Tensor) for kind in kinds):
        if HostNumber not in kinds or trace.profile.pins_text:
            return calls.pure(trace, function, args, kwargs)
        trace.readback.has_host_text = True
    if function in (format, str.format, operator.mod):
        _require_plain_template(function, args)
    return trace.readback.text(function, frozen(trace, tuple(args)), frozen(trace, dict(kwargs)))


def joined(trace: Trace, parts: Sequence[object]) -> object:
    if not all(type(part) in (str, LateText) for part in parts):
        raise Unsupported("text is made from a value that a tensor branch decides")
    return parts[0] if len(parts) == 1 else made_by(trace, str.join, ["", tuple(parts)], {})


def _kinds_in(trace: Trace, item: Any) -> set[type]:
    if type(item) not in _NESTING:
        return {type(item)}
    contents = containers.view(trace, item)
    parts = contents.values() if type(item) is dict else contents
    return {kind for part in parts for kind in _kinds_in(trace, part)}


def _require_plain_template(function: object, args: Args) -> None:
    template = (args[1:] or [""])[0] if function is format else args[0]
    if type(template) is not str or (function is operator.mod and "*" in template):
        raise Unsupported("a format is itself made of values that vary")
    fields = string.Formatter().parse(template) if function is str.format else ()
    if any(set(".[") & set(name or "") or "{" in (spec or "") for _, name, spec, _ in fields):
        raise Unsupported("a format looks into a value that varies", "Use an f-string.")


def can_freeze(trace: Trace, item: object) -> bool:
    kind = type(item)
    is_stand_in = kind in (*_LATE, HostNumber) or issubclass(kind, Tensor)
    return is_stand_in or kind in _NESTING or attributes.is_inert(trace, item)


def frozen(trace: Trace, item: Any) -> Any:
    """A copy of `item` that will print after the call as `item` would now."""
    kind = type(item)
    if kind is dict:
        pairs = containers.view(trace, item).items()
        return {containers.plain(trace, key): frozen(trace, x) for key, x in pairs}
    if kind in _NESTING:
        return kind([frozen(trace, part) for part in containers.view(trace, item)])
    if kind in (HostNumber, LateNumber, LateText):
        return item
    if issubclass(kind, Tensor):
        kind, names = attributes.class_of(trace, item), _METHODS[format]
        own = any(
            attributes.class_attribute(trace, kind, x) is not getattr(Tensor, x) for x in names
        )
        if own or trace.graph.tracked(item) is not None:
            raise Unsupported("how this tensor prints is not known while it is traced")
        return trace.readback.slot(item)
    if kind is DeviceNumber:
        return trace.readback.slot(item)
    if kind is np.ndarray:
        return containers.view(trace, item).copy()
    if attributes.is_inert(trace, item) or kind is type:
        return item
    raise Unsupported(f"a {kind.__name__} is formatted after the call", "Convert it with str().")


def unified(trace: Trace, item: Any) -> object:
    """A Choice among numbers or texts of one class as one Late value. Others stay as they are."""
    if type(item) is not Choice or not trace.guarded:
        return item
    options = item.options
    classes = {x.cls if issubclass(type(x), Late) else type(x) for x in options}
    classes -= {HostNumber, DeviceNumber}
    classes |= {x.__class__ for x in options if type(x) in (HostNumber, DeviceNumber)}
    if len(classes) > 1 or (cls := classes.pop()) not in (int, float, str):
        return item
    return trace.readback.chosen(options, item.index, cls)
