"""Traces a function for sizes that are not known yet.

Each None starts as a size of its own. Where the trace then fails, the function may need two sizes
to be equal, one to be a multiple of something, or one to stay below a table's length. Candidates
are read off the error, and tried. They are only guesses: what counts is a trace that succeeds, and
the assumptions that it needed are checked on every call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.errors import InconclusiveDimensionOperation

from tracer.core.causes import LeafOverwritten, Rejection, cause_of
from tracer.core.node import Node
from tracer.core.tensor import Tensor, wrap
from tracer.ir.sizes import names_in
from tracer.ir.types import TensorType
from tracer.jit.capture import Capture, Function
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.function import planned
from tracer.jit.saving.closed import Closed, trace_alone
from tracer.jit.saving.results import texts_in
from tracer.jit.saving.signature import Signature
from tracer.jit.symbolic.size_errors import (
    Assumption,
    guesses,
    is_about_sizes,
    needs_number,
    sizes_named,
)
from tracer.ragged import Ragged

MAX_TRACES = 40
_CONTRADICTIONS = (ValueError, InconclusiveDimensionOperation)  # among the assumptions


@dataclass
class Traced:
    """`inputs` has the tensors of each spec. Each of `bounds` is a pair: high >= low."""

    closed: Closed
    inputs: list[list[Tensor]]
    bounds: list[tuple[str, str]]


@dataclass
class _Attempt:
    assumptions: tuple[Assumption, ...]
    inputs: list[list[Tensor]]
    found: Capture
    fault: BaseException | None

    @property
    def place(self) -> tuple[object, ...]:
        """Tells one fault from another that comes later, perhaps on the same line."""
        rejection = cause_of(self.fault, Rejection)
        return self.found.error_line, type(self.fault), rejection and rejection.op


def trace_for(
    name: str, function: Function, signature: Signature, frozen: Sequence[Tensor], counts: bool
) -> Traced:
    """Trace with gradients for the inputs and the `frozen` parameters, which may be unfrozen."""
    search = _Search(function, signature, frozen, counts)
    attempt = search.solve(())
    names = [*search.names, *attempt.found.trace.graph.counts.tensors]
    if attempt.fault is None:
        attempt = search.minimal(attempt)
        bounds = [(a, b) for kind, a, b in attempt.assumptions if kind == "at least"]
        closed = Closed(name, attempt.found)
        if any(sizes_named(text, names) for text in texts_in(closed.result)):
            raise closed.refusal(
                "it returns text made from a size that is None", "Return the size itself."
            )
        return Traced(closed, attempt.inputs, bounds)
    if not sizes_named(attempt.fault, names) and not needs_number(attempt.fault):
        planned(name, attempt.found)  # raises
    cause = str(attempt.fault).strip().partition("\n")[0].rstrip(".")
    problem = Unsupported(
        f"it does not work on these InputSpecs for every size that is None ({cause})",
        "Check their shapes. Then give that size, or compute with it in a way that holds for any.",
    )
    problem.source = attempt.found.error_line
    raise capture_error(name, problem, can_defer=False) from attempt.fault


class _Search:
    def __init__(
        self, function: Function, signature: Signature, frozen: Sequence[Tensor], counts: bool
    ) -> None:
        self.counts = counts
        self.function, self.signature, self.frozen = function, signature, frozen
        self.names = [name for names in signature.free_sizes() for name in names]
        self.leaves = True  # whether what needs a gradient may be a leaf: none is changed in place
        self.tried: set[frozenset[Assumption]] = set()

    def solve(self, assumptions: tuple[Assumption, ...]) -> _Attempt:
        """A trace that succeeds with these assumptions and more, or else one that fails."""
        self.tried.add(frozenset(assumptions))
        attempt = furthest = self.attempt(assumptions)
        for guess in guesses(attempt.fault, self.names) if attempt.fault else ():
            extended = (*assumptions, guess)
            if frozenset(extended) not in self.tried and len(self.tried) < MAX_TRACES:
                with contextlib.suppress(*_CONTRADICTIONS):
                    deeper = self.solve(extended)
                    if deeper.fault is None:
                        return deeper
                    if furthest is attempt and deeper.place != attempt.place:
                        furthest = deeper
        return furthest

    def minimal(self, attempt: _Attempt) -> _Attempt:
        """Without the guesses that turned out not to be needed."""
        for guess in attempt.assumptions[:-1]:
            with contextlib.suppress(*_CONTRADICTIONS):
                fewer = self.attempt(tuple(x for x in attempt.assumptions if x != guess))
                attempt = attempt if fewer.fault else fewer
        return attempt

    def attempt(self, assumptions: tuple[Assumption, ...]) -> _Attempt:
        specs = self.signature.specs
        types = self.signature.types(self.sizes(assumptions).__getitem__)
        inputs = [
            [self.example(type, spec.stop_gradient) for type in parts]
            for spec, parts in zip(specs, types)
        ]
        values = [Ragged._from_parts(x) if len(x) > 1 else x[0] for x in inputs]
        try:
            for parameter in self.frozen:
                parameter._stop = not self.leaves
            found = trace_alone(self.function, self.signature.filled(values), {}, self.counts)
        finally:
            for parameter in self.frozen:
                parameter._stop = True
        if self.leaves and cause_of(found.error, LeafOverwritten) is not None:
            self.leaves = False
            return self.attempt(assumptions)
        fault = found.error or found.problem
        if found.plan is not None:
            # In a tensor branch, an op that refuses its operands has become a check that fails.
            graph = found.trace.graph
            names = [*self.names, *graph.counts.tensors]
            fault = next((x for x in graph.errors if is_about_sizes(x, names)), None)
        return _Attempt(assumptions, inputs, found, fault)

    def example(self, type: TensorType, stop_gradient: bool) -> Tensor:
        tensor: Tensor = wrap(None, type)
        if type.inexact and not stop_gradient:
            tensor._stop, tensor._edge = False, None if self.leaves else (Node(()), 0)
        return tensor

    def sizes(self, assumptions: Sequence[Assumption]) -> dict[str, Any]:
        bounds = [f"{a} >= {b}" for kind, a, b in assumptions if kind == "at least"]
        scope = jax.export.SymbolicScope(bounds)
        sizes: dict[str, Any] = {}
        for name in self.names:
            (sizes[name],) = jax.export.symbolic_shape(name, scope=scope)
            for kind, subject, other in assumptions:
                if subject == name and kind != "at least":
                    size = sizes[name] * other if kind == "multiple" else other
                    sizes[name] = sizes[other] if kind == "equal" else size
        used = {x for size in sizes.values() for x in names_in(str(size))}
        if not used.issuperset(names_in(" ".join(bounds))):
            raise ValueError("a bound is on a size that no input has any more")
        return sizes
