"""Calling a Python function: binding its arguments and running its body."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import containers, expressions, iterators, statements
from tracer.jit.frontend.frames import RUNNING, Frame, analyse, is_users_file
from tracer.jit.frontend.state import Activation, Args, Closure, Kwargs, Scope, Trace
from tracer.jit.frontend.syntax import FunctionNode, definition_of
from tracer.jit.guards.conditions import Is
from tracer.jit.guards.replay import is_transparent
from tracer.jit.guards.sources import Constant, Field
from tracer.jit.kinds import UNBOUND
from tracer.jit.symbolic.speculation import UNUSED, Variable

_NOT_WORTH_ENTERING = ("jax", "jaxlib", "numpy", "logging", "random", "tqdm")


def define(frame: Frame, node: FunctionNode) -> Closure:
    """Evaluate a `def` or a `lambda`."""
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    pairs = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults)]
    pairs += [(name, value) for name, value in zip(spec.kwonlyargs, spec.kw_defaults) if value]
    defaults = {name.arg: expressions.evaluate(frame, value) for name, value in pairs}
    closure = Closure(node, frame.scope, frame.function.origin, lambda x: defaults.get(x, UNBOUND))
    frame.trace.fresh(closure)
    return closure


def guard_code(trace: Trace, function: FunctionType) -> None:
    source = trace.tracker.source(function)
    if not isinstance(source, Constant):
        trace.guards.require(Is(Field(source, "__code__"), Constant(function.__code__)))


def default_of(trace: Trace, function: FunctionType, parameter: str) -> Any:
    tracker, code = trace.tracker, function.__code__
    source, path = tracker.source(function), f"the defaults of {function.__name__}"
    positional = code.co_varnames[: code.co_argcount]
    if parameter in positional:
        defaults = tracker.track(function.__defaults__, Field(source, "__defaults__"), path) or ()
        return dict(zip(reversed(positional), reversed(defaults))).get(parameter, UNBOUND)
    table = tracker.track(
        function.__kwdefaults__, Field(source, "__kwdefaults__"), path + " by keyword"
    )
    return UNBOUND if table is None else containers.lookup(trace, table, parameter)


def closure_of(trace: Trace, function: FunctionType) -> Closure:
    """The Closure that the interpreter runs for a real function, whose code is now guarded."""
    found = trace.closures.get(id(function))
    if found is None:
        guard_code(trace, function)
        module = function.__globals__.get("__name__", "")
        name = f"{module}.{function.__qualname__}".removeprefix("__main__.")
        if module.partition(".")[0] in _NOT_WORTH_ENTERING:
            raise Unsupported(f"{name}() is not known to be free of effects")
        is_async = function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        node = None if is_async else definition_of(function)
        if node is None:
            raise Unsupported(
                f"the source of {name}() is missing, or is not the code that is running",
                "Define it in a file or a notebook cell, and reload it after an edit.",
            )
        found = Closure(node, None, function, lambda x: default_of(trace, function, x))
        trace.closures[id(function)] = found
    return found


def bind(
    trace: Trace, spec: ast.arguments, default: Callable[[str], object], args: Args, kwargs: Kwargs
) -> dict[str, Any]:
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    keywords = [parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)]
    values = dict(zip(positional, args))
    extra = {name: value for name, value in kwargs.items() if name not in keywords}
    if (len(args) > len(positional) and not spec.vararg) or (extra and not spec.kwarg):
        raise TypeError("too many arguments, or an unexpected keyword")
    for name in kwargs.keys() - extra.keys():
        if name in values:
            raise TypeError(f"multiple values for argument {name!r}")
        values[name] = kwargs[name]
    for name in (*positional, *keywords):
        if name not in values:
            values[name] = default(name)
            if values[name] is UNBOUND:
                raise TypeError(f"missing argument {name!r}")
    if spec.vararg:
        values[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        values[spec.kwarg.arg] = trace.fresh(extra)
    return values


def run(trace: Trace, function: Closure, args: Args, kwargs: Kwargs) -> Any:
    node, clock = function.node, trace.speculation.clock
    analysis = analyse(node)
    values = bind(trace, node.args, function.default, args, kwargs)
    variables: dict[str, Variable | None] = dict.fromkeys(analysis.declared_global)
    variables.update({name: Variable(clock, values.get(name, UNBOUND)) for name in analysis.local})
    path = function.origin.__code__.co_filename
    scope, file = Scope(variables, function.scope), path if is_users_file(path) else None
    state, result = Variable(clock, RUNNING), Variable(clock, UNUSED)
    frame = Frame(trace, function, scope, state, result, file, Activation(function, node.lineno))
    if analysis.is_generator:
        if isinstance(node, ast.Lambda):
            raise Unsupported("a lambda yields")
        steps = statements.body(frame, node.body)
        return iterators.Generator(trace, steps, analysis.has_cleanup, not is_transparent(path))
    source, layers = trace.graph.source, trace.graph.scope
    if getattr(node, "name", None) == "forward" and args:
        trace.graph.scope = (*layers, _layer_name(trace, args[0]))
    trace.stack.append(frame.call)
    try:
        if isinstance(node, ast.Lambda):
            frame.at(node.body)
            return expressions.evaluate(frame, node.body)
        return statements.finish(statements.body(frame, node.body))
    except Exception as error:
        if trace.raised[0] != id(error):
            trace.raised = id(error), trace.graph.source
        raise
    finally:
        trace.stack.pop()
        trace.graph.source, trace.graph.scope = source, layers


def _layer_name(trace: Trace, layer: object) -> str:
    """Such as `fc (Linear)`: the last name or key on the way to the layer, and its class."""
    path = trace.tracker.path(layer) if trace.tracker.tracks(layer) else ""
    name = path.replace("[", ".").rpartition(".")[2].strip("]'")
    kind = type(layer).__name__
    return f"{name} ({kind})" if name and name not in ("self", "__self__") else kind
