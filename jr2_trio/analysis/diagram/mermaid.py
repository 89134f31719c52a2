"""A figure as a Mermaid flowchart. Mermaid's state diagrams cannot join the substates of two different states."""

from collections.abc import Iterator

from .figure import Box, shortened

_SHAPES = {
    "start": ("((", "))"),
    "any": ("([", "])"),
    "final": ("([", "])"),
    "failure": ("([", "])"),
    "history": ("((", "))"),
    "machine": ("[[", "]]"),
}
_PREFIXES = {"agent": "Agent ", "effect": "Effect ", "loop": "on "}
_STYLES = {
    "agent": "stroke:#7c4ddb",
    "gate": "stroke:#b26a00",
    "effect": "stroke:#0b8793",
    "failure": "stroke:#c8372d",
    "active": "stroke:#2563eb,stroke-width:3px",
}


def to_mermaid(figure: Box) -> str:
    return "\n".join(["flowchart TB", *_indented(_contents(figure)), *_indented(_classes(figure))])


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _contents(box: Box) -> Iterator[str]:
    for inner in box.children:
        yield from _declaration(inner)
    if box.parent is None and box.lines:
        yield f"{box.id}[{_heading(box)}]"
    for arrow in box.arrows:
        label = f"|{_quoted(arrow.labels)}|" if arrow.labels else ""
        yield f"{arrow.source.id} -->{label} {arrow.target.id}"


def _declaration(box: Box) -> Iterator[str]:
    if box.children:
        yield f"subgraph {box.id} [{_heading(box)}]"
        yield from _indented(_contents(box))
        yield "end"
    else:
        opening, closing = _SHAPES.get(box.kind, ("(", ")"))
        yield f"{box.id}{opening}{_heading(box)}{closing}"


def _heading(box: Box) -> str:
    title = f"{box.title} (parallel)" if box.kind == "parallel" else box.title
    lines = [_PREFIXES.get(line.role, "") + line.text + (line.detail and f": {line.detail}") for line in box.lines]
    return _quoted([title, *lines])


def _quoted(lines: list[str]) -> str:
    """Each character that Mermaid, Markdown or HTML could act on is written as its code."""
    coded = ("".join(c if c.isalnum() or c in " _.,-/" else f"#{ord(c)};" for c in shortened(s, 80)) for s in lines)
    return f'"{"<br>".join(coded) or " "}"'


def _classes(figure: Box) -> Iterator[str]:
    boxes = [box for box in figure.walk() if box is not figure]
    for name, style in _STYLES.items():
        ids = [box.id for box in boxes if name in (box.role, box.kind) or (name == "active" and box.is_active)]
        if ids:
            yield f"classDef {name} {style}"
            yield f"class {','.join(ids)} {name}"
