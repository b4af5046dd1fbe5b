"""What `jit.save` and `jit.export` were given: a layer, one of its methods, or a function."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any

from tracer.core.tensor import Parameter, Tensor
from tracer.jit.function import StaticFunction
from tracer.jit.kinds import signature_of
from tracer.jit.saving.closed import in_modes
from tracer.jit.saving.loading import TranslatedLayer, saved_signature
from tracer.jit.saving.signature import Signature
from tracer.jit.saving.symbolic import Traced, trace_for
from tracer.nn.layer import Layer
from tracer.static.input_spec import InputSpec


class Target:
    """`layer` is the layer that owns the function's weights and mode, if one is known.

    A layer with a `train` or `eval` of its own is copied first, since those may change anything.
    """

    def __init__(self, function: object, input_spec: object, owner: Target | None = None) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"Expected a Layer instance or a function, not {function!r:.80}.")
        self.function: Any = function
        forward = function.forward if isinstance(function, Layer) else function
        inner = forward._function if isinstance(forward, StaticFunction) else forward
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.name = self.name.rpartition("<locals>.")[2]
        found = [function, *[getattr(x, "__self__", None) for x in (inner, inspect.unwrap(inner))]]
        self.layer = next((x for x in found if isinstance(x, Layer)), None)
        self.is_copy = self.layer is not None and _has_own_modes(self.layer)
        self._frozen: list[Parameter] = []  # in both modes, and so the user's to unfreeze
        if owner is not None:
            self.layer, self._frozen = owner.layer, owner._frozen
        elif self.layer is not None:
            if self.is_copy:
                self.function, self.layer = copy.deepcopy((function, self.layer))
            self._frozen = [p for p in self.layer.parameters() if p._type.inexact]
            for training in (True, False):
                with self.in_mode(training):
                    self._frozen = [p for p in self._frozen if p._stop]
        if input_spec is None and isinstance(function, TranslatedLayer):
            self.signature = saved_signature(function)
        else:
            given = self._default_spec(forward) if input_spec is None else input_spec
            self.signature = Signature.of(forward, given)

    def _default_spec(self, forward: Any) -> object:
        if isinstance(forward, StaticFunction):
            if forward._input_spec is not None:
                return forward._input_spec
            if (types := forward._cache.last_traced) is not None:
                return [InputSpec(type.shape, type.dtype) for type in types]
        if signature_of(forward).parameters:
            raise ValueError(
                f"The inputs of {self.name} are not known. Pass input_spec, such as "
                "[tracer.static.InputSpec([None, 4], 'float32')]."
            )
        return []

    def methods(self) -> dict[str, StaticFunction]:
        """The layer's other `to_static` methods whose inputs are known."""
        if (layer := self.layer) is None or self.function is not layer:
            return {}
        names = [x for x in dir(layer) if x != "forward" and _is_static(layer, x)]
        found = {name: getattr(layer, name) for name in names}
        return {
            name: x
            for name, x in found.items()
            if x._input_spec is not None or x._cache.last_traced is not None
        }

    def is_frozen(self, tensor: Tensor) -> bool:
        return tensor._stop and (not self.is_copy or any(tensor is p for p in self._frozen))

    @contextlib.contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """For training, sublayers that the user has put in eval mode stay so."""
        layer = self.layer
        if layer is not None and _has_own_modes(layer):
            (layer.train if training else layer.eval)()
            layer = None
        stays = layer is None or (training and layer.training)
        layers = [] if layer is None or stays else layer.sublayers(include_self=True)
        with in_modes(dict.fromkeys(layers, training)):
            yield

    def trace(self, training: bool, counts: bool = True) -> Traced:
        with self.in_mode(training):
            return trace_for(self.name, self.function, self.signature, self._frozen, counts)


def _has_own_modes(layer: Layer) -> bool:
    return (layer.train, layer.eval) != (Layer.train.__get__(layer), Layer.eval.__get__(layer))


def _is_static(layer: Layer, name: str) -> bool:
    return isinstance(inspect.getattr_static(layer, name, None), StaticFunction)
