"""An Assembly's files, held in memory so that its hash, its archive and its folder cannot disagree.

The hash is the first 12 hex digits of SHA-256 over `salt:assembly` with a newline, and then one record for each entry,
depth first, with names in byte order. A folder is `d` F(path), a file `f` F(path) F(content), and a link `l` F(path)
F(target), where F(x) is x's length in bytes, a colon, then x. Modes and times do not count. A tree with only `w/a`,
holding `hi`, gives `08dd04f9335d`.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from jr2_harness.protocol.disk import sync
from jr2_trio.wire.limits import ASSEMBLY_BYTES, ASSEMBLY_ENTRIES, ASSEMBLY_PATH_BYTES, MIB

_NAME_BYTES = 255
_LINK_HOPS = 40


class BadEntry(ValueError):
    """An entry that no Assembly may hold."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{path!r} {why}")
        self.path = path


class FileKind(Enum):
    """The values are the tags that the hash uses."""

    FOLDER = b"d"
    FILE = b"f"
    LINK = b"l"


@dataclass(frozen=True, slots=True)
class FileEntry:
    path: str
    kind: FileKind
    data: bytes = b""
    """A file's content, or a link's target."""
    executable: bool = False


class FileTree:
    """Folders, files and links that stay inside it. `entries` is depth first, with names in byte order."""

    def __init__(self, entries: Iterable[FileEntry]) -> None:
        """Raises `BadEntry`. It stops reading `entries` as soon as they pass a limit."""
        self._by_path: dict[str, FileEntry] = {}
        size = 0
        for entry in entries:
            _check_path(entry.path)
            if entry.path in self._by_path:
                raise BadEntry(entry.path, "appears twice")
            self._by_path[entry.path] = entry
            size += len(entry.data)
            check_size(entry.path, size)
            if len(self._by_path) > ASSEMBLY_ENTRIES:
                raise BadEntry(entry.path, f"takes the Assembly past {ASSEMBLY_ENTRIES:,} entries")
        self.entries = sorted(self._by_path.values(), key=lambda entry: entry.path.encode().split(b"/"))
        for entry in self.entries:
            self._check_parent(entry)
            if entry.kind is FileKind.LINK:
                self._check_link(entry)

    @cached_property
    def hash(self) -> str:
        """Covers paths, contents and link targets, but no mode or time."""
        digest = hashlib.sha256(b"salt:assembly\n")
        for entry in self.entries:
            digest.update(entry.kind.value + _framed(entry.path.encode()))
            if entry.kind is not FileKind.FOLDER:
                digest.update(_framed(entry.data))
        return digest.hexdigest()[:12]

    def __contains__(self, path: str) -> bool:
        return path in self._by_path

    def read(self, path: str) -> bytes | None:
        entry = self._by_path.get(path)
        return entry.data if entry is not None and entry.kind is FileKind.FILE else None

    def write(self, root: Path) -> None:
        """Make `root`, which must not exist, and return once all of it is on disk."""
        root.mkdir()
        folders = [root]
        for entry in self.entries:
            path = root / entry.path
            match entry.kind:
                case FileKind.FOLDER:
                    path.mkdir()
                    folders.append(path)
                case FileKind.LINK:
                    path.symlink_to(os.fsdecode(entry.data))
                case FileKind.FILE:
                    with path.open("xb") as file:
                        file.write(entry.data)
                    path.chmod(0o755 if entry.executable else 0o644)
                    sync(path)
        for folder in folders:
            sync(folder)

    def _check_parent(self, entry: FileEntry) -> None:
        name = entry.path.rpartition("/")[0]
        parent = self._by_path.get(name)
        if name and (parent is None or parent.kind is not FileKind.FOLDER):
            raise BadEntry(entry.path, f"is under {name!r}, which is not a folder of the Assembly")

    def _check_link(self, link: FileEntry) -> None:
        """Follow the link as the kernel would, through any other links on the way."""
        if not link.data or b"\0" in link.data or len(link.data) >= ASSEMBLY_PATH_BYTES:
            raise BadEntry(link.path, "is a link whose target is not a path")
        outside = BadEntry(link.path, "is a link that leads out of the Instance; copy the file in instead")
        *here, name = link.path.split("/")
        pending, hops = [name], 0
        while pending:
            segment = pending.pop()
            if segment == "..":
                if not here:
                    raise outside
                here.pop()
            elif segment not in ("", "."):
                entry = self._by_path.get("/".join([*here, segment]))
                if entry is None or entry.kind is not FileKind.LINK:
                    here.append(segment)
                    continue
                if entry.data.startswith(b"/"):
                    raise outside
                if (hops := hops + 1) > _LINK_HOPS:
                    raise BadEntry(link.path, "is a link that loops")
                pending.extend(reversed(os.fsdecode(entry.data).split("/")))


def check_size(path: str, size: int) -> None:
    if size > ASSEMBLY_BYTES:
        raise BadEntry(path, f"takes the Assembly past {ASSEMBLY_BYTES // MIB} MiB")


def _check_path(path: str) -> None:
    try:
        segments = path.encode().split(b"/")
    except UnicodeEncodeError:
        raise BadEntry(path.encode(errors="replace").decode(), "has a name that is not UTF-8") from None
    if path.startswith("/"):
        raise BadEntry(path, "is an absolute path")
    if any(segment in (b"", b".", b"..") or b"\0" in segment for segment in segments):
        raise BadEntry(path, 'has an empty, "." or ".." segment, or a NUL')
    if len(path.encode()) > ASSEMBLY_PATH_BYTES or max(map(len, segments)) > _NAME_BYTES:
        raise BadEntry(path[:100], "has a path or a name that is too long")


def _framed(data: bytes) -> bytes:
    return b"%d:%b" % (len(data), data)
