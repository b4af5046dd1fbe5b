"""Traces a function for sizes that are not known yet.

Each None starts as a size of its own. Where the trace then fails, the function may need two sizes
to be equal, one to be a multiple of something, or one to stay below a table's length. Candidates
are read off the error, and tried. They are only guesses: what counts is a trace that succeeds, and
the assumptions that it needed are checked on every call.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.errors import InconclusiveDimensionOperation

from tracer.core.node import Node
from tracer.core.tensor import Tensor, wrap
from tracer.ir.sizes import names_in
from tracer.ir.types import TensorType
from tracer.jit.capture import Capture
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.function import planned
from tracer.jit.saving.closed import Closed, trace_alone
from tracer.jit.saving.results import texts_in
from tracer.jit.saving.signature import Signature
from tracer.ragged import Ragged

MAX_TRACES = 40
# What JAX says when code wants a number and has a symbolic size.
_SYMBOLIC = re.compile(
    "_DimExpr|dim_as_value|process_primitive|conversion method|requires a constant"
)

# ("equal", size, earlier size), ("multiple", size, factor), ("fixed", size, number) or
# ("at least", expression, expression)
Assumption = tuple[str, str, Any]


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
    def place(self) -> Any:
        """Tells one fault from another that comes later, perhaps on the same line."""
        return self.found.error_line, str(self.fault).partition(" ")[0]


def trace_for(name: str, function: Any, signature: Signature, frozen: Sequence[Tensor]) -> Traced:
    """Trace so that gradients can reach the inputs, and the `frozen` parameters once they thaw."""
    search = _Search(function, signature, frozen)
    attempt = search.solve(())
    if attempt.fault is None:
        attempt = search.minimal(attempt)
        bounds = [(a, b) for kind, a, b in attempt.assumptions if kind == "at least"]
        closed = Closed(name, attempt.found)
        if any(search.names_in(text) for text in texts_in(closed.result)):
            raise closed.refusal(
                "it returns text made from a size that is None", "Return the size itself."
            )
        return Traced(closed, attempt.inputs, bounds)
    if not search.names_in(attempt.fault) and not _SYMBOLIC.search(str(attempt.fault)):
        planned(name, attempt.found)  # raises
    cause = str(attempt.fault).strip().partition("\n")[0].rstrip(".")
    problem = Unsupported(
        f"it does not work on these InputSpecs for every size that is None ({cause})",
        "Check their shapes. Then give that size, or compute with it in a way that holds for any.",
    )
    problem.source = attempt.found.error_line
    raise capture_error(name, problem, can_defer=False) from attempt.fault


class _Search:
    def __init__(self, function: Any, signature: Signature, frozen: Sequence[Tensor]) -> None:
        self.function, self.signature, self.frozen = function, signature, frozen
        self.names = [name for names in signature.free_sizes() for name in names]
        self.leaves = True  # whether what needs a gradient may be a leaf: none is changed in place
        self.tried: set[frozenset[Assumption]] = set()

    def solve(self, assumptions: tuple[Assumption, ...]) -> _Attempt:
        """A trace that succeeds with these assumptions and more, or else one that fails."""
        self.tried.add(frozenset(assumptions))
        attempt = furthest = self.attempt(assumptions)
        for guess in self.guesses(attempt.fault) if attempt.fault else ():
            extended = (*assumptions, guess)
            if frozenset(extended) not in self.tried and len(self.tried) < MAX_TRACES:
                with contextlib.suppress(
                    ValueError, InconclusiveDimensionOperation
                ):  # contradictory
                    deeper = self.solve(extended)
                    if deeper.fault is None:
                        return deeper
                    if furthest is attempt and deeper.place != attempt.place:
                        furthest = deeper
        return furthest

    def minimal(self, attempt: _Attempt) -> _Attempt:
        """Without the guesses that turned out not to be needed."""
        for guess in attempt.assumptions[:-1]:
            with contextlib.suppress(ValueError, InconclusiveDimensionOperation):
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
            found = trace_alone(self.function, self.signature.filled(values), {})
        finally:
            for parameter in self.frozen:
                parameter._stop = True
        if self.leaves and "cannot be changed in place" in str(found.error):
            self.leaves = False
            return self.attempt(assumptions)
        fault = found.error or found.problem
        if found.plan is not None:
            # In a tensor branch, an op that refuses its operands has become a check that fails.
            fault = next(filter(self.is_about_sizes, found.trace.graph.errors), None)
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

    def names_in(self, fault: BaseException | str) -> list[str]:
        words = set(names_in(str(fault)))
        return [name for name in self.names if name in words]

    def is_about_sizes(self, error: BaseException) -> bool:
        refused = isinstance(error, InconclusiveDimensionOperation) or " cannot take (" in str(
            error
        )
        return bool(_SYMBOLIC.search(str(error))) or (refused and bool(self.names_in(error)))

    def guesses(self, fault: BaseException) -> Iterator[Assumption]:
        text, names = str(fault), self.names_in(fault)
        # How much room a Ragged has to spare is not the caller's choice.
        names = [name for name in names if not name.endswith("capacity")]
        if not names:
            return
        if comparison := re.search(r"comparison '(.+?)' ([<>]=?) '(.+?)' is inconclusive", text):
            a, sign, b = comparison.groups()
            a, b = (a, b) if sign[0] == ">" else (b, a)
            sides = [(a, f"{b} + 1"), (b, a)] if len(sign) == 1 else [(a, b), (b, f"{a} + 1")]
            sides.sort(key=lambda side: not names_in(side[0]))  # large sizes first
            yield from (("at least", *side) for side in sides)
            return
        for pair in re.findall(r"min\((\w+), (\w+)\)", text):
            name, limit = sorted(pair, key=str.isdigit)
            if name in names and limit.isdigit():
                yield "at least", limit, name
                yield "at least", name, limit
        quotients = re.findall(r"(?:floordiv|mod)\(([^(),]+), (\d+)\)", text)
        quotients += re.findall(r"size of (.+?) does not divide into (\d+)", text)
        for expression, factor in quotients:
            yield from (("multiple", x, int(factor)) for x in names_in(expression) if x in names)
        pairs = itertools.combinations(names, 2)
        for earlier, later in sorted(pairs, key=lambda pair: _axis(pair[0]) != _axis(pair[1])):
            yield "equal", later, earlier
        if operands := re.search(r" cannot take \((.*?)\): ", text):
            sizes = dict.fromkeys(re.findall(r"\b[1-9][0-9]*\b", operands[1]))
            features = [name for name in names if _axis(name) != "axis0"]
            if not _SYMBOLIC.search(text):
                yield from (("fixed", x, int(n)) for x in features[-1:] for n in sizes if n != "1")


def _axis(name: str) -> str:
    return name.rpartition("_")[2].replace("sequences", "axis0")
