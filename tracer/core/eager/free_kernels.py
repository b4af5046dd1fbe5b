"""A Kernel that runs at a capacity, on the executable that its Pattern shares between sizes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tracer.core import x64
from tracer.core.eager.kernel_cache import KERNELS
from tracer.core.eager.on_numpy.engine import Runner
from tracer.core.eager.on_numpy.translation import SizeOf
from tracer.core.eager.padded import (
    Padded,
    exact,
    resized,
    stored_array,
    trimmed,
)
from tracer.core.eager.size_patterns import LEAST, OpCall, Pattern, Shapes, executable
from tracer.core.registry import Kernel
from tracer.core.storage import INDIRECT, Host, is_on_first_device, jax_checks_results
from tracer.ir.sizes import evaluate_size
from tracer.ir.types import TensorType
from tracer.sizes import is_free
from tracer.sizes.capacities import EXACT_SHARE, Ladder, Sizes
from tracer.sizes.extents import Dim

FIRST_WINDOW, LONGEST_WINDOW = 256, 8192  # calls
STEPS_IN_WINDOW = 32
# In elements. One call may have this much to spare, or else as much as it really needs.
SPARE_MEMORY, SPARE_WORK = 1 << 24, 1 << 27
LARGEST = 1 << 29  # array. Positions in it have 32 bits, and beside its work a compile is little
LARGEST_TEMPORARY = 1 << 25  # that dwarfs the operands, as scores do. Exact ops go by blocks there

LADDER = Ladder()


class Sharing:
    """Makes the Kernels of one Pattern, and sees which of them have earned an exact executable."""

    calls = 0  # at a capacity, in the whole process

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self._gradients: dict[tuple[tuple[bool, ...], ...], Sharing | None] = {}
        self._checked: Sizes | None = None  # the least values that a Kernel was traced with
        self._recent: list[FreeKernel] = []
        self._window, self._calls, self._kernels = FIRST_WINDOW, 0, 0

    def kernel(self, call: OpCall, values: Mapping[str, int]) -> Kernel:
        """The Kernel for a call that the pattern stands for, with these values of its variables."""
        lengths = self.pattern.lengths(values)
        outputs = [_with_lengths(x, lengths) for x in self.pattern.kernel.outputs]
        dims = [dim for x in self.pattern.kernel.outputs for dim in x.shape if is_free(dim)]
        cost = self.pattern.cost(lengths)
        is_large = cost.largest > min(LARGEST, max(LARGEST_TEMPORARY, 4 * cost.passed))
        if is_large or any(lengths[dim] < LEAST for dim in dims):
            return call.exact_kernel()
        # An op may refuse sizes that are too small, so each new low is traced for its errors.
        sizes = tuple([values[name] for name in self.pattern.names])
        least = tuple(map(min, sizes, self._checked or sizes))
        if least != self._checked:
            traced = call.exact_kernel()
            if traced.outputs != tuple(outputs):
                return traced
            self._checked = least
        if self._calls:  # a step may make many calls, as the layers or the loop of a model do
            steps = STEPS_IN_WINDOW * -(-self._calls // self._kernels)
            self._window = min(steps, LONGEST_WINDOW)
        self._kernels += 1
        return FreeKernel(call, self, values, tuple(outputs))

    def gradient(self, wrt: tuple[bool, ...], given: tuple[bool, ...]) -> Sharing | None:
        if (wrt, given) not in self._gradients:
            try:
                kernel = self.pattern.kernel.gradient(wrt, given)
                found = Sharing(Pattern(kernel, self.pattern.variables))
            except Exception:  # see `free_sizes._sharing`
                found = None
            self._gradients[wrt, given] = found
        return self._gradients[wrt, given]

    def count(self, kernel: FreeKernel) -> None:
        Sharing.calls += 1
        self._calls += 1
        self._recent.append(kernel)
        if len(self._recent) >= self._window:
            recent, self._recent = collections.Counter(self._recent), []
            for each, calls in recent.items():
                if calls >= EXACT_SHARE * self._window:
                    call = OpCall(each.op, each.signature, each.attrs)
                    KERNELS.replace(call.op, call.key, call.exact_kernel())


def _with_lengths(kind: TensorType, lengths: Mapping[Dim, int]) -> TensorType:
    return kind.with_shape([lengths.get(dim, dim) for dim in kind.shape]) if kind.shape else kind


class _Stored(NamedTuple):
    """A Kernel's stored shapes on one version of the ladder, and what closer rungs would save."""

    version: int
    capacities: Sizes
    operands: Shapes
    outputs: Shapes
    savings: list[tuple[int, int]]


class FreeKernel(Kernel):
    """`call` is exact, as in any Kernel. Eager mode uses `at_capacity`."""

    def __init__(
        self,
        call: OpCall,
        sharing: Sharing,
        values: Mapping[str, int],
        outputs: tuple[TensorType, ...],
    ) -> None:
        self._sharing, self._values, self.outputs = sharing, values, outputs
        self._sizes = tuple([values[name] for name in sharing.pattern.names])
        self._stored: _Stored | None = None
        super().__init__(call.op, call.signature, dict(call.attrs))

    def _infer(self) -> tuple[TensorType, ...]:
        self.single = self._sharing.pattern.kernel.single
        return self.outputs

    def _traced(self) -> tuple[Any, SizeOf]:
        """NumPy needs no capacity: it runs the pattern's jaxpr at the true sizes."""
        size_of = functools.cache(lambda dim: evaluate_size(str(dim), self._values))
        return self._sharing.pattern.kernel.jaxpr, size_of

    def translated(self, any_size: bool) -> Runner | None:
        if (run := super().translated(any_size)) is None:
            return None

        def counted(data: Sequence[Any]) -> list[Host] | None:
            self._sharing.count(self)
            return run(data)

        return counted

    def _new_gradient(self, signature: Sequence[Any], attrs: dict[str, Any]) -> Kernel:
        op, sharing = self.op.gradient, self._sharing.gradient(attrs["wrt"], attrs["given"])
        if sharing is None:
            return op.kernel(signature, attrs)
        call = OpCall(op, tuple(signature), attrs)
        return KERNELS.get(op, call.key, lambda: sharing.kernel(call, self._values))

    def keep_on_host(self, operands: Sequence[Any]) -> None:
        """Padding a batch does not count as a use of it, since NumPy pads with no compile."""
        for position in self._sharing.pattern.free_operands:
            if type(data := operands[position]._data) is Host:
                data.used = data.device is not None

    def at_capacity(self, data: Sequence[Any]) -> Sequence[Any]:
        """The data of the results. That of the operands may be Padded too."""
        stored = self._stored
        if stored is None or stored.version != LADDER.version:
            stored = self._stored = self._choose_capacities()
        # Padding would move the boundaries of the shards.
        is_sharded = jax.device_count() > 1 and not all(map(_is_on_first_device, data))
        if is_sharded or jax_checks_results():
            return self._run_exactly(data)
        arrays = []
        for item, shape in zip(data, stored.operands):
            if shape is not None:
                item = resized(stored_array(item), shape)
            elif type(item) in INDIRECT:
                item = item.fetch()
            arrays.append(item)
        function = executable(self._sharing.pattern, *stored[1:4])
        results = function(_on_device(self._sizes), *arrays)
        if isinstance(results[0], jax.core.Tracer):  # the caller's `jax.jit` compiles it anyway
            return self._run_exactly(data)
        self._sharing.count(self)
        for rung, saving in stored.savings:
            LADDER.charge(rung, saving)
        return [trimmed(x, kind.shape) for x, kind in zip(results, self.outputs)]

    def _run_exactly(self, data: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self.call(*exact(data))
        return results

    def _choose_capacities(self) -> _Stored:
        pattern, values = self._sharing.pattern, self._values
        live = pattern.cost(pattern.lengths(values))
        while True:
            version = LADDER.version
            capacities = {name: LADDER.capacity(size) for name, size in values.items()}
            work, largest, _ = pattern.cost(pattern.lengths(capacities))
            savings = [
                (rung, work - pattern.cost(pattern.lengths({**capacities, name: rung})).work)
                for name, size in values.items()
                if (rung := LADDER.closer(size)) is not None
            ]
            is_small = largest - live.largest <= max(SPARE_MEMORY, live.largest)
            if not savings or (is_small and work - live.work <= max(SPARE_WORK, live.work)):
                break
            LADDER.add(max(savings, key=lambda pair: pair[1])[0])
        return _Stored(
            version,
            tuple([capacities[name] for name in pattern.names]),
            tuple(map(_stored_shape, pattern.kernel.signature, self.signature)),
            tuple(map(_stored_shape, pattern.kernel.outputs, self.outputs)),
            savings,
        )


def _stored_shape(symbolic: Any, true: Any) -> tuple[int, ...] | None:
    if type(symbolic) is not TensorType or not any(map(is_free, symbolic.shape)):
        return None
    pairs = zip(symbolic.shape, true.shape)
    return tuple([LADDER.capacity(size) if is_free(dim) else size for dim, size in pairs])


def _is_on_first_device(item: Any) -> bool:
    return is_on_first_device(item.stored if type(item) is Padded else item)


@functools.lru_cache(maxsize=256)
def _on_device(sizes: Sizes) -> jax.Array:
    array: jax.Array = x64.device_put(np.array(sizes, np.int32))
    return array
