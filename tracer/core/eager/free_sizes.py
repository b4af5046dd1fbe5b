"""Decides, when eager mode needs a new Kernel, whether its sizes keep changing.

A model of fixed shapes also calls one op with many sizes: once for each width or resolution. So
sizes are compared only among the calls at one *place*, which is the last Parameter that the data
went through. A place's first three sizes are exact. With the fourth, those that differed become
the variables of a Pattern, which from then on serves every call that it fits.

All of this happens only when the lookup of a Kernel misses.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax

from tracer.core.eager.free_kernels import Sharing
from tracer.core.eager.kernel_cache import KERNELS
from tracer.core.eager.size_patterns import LEAST, Formula, OpCall, Pattern, formulas
from tracer.core.modes import modes
from tracer.core.registry import Kernel, OpDef
from tracer.core.storage import Opaque
from tracer.core.tensor import Parameter, Tensor
from tracer.ir.block import Block
from tracer.ir.cache import BoundedCache
from tracer.sizes.capacities import Sizes

EXACT_SIZES = 3  # for each place
EXACT_ROUND_SIZES = 12  # powers of two and the like are buckets already, as a Ragged's rows are
MAX_CALLS = 32  # remembered for each place
MAX_PATTERNS = 64  # of one family
MAX_ENTRIES = 4096  # of each table


class SizeHistory:
    """The calls that have missed lately, and the patterns that were found in them."""

    def __init__(self) -> None:
        # A Parameter for each of their shapes, and where each shape was last made.
        self._weights = BoundedCache[Sizes, int](MAX_ENTRIES)
        self._places = BoundedCache[Sizes, int | None](MAX_ENTRIES)
        # Calls by family and place, and patterns by family.
        self._calls = BoundedCache[Hashable, list[Sizes]](MAX_ENTRIES)
        self._patterns = BoundedCache[Hashable, list[tuple[Formula, Sharing]]](MAX_ENTRIES)
        self._refused = BoundedCache[Hashable, bool](MAX_ENTRIES)

    def kernel(self, call: OpCall, operands: Sequence[object]) -> Kernel:
        place = self._place([x for x in operands if isinstance(x, Tensor)], call.attrs)
        family, sizes = call.split()
        found = self._shared(call, family, sizes)
        if found is None:
            earlier = self._calls.find((family, place)) or []
            if any(self._learn(call, family, seen) for seen in _changing(earlier, sizes)):
                found = self._shared(call, family, sizes)
        if found is None:
            found = call.exact_kernel()
            self._calls.put((family, place), [*earlier[1 - MAX_CALLS :], sizes])
        for kind in found.outputs:
            self._places.put(kind.shape, place)
        return found

    def _place(self, tensors: list[Tensor], attrs: Mapping[str, Any]) -> int | None:
        """Tensors keep no history, so their shapes stand for them: a weight's for its cast too."""
        parameters = [x for x in tensors if isinstance(x, Parameter)]
        for x in parameters:
            self._places.put(x._type.shape, id(x))
            if x.ndim > 1:
                self._weights.put(x._type.shape, id(x))
        if parameters:
            return id(parameters[0])
        shapes = sorted([x._type.shape for x in tensors if x.ndim], key=len, reverse=True)
        shapes += [attrs["shape"]] if "shape" in attrs else []
        known = [table.find(shape) for table in (self._weights, self._places) for shape in shapes]
        return next(filter(None, known), None)

    def _shared(self, call: OpCall, family: Hashable, sizes: Sizes) -> Kernel | None:
        for formula, sharing in self._patterns.find(family) or ():
            if (values := formula.solve(sizes)) is not None:
                return sharing.kernel(call, values)
        return None

    def _learn(self, call: OpCall, family: Hashable, seen: list[Sizes]) -> bool:
        """Add a pattern that fits the sizes `seen`, if the op can run at a capacity."""
        candidates = list(formulas(seen))
        key = family, candidates[0].sizes
        for formula in candidates if not self._refused.find(key) else ():
            if (sharing := _sharing(call, formula)) is not None:
                others = (self._patterns.find(family) or [])[1 - MAX_PATTERNS :]
                self._patterns.put(family, [*others, (formula, sharing)])
                return True
        self._refused.put(key, True)
        return False


def _sharing(call: OpCall, formula: Formula) -> Sharing | None:
    try:
        return Sharing(Pattern(*formula.kernel(call)))
    except Exception:  # code that needs a plain number fails in any way. The exact Kernel is next
        return None


def _changing(earlier: Sequence[Sizes], sizes: Sizes) -> Iterator[list[Sizes]]:
    """Groups of calls that differ from `sizes` only where they keep changing, the closest first."""
    differences = {}
    for other in earlier:
        positions = frozenset([i for i, size in enumerate(sizes) if other[i] != size])
        if positions and all(min(other[i], sizes[i]) >= LEAST for i in positions):
            differences[other] = positions
    for positions in sorted(dict.fromkeys(differences.values()), key=len):
        group = [sizes, *[other for other, its in differences.items() if its <= positions]]
        if all(_keeps_changing({each[i] for each in group}) for i in positions):
            yield group


def _keeps_changing(values: set[int]) -> bool:
    are_round = all(size % 512 == 0 or size.bit_count() == 1 for size in values)
    return len(values) > (EXACT_ROUND_SIZES if are_round else EXACT_SIZES)


HISTORY = SizeHistory()


def kernel_for(
    op: OpDef, signature: Sequence[Any], attrs: Mapping[str, Any], operands: Sequence[object]
) -> Kernel:
    """`op.kernel`, which runs at a capacity if the sizes of such calls keep changing."""
    is_traced = (modes.recorder is not None and modes.recorder.whole) or any(
        isinstance(x, Tensor) and isinstance(x._data, jax.core.Tracer) for x in operands
    )
    if is_traced or any(isinstance(item, Opaque | Block) for item in attrs.values()):
        return op.kernel(signature, attrs)
    call = OpCall(op, tuple(signature), attrs)
    return KERNELS.get(op, call.key, lambda: HISTORY.kernel(call, operands))
