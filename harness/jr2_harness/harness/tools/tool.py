"""What every tool is, whoever provides it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.turns import JsonObject, ToolSpec

LONGEST_RESULT = 64 * 1024


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    error: bool = False
    images: tuple[Media, ...] = ()


@dataclass(frozen=True, slots=True)
class Tool:
    """`run` takes the arguments, and a key that is unique to the call. What goes wrong is an `Output` too."""

    spec: ToolSpec
    run: Callable[[JsonObject, str], Awaitable[Output]]


def clipped(text: str, limit: int) -> str:
    """`text` with its middle cut out, and the cut marked, if it has over `limit` characters."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[len(text) - half :]}"
