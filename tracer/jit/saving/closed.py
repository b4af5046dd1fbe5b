"""A trace as a Program that stands alone: it makes every check itself and changes only tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.modes import ModeScope
from tracer.core.random import state_tensor
from tracer.core.tensor import Tensor
from tracer.ir.block import Op, Source
from tracer.ir.passes import remove_dead_code
from tracer.jit.capture import Capture, Function, capture
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.function import planned
from tracer.jit.saving.results import Describer
from tracer.jit.symbolic.overlay import OutsideVariable, WorkingCopy
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.size_profile import SizeProfile
from tracer.jit.symbolic.speculation import UNREAD
from tracer.jit.symbolic.tracker import UNREAD_GRADIENT, TensorInput
from tracer.nn.layer import Layer
from tracer.runtime.program import Program


def trace_alone(
    function: Function, args: Args, kwargs: Kwargs, sizes: SizeProfile | None = None
) -> Capture:
    """Trace with gradients on, whatever is going on around the call.

    By default no size may depend on values, which a JAX function has no way to express.
    """
    profile = Profile(sizes=sizes or SizeProfile())
    with ModeScope("recorder", None), ModeScope("grad", True):
        return capture(function, tuple(args), kwargs, profile, must_capture=True, guarded=False)


@contextlib.contextmanager
def in_modes(training: Mapping[Layer, bool]) -> Iterator[None]:
    """Set each layer's `training` for a while."""
    before = {layer: layer.training for layer in training if layer.training != training[layer]}
    try:
        for layer in before:
            layer.training = training[layer]
        yield
    finally:
        for layer, mode in before.items():
            layer.training = mode


class Closed:
    """The Program of a whole capture, and how to use it. If there is none, CaptureError says why.

    `tensors` are what the Program's inputs were. `writes` pairs a tensor with the output that it
    takes over. Output `failure`, if any, is 1 + the position in `errors` of the first failed check.
    """

    def __init__(self, name: str, found: Capture) -> None:
        self.name = name
        planned(name, found)
        self._trace, self._first_line = found.trace, found.first_line
        graph, describer = found.trace.graph, Describer(found.trace)
        try:
            with ModeScope("recorder", graph):
                self.result = describer.build(found.result)
                self.writes: list[tuple[TensorInput, int]] = [
                    (tracked, describer.tensor(new)[1]) for tracked, new in self._written()
                ]
        except Unsupported as problem:
            raise capture_error(name, problem, can_defer=False) from None
        self.failure = describer.failure()
        self.errors = graph.errors
        inputs, outputs = graph.tracker.inputs, [value for value, _ in describer.outputs]
        ops = [*self._fixed_numbers(), *graph.speculation.root.ops]
        block, kept = remove_dead_code([x.lazy.value for x in inputs], ops, outputs)
        self.tensors = [inputs[i] for i in kept]
        self.program = Program(block.inputs, block.ops, block.outputs)
        self.is_random = any(tracked.original is state_tensor() for tracked in self.tensors)

    def _fixed_numbers(self) -> Iterator[Op]:
        """Ops that give the numbers which `to_static` would pass in the values they have now."""
        for number, lazy in self._trace.graph.numbers.operands.values():
            yield Op("weak", (number.kind(number.pin()),), (lazy.value,))

    def _written(self) -> list[tuple[TensorInput, Tensor]]:
        """Each outside tensor that changes, with its successor.

        Python state that is only written, such as a log, is left out: no result depends on it.
        """
        inputs = self._trace.tracker.inputs
        written = {x: x.stand_in for x in inputs if x.stand_in._data is not x.lazy}
        for tracked in inputs:
            if tracked.stand_in._grad is not UNREAD_GRADIENT and tracked.original._data is not None:
                raise self.refusal(
                    f"it uses {tracked.path}.grad", "Leave backward() and the optimizer out of it."
                )
        for write in self._trace.overlay.log:
            if isinstance(write, WorkingCopy) and write.is_changed:
                raise self._python_state(write.target.path)
            if (
                isinstance(write, OutsideVariable)
                and write.is_changed
                and write.first is not UNREAD
            ):
                written[self._rebound(write)] = write.value
        for tracked, new in written.items():
            if new._type is not tracked.lazy.value.type and tracked.original._data is not None:
                raise self.refusal(
                    f"it changes {tracked.path} from {tracked.lazy.value.type} to {new._type}",
                    "Pass such state in as an argument, and return its successor.",
                    tracked.path,
                )
        return list(written.items())

    def _rebound(self, variable: OutsideVariable) -> TensorInput:
        """The tensor that an assignment replaces, if overwriting it would do the same.

        It would not if the tensor is also held under another name, which keeps the old one.
        """
        tracked = self._trace.tracker.tracked.get(id(variable.first))
        if isinstance(tracked, TensorInput) and isinstance(variable.value, Tensor):
            if variable.name is not None and tracked.keys == {variable.name}:
                return tracked
        raise self._python_state(variable.path)

    def _python_state(self, path: str) -> Exception:
        return self.refusal(
            f"it reads and changes {path}, which is Python state",
            "Keep it in a buffer of its own. If it is a cache, fill it first by calling once.",
            path,
        )

    def refusal(self, reason: str, remedy: str, where: str | Source | None = None) -> Exception:
        """A CaptureError at a line, or at the first use of the outside value with this path."""
        problem = Unsupported(reason, remedy)
        if isinstance(where, str):
            fact = self._trace.guards.facts.get(where)
            where = None if fact is None else fact.line
        problem.source = where or self._first_line
        return capture_error(self.name, problem, can_defer=False)


def poisoned(array: jax.Array, failure: jax.Array | None) -> jax.Array:
    """For JAX code, which cannot raise, if a check failed.

    Floats and their gradients are NaN, and signed integers their least value.
    """
    if failure is None or array.dtype.kind in "bu":
        return array
    if array.dtype.kind == "i":
        return jnp.where(failure == 0, array, np.iinfo(array.dtype).min)
    return array * jnp.where(failure == 0, 1, jnp.nan).astype(array.dtype)
