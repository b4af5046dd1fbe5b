"""Places the nodes, boxes and edges of one panel. Graphviz sees only sizes, never a user's text."""

from __future__ import annotations

import importlib
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracer.ir.locks import Lock
from tracer.viz.labels import Label, box_hover, box_title, label_of
from tracer.viz.markup import shortened
from tracer.viz.outline import Group, Item, depth_inside, steps_in
from tracer.viz.steps import Step

FONT_SIZE = 11
LINE_HEIGHT = 14
_CHARACTER_WIDTH = 0.61 * FONT_SIZE  # of any common monospaced font
_POINTS_PER_INCH = 72
_graphviz_lock = Lock()  # it keeps global state

Point = tuple[float, float]


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass
class Panel:
    """An edge is the points of a Bézier spline, followed by the tip of its arrow."""

    width: float = 0
    height: float = 0
    upwards: bool = False
    nodes: list[tuple[Rectangle, Label, Item]] = field(default_factory=list)
    boxes: list[tuple[Rectangle, Label, Group]] = field(default_factory=list)
    edges: list[list[Point]] = field(default_factory=list)


def graphviz() -> Any:
    """The pygraphviz module, which is only imported when something is drawn."""
    try:
        return importlib.import_module("pygraphviz")
    except ImportError as error:
        raise ImportError(
            "Drawing a Program needs pygraphviz 2 or later: pip install pygraphviz. "
            "print(program) gives the text form."
        ) from error


def text_width(text: str) -> float:
    return _CHARACTER_WIDTH * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def lay_out(items: Sequence[Item], depth: int, upwards: bool) -> Panel:
    with _graphviz_lock:
        return _Arranger(upwards).run(items, depth)


class _Arranger:
    def __init__(self, upwards: bool) -> None:
        self.graph = graphviz().AGraph(
            directed=True, rankdir="BT" if upwards else "TB", nodesep=0.2, ranksep=0.3
        )
        self.graph.graph_attr.update(nslimit=20, mclimit=0.5)
        self.graph.node_attr.update(shape="box", fixedsize="true", label="")
        self.graph.edge_attr.update(arrowsize=0.6)
        self.upwards = upwards
        self.nodes: list[tuple[Label, Item]] = []
        self.boxes: list[tuple[Any, Label, Group]] = []
        self.node_of: dict[Step, int] = {}

    def run(self, items: Sequence[Item], depth: int) -> Panel:
        self._add(self.graph, items, depth, 0)
        # An edge that points back joins two copies of a repeat, of which one is drawn.
        edges = {
            (self.node_of[earlier], node)
            for step, node in self.node_of.items()
            for earlier in step.after
            if self.node_of.get(earlier, node) < node
        }
        self.graph.add_edges_from(sorted(edges))
        self.graph.layout("dot")
        return self._read()

    def _add(self, graph: Any, items: Sequence[Item], depth: int, level: int) -> None:
        for item in items:
            if isinstance(item, Step) or (inside := depth_inside(item, depth)) is None:
                self._add_node(graph, item, level)
            else:
                self._add_box(graph, item, inside, level)

    def _add_node(self, graph: Any, item: Item, level: int) -> None:
        label = label_of(item, level)
        lines = [label.title, *label.details]
        width, height = max(map(text_width, lines)) + 18, LINE_HEIGHT * len(lines) + 10
        node = len(self.nodes)
        graph.add_node(node, width=width / _POINTS_PER_INCH, height=height / _POINTS_PER_INCH)
        self.nodes.append((label, item))
        self.node_of.update(dict.fromkeys(steps_in([item]), node))

    def _add_box(self, graph: Any, group: Group, depth: int, level: int) -> None:
        label = Label(shortened(box_title(group), 44), [], box_hover(group))
        room = f'WIDTH="{math.ceil(text_width(label.title))}" HEIGHT="10" FIXEDSIZE="TRUE"'
        cluster = graph.add_subgraph(
            name=f"cluster{len(self.boxes)}",
            label=f'<<TABLE BORDER="0" CELLPADDING="0"><TR><TD {room}></TD></TR></TABLE>>',
            labelloc="b" if self.upwards else "t",  # Graphviz flips it with the ranks
            margin=8,
        )
        self.boxes.append((cluster, label, group))
        items, first = group.items, group.items[0]
        level += group.box.kind in ("layer", "control")
        if group.copies and len(items) == 1 and isinstance(first, Group) and not first.copies:
            # The title names the layer already, so it needs no second box.
            items, depth, level = first.items, depth_inside(first, depth) or 0, level + 1
        self._add(cluster, items, depth, level)
        for copy in group.copies:
            for step, original in zip(steps_in(copy), group.steps):
                self.node_of[step] = self.node_of[original]

    def _read(self) -> Panel:
        left, bottom, right, top = _numbers(self.graph.graph_attr["bb"])
        panel = Panel(right - left, top - bottom, self.upwards)

        def point(text: str) -> Point:
            x, y = _numbers(text)
            return x - left, top - y

        for node, (label, item) in enumerate(self.nodes):
            found = self.graph.get_node(node).attr
            width, height = (float(found[side]) * _POINTS_PER_INCH for side in ("width", "height"))
            x, y = point(found["pos"])
            panel.nodes.append(
                (Rectangle(x - width / 2, y - height / 2, width, height), label, item)
            )
        for cluster, label, group in self.boxes:
            x0, y0, x1, y1 = _numbers(cluster.graph_attr["bb"])
            panel.boxes.append((Rectangle(x0 - left, top - y1, x1 - x0, y1 - y0), label, group))
        for edge in self.graph.edges():
            if spline := edge.attr["pos"]:
                tip, *points = spline.removeprefix("e,").split()
                panel.edges.append([*map(point, points), point(tip)])
        return panel


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
