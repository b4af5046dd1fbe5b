"""Lets a loop carry tensors whose sizes change, as generated tokens and an attention cache do.

Such an axis gets a variable, which the body declares from a number in the carry. The tensor is
carried in a buffer that is long enough for every iteration: its first size, plus its step for each
iteration that the loop may run. That length is an estimate, so the Program checks it.

A tensor leaves a branch in the same way, if the branch has declared its size, as for `x[mask]`.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence

from jax.core import max_dim

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ir.sizes import Dim, evaluate_size, is_free, names_in, substituted
from tracer.ir.types import TensorType, tensor_type
from tracer.jit.errors import Retry
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.numbers import DeviceNumber, extreme, select

_ORDINARY = 2  # the size of a value that is not there, which no op treats in a way of its own
_SAMPLES = (1, 2, 1000, 100_000)  # sizes at which a step is measured


class Grows(Retry):
    """A loop that was not traced as one that grows has turned out to be."""


class Growth:
    """The variables of one loop or branch. `trips` bounds its iterations, if that is known."""

    def __init__(self, graph: GraphBuilder, is_loose: bool) -> None:
        self.graph = graph
        self.is_loose = is_loose  # whether tensors of different shapes merge into one
        self.trips: Dim | None = None
        self.has_changes = False  # whether one tensor has been seen with two shapes
        self.capacities: dict[Dim, Dim | None] = {}  # of those carried; None with no bound
        self._members: dict[Dim, dict[Dim, None]] = {}  # every size that a variable stands for
        self._variables: dict[frozenset[Dim], Dim] = {}
        self._locals: dict[str, Dim] = {}  # the other counts of the region, with the most of each

    # Types

    def described(self, kind: TensorType) -> TensorType:
        """For a tensor at the end of the region, whose own variables end with it."""
        counts = self.graph.speculation.regions[-1].counts
        self._locals |= {str(x.dim): x.most for x in counts if x.dim not in self._members}
        inner = {*self._locals, *map(str, self._members)}

        def described(dim: Dim) -> Dim:
            return self._variable([dim]) if is_free(dim) and inner & {*names_in(dim)} else dim

        return tensor_type(map(described, kind.shape), kind.dtype, kind.weak)

    def joined(self, one: TensorType, other: TensorType) -> TensorType:
        return tensor_type(map(self._joined, one.shape, other.shape), one.dtype, one.weak)

    def _joined(self, one: Dim, other: Dim) -> Dim:
        if one == other:
            return one
        self.has_changes |= one not in self._members or other not in self._members
        members = [x for dim in (one, other) for x in self._members.get(dim, [dim])]
        if one not in self.capacities:
            return self._variable(members)
        self._members[one].update(dict.fromkeys(members))
        return one

    def _variable(self, members: list[Dim]) -> Dim:
        """Axes that have had the same sizes share one, as the caches of all layers do."""
        if (key := frozenset(members)) not in self._variables:
            self._variables[key] = self.graph.counts.new_variable()
            self._members[self._variables[key]] = dict.fromkeys(members)
        return self._variables[key]

    def variables_of(self, kind: TensorType) -> list[tuple[int, Dim]]:
        return [(axis, dim) for axis, dim in enumerate(kind.shape) if dim in self._members]

    def stored(self, kind: TensorType) -> TensorType:
        """The type of the buffer."""
        shape = [self.room(dim) if dim in self._members else dim for dim in kind.shape]
        return tensor_type(shape, kind.dtype, kind.weak)

    def room(self, variable: Dim) -> Dim:
        found = self.capacities.get(variable)
        return 2 if found is None else found  # in a pass that will be traced again

    # Capacities

    def settle(self, variables: Iterable[Dim | None]) -> bool:
        """Work out the capacities of the carried variables. True if they are as they were."""
        found = {x: self._capacity(x, ()) for x in variables if x is not None}
        before, self.capacities = self.capacities, found
        return self.capacities == before

    def _extremes(self, size: Dim) -> list[Dim]:
        """`size` where the region's own counts are at their least and their most."""
        names = [name for name in self._locals if is_free(size) and name in names_in(size)]
        if not names:
            return [size]
        ends = [substituted(size, {names[-1]: end}) for end in (0, self._locals[names[-1]])]
        return [x for end in ends for x in self._extremes(end) if is_free(x) or x > 0] or [0]

    def _capacity(self, variable: Dim, waiting: tuple[Dim, ...]) -> Dim | None:
        if variable in waiting:
            return None
        ends, steps = [], []
        for member in (end for x in self._members[variable] for end in self._extremes(x)):
            names = names_in(member) if is_free(member) else ()
            others = [x for x in self._members if str(x) in names and x != variable]
            most = {str(x): self._capacity(x, (*waiting, variable)) for x in others}
            if any(x is None for x in most.values()):
                return None
            if str(variable) in names:
                steps.append(_step(substituted(member, most), variable))
            else:
                ends.append(substituted(member, most))
        if not steps and len(ends) == 2 and self.trips is not None:  # it will likely go on so
            is_new, step = variable not in self.capacities, ends[1] - ends[0]
            steps += [step] if is_new and type(step) is int else []
        if not ends or any(x is None for x in steps):
            return None
        first, step = functools.reduce(max_dim, ends), functools.reduce(max_dim, steps, 0)
        if step == 0:
            return first
        return None if self.trips is None else first + step * self.trips


@contextlib.contextmanager
def declared(
    growth: Growth | None, variables: Sequence[Dim | None], tensors: Sequence[Tensor]
) -> Iterator[None]:
    """Give the variables their values from the tensors for them. Checks follow the block.

    Each of those is one more than a size, and so 0 for a value that is not there.
    """
    sizes: dict[Dim, list[DeviceNumber]] = {}
    for variable, tensor in zip(variables, tensors):
        if variable is not None:
            sizes.setdefault(variable, []).append(DeviceNumber(tensor, span=(0, 2**31)))
    if growth is None:
        yield
        return
    graph, values = growth.graph, {}
    for variable, numbers in sizes.items():
        value = values[variable] = functools.reduce(functools.partial(extreme, max), numbers)
        size = select(value == 0, _ORDINARY, value - 1)
        graph.counts.declare(variable, size, growth.room(variable))
    yield
    too_long = ValueError(located("A tensor outgrew the bound that was found for it."))
    uneven = ValueError(located("Two tensors that first grew alike in a loop then did not."))
    for variable, numbers in sizes.items():
        check(values[variable] <= graph.sizes.number(growth.room(variable) + 1), too_long)
        if len(numbers) > 1:
            agree = [(number == values[variable]) | (number == 0) for number in numbers]
            check(functools.reduce(operator.and_, agree), uneven)


def _step(size: Dim, variable: Dim) -> Dim | None:
    """The most by which `size` exceeds `variable`, if that does not grow with it."""
    step = size - variable
    if not is_free(step) or str(variable) not in names_in(step):
        return step
    steps = [evaluate_size(step, dict.fromkeys(names_in(step), n)) for n in _SAMPLES]
    return max(steps) if steps[-1] <= max(steps[:-1]) else None
