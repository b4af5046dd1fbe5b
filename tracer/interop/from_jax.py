"""A JAX function as an op."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.dispatch import op
from tracer.core.dtypes import as_dtype
from tracer.core.modes import ModeScope, native
from tracer.core.recorder import Recorder
from tracer.core.storage import Opaque, Symbolic, pinned
from tracer.core.tensor import Tensor, from_host
from tracer.interop.size_tests import decided_equality
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import library
from tracer.jit.frontend.state import Trace
from tracer.jit.guards.sources import Constant
from tracer.padding import is_free
from tracer.ragged import Ragged
from tracer.runtime.cache import BoundedCache

_rules: BoundedCache[Any, Opaque] = BoundedCache(256)


def from_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make a pure JAX function a differentiable function of Tensors.

    Arguments and results may be pytrees. Tensors, arrays and floats are traced. Other leaves, such
    as ints and strings, are static and must be hashable. As with `jax.jit`, `fn` is traced once for
    each kind of call, so what it closes over is constant: pass weights as arguments.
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
    """One kind of call. `layout` says how to make each leaf of the arguments."""

    def __init__(self, rule: _Rule, tree: Any, layout: tuple[Any, ...]) -> None:
        self.function, self.__name__ = rule.function, rule.__name__
        self.tree, self.layout = tree, layout
        self.result: Any = None  # its structure, once it has been traced

    def __call__(self, *operands: Any) -> list[jax.Array]:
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
        watching = decided_equality() if is_symbolic else contextlib.nullcontext()
        with ModeScope("recorder", _NoTensors()), watching:
            outputs, self.result = jax.tree.flatten(self.function(*args, **kwargs))
        arrays = list(map(jnp.asarray, outputs))
        for array in arrays:
            as_dtype(array.dtype)  # raises for what a Tensor cannot hold
        return arrays


class _NoTensors(Recorder):
    """A Tensor that the function closed over would keep its first value and get no gradient."""

    def require_python(self, reason: str) -> None:
        raise TypeError(
            "the function uses a tracer Tensor that is not among its arguments. Pass it in."
        )

    def snapshot(self, tensor: Tensor) -> Any:
        self.require_python("")


@op("from_jax", saves=True)
def _jax_op(*operands: Any, function: Opaque) -> Any:
    return function.function(*operands)


@native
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
    make = functools.partial(_Call, rule.function, tree, tuple(layout))
    call = rule.function.calls.get((tree, *layout), lambda: Opaque(make()))
    outputs = _jax_op(*operands, function=call)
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
