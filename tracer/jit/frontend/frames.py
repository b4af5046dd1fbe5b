"""Scopes, and the functions that traced code defines or calls."""

from __future__ import annotations

import ast
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tracer.core.errors import is_library_file
from tracer.ir.block import Source as Line
from tracer.jit.errors import Unsupported
from tracer.jit.frontend.state import Activation, Closure, Scope, Trace
from tracer.jit.frontend.syntax import FunctionNode
from tracer.jit.guards.sources import Constant, Field, Item
from tracer.jit.kinds import UNBOUND
from tracer.jit.symbolic.branches import distribute
from tracer.jit.symbolic.speculation import LOST, Variable
from tracer.jit.symbolic.templates import Choice

RUNNING, BREAK, CONTINUE, RETURN = range(4)
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def is_users_file(path: str) -> bool:
    standard = path.startswith((_STANDARD, "<frozen")) and "site-packages" not in path
    return not standard and not is_library_file(path)


@dataclass
class Frame:
    """One running call. `exit` and `result` are variables, since a tensor may decide them."""

    trace: Trace
    function: Closure
    scope: Scope
    exit: Variable
    result: Variable
    file: str | None  # None for library code, whose lines are not worth reporting
    call: Activation

    def at(self, node: ast.stmt | ast.expr | ast.ExceptHandler) -> None:
        self.call.line = node.lineno
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            self.call.line = node.func.end_lineno or node.lineno  # where the method is named
        if self.file is not None:
            self.trace.graph.source = Line(self.file, node.lineno)

    def nested(self, names: Iterable[str]) -> Frame:
        """The frame of a comprehension that binds `names`, which no branch has to merge."""
        variables: dict[str, Variable | None] = {name: Variable(sys.maxsize) for name in names}
        return replace(self, scope=Scope(variables, self.scope))

    def _find(self, name: str) -> tuple[Variable, Callable[[object], None]]:
        trace, origin = self.trace, self.function.origin
        tracker, overlay = trace.tracker, trace.overlay
        current: Scope | None = self.scope
        while current is not None and name not in current.variables:
            current = current.parent
        if current is not None and (local := current.variables[name]) is not None:
            return local, lambda value: trace.speculation.assign(local, value)
        if current is None and name in origin.__code__.co_freevars:
            position = origin.__code__.co_freevars.index(name)
            assert origin.__closure__ is not None
            cell = origin.__closure__[position]
            source = Item(Field(tracker.source(origin), "__closure__"), Constant(position))
            return overlay.cell(cell, source, name), partial(overlay.write, cell, cell, None)
        table = tracker.namespace(origin, "__globals__")
        return overlay.item(table, name, name), partial(overlay.write, table, table, name)

    def load(self, name: str) -> Any:
        variable = self._find(name)[0]
        origin: Any = self.function.origin  # the stubs may lack `__builtins__`
        tracker, overlay, builtins = self.trace.tracker, self.trace.overlay, origin.__builtins__
        is_global = overlay.variables.get((id(origin.__globals__), name)) is variable
        if is_global and name in builtins and name not in origin.__globals__:
            if is_library_file(origin.__code__.co_filename):  # nobody shadows a built-in there
                return tracker.track_constant(builtins[name], name)
        value = variable.get()
        if value is UNBOUND and is_global:
            value = overlay.item(tracker.namespace(origin, "__builtins__"), name, name).get()
        kind = NameError if is_global or variable.load else UnboundLocalError
        return bound(self.trace, value, lambda: kind(f"name {name!r} is not defined"))

    def store(self, name: str, value: object) -> None:
        self._find(name)[1](value)


def bound(trace: Trace, value: object, error: Callable[[], Exception]) -> object:
    """`value`, as read from a variable. Raises `error()` on the paths where it was never set."""
    if value is UNBOUND:
        raise error()
    if value is LOST:
        raise Unsupported(f"this reads {LOST}")
    if type(value) is Choice and any(option is UNBOUND for option in value.options):
        return distribute(trace.graph, value, lambda option: bound(trace, option, error))
    return value


def parameter_names(node: FunctionNode) -> list[str]:
    spec = node.args
    every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return [parameter.arg for parameter in every if parameter is not None]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and what is in them, but not the bodies of the functions they define."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):  # its target is the comprehension's own
            stack += [node.iter, *node.ifs]
        elif isinstance(node, FunctionNode):
            stack += [node.args, *getattr(node, "decorator_list", ())]
        else:
            stack += ast.iter_child_nodes(node)


@dataclass
class Analysis:
    local: set[str]
    declared_global: set[str]
    is_generator: bool
    has_cleanup: bool
    defines_scopes: bool


def analyse(node: Any) -> Analysis:
    found: Analysis | None = getattr(node, "_analysis", None)
    if found is not None:
        return found
    nodes = list(own_nodes(node.body if isinstance(node.body, list) else [node.body]))
    names = set(parameter_names(node))
    for item in nodes:
        if isinstance(item, ast.Name) and not isinstance(item.ctx, ast.Load):
            names.add(item.id)
        elif isinstance(item, ast.alias):
            names.add(item.asname or item.name.partition(".")[0])
        elif not isinstance(item, ast.Name):
            names.update(filter(None, (getattr(item, "name", None), getattr(item, "rest", None))))

    def declared(*kinds: type[ast.Global | ast.Nonlocal]) -> set[str]:
        return {name for item in nodes if isinstance(item, kinds) for name in item.names}

    def has(*kinds: type) -> bool:
        return any(isinstance(item, kinds) for item in nodes)

    node._analysis = found = Analysis(
        names - declared(ast.Global, ast.Nonlocal),
        declared(ast.Global),
        has(ast.Yield, ast.YieldFrom),
        has(ast.Try, ast.With),
        has(ast.FunctionDef, ast.Lambda, ast.GeneratorExp),
    )
    return found
