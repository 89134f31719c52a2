"""A figure as SVG. Groups nest as the states do, so the Console finds a run's states by walking them."""

import math
from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from .figure import Box, Line, shortened
from .layout import (
    ICON_WIDTH,
    LABEL_HEIGHT,
    LINE_HEIGHT,
    PADDING,
    TITLE_HEIGHT,
    Placed,
    Spline,
    heading_size,
    label_size,
    lay_out,
)

_BORDER = 8
_WHOLE = 1000

# Each is drawn in a square of 12.
_ICONS = {
    "agent": "M6 0Q6.8 5.2 12 6Q6.8 6.8 6 12Q5.2 6.8 0 6Q5.2 5.2 6 0Z",
    "gate": "M6 .5a2.7 2.7 0 1 0 .01 0ZM1 11.5a5 4.6 0 0 1 10 0Z",
    "effect": "M7.5 0L1.5 7H5.3L4.5 12L10.5 5H6.7Z",
    "loop": "M10 7.5A4.2 4.2 0 1 1 9.3 3.3M9.8 .8V3.8H6.8",
    "final": "M1.5 6.5L4.5 9.5L10.5 2.5",
    "failure": "M2 2L10 10M10 2L2 10",
    "history": "M6 1a5 5 0 1 0 .01 0M6 3.5V6.2H8.2",
    "parallel": "M4 1V11M8 1V11",
    "open": "M2 4L6 8L10 4",
    "folded": "M4 2L8 6L4 10",
}


def stylesheet() -> str:
    return resources.files(__package__).joinpath("diagram.css").read_text()


def to_svg(figure: Box, *, styled: bool) -> str:
    """A `styled` picture holds its stylesheet. A page whose policy forbids that links to it instead."""
    placed = lay_out(figure)
    width, height = math.ceil(placed.width + 2 * _BORDER), math.ceil(placed.height + 2 * _BORDER)
    svg = _element(None, "svg", "jr2-diagram", xmlns="http://www.w3.org/2000/svg", width=width, height=height)
    svg.set("viewBox", f"0 0 {width} {height}")
    if styled:
        SubElement(svg, "style").text = stylesheet()
        _element(svg, "rect", "paper", width=width, height=height)
    placed.x = placed.y = _BORDER
    _draw_box(svg, placed)
    return tostring(svg, encoding="unicode")


def _element(parent: Element | None, tag: str, classes: str, **attributes: str | float) -> Element:
    element = Element(tag, {"class": classes} if classes else {})
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{round(value, 1):g}")
    if parent is not None:
        parent.append(element)
    return element


def _draw_box(parent: Element, placed: Placed) -> None:
    box = placed.box
    flags = {
        "root": box.parent is None,
        "holder": bool(box.children),
        "region": box.parent is not None and box.parent.kind == "parallel" and box.kind == "compound",
        "spawned": box.child is not None and box.child.via == "spawn",
        "active": box.is_active,
    }
    classes = ["box", box.kind, *filter(None, [box.role]), *(flag for flag, applies in flags.items() if applies)]
    group = _element(parent, "g", " ".join(classes), transform=f"translate({placed.x:.1f} {placed.y:.1f})")
    _identify(group, box)
    is_round = box.kind in ("start", "any", "final", "failure", "history")
    radius = min(placed.height, TITLE_HEIGHT) / 2 if is_round else 8
    if box.child and box.child.via == "spawn":
        _element(group, "rect", "stack", x=5, y=5, width=placed.width, height=placed.height, rx=radius)
    _element(group, "rect", "frame", width=placed.width, height=placed.height, rx=radius)
    if box.kind == "any":
        _element(group, "text", "note", x=PADDING, y=15).text = box.title
    elif box.kind != "start":
        _draw_heading(group, placed)
    for inner in placed.children:
        _draw_box(group, inner)
    for route in placed.routes:
        _draw_arrow(group, route)
    for route in placed.routes:
        _draw_labels(group, route)


def _identify(group: Element, box: Box) -> None:
    """What the Console matches with a run's `value` and `children`."""
    if box.child is not None:
        group.set("data-src", shortened(box.child.src, _WHOLE))
        if box.child.via == "invoke":
            group.set("data-child", shortened(box.child.label, _WHOLE))
    elif box.parent is not None and box.kind not in ("start", "any"):
        group.set("data-key", shortened(box.title, _WHOLE))


def _draw_heading(group: Element, placed: Placed) -> None:
    box = placed.box
    left = PADDING
    if box.child is not None and box.child.machine is not None:
        handle = _element(group, "g", "fold", data_fold=box.id)
        _element(handle, "rect", "", x=6, y=5, width=24, height=24, rx=5)
        _draw_icon(handle, "folded" if box.is_folded else "open", TITLE_HEIGHT / 2)
        left += ICON_WIDTH
    elif box.kind in _ICONS:
        _draw_icon(group, box.kind, TITLE_HEIGHT / 2)
        left += ICON_WIDTH
    _set_text(_element(group, "text", "title", x=left, y=TITLE_HEIGHT / 2 + 4.5), box.title)
    for row, line in enumerate(box.lines):
        _draw_line(group, line, TITLE_HEIGHT + row * LINE_HEIGHT + 4)
    if box.child and box.children:
        _element(group, "path", "rule", d=f"M0 {heading_size(box)[1]:g}h{placed.width:.1f}")


def _draw_line(group: Element, line: Line, middle: float) -> None:
    if line.role != "note":
        _draw_icon(group, line.role, middle)
    text = _element(group, "text", line.role, x=PADDING + (0 if line.role == "note" else ICON_WIDTH), y=middle + 4)
    _set_text(text, line.whole)
    shown, named = text.text or "", len(shortened(line.text))
    text.text = shown[:named]
    _element(text, "tspan", "detail").text = shown[named:]


def _draw_icon(group: Element, name: str, middle: float) -> None:
    _element(group, "path", f"icon {name}", d=_ICONS[name], transform=f"translate({PADDING} {middle - 6:g})")


def _set_text(element: Element, text: str) -> None:
    """Text that is cut short has the rest as its tooltip."""
    element.text = shortened(text)
    if element.text != (whole := shortened(text, _WHOLE)):
        SubElement(element, "title").text = whole


def _draw_arrow(group: Element, route: Spline) -> None:
    arrow = _element(group, "g", f"arrow {route.arrow.role or ''}".strip())
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in route.spline)
    _element(arrow, "path", "shaft", d=f"M{start}C{' '.join(rest)}")
    (x, y), (tip_x, tip_y) = route.spline[-1], route.tip
    across_x, across_y = (y - tip_y) * 0.45, (tip_x - x) * 0.45
    corners = [route.tip, (x + across_x, y + across_y), (x - across_x, y - across_y)]
    _element(arrow, "polygon", "head", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in corners))


def _draw_labels(group: Element, route: Spline) -> None:
    if route.label is None:
        return
    (x, y), (width, height) = route.label, label_size(route.arrow)
    for row, label in enumerate(route.arrow.labels):
        baseline = y - height / 2 + (row + 1) * LABEL_HEIGHT - 2
        classes = f"label {route.arrow.role or ''}".strip()
        _set_text(_element(group, "text", classes, x=x - width / 2 + 5, y=baseline), label)
