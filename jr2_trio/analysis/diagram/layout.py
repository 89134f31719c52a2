"""Where a figure's boxes and arrows go, by Graphviz's `dot`.

A box that no arrow crosses is laid out alone, innermost first, and is then one node of its parent's graph. That
keeps each graph small, and ends an arrow on the box's border. Only a crossed box is a cluster.

Graphviz is given sizes and ids, never a user's text. All text is set in a monospaced font, so its size is known here.
"""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import pygraphviz

from .figure import Arrow, Box, shortened

Point: TypeAlias = tuple[float, float]

PADDING = 12
TITLE_HEIGHT = 34
LINE_HEIGHT = 18
LABEL_HEIGHT = 14
ICON_WIDTH = 18
TITLE_SIZE, TEXT_SIZE = 13, 11

_MARGIN = 14
_ARROWHEAD = 7
_LONGEST_ROW = 4
_ADVANCE = 0.61
"""A character's width in common monospaced fonts, as a part of the font's size."""
_POINTS_PER_INCH = 72
_DEFAULTS = 'compound=true; nodesep=0.3; ranksep=0.24; node [shape=box, fixedsize=true, label=""];'


@dataclass
class Spline:
    """A cubic Bézier spline, the tip of its arrowhead, and the centre of its labels."""

    arrow: Arrow
    spline: list[Point]
    tip: Point
    label: Point | None


@dataclass
class Placed:
    """`x` and `y` are from the parent's top left corner; routes are from this box's own."""

    box: Box
    width: float
    height: float
    x: float = 0
    y: float = 0
    children: list[Placed] = field(default_factory=list)
    routes: list[Spline] = field(default_factory=list)


def text_width(text: str, size: int) -> float:
    cells = sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in shortened(text))
    return cells * size * _ADVANCE


def label_size(arrow: Arrow) -> Point:
    return max(text_width(label, TEXT_SIZE) for label in arrow.labels) + 8, len(arrow.labels) * LABEL_HEIGHT + 2


def heading_size(box: Box) -> Point:
    """The room for a box's title and lines."""
    if box.kind == "start":
        return 12, 12
    if box.kind == "any":
        return text_width(box.title, TEXT_SIZE) + 2 * PADDING, 22
    title = text_width(box.title, TITLE_SIZE) + (0 if box.kind in ("atomic", "compound") else ICON_WIDTH)
    lines = [text_width(line.whole, TEXT_SIZE) + (0 if line.role == "note" else ICON_WIDTH) for line in box.lines]
    return max([title, *lines]) + 2 * PADDING, TITLE_HEIGHT + len(lines) * LINE_HEIGHT + (4 if lines else 0)


def lay_out(box: Box) -> Placed:
    """The box's states, and to their right whatever no arrow leads to: regions and child Machines."""
    placed = Placed(box, *heading_size(box))
    if not box.children:
        return placed
    linked = [inner for inner in box.children if box.arrows and inner.kind != "machine"]
    apart = [lay_out(inner) for inner in box.children if inner not in linked]
    graph = _Graph(box, linked) if linked else None
    parts = [graph.size] if graph else []
    parts += [(each.width, each.height) for each in apart]
    width, height = sum(part[0] + _MARGIN for part in parts) + _MARGIN, max(part[1] for part in parts)

    left, top = _MARGIN + max(placed.width - width, 0) / 2, placed.height + (_MARGIN if box.child else 2)
    if graph:
        placed.children, placed.routes = graph.placed_at(left, top)
        left += graph.size[0] + _MARGIN
    for each in apart:
        each.x, each.y = left, top
        each.height = height if box.kind == "parallel" else each.height
        left += each.width + _MARGIN
    placed.children += apart
    placed.width, placed.height = max(placed.width, width), top + height + _MARGIN
    return placed


class _Graph:
    """One run of `dot`, over some of a box's children and whatever is in those of them that are crossed."""

    def __init__(self, owner: Box, boxes: list[Box]) -> None:
        self._boxes = boxes
        self._nodes: dict[Box, Placed] = {}
        self._arrows = list(owner.arrows)
        statements = [*self._declare(boxes), *_lead_in(owner)]
        for number, arrow in enumerate(self._arrows):
            statements += _edges(number, arrow)
        drawn = pygraphviz.AGraph(string="\n".join(["digraph {", _DEFAULTS, *statements, "}"]))
        result = json.loads(drawn.draw(format="json0", prog="dot"))
        self._objects = {each["name"]: each for each in result["objects"]}
        self._edges = {int(each["id"]): each for each in result["edges"] if "id" in each}
        _, _, width, height = map(float, result["bb"].split(","))
        self.size = (width, height)

    def _declare(self, boxes: list[Box]) -> Iterator[str]:
        for box in boxes:
            if box.is_crossed:
                self._arrows += box.arrows
                width, height = heading_size(box)
                heading = _blank((width, height - _MARGIN))
                yield f"subgraph cluster_{box.id} {{ margin={_MARGIN}; labeljust=l; label={heading};"
                yield from self._declare(box.children)
                yield "}"
            else:
                node = self._nodes[box] = lay_out(box)
                yield f"{box.id} [width={node.width / _POINTS_PER_INCH}, height={node.height / _POINTS_PER_INCH}];"

    def placed_at(self, left: float, top: float) -> tuple[list[Placed], list[Spline]]:
        origin = (left, top)
        routes = [self._route(arrow, self._edges[number], origin) for number, arrow in enumerate(self._arrows)]
        return [self._place(box, origin) for box in self._boxes], routes

    def _point(self, text: str, origin: Point) -> Point:
        x, y = map(float, text.split(","))
        return origin[0] + x, origin[1] + self.size[1] - y  # Graphviz's y grows upwards

    def _place(self, box: Box, origin: Point) -> Placed:
        if node := self._nodes.get(box):
            x, y = self._point(self._objects[box.id]["pos"], origin)
            return replace(node, x=x - node.width / 2, y=y - node.height / 2)
        left, bottom, right, top = map(float, self._objects[f"cluster_{box.id}"]["bb"].split(","))
        x, y = self._point(f"{left},{top}", origin)
        children = [self._place(inner, (origin[0] - x, origin[1] - y)) for inner in box.children]
        return Placed(box, right - left, top - bottom, x, y, children)

    def _route(self, arrow: Arrow, edge: dict[str, Any], origin: Point) -> Spline:
        if "pos" not in edge:
            return self._straight_route(arrow, origin)
        tip, *spline = (self._point(each.removeprefix("e,"), origin) for each in edge["pos"].split())
        return Spline(arrow, spline, tip, self._point(edge["lp"], origin) if arrow.labels else None)

    def _straight_route(self, arrow: Arrow, origin: Point) -> Spline:
        """For the rare edge among nested clusters that Graphviz finds no way for."""
        tail, head = self._place(_lowest(arrow.source), origin), self._place(_highest(arrow.target), origin)
        start, tip = (tail.x + tail.width / 2, tail.y + tail.height), (head.x + head.width / 2, head.y)
        end = (tip[0], tip[1] - _ARROWHEAD)
        middle = ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2)
        return Spline(arrow, [start, start, end, end], tip, middle if arrow.labels else None)


def _lead_in(owner: Box) -> Iterator[str]:
    """A few states that only lead up to a large one, as a Workspace's do, go in a row above it."""
    row = [box for box in owner.children if box.kind == "start"]
    while row and len(row) <= _LONGEST_ROW:
        onward = [arrow.target for arrow in owner.arrows if arrow.source is row[-1]]
        if len(onward) != 1 or onward[0].parent is not owner:
            return
        if onward[0].children:
            if len(row) > 2:
                yield f"{{ rank=same; {' '.join(box.id for box in row)} }}"
                yield f"{row[len(row) // 2].id} -> {_highest(onward[0]).id} [style=invis, weight=8];"  # centres it
            return
        row += onward


def _edges(number: int, arrow: Arrow) -> Iterator[str]:
    """An edge of a cluster is drawn from a node within it, and cut at its border."""
    source, target = arrow.source, arrow.target
    attributes = [f"id={number}", "arrowsize=0.7"]
    if arrow.labels:
        attributes.append(f"label={_blank(label_size(arrow))}")
    attributes += [f"{end}=cluster_{box.id}" for end, box in (("ltail", source), ("lhead", target)) if box.is_crossed]
    yield f"{_lowest(source).id} -> {_highest(target).id} [{', '.join(attributes)}];"
    left = next(box for box in source.lineage() if box not in target.lineage())
    if left is not source:  # what a cluster leads out to goes below it
        yield f"{_lowest(left).id} -> {_highest(target).id} [style=invis, weight=0];"


def _highest(box: Box) -> Box:
    return _highest(box.children[0]) if box.is_crossed else box


def _lowest(box: Box) -> Box:
    """The node that is likely to be at the bottom of a cluster: the last that its arrows reach."""
    if not box.is_crossed:
        return box
    if box.kind == "parallel":
        return _lowest(max(box.children, key=lambda region: len(region.children)))
    reached = box.children[:1]
    for inner in reached:
        reached += [arrow.target for arrow in box.arrows if arrow.source is inner and arrow.target not in reached]
    return _lowest(reached[-1])


def _blank(size: Point) -> str:
    """A label that takes up this much room."""
    width, height = size
    return f'<<table border="0" fixedsize="true" width="{width:.0f}" height="{height:.0f}"><tr><td></td></tr></table>>'
