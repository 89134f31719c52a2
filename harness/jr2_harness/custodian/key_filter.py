"""Taking secrets out of a server's answer, as it streams. There is no I/O here."""

import re
from collections.abc import Mapping
from functools import cache

from jr2_harness.protocol.scrub import Scrubber

from .spelling import SpelledKeyFilter

LONGEST_LINE = 16 * 2**20
_SHORTEST_REAL_KEY = 16
_SHORTEST_HIDDEN = 4
_ERROR = re.compile(rb'(?<!\\)"(error|response\.failed)"(?!: ?null)')


class LineTooLong(Exception):
    """No reply has a line of this length, and holding more would let a server fill the Custodian's memory."""


class KeyFilter:
    """A short key is a word such as `ollama`, which a local server takes in place of one. A model may write that word
    in earnest, so it is hidden only in errors, unless `strict`.
    """

    def __init__(self, keys: Mapping[str, str], *, strict: bool) -> None:
        self._scrubber = _scrubber(tuple(keys.items()))
        self._everywhere = strict or all(len(key) >= _SHORTEST_REAL_KEY for key in keys.values())
        self._held = bytearray()
        self._spelled = [
            SpelledKeyFilter(name, key)
            for name, key in keys.items()
            if self._everywhere and len(key) >= _SHORTEST_HIDDEN
        ]

    def whole(self, text: bytes) -> bytes:
        return self._scrubber.text(text.decode("latin-1")).encode("latin-1")

    def feed(self, chunk: bytes) -> bytes:
        """What is safe to pass on so far. No key has a line break in it."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        self._held += chunk[:end]
        safe = self._take_lines() if end else b""
        for spelled in self._spelled:
            safe = spelled.feed(safe)
        self._held += chunk[end:]
        if len(self._held) + sum(spelled.held_bytes for spelled in self._spelled) > LONGEST_LINE:
            raise LineTooLong
        return safe

    def close(self) -> bytes:
        safe = self._take_lines()
        for spelled in self._spelled:
            safe = spelled.feed(safe) + spelled.close()
        return safe

    def _take_lines(self) -> bytes:
        lines, self._held = bytes(self._held), bytearray()
        if self._everywhere:
            return self.whole(lines)
        return b"".join(self.whole(line) if _ERROR.search(line) else line for line in lines.splitlines(keepends=True))


class SecretMask:
    """For an answer that may be a file of any kind and size. Its length and all its other bytes stay as they are."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._stream = _scrubber(tuple(secrets.items())).stream(keeps_length=True)

    def feed(self, chunk: bytes) -> bytes:
        text = chunk.decode("latin-1")
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        lines = self._stream.feed(text[:end]) + self._stream.close() if end else ""
        return (lines + self._stream.feed(text[end:])).encode("latin-1")

    def close(self) -> bytes:
        return self._stream.close().encode("latin-1")


@cache
def _scrubber(keys: tuple[tuple[str, str], ...]) -> Scrubber:
    return Scrubber((name, key) for name, key in keys if len(key) >= _SHORTEST_HIDDEN)
