"""The questions that `jr2 up` and `jr2 down` ask."""

import sys
import termios
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jr2_trio.wire.errors import Jr2Error


class NotConfirmed(Jr2Error):
    def __init__(self) -> None:
        super().__init__("Stopped, since that was not confirmed. Pass --yes where nobody can answer.")


@dataclass(frozen=True, slots=True)
class Dialogue:
    say: Callable[[str], None]
    yes: bool
    """Ask nothing: agree, and take the first choice."""

    def confirm(self, question: str) -> None:
        if not self.yes and self.ask(f"{question} [y/N]").lower() not in ("y", "yes"):
            raise NotConfirmed

    def choose(self, question: str, choices: Sequence[str]) -> int:
        if self.yes:
            return 0
        numbers = [str(number) for number in range(1, len(choices) + 1)]
        self.say("\n".join([question, *map("  {}. {}".format, numbers, choices)]))
        if (answer := self.ask(f"[1-{len(choices)}, or anything else to stop]")) not in numbers:
            raise NotConfirmed
        return numbers.index(answer)

    def pause(self, until: str) -> None:
        if not self.yes:
            self.ask(f"Press Enter {until}.")

    def ask(self, question: str) -> str:
        self.say(question)
        return sys.stdin.readline().strip()

    def ask_hidden(self, question: str, last_line: str) -> str:
        """Lines up to one that begins with `last_line`, with no echo."""
        self.say(question)
        if not sys.stdin.isatty():
            return _read_through(last_line)
        before = termios.tcgetattr(sys.stdin)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
        try:
            return _read_through(last_line)
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def _read_through(last_line: str) -> str:
    lines = []
    while line := sys.stdin.readline():
        lines.append(line.strip())
        if lines[-1].startswith(last_line):
            break
    return "\n".join(lines)
