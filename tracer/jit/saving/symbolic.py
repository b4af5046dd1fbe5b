"""Traces a function for sizes that are not known yet.

Each None is a size of its own. Where the function needs one of them always to equal another, or a
number, it is traced again with that in its signature. Any other need is a check in the Program.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tracer.core.autograd.node import Node
from tracer.core.causes import LeafOverwritten, cause_of
from tracer.core.tensor import Tensor, wrap
from tracer.ir.sizes import SCOPE, Dim, is_free, names_in, substituted, variable
from tracer.ir.types import TensorType
from tracer.jit.capture import Capture, Function
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.saving.closed import Closed, trace_alone
from tracer.jit.saving.signature import Signature
from tracer.jit.symbolic.facts import Fact
from tracer.jit.symbolic.size_profile import SizeProfile
from tracer.ragged import Ragged


@dataclass
class Traced:
    """`inputs` has the tensors of each spec. `facts` hold on every call that passes its checks."""

    closed: Closed
    inputs: list[list[Tensor]]
    facts: list[Fact]


def trace_for(
    name: str, function: Function, signature: Signature, frozen: Sequence[Tensor], counts: bool
) -> Traced:
    """Trace with gradients for the inputs and the `frozen` parameters, which may be unfrozen."""
    sizes = {x: variable(x, SCOPE) for names in signature.free_sizes() for x in names}
    leaves = True  # whether what needs a gradient may be a leaf: none is changed in place
    while True:
        types = zip(signature.specs, signature.types(sizes.__getitem__))
        inputs = [[_example(x, spec.stop_gradient, leaves) for x in parts] for spec, parts in types]
        values = [Ragged._from_parts(x) if len(x) > 1 else x[0] for x in inputs]
        profile = SizeProfile(counts=counts, spare=signature.capacities())
        try:
            for parameter in frozen:
                parameter._stop = not leaves
            found = trace_alone(function, signature.filled(values), {}, profile)
        finally:
            for parameter in frozen:
                parameter._stop = True
        facts = found.trace.speculation.root.facts
        if leaves and cause_of(found.error, LeafOverwritten) is not None:
            leaves = False
        elif joined := _joined(facts, [x for x in sizes if x not in profile.spare]):
            sizes = {x: substituted(size, joined) for x, size in sizes.items()}
        else:
            _require_traced(name, found)
            return Traced(Closed(name, found), inputs, facts)


def _example(type: TensorType, stop_gradient: bool, is_leaf: bool) -> Tensor:
    tensor: Tensor = wrap(None, type)
    if type.inexact and not stop_gradient:
        tensor._stop, tensor._edge = False, None if is_leaf else (Node(()), 0)
    return tensor


def _joined(facts: Iterable[Fact], names: list[str]) -> dict[str, Dim]:
    """For variables that have to equal an earlier one or a number, that."""
    joined: dict[str, Dim] = {}
    for fact in facts:
        size = substituted(fact.size, joined)
        if fact.test == "eq" and is_free(size) and set(names_in(size)) <= set(names):
            *earlier, last = [variable(x, SCOPE) for x in sorted(names_in(size), key=names.index)]
            for value in (last - size, last + size):
                if value in earlier or (type(value) is int and value >= 0):
                    joined = {x: substituted(old, {str(last): value}) for x, old in joined.items()}
                    joined[str(last)] = value
    return joined


def _require_traced(name: str, found: Capture) -> None:
    """An error in which free sizes may have had a part is a refusal, and not the model's own."""
    if found.error is not None and found.trace.is_doubtful(found.error):
        cause = str(found.error).strip().partition("\n")[0].rstrip(".")
        problem = Unsupported(
            f"it does not work on these InputSpecs for every size that is None ({cause})",
            "Check their shapes. Then give that size, or compute with it so that any will do.",
        )
        problem.source = found.error_line
        raise capture_error(name, problem, can_defer=False) from found.error
