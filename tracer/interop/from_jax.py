"""A JAX function as an op."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun, jaxprs_in_params

from tracer.core.dispatch import op
from tracer.core.dtypes import as_dtype, int32
from tracer.core.modes import ModeScope, modes, traceable
from tracer.core.recorder import Recorder
from tracer.core.storage import Opaque, Symbolic, pinned
from tracer.core.tensor import Tensor, from_host
from tracer.core.x64 import WIDE_DTYPES
from tracer.interop.generality import require_general
from tracer.interop.size_tests import decided_equality
from tracer.ir.cache import BoundedCache
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import library
from tracer.jit.frontend.state import Trace
from tracer.jit.guards.sources import Constant
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.ragged import Ragged
from tracer.sizes import is_free

_rules: BoundedCache[Any, Opaque] = BoundedCache(256)


def from_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make a pure JAX function a differentiable function of Tensors.

    Arguments and results may be pytrees. Tensors, arrays and floats are traced. Other leaves, such
    as ints and strings, are static and must be hashable. As with `jax.jit`, `fn` is traced once for
    each kind of call, so what it closes over is constant: pass weights as arguments.
    It sees JAX's x64 switch as the caller has it, or on if an argument has a 64-bit dtype.
    """
    if not callable(fn):
        raise TypeError(f"from_jax takes a function, not {type(fn).__name__}.")
    return JaxFunction(_rules.get(_identity(fn), lambda: Opaque(_Rule(fn))))


def _identity(fn: Any) -> Any:
    """Equal for functions that are sure to be the same, so that wrapping again compiles nothing."""
    if type(fn) is MethodType:
        return id(fn.__self__), id(fn.__func__)
    if type(fn) is FunctionType and not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__):
        return id(fn.__code__), id(fn.__globals__)
    return id(fn)


class JaxFunction:
    """What `from_jax` returns."""

    def __init__(self, rule: Opaque) -> None:
        self._rule = rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _apply(self._rule, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> JaxFunction:
        return self

    def __repr__(self) -> str:
        return f"<from_jax {self._rule}>"


class _Rule:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.calls: BoundedCache[Any, Opaque] = BoundedCache(256)


class _Call:
    """One kind of call. `layout` says how to make each leaf of the arguments.

    `wide` is the x64 switch as the function is to see it.
    """

    def __init__(self, rule: _Rule, tree: Any, layout: tuple[Any, ...], wide: bool) -> None:
        self.function, self.__name__ = rule.function, rule.__name__
        self.tree, self.layout, self.wide = tree, layout, wide
        self.result: Any = None  # its structure, once it has been traced

    def __call__(self, *operands: Any) -> list[jax.Array]:
        if self.wide:
            return self._run(*operands)
        with _without_x64():
            return _with_narrow_rules(self._run, list(map(_narrowed, operands)))

    def _run(self, *operands: Any) -> list[jax.Array]:
        rest = iter(operands)
        leaves = [
            detail
            if kind == "static"
            else jax.random.wrap_key_data(next(rest), impl=detail)
            if kind == "key"
            else next(rest)
            for kind, detail, _ in self.layout
        ]
        args, kwargs = jax.tree.unflatten(self.tree, leaves)
        is_symbolic = any(is_free(dim) for x in jax.tree.leaves(operands) for dim in jnp.shape(x))
        stands_alone = is_symbolic and not getattr(modes.recorder, "has_guards", True)
        watching = decided_equality() if stands_alone else contextlib.nullcontext()
        with ModeScope("recorder", _NoTensors()), watching:
            outputs, self.result = jax.tree.flatten(self.function(*args, **kwargs))
        arrays = list(map(jnp.asarray, outputs))
        for array in arrays:
            as_dtype(array.dtype)  # raises for what a Tensor cannot hold
        return arrays


@contextlib.contextmanager
def _without_x64() -> Iterator[None]:
    with jax.enable_x64(False):
        yield


def _narrowed(x: Any) -> Any:
    """A Python number as JAX holds it with x64 off."""
    if not jax.typeof(x).weak_type or x.dtype.itemsize < 8:
        return x
    return jax.lax.full_like(0.0 if x.dtype.kind == "f" else 0, x)


def _with_narrow_rules(function: Callable[..., Any], operands: list[Any]) -> list[jax.Array]:
    """`function(*operands)`. JAX traces its custom derivatives later, also with x64 off."""
    jaxpr = jax.make_jaxpr(function)(*operands)
    run, names, off = jaxpr_as_fun(jaxpr), set(_primitives(jaxpr.jaxpr)), _without_x64()
    ruled: Any = run
    if "custom_vjp_call" in names:
        ruled = jax.custom_vjp(lambda *xs: run(*xs))
        ruled.defvjp(off(lambda *xs: jax.vjp(run, *xs)), off(lambda pull, seeds: pull(seeds)))
    elif "custom_jvp_call" in names:
        ruled = jax.custom_jvp(lambda *xs: run(*xs))
        ruled.defjvp(off(lambda xs, tangents: jax.jvp(run, xs, tangents)))
    return list(ruled(*operands))


def _primitives(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from _primitives(inner)


class _NoTensors(Recorder):
    """A Tensor that the function closed over would keep its first value and get no gradient."""

    def require_python(self, reason: str) -> None:
        raise TypeError(
            "the function uses a tracer Tensor that is not among its arguments. Pass it in."
        )

    def snapshot(self, tensor: Tensor) -> Any:
        self.require_python("")


@op("from_jax", saves=True, complex=True)
def _jax_op(*operands: Any, function: Opaque) -> Any:
    return function.function(*operands)


@traceable
def _apply(rule: Opaque, args: Any, kwargs: Any) -> Any:
    leaves, tree = jax.tree.flatten((args, kwargs), lambda x: isinstance(x, Ragged))
    operands: list[Any] = []
    layout: list[tuple[str, Any, Any]] = []
    for leaf in leaves:
        kind, detail = "traced", None
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            kind, detail, leaf = "key", jax.random.key_impl(leaf), jax.random.key_data(leaf)
        if isinstance(leaf, np.ndarray | np.generic | jax.Array) and not isinstance(leaf, Symbolic):
            leaf = from_host(leaf)
        if isinstance(leaf, Tensor | Ragged | float) or getattr(leaf, "on_device", False):
            operands.append(leaf)
            layout.append((kind, detail, getattr(leaf, "_type", leaf.__class__)))
        else:
            layout.append(("static", pinned(leaf), leaf.__class__))
    tensors = [x for x in operands if isinstance(x, Tensor)]
    wide = bool(jax.enable_x64.value) or any(x.dtype.name in WIDE_DTYPES for x in tensors)
    if not wide:  # an int that a tensor decides has to fit
        operands = [x.operand_beside([int32]) if isinstance(x, Symbolic) else x for x in operands]
    make = functools.partial(_Call, rule.function, tree, tuple(layout), wide)
    call = rule.function.calls.get((tree, wide, *layout), lambda: Opaque(make()))
    outputs = _jax_op(*operands, function=call)
    if any(x._type.is_free for x in tensors) and isinstance(modes.recorder, GraphBuilder):
        require_general(modes.recorder)
    return jax.tree.unflatten(call.function.result, outputs)


def _from_jax_in_trace(trace: Trace, fn: Any) -> Any:
    """`from_jax` inside a `to_static` function: the JAX function is guarded by identity."""
    for part in (fn.__self__, fn.__func__) if type(fn) is MethodType else (fn,):
        if not trace.tracker.tracks(part):
            raise Unsupported(
                "from_jax is given a function that is made anew on each call",
                "Define that function outside.",
            )
        tracked = trace.tracker.tracked[id(part)]
        trace.guards.require_same(tracked.source, Constant(tracked.original))
    return from_jax(fn)


library.HANDLERS[id(from_jax)] = _from_jax_in_trace
