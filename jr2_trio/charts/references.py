"""References: `{{context.a.b}}` inside a string, or the object `{"$ref": "context.a.b"}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jr2_trio.wire.limits import CHART_PATH_SEGMENTS

from .text import Where

Path = tuple[str, ...]

SEGMENT = r"(?:[A-Za-z_][A-Za-z0-9_-]*|0|[1-9][0-9]{0,8})"
PATH = rf"{SEGMENT}(?:\.{SEGMENT}){{0,{CHART_PATH_SEGMENTS - 1}}}"
PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_INPUT_KEY = re.compile(rf"input\.({SEGMENT})")
_REFERENCE = re.compile(rf"(?:context|event|input)\.{PATH}")


@dataclass(frozen=True, slots=True)
class Reference:
    root: str
    path: Path

    @staticmethod
    def parse(written: object) -> "Reference | None":
        if not isinstance(written, str) or not _REFERENCE.fullmatch(written.strip()):
            return None
        root, *path = written.strip().split(".")
        return Reference(root, tuple(path))

    def __str__(self) -> str:
        return ".".join((self.root, *self.path))


def whole_reference(template: object) -> Reference | None:
    """The reference that this template is, if it is one and nothing else. It yields a value with its type."""
    if isinstance(template, dict) and template.keys() == {"$ref"}:
        return Reference.parse(template["$ref"])
    if isinstance(template, str) and (match := PLACEHOLDER.fullmatch(template)):
        return Reference.parse(match[1])
    return None


def written_references(template: object, where: Where) -> Iterator[tuple[Where, object]]:
    """All that is written as a reference in the template, well formed or not, and where."""
    if isinstance(template, str):
        for written in dict.fromkeys(PLACEHOLDER.findall(template)):
            yield where, written
    elif isinstance(template, dict) and "$ref" in template:
        yield where, template["$ref"] if len(template) == 1 else template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from written_references(child, (*where, key))


def mentioned_input_keys(source: str) -> set[str]:
    """Each key of the input that a Chart refers to, and any that its prose only seems to."""
    return set(_INPUT_KEY.findall(source))
