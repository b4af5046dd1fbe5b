"""Custom gradients, and `backward` from several tensors at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.core.autograd import tape
from tracer.core.dispatch import copy_of
from tracer.core.modes import is_grad_enabled, no_grad
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
) -> None:
    """Add the gradient of the sum of `tensors`, weighted by `grad_tensors`, to every leaf."""
    outputs = _listed(tensors)
    seeds = [None] * len(outputs) if grad_tensors is None else _listed(grad_tensors)
    for output in outputs:
        if not isinstance(output, Tensor):
            raise TypeError(f"backward takes tensors, not {type(output).__name__}.")
    if len(seeds) != len(outputs):
        raise ValueError(f"backward got {len(outputs)} tensors but {len(seeds)} grad_tensors.")
    tape.backward(outputs, seeds, retain_graph)


class PyLayerContext:
    """Carries things from a PyLayer's `forward` to its `backward`. Set any attribute on it."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._constant: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these tensors, with the values that they have when `forward` returns."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` kept."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Stop gradients at these outputs. `backward` gets zeros for them."""
        self._constant = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Declare that an input returned as it is becomes a new tensor, which is always so."""

    def set_materialize_grads(self, value: bool) -> None:
        """Only True, the default: `backward` gets zeros for an output that was not used."""
        if not value:
            raise NotImplementedError("set_materialize_grads(False) is not supported.")


class PyLayer:
    """A function with a gradient of your own. Define two static methods, and call `apply`.

    `forward(ctx, *args)` runs with gradients off. `backward(ctx, *gradients)` gets one gradient
    for each tensor that `forward` returned, and returns one, or None, for each that it was given.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("A PyLayer must define the static method forward(ctx, ...).")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        raise NotImplementedError("A PyLayer must define the static method backward(ctx, ...).")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and attach `backward` to its results."""
        ctx = PyLayerContext()
        inputs = _tensors_in([*args, *kwargs.values()])
        with no_grad():
            result = cls.forward(ctx, *args, **kwargs)
        outputs = _tensors_in([result])
        reverse = _Reverse(cls.backward, ctx, inputs, outputs)
        attached = tape.with_backward(inputs, outputs, reverse.run)
        for i, output in enumerate(outputs):
            if _position(output, ctx._constant) is not None:
                attached[i] = copy_of(output)
        return _replaced(result, attached)


class _Reverse:
    """Calls a PyLayer's `backward` with the tensors that it saved."""

    def __init__(
        self,
        function: Callable[..., Any],
        ctx: PyLayerContext,
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        self.function, self.ctx = function, ctx
        self.saved = [copy_of(x, True) if isinstance(x, Tensor) else x for x in ctx._saved]
        self.places = [
            _position(x, outputs) if _position(x, inputs) is None else None for x in ctx._saved
        ]
        saves_output = len([place for place in self.places if place is not None]) > 0
        self.ends = (inputs, outputs) if saves_output else None

    def run(self, *gradients: Tensor) -> list[Any]:
        saved = self.saved
        if self.ends is not None and is_grad_enabled():
            # For a second derivative, saved outputs go back on the tape. Keeping them there from
            # the start would be a reference cycle.
            again = tape.with_backward(self.ends[0], self.ends[1], self.run)
            saved = [x if place is None else again[place] for x, place in zip(saved, self.places)]
        self.ctx._saved = tuple(saved)
        result = self.function(self.ctx, *gradients)
        self.ctx._saved = ()
        return [x for item in _listed(result) for x in _listed(item)]


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def _position(tensor: object, tensors: Sequence[Tensor]) -> int | None:
    for i, other in enumerate(tensors):
        if other is tensor:
            return i
    return None


def _tensors_in(items: Sequence[object]) -> list[Tensor]:
    found: list[Tensor] = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found.extend(_tensors_in(item))
        elif isinstance(item, Ragged) and not item.stop_gradient:
            raise TypeError("A PyLayer cannot differentiate a Ragged. Give it the .values.")
    return found


def _replaced(item: Any, tensors: list[Tensor]) -> Any:
    """`item` with each tensor in it swapped for the next of `tensors`."""
    if isinstance(item, (list, tuple)):
        parts = [_replaced(part, tensors) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    if isinstance(item, dict):
        raise TypeError("A PyLayer's forward returns tensors, or a list or tuple, but not a dict.")
    return tensors.pop(0) if isinstance(item, Tensor) else item
