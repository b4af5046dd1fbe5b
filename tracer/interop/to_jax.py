"""A layer as a pure JAX function. It is captured on stand-ins, so no JAX tracer ever enters it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.causes import LeafOverwritten, cause_of
from tracer.core.modes import ModeScope, require_python
from tracer.core.node import Node
from tracer.core.random import state_tensor
from tracer.core.tensor import Tensor, from_host, wrap
from tracer.ir.types import tensor_type
from tracer.jit.codegen import MISS, Entry, compile_guards
from tracer.jit.guards.outputs import TupleOf
from tracer.jit.saving.closed import Closed, in_modes, trace_alone
from tracer.jit.saving.export import Arrays
from tracer.nn.layer import Layer
from tracer.ragged import Ragged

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

    return apply, {name: tensor.__jax_array__() for tensor, name in function.names.items()}


class _Entry(NamedTuple):
    tensors: Entry  # the guards: MISS, or the Program's inputs followed by what it overwrites
    closed: Closed
    run: Any


class _PureLayer:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.modes = {x: x.training for x in layer.sublayers(include_self=True)}
        self.names: dict[Tensor, str] = {}
        for name, tensor in layer.state_dict().items():
            self.names.setdefault(tensor, name)
        self.keys = list(layer.state_dict())
        self.entries: list[_Entry] = []

    def __call__(self, state: Mapping[str, Any], args: Any, kwargs: Any, key: Any) -> Any:
        arrays: dict[Tensor, Any] = {}

        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, Ragged):
                return Ragged._from_parts(list(map(stand_in, leaf._parts())))
            if not isinstance(leaf, Tensor | jax.Array | np.ndarray):
                return leaf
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
        outputs = run(*[arrays[x] if x in arrays else x._fetch() for x in tensors[:count]])
        builder = _Outputs(closed, outputs)
        failure = builder.failure
        if failure is not None and not isinstance(failure, jax.core.Tracer) and failure:
            raise closed.errors[int(failure) - 1].with_traceback(None)
        new_state = dict(state)
        for tensor, (_, output) in zip(tensors[count:], closed.writes):
            if tensor in names:
                new = jax.lax.stop_gradient(outputs[output])
                new = new if failure is None else jnp.where(failure == 0, new, arrays[tensor])
                new_state[names[tensor]] = new
        return builder.build(closed.result), new_state

    def _current_names(self) -> dict[Tensor, str]:
        """By today's tensors: running the layer may have replaced a buffer."""
        state = self.layer.state_dict()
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
        entry = _Entry(guards, closed, jax.jit(closed.program.to_jax()))
        self.entries = [entry, *self.entries[: MAX_TRACES - 1]]
        return entry, [tracked.original for tracked in used]


def _is_ragged(item: Any) -> bool:
    return isinstance(item, Ragged)


def _checked(state: Mapping[str, Any], name: str, tensor: Tensor) -> Any:
    if not isinstance(state, Mapping) or name not in state:
        raise KeyError(f"apply takes the state from to_jax first, but {name!r} is not in it.")
    array = jnp.asarray(state[name])
    found = tensor_type(array.shape, array.dtype, wraps=tensor._type.wraps)
    if found is not tensor._type:
        raise ValueError(f"state[{name!r}] must be {tensor._type}, not {found}.")
    return array


def _random_state(key: Any, name: str) -> jax.Array:
    if key is None:
        raise TypeError(
            f"{name} draws random numbers. Pass key=jax.random.key(...) to apply, or call "
            "eval() before to_jax."
        )
    return jnp.append(jax.random.bits(key, (2,), np.uint32), np.uint32(0))


class _Outputs(Arrays):
    def ragged(self, parts: list[Any]) -> Any:
        return _unflatten(None, parts)


def _flatten(batch: Ragged) -> tuple[list[Any], None]:
    return [part._fetch() for part in batch._parts()], None


def _unflatten(_: None, leaves: Sequence[Any]) -> Ragged:
    """JAX also builds trees of placeholders, which have no type."""
    types: list[Any] = [
        tensor_type(x.shape, x.dtype) if isinstance(x, jax.Array | np.ndarray) else None
        for x in leaves
    ]
    return Ragged._from_parts(list(map(wrap, leaves, types)))


# So that a Ragged can be an argument or a result of a jitted function.
jax.tree_util.register_pytree_node(Ragged, _flatten, _unflatten)
