"""The words on a node or a box of the picture, and those shown on hover."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracer.core.storage import Opaque
from tracer.ir.block import Block, Value
from tracer.viz.markup import code_at, counted, place, shortened
from tracer.viz.outline import Group, Item, steps_in
from tracer.viz.steps import Step

_WIDEST = 36
_MOST_LISTED = 8


class Label(NamedTuple):
    title: str
    details: list[str]
    hover: str


def label_of(item: Item, level: int) -> Label:
    """The label of a node that is drawn inside the first `level` boxes of its path."""
    steps = steps_in([item])
    if isinstance(item, Step):
        title, details, hover = _title(item), _details(item, level), _step_hover(item)
    else:
        title, hover = box_title(item), box_hover(item)
        details = [counted(len(steps), "op"), _result(steps[-1])]
        if steps[0].phase == "forward" and (size := _size(steps)):
            details[0] += f", {counted(size, 'weight')}"
    if outputs := [str(position) for step in steps for position in step.outputs]:
        details.append(f"→ output{'s' * (len(outputs) > 1)} {', '.join(outputs)}")
    return Label(shortened(title, _WIDEST), [shortened(x, _WIDEST) for x in details], hover)


def box_title(group: Group) -> str:
    first, last = group.steps[0], group.steps[-1]
    if group.box.kind == "chunk":
        return f"{first.title} … {last.title}"
    if group.box.kind != "repeat":
        return group.box.title
    times = f"×{len(group.copies) + 1}"
    item, final = group.items[0], group.copies[-1][0]
    if len(group.items) > 1 or not isinstance(item, Group) or not isinstance(final, Group):
        return f"repeated {times}"
    names = [box.title.rpartition(" (")[0] for box in (item.box, final.box)]
    if names[0] == names[1]:
        return f"{item.box.title} {times}"
    kind = item.box.title.removeprefix(names[0])
    names.sort(key=lambda name: (len(name), name))  # the backward pass meets them in reverse
    return f"{'–'.join(names)}{kind} {times}"


def box_hover(group: Group) -> str:
    kinds = collections.Counter(step.title for step in group.steps)
    ops = _listed([f"{count} × {title}" for title, count in kinds.most_common()])
    # A control-flow op comes after its blocks, and has the line of the `if` or the loop.
    steps = group.steps[-1:] if group.box.serial else group.steps
    lines = dict.fromkeys(line for step in steps for line in _source(step))
    return "\n".join([*_listed(list(lines)), *ops])


def _title(step: Step) -> str:
    """The op's name, with its pooling mode or the name of its `from_jax` function."""
    settings = _settings(step)
    kind = settings.get("mode", settings.get("function"))
    return f"{step.title} {kind}" if isinstance(kind, str | Opaque) else step.title


def _settings(step: Step) -> dict[str, Any]:
    """The attributes of an op, or for a gradient those of its forward op."""
    return dict(step.op.attrs.get("forward", step.op.attrs)) if step.op else {}


def _details(step: Step, level: int) -> list[str]:
    if step.phase == "update" and len(step.results) > 1:
        return [f"writes {counted(len(step.results), 'tensor')}"]
    lines = [box.title for box in step.path[level:][-1:]]
    if step.phase == "forward":
        for value in _weights(step)[:2]:
            name = value.name
            lines.append(f"{name.rpartition('.')[2] if lines else name} {list(value.shape)}")
    return [*lines, _result(step)]


def _result(step: Step) -> str:
    """The type of the main result. A loop's first is only its condition."""
    return str(next((x for x in step.results if x.type.inexact), step.results[0]).type)


def _weights(step: Step) -> list[Value]:
    """The weights to show: private state, such as running statistics, is left out."""
    return [x for x in step.weights if "." in x.name and "._" not in x.name]


def _size(steps: Sequence[Step]) -> int:
    sizes = [value.type.size for value in {x for step in steps for x in _weights(step)}]
    return sum(sizes) if all(isinstance(size, int) for size in sizes) else 0


def _step_hover(step: Step) -> str:
    op = step.op
    if op is None:
        return f"{step.title}: {step.results[0].type}"
    settings = [
        f"{name} = {shortened(repr(item), 60)}"
        for name, item in _settings(step).items()
        if item is not None and not isinstance(item, Block) and step.phase != "update"
    ]
    return "\n".join(
        [
            *_source(step),
            " / ".join([*op.scope, op.type]),
            *_listed([f"in: {_operand(x)}" for x in op.inputs if x is not None]),
            *settings,
            *_listed([f"out: {_operand(x)}" for x in op.outputs]),
        ]
    )


def _source(step: Step) -> list[str]:
    source = step.op and step.op.source
    return [f"{place(source)}  {shortened(code_at(source), 100)}"] if source else []


def _operand(x: object) -> str:
    return f"{x.name} {x.type}".strip() if isinstance(x, Value) else repr(x)


def _listed(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return lines if rest <= 1 else [*lines[:_MOST_LISTED], f"and {rest} more"]
