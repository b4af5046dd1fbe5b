"""What `jit.save` and `jit.export` were given: a layer, one of its methods, or a function."""

from __future__ import annotations

import inspect
from typing import Any

from tracer.core.tensor import Parameter
from tracer.jit.function import StaticFunction
from tracer.jit.kinds import signature_of
from tracer.jit.saving.closed import in_modes
from tracer.jit.saving.loading import TranslatedLayer, saved_signature
from tracer.jit.saving.signature import Signature
from tracer.jit.saving.symbolic import Traced, trace_for
from tracer.nn.layer import Layer
from tracer.static.input_spec import InputSpec


class Target:
    """`layer` is the layer that owns the function's weights and mode, if one is known."""

    def __init__(self, function: object, input_spec: object) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"Expected a Layer instance or a function, not {function!r:.80}.")
        self.function = function
        forward = function.forward if isinstance(function, Layer) else function
        inner = forward._function if isinstance(forward, StaticFunction) else forward
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.name = self.name.rpartition("<locals>.")[2]
        owner = function if isinstance(function, Layer) else None
        for candidate in (inner, inspect.unwrap(inner)):
            owner = getattr(candidate, "__self__", None) if owner is None else owner
        self.layer = owner if isinstance(owner, Layer) else None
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
                return [
                    InputSpec(type.shape, "int32" if type.wraps else type.dtype) for type in types
                ]
        if signature_of(forward).parameters:
            raise ValueError(
                f"The inputs of {self.name} are not known. Pass input_spec, such as "
                "[tracer.static.InputSpec([None, 4], 'float32')]."
            )
        return []

    def trace(self, training: bool, counts: bool = True) -> Traced:
        """Trace in one mode. For training, sublayers that the user has put in eval mode stay so."""
        layer = self.layer
        if layer is None:
            return trace_for(self.name, self.function, self.signature, (), counts)
        layers = [] if training and layer.training else layer.sublayers(include_self=True)
        frozen = [p for p in layer.parameters() if is_frozen(p) and p._type.inexact]
        with in_modes(dict.fromkeys(layers, training)):
            return trace_for(self.name, self.function, self.signature, frozen, counts)


def is_frozen(tensor: object) -> bool:
    return isinstance(tensor, Parameter) and tensor._stop
