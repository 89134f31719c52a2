"""Printing what Agents write and what their commands print, as it comes."""

import re
import sys

from jr2_trio.wire.base import Json

from .terminal import one_line, safe
from .wording import agent_name

_MARKS = {"text": ":", "thinking": " (thinking):", "output": " |"}


class StreamPrinter:
    """Each line begins with whose it is, so that no text can pass for a line of ours, or of another Agent."""

    def __init__(self) -> None:
        self._unfinished: str | None = None
        """The prefix of the last line, while more of it may come."""

    def show(self, frame: dict[str, Json]) -> None:
        who = agent_name(frame["machine"], frame["agent"])
        if frame.get("skipped"):
            self._line(f"{who} (some output came too fast to show)")
        if frame["type"] == "call":
            self._line(f"{who} > {one_line(frame['name'])} {one_line(frame['text'], 400)}".rstrip())
        elif frame["type"] == "end":
            self.finish_line()
        elif frame["type"] in _MARKS:
            self._write(f"{who}{_MARKS[frame['type']]} ", frame["text"])

    def finish_line(self) -> None:
        if self._unfinished is not None:
            self._unfinished = None
            print(file=sys.stderr, flush=True)

    def _line(self, text: str) -> None:
        self.finish_line()
        print(safe(text), file=sys.stderr, flush=True)

    def _write(self, prefix: str, text: str) -> None:
        if prefix != self._unfinished:
            self.finish_line()
        shown = []
        for line in re.findall(r"[^\n]*\n|[^\n]+", re.sub(r"\r\n?", "\n", text)):
            shown.append(line if self._unfinished else prefix + line)
            self._unfinished = None if line.endswith("\n") else prefix
        print(safe("".join(shown)), end="", file=sys.stderr, flush=True)
