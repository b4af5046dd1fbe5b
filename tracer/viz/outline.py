"""Groups steps by layer, folds repeats, and chooses how deep to look."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from tracer.viz.steps import Box, Step

MOST_NODES = 24  # in one panel, unless a depth is asked for
_LONGEST_PERIOD = 64
_LEAST_SAVING = 6  # steps that folding a repeat must hide

Item: TypeAlias = "Step | Group"


@dataclass(eq=False)
class Group:
    """A box of steps. `copies` are later runs of the same ops and shapes, which are not drawn."""

    box: Box
    items: list[Item]
    copies: list[list[Item]] = field(default_factory=list)

    @cached_property
    def steps(self) -> list[Step]:
        """All steps in order, those of the copies included."""
        return [step for items in (self.items, *self.copies) for step in steps_in(items)]


def steps_in(items: Sequence[Item]) -> list[Step]:
    return [step for item in items for step in ([item] if isinstance(item, Step) else item.steps)]


def outline(steps: Sequence[Step], level: int = 0) -> list[Item]:
    """The tree of `steps`, whose paths agree on their first `level` boxes."""
    items: list[Item] = []
    for boxes, run in itertools.groupby(steps, lambda step: step.path[level : level + 1]):
        members = list(run)
        if not boxes or (len(members) == 1 and boxes[0].kind == "layer"):
            items += members
        else:
            items.append(Group(boxes[0], outline(members, level + 1)))
    items = list(_folded(items))
    while len(items) > 2 * MOST_NODES:
        chunks = [items[i : i + MOST_NODES] for i in range(0, len(items), MOST_NODES)]
        items = [Group(Box("ops", "chunk"), chunk) for chunk in chunks]
    return items


def _folded(items: list[Item]) -> Iterator[Item]:
    serials: dict[Hashable, int] = {}
    kinds = [serials.setdefault(_signature(item), len(serials)) for item in items]
    start = 0
    while start < len(items):
        period, count = _repeat_at(kinds, start)
        runs = [items[start + i * period : start + (i + 1) * period] for i in range(count)]
        if (count - 1) * len(steps_in(runs[0])) < _LEAST_SAVING:
            yield items[start]
            start += 1
        else:
            for run in runs[1:]:
                for original, copy in zip(steps_in(runs[0]), steps_in(run)):
                    original.outputs, copy.outputs = original.outputs + copy.outputs, []
            yield Group(Box("", "repeat"), runs[0], runs[1:])
            start += period * count


def _signature(item: Item) -> Hashable:
    # Names of layers differ between copies, and the first copy may need no input gradient.
    return tuple(
        (step.title, len(step.path), *[getattr(x, "type", None) for x in step.op.inputs])
        if step.op
        else step
        for step in steps_in([item])
    )


def _repeat_at(kinds: list[int], start: int) -> tuple[int, int]:
    """The period and count of the repeat from `start` that has the most items in its copies."""
    best = (1, 1)
    for period in range(1, min(_LONGEST_PERIOD, (len(kinds) - start) // 2) + 1):
        end = start + period
        while end < len(kinds) and kinds[end] == kinds[end - period]:
            end += 1
        count = (end - start) // period
        if period * (count - 1) > best[0] * (best[1] - 1):
            best = (period, count)
    return best


def depth_inside(group: Group, depth: int) -> int | None:
    """The depth that is left for the items of `group`, or None if it is drawn as one node."""
    if group.box.kind == "repeat":
        first = group.items[0]
        alone = len(group.items) == 1 and isinstance(first, Group)
        if alone and depth_inside(first, depth) is None:  # type: ignore[arg-type]
            return None
    if group.box.kind in ("repeat", "control") and _nodes(group.items, 0) <= MOST_NODES:
        return depth
    return depth - 1 if depth else None


def _nodes(items: Sequence[Item], depth: int) -> int:
    return sum(
        1
        if isinstance(item, Step) or (inside := depth_inside(item, depth)) is None
        else _nodes(item.items, inside)
        for item in items
    )


def readable_depth(panels: Sequence[Sequence[Item]]) -> int:
    """The most levels that can be opened while every panel stays small."""
    deepest = max((len(step.path) for items in panels for step in steps_in(items)), default=0)
    sizes = [max(_nodes(items, depth) for items in panels) for depth in range(deepest + 2)]
    for depth in range(deepest + 1):
        # A handful of nodes, or a model that stays shut, says too little even if the next is long.
        allowance = 3 if sizes[depth] < 6 else 2 if depth == 0 else 1
        if sizes[depth + 1] > MOST_NODES * allowance:
            return depth
    return deepest + 1
