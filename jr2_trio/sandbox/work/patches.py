"""The files that differ between two trees, each with its counts and a patch that hides nothing.

- git treats every file as text, and this module decides which are not: a NUL must not hide a script.
- Every file is named and counted. When the patches pass their limit, those in the most crowded folders go first, so
  that a `.venv` cannot push out the change beside it.
"""

import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Literal

from jr2_trio.wire import limits
from jr2_trio.wire.work import FileChange

from .objects import ObjectStore

_PIECE = limits.MIB
_HEADING = b"\ndiff --git "
_STATUS: dict[str, Literal["added", "deleted", "renamed"]] = {"A": "added", "D": "deleted", "R": "renamed"}
_CONTROLS = bytes([*range(1, 9), *range(14, 27), *range(28, 32), 127])
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_UNSEEN_CATEGORIES = ("Cc", "Cf", "Co", "Cs", "Zl", "Zp", "Zs")
# Fillers, joiners and variation selectors: letters and marks to Unicode, and blank on a screen.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
# A line of `=======` alone is as often the underline of a heading.
_NEW_MARKER = re.compile(rb"\n\+(?:<{7}|>{7}|\|{7})(?!\S)")
_HUNK_HEADS = re.compile(rb"^[@\\][^\n]*\n?", re.MULTILINE)


def visible(data: bytes) -> str:
    """The text, with each character that cannot be seen written out. Tabs and newlines stay."""
    return _NOT_PLAIN.sub(_written_out, data.decode(errors="surrogateescape"))


def visible_line(data: bytes) -> str:
    return visible(data).replace("\n", "<U+000A>").replace("\t", "<U+0009>")


def _written_out(match: re.Match[str]) -> str:
    character = match[0]
    if "\udc80" <= character <= "\udcff":
        return f"<{ord(character) - 0xDC00:02X}>"
    is_unseen = unicodedata.category(character) in _UNSEEN_CATEGORIES or _BLANK.match(character)
    return f"<U+{ord(character):04X}>" if is_unseen else character


@dataclass(slots=True)
class _Content:
    """Whether some bytes are mostly text. NULs count neither way, since UTF-16 is half NULs."""

    nuls: int = 0
    text: int = 0
    other: int = 0

    def add(self, data: bytes) -> None:
        rest = data.replace(b"\0", b"")
        text = len(rest.translate(None, _CONTROLS).decode(errors="ignore").encode())
        self.nuls, self.text, self.other = (
            self.nuls + len(data) - len(rest),
            self.text + text,
            self.other + len(rest) - text,
        )

    @property
    def is_binary(self) -> bool:
        return self.nuls > 0 and self.other >= self.text


@dataclass(slots=True)
class _File:
    old_mode: str
    mode: str
    blob: str
    letter: str
    old_path: bytes
    path: bytes
    room: int = 0
    hunks: bytearray = field(default_factory=bytearray)
    is_cut: bool = False
    in_hunks: bool = False
    has_marker: bool = False
    additions: int = 0
    deletions: int = 0
    content: _Content = field(default_factory=_Content)

    def add(self, lines: bytes) -> None:
        """`lines` are whole, and each has its newline before it."""
        if not self.in_hunks:
            if (start := lines.find(b"\n@@")) < 0:
                return
            lines, self.in_hunks = lines[start:], True
        self.additions += lines.count(b"\n+")
        self.deletions += lines.count(b"\n-")
        self.has_marker = self.has_marker or bool(_NEW_MARKER.search(lines))
        self.content.add(lines)
        self.is_cut |= len(self.hunks) + len(lines) > self.room
        self.hunks += lines[: max(0, self.room - len(self.hunks))]


def changed_files(
    store: ObjectStore, old: str | None, new: str, *, only: str | None = None, among: Sequence[bytes] | None = None
) -> list[FileChange]:
    """`only` is a path as it is shown, and gets a larger limit. `among` leaves out all other paths. It blocks."""
    options = ("-r", "-z", "--raw", "--patch", "--text", "--find-renames" if among is None else "--no-renames")
    with store.streaming("diff-tree", *options, old or store.empty_tree, new) as output:
        files, first = _listing(output)
        among_set = None if among is None else set(among)
        wanted = [
            file
            for file in files
            if (only is None or visible_line(file.path) == only) and (among_set is None or file.path in among_set)
        ]
        for file in wanted:
            file.room = limits.FILE_PATCH_BYTES if only is None else limits.ONE_PATCH_BYTES
        _read_patches(output, first, files, limits.PATCH_BYTES if only is None else limits.ONE_PATCH_BYTES)
    return [_change(store, file) for file in wanted]


def _listing(output: IO[bytes]) -> tuple[list[_File], bytes]:
    """The entries, which end with an empty one, and what was read past them."""
    data = bytearray()
    while data.find(b"\0\0", max(0, len(data) - _PIECE - 1)) < 0 and (piece := output.read(_PIECE)):
        data += piece
    listing, _, rest = bytes(data).partition(b"\0\0")
    fields, files = iter(listing.split(b"\0")), []
    for entry in fields:
        if entry:
            old_mode, mode, _, blob, status = entry[1:].decode().split()
            old_path = next(fields)
            files.append(
                _File(old_mode, mode, blob, status[0], old_path, next(fields) if status[0] == "R" else old_path)
            )
    return files, rest


def _read_patches(output: IO[bytes], first: bytes, files: list[_File], room: int) -> None:
    crowds = Counter(folder for file in files for folder in _folders(file.path))
    # git shows a file that became a link, or the like, as two patches.
    sections = iter([number for number, file in enumerate(files) for _ in range(2 if file.letter == "T" else 1)])
    kept: list[tuple[tuple[int, int], int]] = []
    current: int | None = None

    def finish(number: int) -> None:
        nonlocal room
        file = files[number]
        if file.content.is_binary and file.letter in "AD" and b"\n+#!" not in file.hunks[:100]:
            file.hunks.clear()
        room -= len(file.hunks)
        crowd = max((crowds[folder] for folder in _folders(file.path)), default=0)
        heapq.heappush(kept, ((-crowd, -len(file.hunks)), number))
        while room < 0:
            dropped = files[heapq.heappop(kept)[1]]
            room += len(dropped.hunks)
            dropped.is_cut |= bool(dropped.hunks)
            dropped.hunks.clear()

    piece = first + output.readline()
    while piece:
        going_on, *begun = (b"\n" + piece.removesuffix(b"\n")).split(_HEADING)
        if current is not None:
            files[current].add(going_on)
        for section in begun:
            if (number := next(sections)) != current and current is not None:
                finish(current)
            current, files[number].in_hunks = number, False
            files[number].add(section)
        piece = output.read(_PIECE) + output.readline()
    if current is not None:
        finish(current)


def _folders(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def _change(store: ObjectStore, file: _File) -> FileChange:
    path, old_path = visible_line(file.path), visible_line(file.old_path)
    is_binary = file.content.is_binary and _is_binary(store, file)
    hunks = b"" if is_binary or not file.hunks else bytes(file.hunks[1:]) + b"\n"
    text = visible(_without_uniform_returns(hunks))
    lines = [f"diff --git a/{old_path} b/{path}"]
    if file.letter in "AD":
        lines.append(f"new file mode {file.mode}" if file.letter == "A" else f"deleted file mode {file.old_mode}")
    elif file.old_mode != file.mode:
        lines += [f"old mode {file.old_mode}", f"new mode {file.mode}"]
    if file.letter == "R":
        lines += [f"rename from {old_path}", f"rename to {path}"]
    old, new = (
        "/dev/null" if file.letter == "A" else f"a/{old_path}",
        "/dev/null" if file.letter == "D" else f"b/{path}",
    )
    if is_binary:
        lines.append(f"Binary files {old} and {new} differ")
    elif file.in_hunks:
        lines += [f"--- {old}", f"+++ {new}"]
    is_cut = file.is_cut and not is_binary
    cut = f"\\ Cut short: it has +{file.additions} -{file.deletions} lines in all\n" if is_cut else ""
    return FileChange(
        path=path,
        status=_STATUS.get(file.letter, "modified"),
        old_path=old_path if file.letter == "R" else None,
        old_mode=None if file.letter == "A" else file.old_mode,
        mode=None if file.letter == "D" else file.mode,
        additions=0 if is_binary else file.additions,
        deletions=0 if is_binary else file.deletions,
        binary=is_binary,
        escaped=(path + text).encode() != file.path + _without_uniform_returns(hunks),
        truncated=is_cut,
        conflict_markers=file.has_marker and not is_binary,
        patch="\n".join(lines) + "\n" + text + cut,
    )


def _is_binary(store: ObjectStore, file: _File) -> bool:
    """For a file whose patch is not text. That may be a small part of a file that is, or the payload of a script."""
    if file.letter in "AD":
        return b"\n+#!" not in file.hunks[:100]
    content = _Content()
    with store.streaming("cat-file", "blob", file.blob) as blob:
        start = piece = blob.read(_PIECE)
        while piece:
            content.add(piece)
            piece = blob.read(_PIECE)
    return content.is_binary and not start.startswith(b"#!")


def _without_uniform_returns(hunks: bytes) -> bytes:
    """In a file that had CRLF line ends and keeps them, they are no change, and would be noise on every line."""
    lines = _HUNK_HEADS.sub(b"", hunks)
    is_uniform = lines.count(b"\n") == lines.count(b"\r\n") and (b"\n" + lines).count(b"\n+") < lines.count(b"\n")
    return hunks.replace(b"\r\n", b"\n") if is_uniform else hunks
