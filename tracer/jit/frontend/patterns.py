"""The `match` statement."""

from __future__ import annotations

import ast
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import (
    attributes,
    builtins,
    containers,
    expressions,
    iterators,
    operators,
    statements,
)
from tracer.jit.frontend.frames import Frame
from tracer.jit.kinds import UNBOUND, own_methods
from tracer.jit.symbolic.branches import branch, distribute
from tracer.jit.symbolic.numbers import DeviceNumber, Truth
from tracer.jit.symbolic.templates import Choice
from tracer.jit.symbolic.tracker import require_plain_container

_MATCH_THEMSELVES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)
Bindings = dict[str, object]


def match(frame: Frame, node: ast.Match) -> Generator[object, object, None]:
    subject = expressions.evaluate(frame, node.subject)
    if type(subject) is Choice:
        distribute(
            frame.trace.graph, subject, lambda x: statements.finish(_cases(frame, x, node.cases))
        )
    else:
        yield from _cases(frame, subject, node.cases)


def _cases(
    frame: Frame, subject: object, cases: Sequence[ast.match_case]
) -> Generator[object, object, None]:
    if not cases:
        return
    case, names = cases[0], Bindings()

    def accept() -> Truth:
        for name, value in names.items():
            frame.store(name, value)
        return case.guard is None or expressions.condition(frame, case.guard)

    test = branch(
        frame.trace.graph, _matches(frame, case.pattern, subject, names), accept, lambda: False
    )
    taken, others = statements.block(frame, case.body), _cases(frame, subject, cases[1:])
    if type(test) is not DeviceNumber:
        yield from taken if test else others
        return
    branch(
        frame.trace.graph,
        test,
        lambda: statements.finish(statements.block(frame, case.body)),
        lambda: statements.finish(_cases(frame, subject, cases[1:])),
    )


def _matches(frame: Frame, pattern: ast.pattern, subject: object, names: Bindings) -> Any:
    trace = frame.trace
    if type(subject) is Choice:
        raise Unsupported("a pattern looks into a value that a tensor branch decides")
    match pattern:
        case ast.MatchValue(value):
            equal = operators.compare(trace, ast.Eq(), subject, expressions.evaluate(frame, value))
            return operators.truth(trace, equal)
        case ast.MatchSingleton(value):
            return operators.compare(trace, ast.Is(), subject, value)
        case ast.MatchAs(inner, name):
            found = inner is None or _matches(frame, inner, subject, names)
            names.update({name: subject} if name else {})
            return found
        case ast.MatchOr(alternatives):
            found = False
            for alternative in alternatives:
                names_here = Bindings()
                found = found | _matches(frame, alternative, subject, names_here)
                if names_here and type(found) is DeviceNumber:
                    raise Unsupported("a tensor decides which alternative binds a name")
                if found is True:
                    names.update(names_here)
                    break
            return found
        case ast.MatchSequence():
            return _sequence(frame, pattern, subject, names)
        case ast.MatchMapping():
            return _mapping(frame, pattern, subject, names)
    assert isinstance(pattern, ast.MatchClass)
    return _instance(frame, pattern, subject, names)


def _all(frame: Frame, pairs: Iterable[tuple[ast.pattern, object]], names: Bindings) -> Truth:
    found: Truth = True
    for pattern, item in pairs:
        found = item is not UNBOUND and found & _matches(frame, pattern, item, names)
        if found is False:
            break
    return found


def _require_built_in(subject: object) -> None:
    """A pattern uses `__len__`, `get` and the like, in ways that are not worth modelling."""
    cls = type(subject)
    if not isinstance(subject, (*containers.BUILTIN, range)) or "get" in own_methods(cls):
        raise Unsupported(f"a pattern looks into a {cls.__name__}")
    require_plain_container(cls)


def _sequence(frame: Frame, pattern: ast.MatchSequence, subject: object, names: Bindings) -> object:
    if not isinstance(subject, Sequence) or isinstance(subject, str | bytes):
        return False
    _require_built_in(subject)
    starred = [isinstance(part, ast.MatchStar) for part in pattern.patterns]
    try:
        items = iterators.unpacked(frame.trace, subject, len(starred), starred)
    except ValueError:
        return False
    parts = [
        ast.MatchAs(None, x.name) if isinstance(x, ast.MatchStar) else x for x in pattern.patterns
    ]
    return _all(frame, zip(parts, items), names)


def _mapping(frame: Frame, pattern: ast.MatchMapping, subject: object, names: Bindings) -> object:
    if not isinstance(subject, Mapping):
        return False
    _require_built_in(subject)
    rest = containers.mapping(frame.trace, subject)
    items = [rest.pop(expressions.evaluate(frame, key), UNBOUND) for key in pattern.keys]
    names.update({pattern.rest: frame.trace.fresh(rest)} if pattern.rest else {})
    return _all(frame, zip(pattern.patterns, items), names)


def _instance(frame: Frame, pattern: ast.MatchClass, subject: object, names: Bindings) -> object:
    trace, cls = frame.trace, expressions.evaluate(frame, pattern.cls)
    if not builtins.is_instance(trace, subject, cls):
        return False
    if cls in _MATCH_THEMSELVES and len(pattern.patterns) == 1 and not pattern.kwd_attrs:
        return _matches(frame, pattern.patterns[0], subject, names)
    fields = attributes.get_attribute(trace, cls, "__match_args__") if pattern.patterns else ()
    if len(fields) < len(pattern.patterns):
        raise TypeError(f"{cls.__name__}() accepts {len(fields)} positional sub-patterns")
    wanted = [*zip(pattern.patterns, fields), *zip(pattern.kwd_patterns, pattern.kwd_attrs)]
    items = (
        (part, builtins.get_attr(trace, subject, name, UNBOUND, True)) for part, name in wanted
    )
    return _all(frame, items, names)
