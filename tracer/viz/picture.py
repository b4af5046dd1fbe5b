"""A Program as SVG: the forward pass runs down, the backward pass up beside it, to the update.

Panels that are too wide for that go one below the other, and all run down.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from typing import Any, get_args

from tracer.ir.block import Block
from tracer.viz.labels import Label
from tracer.viz.layout import FONT_SIZE, LINE_HEIGHT, Panel, Point, Rectangle, lay_out, text_width
from tracer.viz.markup import BLUE, GREEN, GREY, MONOSPACE, ORANGE, counted, escape, page
from tracer.viz.outline import Group, Item, outline, readable_depth, steps_in
from tracer.viz.steps import Phase, Step, steps_of

_COLOURS = {"forward": BLUE, "backward": ORANGE, "update": GREEN}
_CONTROL_COLOUR = "#a06be0"
_PADDING, _HEADER, _GAP = 12, 30, 30
_WIDEST = 1200  # that a notebook shows whole and still readable

# `:root` matches only when the picture is a file of its own. In a page it takes the page's colours.
_STYLE = (
    "svg.tracer-program:root{color:#1f2328;background:#fff}"
    "@media(prefers-color-scheme:dark){svg.tracer-program:root{color:#e6edf3;background:#0d1117}}"
    ".tracer-program .node:hover>rect{stroke-width:2}"
)


class Picture(str):
    """SVG text, which a notebook draws."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return page(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<SVG of a Program, {counted(len(self), 'character')}>")


def picture_of(program: Block, depth: int | None) -> Picture:
    steps = steps_of(program)
    by_phase: dict[Phase, list[Step]] = {phase: [] for phase in get_args(Phase)}
    holders: dict[Any, Phase] = {}  # what is inside a branch or loop stays with it
    for step in reversed(steps):
        outermost = next((box for box in step.path if box.serial), step)
        by_phase[holders.setdefault(outermost, step.phase)].append(step)
    outlines = {phase: outline(found[::-1]) for phase, found in by_phase.items() if found}
    if not outlines:
        outlines = {"forward": []}
    if depth is None:
        depth = readable_depth(list(outlines.values()))
    panels = {phase: lay_out(x, depth, phase != "forward") for phase, x in outlines.items()}
    frames = _side_by_side(panels)
    if len(panels) > 1 and max(frame.x + frame.width for frame in frames.values()) > _WIDEST:
        panels = {phase: lay_out(x, depth, False) for phase, x in outlines.items()}
        frames = _stacked(panels)
    parts = [part for phase in panels for part in _panel(phase, panels[phase], frames[phase])]
    parts += _links(frames)
    width = math.ceil(max(frame.x + frame.width for frame in frames.values())) + 2
    height = math.ceil(max(frame.y + frame.height for frame in frames.values())) + 2
    # It shrinks to fit a narrow page only while it can still be read, and then scrolls.
    return Picture(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="tracer-program" role="img" '
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" fill="currentColor" '
        f'font-family="{MONOSPACE}" font-size="{FONT_SIZE}" '
        f'style="max-width:100%;min-width:{0.75 * width:.0f}px;height:auto">\n'
        f"<style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def _side_by_side(panels: dict[Phase, Panel]) -> dict[Phase, Rectangle]:
    """Forward on the left, and on the right the update above the backward pass."""
    widths = {phase: max(panel.width, 90) + 2 * _PADDING for phase, panel in panels.items()}
    heights = {phase: panel.height + _HEADER + _PADDING for phase, panel in panels.items()}
    right: list[Phase] = [phase for phase in reversed(panels) if phase != "forward"]
    stacked = sum(heights[phase] + _GAP for phase in right) - _GAP
    height = max(heights.get("forward", 0), stacked)
    frames: dict[Phase, Rectangle] = {}
    x, y = 2.0, 2.0
    if "forward" in panels:
        frames["forward"] = Rectangle(x, y, widths["forward"], height)
        x += widths["forward"] + _GAP
    for phase in right:
        own = height + 2 - y if phase == right[-1] else heights[phase]
        frames[phase] = Rectangle(x, y, max(widths[other] for other in right), own)
        y += own + _GAP
    return frames


def _stacked(panels: dict[Phase, Panel]) -> dict[Phase, Rectangle]:
    width = max(panel.width for panel in panels.values()) + 2 * _PADDING
    frames: dict[Phase, Rectangle] = {}
    y = 2.0
    for phase, panel in panels.items():
        frames[phase] = Rectangle(2, y, width, panel.height + _HEADER + _PADDING)
        y += frames[phase].height + _GAP
    return frames


def _links(frames: dict[Phase, Rectangle]) -> Iterator[str]:
    phases = [phase for phase in get_args(Phase) if phase in frames]
    for earlier, later in zip(phases, phases[1:]):
        start, end = frames[earlier], frames[later]
        x = start.x + start.width / 2
        if end.x > start.x:
            y = start.y + start.height - 36
            tail, tip = (start.x + start.width, y), (end.x, y)
        elif end.y > start.y:
            tail, tip = (x, start.y + start.height), (x, end.y)
        else:
            tail, tip = (x, start.y), (x, end.y + end.height)
        neck = (tip[0] + (tail[0] - tip[0]) * 0.35, tip[1] + (tail[1] - tip[1]) * 0.35)
        yield _arrow([tail, tail, neck, neck, tip], _COLOURS[later], 2.5)


def _panel(phase: Phase, panel: Panel, frame: Rectangle) -> Iterator[str]:
    colour = _COLOURS[phase]
    yield _rectangle(frame, colour, 0.05, 'rx="10" stroke-opacity=".45"')
    title = phase if phase == "update" else f"{phase} {'↑' if panel.upwards else '↓'}"
    yield _text(frame.x + _PADDING, frame.y + 19, title, f'font-weight="700" fill="{colour}"')
    x = frame.x + (frame.width - panel.width) / 2
    y = frame.y + (frame.height + _HEADER - _PADDING - panel.height) / 2
    yield f'<g transform="translate({x:.1f} {y:.1f})">'
    for area, label, group in panel.boxes:
        yield _box(area, label, group)
    yield from _edges(panel)
    for area, label, item in panel.nodes:
        yield _node(area, label, item)
    yield "</g>"


def _edges(panel: Panel) -> Iterator[str]:
    """Edges pass behind the titles of boxes, which are cut out: the page's colour is unknown."""
    visible = f"M-9 -9h{panel.width + 18:.0f}v{panel.height + 18:.0f}H-9z" + "".join(
        f"M{area.x + 6:.0f} {area.y + 5:.0f}h{text_width(label.title) + 4:.0f}v13H{area.x + 6:.0f}z"
        for area, label, _ in panel.boxes
    )
    name = f"tracer-{zlib.crc32(visible.encode()):x}"  # pictures in one page share their ids
    yield f'<clipPath id="{name}"><path clip-rule="evenodd" d="{visible}"/></clipPath>'
    yield f'<g clip-path="url(#{name})">'
    yield from (_arrow(edge, GREY, 1.2) for edge in panel.edges)
    yield "</g>"


def _box(area: Rectangle, label: Label, group: Group) -> str:
    colour = _CONTROL_COLOUR if group.box.kind == "control" else GREY
    dashes = ' stroke-dasharray="5 3"' if group.copies else ""
    return (
        f'<g class="box"><title>{escape(label.hover)}</title>'
        + _rectangle(area, colour, 0.07, f'rx="7" stroke-opacity=".7"{dashes}')
        + _text(area.x + 8, area.y + 15, label.title, 'opacity=".85"')
        + "</g>"
    )


def _node(area: Rectangle, label: Label, item: Item) -> str:
    last = steps_in([item])[-1]
    argument = last.op is None
    colour = GREY if argument else _COLOURS[last.phase]
    parts = [_rectangle(area, colour, 0.16, f'rx="{16 if argument else 5}"')]
    if isinstance(item, Group):  # the edge of a second card shows that there is more inside
        right, bottom = area.x + area.width + 3, area.y + area.height + 3
        path = f"M{right:.1f} {area.y + 6:.1f}V{bottom - 6:.1f}q0 6 -6 6H{area.x + 6:.1f}"
        parts.append(f'<path d="{path}" fill="none" stroke="{colour}"/>')
    for row, line in enumerate([label.title, *label.details]):
        style = 'opacity=".8"' if row and not line.startswith("→") else 'font-weight="700"'
        y = area.y + 16 + row * LINE_HEIGHT
        parts.append(_text(area.x + area.width / 2, y, line, f'text-anchor="middle" {style}'))
    return f'<g class="node"><title>{escape(label.hover)}</title>{"".join(parts)}</g>'


def _rectangle(area: Rectangle, colour: str, opacity: float, more: str) -> str:
    size = " ".join(f'{name}="{number:.1f}"' for name, number in area._asdict().items())
    return f'<rect {size} fill="{colour}" fill-opacity="{opacity}" stroke="{colour}" {more}/>'


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


def _arrow(points: list[Point], colour: str, width: float) -> str:
    (x, y), tip = points[-2:]
    across = (y - tip[1]) * 0.45, (tip[0] - x) * 0.45
    head = [(x + across[0], y + across[1]), tip, (x - across[0], y - across[1])]
    return (
        f'<path d="M{_points(points[:1])}C{_points(points[1:-1])}" fill="none" stroke="{colour}" '
        f'stroke-width="{width}"/><polygon points="{_points(head)}" fill="{colour}"/>'
    )


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
