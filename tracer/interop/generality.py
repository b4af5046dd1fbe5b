"""Lets a `from_jax` function share a trace of free sizes only where that is proven right.

The function reads its sizes from JAX, out of the trace's sight. So it is traced again for each new
size, which takes milliseconds, and has to give the general jaxpr at that size.
"""

from __future__ import annotations

import copy

from tracer.core.errors import user_source
from tracer.core.modes import ModeScope
from tracer.core.registry import Kernel
from tracer.core.storage import Opaque
from tracer.interop.outline import are_same
from tracer.ir.block import Op
from tracer.ir.cache import BoundedCache
from tracer.ir.passes import free_sizes_of
from tracer.ir.sizes import names_in
from tracer.ir.substitution import Substitution
from tracer.ir.types import TensorType
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.sources import call_of
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.size_profile import Obstacle
from tracer.runtime.lowering import kernel_of

_REASON = "a from_jax function may treat some sizes in a way of their own"
_TRIED = (2, 3, 4, 5, 6, 7, 8, 9, 16)  # for an export, which has no guards


def require_general(graph: GraphBuilder) -> None:
    """For the op that has just been recorded."""
    op, sizes = graph.speculation.regions[-1].ops[-1], graph.sizes
    names = list(dict.fromkeys(name for dim in free_sizes_of(op) for name in names_in(dim)))
    holds_at = _Proof(op, names)
    if not graph.has_guards:
        samples = [(n, *[n + step] * (len(names) - 1)) for n in _TRIED for step in (0, 1)]
        if False in [holds_at.compare(values) for values in dict.fromkeys(samples)]:
            raise Unsupported(_REASON, "Give that size, or write that part with tracer's ops.")
    elif not sizes.variables.keys() >= set(names):
        raise Unsupported("a from_jax function is given a size that values decide", "Use where().")
    elif holds_at(*[sizes.example[name] for name in names]):
        sources = [sizes.variables[name].source for name in names]
        graph.tracker.guards.require(IsTrue(call_of(holds_at, *sources)))
    else:
        sizes.profile.fix(names, Obstacle(_REASON, user_source()))
        raise Retry


class _Proof:
    def __init__(self, op: Op, names: list[str]) -> None:
        self._general, self._names, self._diff = kernel_of(op), names, op.diff
        self._found: BoundedCache[tuple[int, ...], bool] = BoundedCache(4096)

    def __call__(self, *sizes: int) -> bool:
        return self._found.get(sizes, lambda: bool(self.compare(sizes)))

    def compare(self, values: tuple[int, ...]) -> bool | None:
        """None if the function refuses these sizes."""
        general, sizes = self._general, dict(zip(self._names, values))
        to_exact, call = Substitution(sizes).type, general.attrs["function"].function
        types = [to_exact(x) if type(x) is TensorType else x for x in general.signature]
        again = copy.copy(call)
        with ModeScope("recorder", None):
            try:
                exact = Kernel(general.op, tuple(types), {"function": Opaque(again)})
            except Exception:  # the user's own
                return None
            if again.result != call.result or exact.outputs != tuple(
                map(to_exact, general.outputs)
            ):
                return False
            pairs = [(general, exact)]
            if self._diff:  # a custom derivative reads sizes too
                given = tuple([x.inexact for x in general.outputs])
                pairs.append(
                    (general.gradient(self._diff, given), exact.gradient(self._diff, given))
                )
        return all(are_same(a.jaxpr, sizes, b.jaxpr) for a, b in pairs)
