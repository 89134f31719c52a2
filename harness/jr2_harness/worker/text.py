"""A file as the model sees it, and the way back to its bytes.

The model sees no byte-order mark, every line end as `\\n`, and each byte that is not text as a mark such as ⟦E9⟧.
What it sends back gets all three again, so a line that it did not change keeps its bytes. A carriage return that
it does send is written as sent. No encoding is guessed: it is the mark's, the one that the model names, or UTF-8.
"""

import codecs
import io
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import BinaryIO

from .paths import MARK, Mistake, mark, marked_name

HEAD = 8192
"""How much of a file is looked at to tell whether it is text."""
STRAY = re.compile("[\udc80-\udcff]")
"""A byte that could not be decoded."""
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_END = re.compile(r"(\r\n|\r|\n)")
_ANY_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LARGEST_EXACT_DIFF = 2000


class Coding:
    """How the file that begins with `head` holds its text."""

    def __init__(self, path: str, head: bytes, encoding: str | None) -> None:
        self.name = marked_name(path)
        self.bom = next((bom for bom in _BOMS if head.startswith(bom)), b"")
        self.is_assumed = not self.bom and encoding is None
        self.is_binary = self.is_assumed and b"\0" in head[:HEAD]
        try:
            own_bom = "".encode(encoding or "utf-8")
        except LookupError:
            raise Mistake(f"{encoding!r} is no encoding. Give a name such as cp1252, shift_jis or utf-16-le.") from None
        self.codec = _BOMS.get(self.bom or own_bom) or encoding or "utf-8"
        if not head:
            self.bom = own_bom

    def check_is_text(self) -> None:
        if self.is_binary:
            raise Mistake(
                f"{self.name} holds NUL bytes: it is binary, or UTF-16 with no byte-order mark. "
                'If it is text, give its encoding, such as "utf-16-le" or "utf-8". Otherwise use bash.'
            )

    def lines(self, file: BinaryIO, longest: int) -> Iterator[str]:
        """Each line, but only the first `longest` characters of a longer one."""
        file.seek(len(self.bom))
        with io.TextIOWrapper(file, self.codec, "surrogateescape") as text:
            try:
                while line := text.readline(longest):
                    yield line
                    while line and not line.endswith("\n"):
                        line = text.readline(longest)
            except UnicodeError:
                raise self.misfit() from None

    def misfit(self) -> Mistake:
        return Mistake(f"{self.name} is not valid {self.codec} throughout. Use bash for it.")


class Document:
    """A whole file that is about to be changed."""

    def __init__(self, path: str, data: bytes, encoding: str | None) -> None:
        self._coding = coding = Coding(path, data, encoding)
        coding.check_is_text()
        body = data[len(coding.bom) :]
        try:
            self.text = body.decode(coding.codec, "surrogateescape")
            """With the file's own line ends."""
            comes_back = self.text.encode(coding.codec, "surrogateescape") == body
        except UnicodeError:
            comes_back = False
        self._has_strays = comes_back and STRAY.search(self.text) is not None
        if not comes_back or (self._has_strays and MARK.search(self.text)):
            raise coding.misfit()

    def find(self, old: str) -> Iterator[tuple[int, int]]:
        """Every span that the model would see as `old`, overlapping ones too."""
        pattern = _ANY_END.join(map(re.escape, _END.split(self._unmarked(old))[::2]))
        return (found.span(1) for found in re.finditer(f"(?=({pattern}))", self.text))

    def replaced(self, changes: list[tuple[int, int, str]]) -> bytes:
        """The file with each span replaced by what the model wrote. The spans are in order and apart."""
        pieces, done = [], 0
        for start, end, new in changes:
            if start == 0 and self._coding.bom and not self.text.startswith("\ufeff"):
                new = new.removeprefix("\ufeff")
            near = _END.search(self.text, end) or _END.search(self.text)
            pieces.append(self.text[done:start])
            pieces += _with_line_ends(self._checked(new), self.text[start:end], near[0] if near else "\n")
            done = end
        try:
            return self._coding.bom + _joined([*pieces, self.text[done:]]).encode(self._coding.codec, "surrogateescape")
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise Mistake(f"{self._coding.codec} has no {letter!r}. Nothing was changed.") from None

    def kept(self) -> str:
        """What a write keeps that the model cannot see, in words."""
        kept = [f"{self._coding.codec} byte-order mark"] if self._coding.bom and self.text else []
        ends = set(_END.findall(self.text)) if "\r" in self.text else set()
        if ends:
            kept.append("mixed line ends" if len(ends) > 1 else "CRLF line ends" if "\r\n" in ends else "CR line ends")
        return " and ".join(kept)

    def _unmarked(self, text: str) -> str:
        if not self._has_strays:
            return text
        return MARK.sub(lambda byte: bytes.fromhex(byte[1]).decode("ascii", "surrogateescape"), text)

    def _checked(self, new: str) -> str:
        new = self._unmarked(new)
        if self._has_strays and self._coding.is_assumed:
            for letter in sorted(set(new) - set(self.text)):
                if not letter.isascii() and not STRAY.match(letter):
                    raise Mistake(
                        f"{self._coding.name} is not UTF-8, so it is not known which bytes {letter!r} should be. "
                        'Give its encoding, such as "cp1252", or "utf-8" to write that. Nothing was changed.'
                    )
        return new


def marked(text: str) -> str:
    return text if text.isascii() else STRAY.sub(mark, text)


def _with_line_ends(new: str, old: str, nearby: str) -> list[str]:
    """The pieces of `new`, with each bare newline as the line of `old` in its place has it."""
    pieces, old_pieces = _END.split(new), _END.split(old)
    old_ends = old_pieces[1::2] or [nearby]
    if len(set(old_ends)) == 1:
        ends = old_ends[:1] * len(pieces)
    else:
        ends = [old_ends[min(line, len(old_ends) - 1)] for line in _counterparts(old_pieces[::2], pieces[::2])]
    pieces[1::2] = [ends[line] if end == "\n" else end for line, end in enumerate(pieces[1::2])]
    return pieces


def _counterparts(old: list[str], new: list[str]) -> list[int]:
    """For each new line, the old one that it is, or replaces, or follows."""
    shorter = min(len(old), len(new))
    head = next((count for count in range(shorter) if old[count] != new[count]), shorter)
    tail = next((count for count in range(shorter - head) if old[-1 - count] != new[-1 - count]), shorter - head)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, before, after, autojunk=len(after) > _LARGEST_EXACT_DIFF)
    matched = sum(block.size for block in matcher.get_matching_blocks())
    if len(old) == len(new) and sum(map(str.__eq__, before, after)) >= matched:
        return list(range(len(new)))
    middle = [
        max(head + min(old_start + step, old_end - 1), 0)
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for step in range(new_end - new_start)
    ]
    return [*range(head), *middle, *range(len(old) - tail, len(old))]


def _joined(pieces: list[str]) -> str:
    """A line that ends in CR, and an empty one that ends in LF, must not fuse into one."""
    whole = [""]
    for piece in filter(None, pieces):
        whole.append("\r" + piece if piece[0] == "\n" and whole[-1].endswith("\r") else piece)
    return "".join(whole)
