"""A trace as a Program that stands alone: it makes every check itself and changes only tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core.modes import ModeScope
from tracer.core.random import state_tensor
from tracer.core.tensor import Tensor
from tracer.ir.block import Op, Source, Value
from tracer.ir.passes import remove_dead_code
from tracer.jit.capture import Capture, capture
from tracer.jit.copies import is_unchanged
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.function import planned
from tracer.jit.journal import UNREAD
from tracer.jit.numbers import DeviceNumber
from tracer.jit.outside import Input, Slot
from tracer.jit.saving.results import describe
from tracer.jit.trace import Lessons
from tracer.nn.layer import Layer
from tracer.runtime.program import Program


def trace_alone(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Capture:
    """Trace with gradients on, whatever is going on around the call."""
    with ModeScope("recorder", None), ModeScope("grad", True):
        return capture(function, tuple(args), kwargs, Lessons(), insist=True, guarded=False)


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
        plan = planned(name, found)
        self._trace, self._liveness = plan.trace, plan.liveness
        self._outputs: dict[Value, int] = {}
        trace = self._trace
        try:
            with ModeScope("recorder", trace):
                self.result = describe(trace, found.result, self._output)
                self.writes = [(known, self._output(new)[0]) for known, new in self._written()]
        except Unsupported as problem:
            raise capture_error(name, problem, can_defer=False) from None
        failure = trace.failure.value
        self.failure = self._output(failure.tensor)[0] if type(failure) is DeviceNumber else None
        self.errors: list[BaseException] = trace.errors
        inputs: list[Input] = trace.outer.inputs
        ops = [*self._fixed_numbers(), *trace.root.ops]
        block, kept = remove_dead_code([x.lazy.value for x in inputs], ops, list(self._outputs))
        self.tensors = [inputs[i] for i in kept]
        self.program = Program(block.inputs, block.ops, block.outputs)
        self.is_random = any(known.original is state_tensor() for known in self.tensors)

    def _output(self, tensor: Tensor) -> tuple[int, bool]:
        live = self._liveness.of(tensor) == "live"
        value = self._trace.links.exported(tensor, live).value
        return self._outputs.setdefault(value, len(self._outputs)), live

    def _fixed_numbers(self) -> Iterator[Op]:
        """Ops that give the numbers which `to_static` would pass in the values they have now."""
        for number, lazy in self._trace.numbers.values():
            yield Op("weak", (number.kind(number.pin()),), (lazy.value,))

    def _written(self) -> list[tuple[Input, Tensor]]:
        """Each outside tensor that changes, with its successor.

        Python state that is only written, such as a log, is left out: no result depends on it.
        """
        outer = self._trace.outer
        written = {x: x.stand_in for x in outer.inputs if x.stand_in._data is not x.lazy}
        for known in outer.inputs:
            if known.stand_in._grad is not UNREAD and known.original._data is not None:
                raise self.refusal(
                    f"it uses {known.path}.grad", "Leave backward() and the optimizer out of it."
                )
        for (_, key), slot in outer.written.items():
            if (
                slot.first is not UNREAD
                and slot.value is not UNREAD
                and slot.value is not slot.first
            ):
                written[self._rebound(key, slot)] = slot.value
        for key, (copy, first) in outer.copies.items():
            if copy is not first and not is_unchanged(copy, first):
                raise self._python_state(outer.known[key].path)
        for known, new in written.items():
            if new._type is not known.lazy.value.type and known.original._data is not None:
                raise self.refusal(
                    f"it changes {known.path} from {known.lazy.value.type} to {new._type}",
                    "Pass such state in as an argument, and return its successor.",
                    known.path,
                )
        return list(written.items())

    def _rebound(self, key: Any, slot: Slot) -> Input:
        """The tensor that an assignment replaces, if overwriting it would do the same."""
        outer, facts = self._trace.outer, self._trace.guards.facts
        endings = (f".{key}", f"[{key!r}]")
        path = next((path for path in facts if path.endswith(endings) or path == key), str(key))
        known = outer.known.get(id(slot.first))
        if not isinstance(known, Input) or not isinstance(slot.value, Tensor):
            raise self._python_state(path)
        aliases = [
            p for p, fact in facts.items() if fact.text == f"the same object as {known.path}"
        ]
        if not all(p.endswith(endings) or p == key for p in (known.path, *aliases)):
            raise self._python_state(path)
        return known

    def _python_state(self, path: str) -> Exception:
        return self.refusal(
            f"it reads and changes {path}, which is Python state",
            "Keep it in a buffer of its own. If it is a cache, fill it first by calling once.",
            path,
        )

    def refusal(self, reason: str, remedy: str, where: str | Source | None = None) -> Exception:
        """A CaptureError at a line, or at the first use of the outside value with this path."""
        facts, problem = self._trace.guards.facts, Unsupported(reason, remedy)
        fact = facts.get(str(where), facts["gradient mode"])
        problem.source = where if isinstance(where, Source) else fact.source
        return capture_error(self.name, problem, can_defer=False)


def poisoned(array: jax.Array, failure: jax.Array | None) -> jax.Array:
    """For JAX code, which cannot raise: floats, and their gradients, are NaN if a check failed."""
    if failure is None or not jnp.issubdtype(array.dtype, jnp.inexact):
        return array
    return array * jnp.where(failure == 0, 1, jnp.nan).astype(array.dtype)
