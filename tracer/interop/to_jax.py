"""A layer as a pure JAX function. It is captured on stand-ins, so no JAX tracer ever enters it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import x64
from tracer.core.autograd.node import Node
from tracer.core.causes import LeafOverwritten, cause_of
from tracer.core.dtypes import int32, int64
from tracer.core.modes import ModeScope, require_python
from tracer.core.random import state_from_key, state_tensor
from tracer.core.tensor import Tensor, from_host, wrap
from tracer.ir.types import tensor_type
from tracer.jit.codegen import MISS, Entry, compile_guards
from tracer.jit.guards.outputs import TupleOf
from tracer.jit.saving.closed import Closed, in_modes, poisoned, trace_alone
from tracer.jit.saving.export import Arrays
from tracer.nn.layer import Layer, live_state
from tracer.ragged import Ragged
from tracer.runtime import enclosed
from tracer.runtime.program import as_function, widened

MAX_TRACES = 32
State = dict[str, jax.Array]


def to_jax(layer: Layer) -> tuple[Callable[..., tuple[Any, State]], State]:
    """`(apply, state)`, for `jax.jit`, `grad`, `vmap` and optax.

    `state` maps `state_dict` names to arrays; a tied weight comes once, under its first name.
    `apply(state, *inputs, key=None, **kwargs)` returns `(outputs, new_state)` and changes nothing.
    It keeps the training or eval mode that the layer has now. Dropout needs a JAX `key`.

    Where the layer would raise, `apply` does too, unless a JAX transformation hides the values:
    then its float outputs are NaN and the state is unchanged.
    """
    require_python("a layer is handed to JAX")
    if not isinstance(layer, Layer):
        raise TypeError(f"to_jax takes a Layer, not {type(layer).__name__}.")
    function = _PureLayer(layer)

    def apply(state: Mapping[str, Any], *inputs: Any, key: Any = None, **kwargs: Any) -> Any:
        return function(state, inputs, kwargs, key)

    return apply, {name: tensor._array() for tensor, name in function.names.items()}


class _Entry(NamedTuple):
    tensors: Entry  # the guards: MISS, or the Program's inputs followed by what it overwrites
    closed: Closed
    run: Any


class _PureLayer:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.modes = {x: x.training for x in layer.sublayers(include_self=True)}
        self.names: dict[Tensor, str] = {}
        for name, tensor in live_state(layer).items():
            self.names.setdefault(tensor, name)
        self.keys = list(live_state(layer))
        self.entries: list[_Entry] = []

    def __call__(self, state: Mapping[str, Any], args: Any, kwargs: Any, key: Any) -> Any:
        arrays: dict[Tensor, Any] = {}

        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, Ragged):
                return Ragged._from_parts(list(map(stand_in, leaf._parts())))
            if not isinstance(leaf, Tensor | jax.Array | np.ndarray):
                return leaf
            if isinstance(leaf, jax.Array) and leaf.dtype == int32 and not jax.enable_x64.value:
                leaf = enclosed.call(lambda x: x.astype(int64), leaf)  # as JAX holds an int64
            tensor = leaf if isinstance(leaf, Tensor) else from_host(leaf)
            made: Tensor = wrap(None, tensor._type)
            made._stop, arrays[made] = not made._type.inexact, tensor._fetch()
            return made

        with ModeScope("recorder", None), ModeScope("grad", True), in_modes(self.modes):
            names = self._current_names()
            arrays.update({tensor: _checked(state, name, tensor) for tensor, name in names.items()})
            args = jax.tree.map(stand_in, args, is_leaf=_is_ragged)
            kwargs = {k: jax.tree.map(stand_in, x, is_leaf=_is_ragged) for k, x in kwargs.items()}
            (_, closed, run), tensors = self._entry(args, kwargs, names)
        if closed.is_random:
            arrays[state_tensor()] = _random_state(key, closed.name)
        count = len(closed.tensors)
        inputs = [_whole(arrays[x] if x in arrays else x._fetch()) for x in tensors[:count]]
        outputs, failure, written = run(inputs, [arrays.get(x) for x in tensors[count:]])
        if failure is not None and not isinstance(failure, jax.core.Tracer) and int(failure):
            raise closed.errors[int(failure) - 1].with_traceback(None)
        new_state = {names[x]: new for x, new in zip(tensors[count:], written) if x in names}
        return _Outputs(closed, outputs).build(closed.result), {**state, **new_state}

    def _current_names(self) -> dict[Tensor, str]:
        """By today's tensors: running the layer may have replaced a buffer."""
        state = live_state(self.layer)
        if list(state) != self.keys:
            raise RuntimeError("The layer has gained or lost weights. Call to_jax again.")
        return {state[name]: name for name in self.names.values()}

    def _entry(self, args: Any, kwargs: Any, names: dict[Tensor, str]) -> tuple[_Entry, Any]:
        for entry in self.entries:
            if (tensors := entry.tensors(self.layer, args, kwargs)) is not MISS:
                return entry, tensors
        found = trace_alone(self.layer, args, kwargs)
        if cause_of(found.error, LeafOverwritten) is not None:
            for leaf in jax.tree.leaves((args, kwargs), _is_ragged):
                if isinstance(leaf, Tensor) and not leaf._stop:
                    leaf._edge = (Node(()), 0)
            found = trace_alone(self.layer, args, kwargs)
        closed = Closed(type(self.layer).__name__, found)
        for tracked, _ in closed.writes:
            tensor = tracked.original
            if tensor._data is not None and tensor not in names and tensor is not state_tensor():
                raise closed.refusal(
                    f"it overwrites {tracked.path}, which is not in the state_dict",
                    "Register it as a persistable buffer.",
                    tracked.path,
                )
        used = [*closed.tensors, *[tracked for tracked, _ in closed.writes]]
        sources = TupleOf(tuple([tracked.source for tracked in used]))
        guards = compile_guards(closed.name, found.guards, sources)
        entry = _Entry(
            guards, closed, _jitted(closed, [x.original in names for x, _ in closed.writes])
        )
        self.entries = [entry, *self.entries[: MAX_TRACES - 1]]
        return entry, [tracked.original for tracked in used]


def _jitted(closed: Closed, is_state: list[bool]) -> Callable[..., Any]:
    """From the inputs and what is overwritten to the outputs, the failure and the new state."""
    program = as_function(closed.program)

    def run(inputs: list[jax.Array], old: list[Any]) -> Any:
        outputs = program(*inputs)
        failure = None if closed.failure is None else outputs[closed.failure]
        written: list[Any] = [None] * len(old)
        for i in itertools.compress(range(len(old)), is_state):
            new = jax.lax.stop_gradient(outputs[closed.writes[i][1]])
            written[i] = new if failure is None else jnp.where(failure == 0, new, old[i])
        return [poisoned(x, failure) for x in outputs], failure, written

    return jax.jit(functools.partial(enclosed.call, run))


def _whole(array: Any) -> Any:
    """`array` as `jax.jit` can take it: with x64 off it would cut NumPy's 64 bits."""
    return x64.device_put(array) if isinstance(array, np.ndarray) else array


def _is_ragged(item: Any) -> bool:
    return isinstance(item, Ragged)


def _checked(state: Mapping[str, Any], name: str, tensor: Tensor) -> Any:
    if not isinstance(state, Mapping) or name not in state:
        raise KeyError(f"apply takes the state from to_jax first, but {name!r} is not in it.")
    array = state[name]
    if tensor.dtype.itemsize < 8:
        array = jnp.asarray(array)
    else:
        array = enclosed.call(lambda x: widened(x, tensor.dtype), _whole(array))
    found = tensor_type(array.shape, array.dtype)
    if found is not tensor._type:
        raise ValueError(f"state[{name!r}] must be {tensor._type}, not {found}.")
    return array


def _random_state(key: Any, name: str) -> jax.Array:
    if key is None:
        raise TypeError(
            f"{name} draws random numbers. Pass key=jax.random.key(...) to apply, or call "
            "eval() before to_jax."
        )
    return state_from_key(key)


class _Outputs(Arrays):
    def tensor(self, output: int, live: bool) -> Any:
        """`_jitted` has poisoned it."""
        return self.outputs[output] if live else jax.lax.stop_gradient(self.outputs[output])

    def ragged(self, parts: list[Any]) -> Any:
        return _unflatten(None, parts)


def _flatten(batch: Ragged) -> tuple[list[Any], None]:
    return [_whole(part._fetch()) for part in batch._parts()], None


def _unflatten(_: None, leaves: Sequence[Any]) -> Ragged:
    """JAX also builds trees of placeholders, which have no type."""
    types: list[Any] = [
        tensor_type(x.shape, x.dtype) if isinstance(x, jax.Array | np.ndarray) else None
        for x in leaves
    ]
    return Ragged._from_parts(list(map(wrap, leaves, types)))


# So that a Ragged can be an argument or a result of a jitted function.
jax.tree_util.register_pytree_node(Ragged, _flatten, _unflatten)
