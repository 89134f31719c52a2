"""How the demo looks. All that comes from the run is shown as text, never as markup."""

import os
import sys

import trio
from rich.console import Console
from rich.text import Text

from jr2_trio.cli.terminal import one_line, safe

_INDENT = 3
_LABEL_WIDTH = 9
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = min(self._console.width, 100)
        self._step = 0

    def title(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def step(self, text: str, style: str = "cyan") -> None:
        self._step += 1
        self._console.print(Text.assemble("\n", (f"{self._step}. ", f"bold {style}"), (text, "bold")))

    def note(self, text: str, style: str = "dim", *, indent: int = _INDENT) -> None:
        for line in Text(safe(text), style).wrap(self._console, self._console.width - indent):
            line.rstrip()
            self._console.print(Text(" " * indent) + line, soft_wrap=True)

    def act(self, who: str, what: str, style: str = "magenta") -> None:
        room = max(self._console.width - _INDENT - _LABEL_WIDTH, 20)
        label = (" " * _INDENT + who.ljust(_LABEL_WIDTH), style)
        self._console.print(Text.assemble(label, safe(one_line(what, room))), soft_wrap=True)

    def diff(self, patch: str) -> None:
        self.gap()
        for line in safe(patch).splitlines():
            if not line.startswith(("diff --git ", "index ")):
                style = "bold" if line.startswith(("+++ ", "--- ")) else _DIFF_STYLES.get(line[:1], "")
                self._console.print(Text.assemble((" " * _INDENT + "| ", "dim"), (line, style)), soft_wrap=True)
        self.gap()

    def gap(self) -> None:
        self._console.print()

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()

    async def confirm(self, question: str) -> bool:
        """Enter means yes, and the end of input no."""
        while True:
            self._console.print(Text(f"{' ' * _INDENT}{question} [Y/n] ", "bold"), end="")
            await trio.lowlevel.wait_readable(sys.stdin)
            line = os.read(sys.stdin.fileno(), 1024)
            answer = line.strip().lower() if line else b"no"
            if answer in (b"", b"y", b"yes", b"n", b"no"):
                return not answer.startswith(b"n")
