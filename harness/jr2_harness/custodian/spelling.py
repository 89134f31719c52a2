"""Taking out a key that a stream spells over several events, as a model's reply comes a few letters at a time.

No wire is known here. A text is whatever the strings of one JSON field add up to, over the whole stream or under one
`index`. Lines are held back only while such a text ends in the start of the key, and go on unchanged if the rest
does not follow. There is no I/O here.
"""

import json
import re
from collections import deque
from dataclasses import dataclass

from jr2_harness.protocol.scrub import mark_of, unfinished_at

_FIELD = re.compile(rb'"(\w++)"\s*+:\s*+("(?:[^"\\]++|\\.)++")')
_INDEX = re.compile(rb'index"\s*+:\s*+(\d{1,9})')
_LABELS = frozenset(b"type object model role id item_id name status finish_reason stop_reason".split())
"""These are no part of a text, and a key of one's own making may well begin with a model's name."""
_HARMLESS = 3
"""So many of a key's first letters may go on. Ordinary words end in them, and would each hold up the stream."""
_MOST_TEXTS = 256


@dataclass(slots=True)
class _Piece:
    """One string of a line, and where it stands there."""

    line: int
    span: tuple[int, int]
    text: str
    is_cut: bool = False


@dataclass(frozen=True, slots=True)
class _Tail:
    """The last pieces of a text, which end in the first `letters` of the key."""

    pieces: list[_Piece]
    letters: int


class SpelledKeyFilter:
    def __init__(self, name: str, key: str) -> None:
        self.held_bytes = 0
        self._key, self._mark = key, mark_of(name)
        self._held: deque[tuple[bytes, list[_Piece]]] = deque()
        self._passed = 0
        """How many lines have gone on."""
        self._tails: dict[tuple[bytes, ...], _Tail] = {}

    def feed(self, lines: bytes) -> bytes:
        """What is safe to pass on, given whole lines of which none has the whole key."""
        for line in lines.splitlines(keepends=True):
            self._held.append((line, self._take(line)))
        self.held_bytes += len(lines)
        doubtful = [tail.pieces[0].line for tail in self._tails.values() if tail.letters > _HARMLESS]
        return self._release(min(doubtful) - self._passed if doubtful else len(self._held))

    def close(self) -> bytes:
        return self._release(len(self._held))

    def _take(self, line: bytes) -> list[_Piece]:
        pieces, indexes = [], _INDEX.findall(line)[:4]
        for found in _FIELD.finditer(line):
            if found[1] in _LABELS:
                continue
            piece = _Piece(self._passed + len(self._held), found.span(2), _decoded(found[2]))
            if self._tails or unfinished_at(piece.text, self._key) < len(piece.text):
                pieces.append(piece)
                for text in {(found[1],), (found[1], *indexes)}:
                    self._extend(text, piece)
        return pieces

    def _extend(self, text: tuple[bytes, ...], piece: _Piece) -> None:
        before = self._tails.pop(text, None)
        pieces = [*before.pieces, piece] if before else [piece]
        joined = "".join(each.text for each in pieces)
        if (start := joined.find(self._key)) >= 0:
            self._cut(pieces, start)
            pieces, joined = [piece], piece.text
        if letters := len(joined) - unfinished_at(joined, self._key):
            while sum(len(each.text) for each in pieces[1:]) >= letters:
                del pieces[0]
            self._tails[text] = _Tail(pieces, letters)
            if len(self._tails) > _MOST_TEXTS:
                del self._tails[next(iter(self._tails))]

    def _cut(self, pieces: list[_Piece], start: int) -> None:
        """The mark goes in the last piece, since the first may have gone on."""
        for piece in pieces:
            text, mark = piece.text, self._mark if piece is pieces[-1] else ""
            piece.text, piece.is_cut = text[: max(start, 0)] + mark + text[start + len(self._key) :], True
            start -= len(text)

    def _release(self, count: int) -> bytes:
        safe = []
        for _ in range(count):
            line, pieces = self._held.popleft()
            self._passed, self.held_bytes = self._passed + 1, self.held_bytes - len(line)
            for piece in reversed(pieces):
                if piece.is_cut:
                    line = line[: piece.span[0]] + json.dumps(piece.text).encode() + line[piece.span[1] :]
                piece.text = piece.text[-len(self._key) :]  # all that a later piece could complete
            safe.append(line)
        return b"".join(safe)


def _decoded(literal: bytes) -> str:
    text = literal.decode(errors="replace")
    try:
        return str(json.loads(text, strict=False)) if "\\" in text else text[1:-1]
    except ValueError:
        return text[1:-1]
