"""Layer: a tree of parameters, buffers and sublayers, with a `forward`."""

from __future__ import annotations

import copy
import re
import typing
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from tracer.core import names
from tracer.core.autograd.gradients import clear_gradient
from tracer.core.autograd.tape import HookHandle
from tracer.core.dispatch import cast, copy_of
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.modes import interpreted_as, modes, require_python, traceable
from tracer.core.tensor import Parameter, Tensor, assign_all
from tracer.core.views import move_out
from tracer.nn.blame import blame
from tracer.nn.initializer import Initializer
from tracer.nn.members import Buffers, Hooks, Members
from tracer.nn.parameter import Attr, make_parameter
from tracer.nn.restoring import restored
from tracer.tensor.arguments import torch_form
from tracer.tensor.device import Place, check_place

P = TypeVar("P", bound=Parameter | None)
L = TypeVar("L", bound="Layer | None")

# By the names that they have in Paddle, and had in the pickles of version 0.1.
_TABLES = {
    "_parameters": "_parameter_table",
    "_buffers": "_buffer_table",
    "_sub_layers": "_sublayer_table",
}
_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_wants_live_state = ContextVar("wants_live_state", default=False)


def _call(self: Layer, /, *inputs: Any, **kwargs: Any) -> Any:
    if self._forward_hooks:
        return self._call_with_hooks(inputs, kwargs)
    return self.forward(*inputs, **kwargs)


def _after_hook(
    layer: Layer, inputs: Any, kwargs: Any, outputs: Any, hook: Callable[..., Any], *options: str
) -> Any:
    given = (inputs, kwargs) if "with_kwargs" in options else (inputs,)
    changed = hook(layer, *given, outputs)
    return outputs if changed is None else changed


class Layer:
    """The base of all layers. Assign parameters and sublayers as attributes; define `forward`.

    Members are plain attributes, so reading one costs nothing; three tables only keep their order.
    A tensor that is assigned as an attribute is a buffer, which the `state_dict` leaves out.
    """

    training: bool
    _parameter_table: dict[str, Parameter | None]
    _buffer_table: dict[str, Tensor | None]
    _sublayer_table: dict[str, Any]
    _unsaved_buffers: set[str]
    _forward_hooks: dict[int, tuple[Any, ...]]  # "pre" or "post", the hook, and its options
    _dtype: DTypeLike
    _name_scope: str
    _unique_name: str | None = None
    _save_dtype: str | None = None  # of the floats in `state_dict`; see `amp.decorate`
    _helper: ClassVar[Any]  # see `compat.layer_helper`

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = None) -> None:
        scope = name_scope or _snake_case(type(self).__name__)
        vars(self).update(
            training=True,
            _parameter_table={},
            _buffer_table={},
            _sublayer_table={},
            _unsaved_buffers=set(),
            _forward_hooks={},
            _dtype=dtype,
            _name_scope=scope,
            _unique_name=_numbered(scope),
        )

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update({_TABLES.get(name, name): item for name, item in attributes.items()})
        for name, item in slots.items():
            object.__setattr__(self, name, item)

    def __copy__(self) -> Self:
        """The usual shallow copy, in which a `forward` that `to_static` compiled runs the copy."""
        reduced = self.__reduce_ex__(4)
        twin = typing.cast(Self, copy.copy(SimpleNamespace(__reduce_ex__=lambda _: reduced)))
        for name in (*_TABLES.values(), "_unsaved_buffers"):  # or they would list the wrong members
            vars(twin)[name] = vars(twin)[name].copy()
        follow = getattr(vars(twin).get("forward"), "_follow", None)
        if follow is not None:
            follow(self, twin)
        return twin

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What the layer computes. Call the layer itself, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    @interpreted_as(_call)
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        try:
            if self._forward_hooks:
                return self._call_with_hooks(inputs, kwargs)
            return self.forward(*inputs, **kwargs)
        except Exception as error:
            blame(self, error)
            raise

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks = list(self._forward_hooks.values())
        waiting = [entry[1:] for entry in hooks if entry[0] == "post"]
        outputs = None
        try:
            for when, hook, *options in hooks:
                if when == "pre" and "with_kwargs" in options:
                    inputs, kwargs = hook(self, inputs, kwargs) or (inputs, kwargs)
                elif when == "pre" and (changed := hook(self, inputs)) is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = self.forward(*inputs, **kwargs)
            while waiting:
                outputs = _after_hook(self, inputs, kwargs, outputs, *waiting.pop(0))
        finally:
            for hook, *options in waiting:  # an exception skipped them
                if "always_call" in options:
                    _after_hook(self, inputs, kwargs, outputs, hook, *options)
        return outputs

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`; a result replaces the inputs.

        `prepend` puts it before the other hooks. With `with_kwargs` it is
        `hook(layer, inputs, kwargs)`, and a result is the pair of those two.
        """
        return self._add_hook("pre", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after `forward`; a result replaces the outputs.

        With `with_kwargs` it is `hook(layer, inputs, kwargs, outputs)`. With `always_call` it also
        runs if `forward` raises, and is then given None for the outputs.
        """
        options = {"with_kwargs": with_kwargs, "always_call": always_call}
        return self._add_hook("post", hook, prepend, **options)

    def _add_hook(
        self, when: str, hook: Callable[..., Any], prepend: bool, **options: bool
    ) -> HookHandle:
        require_python("a forward hook is registered")
        table = self._forward_hooks
        others = list(table)
        handle = HookHandle(table, (when, hook, *[name for name, on in options.items() if on]))
        for key in others if prepend else ():
            table[key] = table.pop(key)
        return handle

    @property
    def _forward_pre_hooks(self) -> Hooks:
        return Hooks(self._forward_hooks, "pre")

    @property
    def _forward_post_hooks(self) -> Hooks:
        return Hooks(self._forward_hooks, "post")

    @property
    def _sub_layers(self) -> Members:
        return Members(self, self._sublayer_table, self.add_sublayer)

    @_sub_layers.setter
    def _sub_layers(self, members: Any) -> None:
        self._sub_layers.replace(members)

    @property
    def _parameters(self) -> Members:
        return Members(self, self._parameter_table, self.add_parameter)

    @_parameters.setter
    def _parameters(self, members: Any) -> None:
        self._parameters.replace(members)

    @property
    def _buffers(self) -> Members:
        return Buffers(self, self._buffer_table, self._set_buffer)

    @_buffers.setter
    def _buffers(self, members: Any) -> None:
        self._buffers.replace(members)

    def _set_buffer(self, name: str, tensor: Tensor | None) -> None:
        is_saved = name in self._buffer_table or name not in self._buffers
        self.register_buffer(name, tensor, is_saved and name not in self._unsaved_buffers)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), property):
            pass
        elif not hasattr(self, "_sublayer_table"):
            if isinstance(value, (Parameter, Layer)):
                raise ValueError(located(f"Call super().__init__() before assigning {name!r}."))
        elif isinstance(value, Parameter):
            self._register(name, value, self._parameter_table)
        elif isinstance(value, Layer):
            self._register(name, value, self._sublayer_table)
        elif name in self._buffer_table and (value is None or isinstance(value, Tensor)):
            self._buffer_table[name] = value
        elif (
            name in self._parameter_table
            or name in self._sublayer_table
            or name in self._buffer_table
        ):
            self._set_to_none(name, value)
        object.__setattr__(self, name, value)

    def _register(self, name: str, value: object, registry: dict[str, Any]) -> None:
        for other in (self._parameter_table, self._buffer_table, self._sublayer_table):
            if other is not registry and name in other:
                del other[name]
        registry[name] = value

    def _set_to_none(self, name: str, value: object) -> None:
        kinds = {"parameter": self._parameter_table, "sublayer": self._sublayer_table}
        for kind, registry in {**kinds, "buffer": self._buffer_table}.items():
            if name in registry:
                if value is not None:
                    raise TypeError(
                        located(
                            f"{name!r} is a {kind}, so it cannot become a {type(value).__name__}. "
                            "Use set_value() to change a tensor's numbers, or `del` it first."
                        )
                    )
                registry[name] = None

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._unregister(name)

    def _remove_member(self, name: str) -> None:
        vars(self).pop(name, None)  # a key such as "train" never became an attribute
        self._unregister(name)

    def _unregister(self, name: str) -> None:
        for registry in (self._parameter_table, self._buffer_table, self._sublayer_table):
            registry.pop(name, None)
        self._unsaved_buffers.discard(name)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Attr = None,
        dtype: DTypeLike = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: Place | str | None = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to own it."""
        if attr is False:
            return None
        require_python("a parameter is created")
        check_place(device)
        dtype = self._dtype if dtype is None else dtype
        return make_parameter(self.full_name(), shape, dtype, attr, is_bias, default_initializer)

    def add_parameter(self, name: str, parameter: P) -> P:
        """Own `parameter`, which may be None, as the attribute `name`."""
        self._add(name, parameter, Parameter, "_parameter_table")
        return parameter

    def add_sublayer(self, name: str, sublayer: L) -> L:
        """Own `sublayer`, which may be None, as the attribute `name`."""
        self._add(name, sublayer, Layer, "_sublayer_table")
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Own a tensor that is not trained. `persistable` puts it in the `state_dict`."""
        self._add(name, tensor, Tensor, "_buffer_table")
        if tensor is not None:
            tensor.persistable = True
        if persistable:
            self._unsaved_buffers.discard(name)
        else:
            self._unsaved_buffers.add(name)

    def _add(self, name: str, member: object, kind: type, registry: str) -> None:
        if not hasattr(self, "_sublayer_table"):
            raise ValueError(located(f"Call super().__init__() before adding {name!r}."))
        if not isinstance(name, str) or not name:
            raise TypeError(located(f"A member's name must be a non-empty string, not {name!r}."))
        if member is not None and not isinstance(member, kind):
            found = type(member).__name__
            raise TypeError(located(f"{name!r} must be a {kind.__name__} or None, not {found}."))
        self._register(name, member, getattr(self, registry))
        # A container's key may be any string; it must not hide a method such as `train`.
        if not callable(getattr(type(self), name, None)):
            vars(self)[name] = member

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers, each once."""
        seen = set()
        for name, layer in self._sublayer_table.items():
            if layer is not None and id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Layer]:
        """The layers directly below this one."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """All layers below this one, depth first, with dotted names.

        Those in `layers_set` are skipped, and those that are found are added to it.
        """
        seen = {id(layer) for layer in layers_set or ()}
        stack: list[tuple[str, Layer]] = [(prefix, self)]
        while stack:
            name, layer = stack.pop()
            if remove_duplicate and id(layer) in seen:
                continue
            seen.add(id(layer))
            if include_self or layer is not self:
                if layers_set is not None:
                    layers_set.add(layer)
                yield name, layer
            for key, child in reversed(list(layer._sublayer_table.items())):
                if child is not None:
                    stack.append((_join(name, key), child))

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """`named_sublayers` without the names."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _members(
        self, registry: str, prefix: str, deep: bool, unique: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, layer in (
            self.named_sublayers(prefix, True, None, unique) if deep else [(prefix, self)]
        ):
            for name, member in getattr(layer, registry).items():
                if member is not None and not (unique and id(member) in seen):
                    seen.add(id(member))
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Parameters with dotted names. One that is shared comes once."""
        return self._members("_parameter_table", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """`named_parameters` without the names."""
        return [item for _, item in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The state that is not trained, such as running statistics, with dotted names."""
        return self._members("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """`named_buffers` without the names."""
        return [item for _, item in self.named_buffers("", include_sublayers)]

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Put this layer and all below it in training mode, or with False in evaluation mode."""
        for layer in self.sublayers(include_self=True):
            layer.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Put this layer and all below it in evaluation mode."""
        for layer in self.sublayers(include_self=True):
            layer.training = False
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Make the gradient of every parameter read as zeros, or as None."""
        for parameter in self.parameters():
            clear_gradient(parameter, set_to_zero)

    def _state_dict_as_torch(
        self,
        destination: dict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        return Layer.state_dict(self, destination, True, prefix, keep_vars=keep_vars)

    @torch_form(_state_dict_as_torch, 2, lambda prefix: isinstance(prefix, str), "prefix")
    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """The parameters and saved buffers themselves, not copies, by dotted name.

        Without `keep_vars` they are detached. No hooks can be registered for `use_hook` to skip.
        """
        state = OrderedDict() if destination is None else destination
        if not keep_vars:
            kept = Layer.state_dict(self, None, include_sublayers, structured_name_prefix)
            state.update({name: tensor.detach() for name, tensor in kept.items()})
            return state
        for name, tensor in (*self._parameter_table.items(), *self._buffer_table.items()):
            if tensor is not None and name not in self._unsaved_buffers:
                is_cast = self._save_dtype is not None and is_floating(tensor.dtype)
                is_cast = is_cast and not _wants_live_state.get()
                saved = cast(copy_of(tensor), dtype=self._save_dtype) if is_cast else tensor
                state[structured_name_prefix + name] = saved
        for name, layer in self._sublayer_table.items() if include_sublayers else ():
            if layer is not None:
                layer.state_dict(state, True, f"{structured_name_prefix}{name}.")
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Load tensors or arrays by name, and return the missing and the unexpected keys.

        Missing keys also give a warning. Values are rounded to each tensor's dtype. If one does not
        fit that or its shape, or if no key matches, ValueError is raised and nothing changes.
        Without `use_structured_name`, the keys are the tensors' own names, such as `linear_0.w_0`.
        """
        own = live_state(self)
        if not use_structured_name:
            own = {tensor.name: tensor for tensor in own.values()}
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        keys = [name for name in own if name in state_dict]
        if own and not keys:
            raise ValueError(
                located(
                    f"set_state_dict found none of this layer's keys, {_some(missing)}. The dict "
                    f"has {_some(list(map(str, unexpected))) or 'no keys'}. Pass the part of it "
                    "that holds the weights, or rename its keys."
                )
            )
        wrong = [
            f"{name} is {own[name].shape} here but {_shape(state_dict[name])} in the dict"
            for name in keys
            if _shape(state_dict[name]) != own[name].shape
        ]
        if wrong:
            raise ValueError(located(f"set_state_dict changed nothing: {_some(wrong)}."))
        values = [restored(own[name], state_dict[name], name) for name in keys]
        if missing:
            extra = f"; it has no use for {_some(unexpected)}" if unexpected else ""
            warnings.warn(
                f"set_state_dict found no value for {_some(missing)}{extra}.", stacklevel=2
            )
        assign_all([own[name] for name in keys], values)
        return missing, unexpected

    load_dict = set_dict = set_state_dict

    def to(
        self,
        device: Place | str | None = None,
        dtype: DTypeLike = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Cast all float parameters and buffers in place.

        `device` must be the one in use. Nothing moves, so nothing blocks. An optimizer keeps
        float64 state only if it is made afterwards.
        """
        require_python("a layer's dtype is changed")
        check_place(device)
        for tensor in (*self.parameters(), *self.buffers()) if dtype is not None else ():
            if is_floating(tensor.dtype):
                cast_in_place(tensor, dtype)
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """`to(dtype=dtype)`."""
        return self.to(dtype=dtype)

    def full_name(self) -> str:
        """A unique name such as `layer_norm_0`, from its class or its `name_scope`."""
        if self._unique_name is None:
            self._unique_name = names.generate(self._name_scope)
        return self._unique_name

    def extra_repr(self) -> str:
        """The settings to show in the layer's repr."""
        return ""

    def __repr__(self) -> str:
        children = [
            f"\n({name}): {layer!r}".replace("\n", "\n  ")
            for name, layer in self._sublayer_table.items()
        ]
        body = self.extra_repr() + "".join(children) + ("\n" if children else "")
        return f"{type(self).__name__}({body})"


def cast_in_place(tensor: Tensor, dtype: DTypeLike) -> None:
    """Give a parameter or a buffer another dtype. It loses its gradient."""
    if tensor.dtype != as_dtype(dtype):
        result = cast(copy_of(tensor), dtype=as_dtype(dtype).name)
        move_out(tensor)
        tensor._data, tensor._type, tensor._grad = result._data, result._type, None
        tensor._bounds = result._bounds


def _state_dict(layer: Layer) -> dict[str, Tensor]:
    return layer.state_dict()


@interpreted_as(_state_dict)  # with a `_save_dtype`, reading the variable defers
def live_state(layer: Layer) -> dict[str, Tensor]:
    """The `state_dict`, with the layer's own tensors even where it saves them in another dtype."""
    token = _wants_live_state.set(True)
    try:
        return layer.state_dict()
    finally:
        _wants_live_state.reset(token)


@traceable
def _snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


@traceable
def _numbered(scope: str) -> str | None:
    """A layer that is made inside a compiled call is numbered only if its name is asked for."""
    return names.generate(scope) if modes.recorder is None else None


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _some(items: list[str]) -> str:
    return ", ".join(items[:5]) + (f" and {len(items) - 5} more" if len(items) > 5 else "")


def _shape(value: Any) -> list[int]:
    return value.shape if isinstance(value, Tensor) else list(np.shape(value))
