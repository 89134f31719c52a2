"""What the CLI prints: results on stdout, activity on stderr.

Text from a run may come from a model or a stranger, so nothing that could drive a terminal is let through.
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from jr2_trio.wire.errors import Jr2Error

# Control characters but newline and tab, the marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UsageError(Jr2Error):
    """The command line is wrong. The exit code is 2."""


def safe(text: str) -> str:
    """The text with each unsafe character written as its JSON escape, so that JSON stays valid."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 160) -> str:
    """The text on a single line, so that it cannot pass for a line of ours, and cut to `width`."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def say(text: str) -> None:
    """Print activity, on stderr."""
    print(safe(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print a report for a person, on stdout."""
    print(safe(text), flush=True)


def result(value: object, *, compact: bool = False, whole: bool = False) -> None:
    """Print a result as JSON, on stdout. Wire types are written under their wire names.

    Unless `whole`, an attachment has its size in `bytes` in place of its `data`.
    """
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(value)
    show(json.dumps(plain if whole else without_data(plain), ensure_ascii=False, indent=None if compact else 2))


def listing(value: object, words: str, *, json: bool) -> None:
    """Print a list or a report: in `words` for a terminal, and as JSON for a pipe, with the words on stderr."""
    if json or not sys.stdout.isatty():
        result(value, whole=json)
    if not json:
        (show if sys.stdout.isatty() else say)(words)


def without_data(value: object) -> object:
    match value:
        case {"type": "attachment", "name": name, "data": str(data), **rest} if not rest:
            return {"type": "attachment", "name": name, "bytes": len(data.rstrip("=")) * 3 // 4}
        case dict():
            return {key: without_data(item) for key, item in value.items()}
        case list():
            return [without_data(item) for item in value]
    return value


def table(rows: Iterable[Sequence[str]]) -> str:
    """The rows in aligned columns."""
    cells = [[safe(one_line(cell, 400)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
