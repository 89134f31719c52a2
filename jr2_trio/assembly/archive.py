"""An Assembly on the wire: an uncompressed tar archive, the same bytes for the same tree.

It has folders, files and relative links, with no root entry. Of the pax keys, only `path` and `linkpath` are taken.
"""

import io
import os
import tarfile

from .tree import BadEntry, FileEntry, FileKind, FileTree

_TYPES = {FileKind.FOLDER: tarfile.DIRTYPE, FileKind.FILE: tarfile.REGTYPE, FileKind.LINK: tarfile.SYMTYPE}
_KINDS = {type: kind for kind, type in _TYPES.items()}
_NOWHERE = "/nonexistent/assembly"


def pack(tree: FileTree) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for entry in tree.entries:
            member = tarfile.TarInfo(entry.path)
            member.type = _TYPES[entry.kind]
            member.mode = 0o755 if entry.executable or entry.kind is not FileKind.FILE else 0o644
            if entry.kind is FileKind.LINK:
                member.linkname = os.fsdecode(entry.data)
            else:
                member.size = len(entry.data)
            archive.addfile(member, io.BytesIO(entry.data))
    return buffer.getvalue()


def unpack(data: bytes) -> FileTree:
    """Read an archive, writing nothing. Raises `ValueError`, or `BadEntry` where one entry is at fault."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as archive:
            return FileTree(_entry(archive, member) for member in archive)
    except (tarfile.TarError, RecursionError, OverflowError) as error:
        raise ValueError(f"the body is not a whole, uncompressed tar archive: {error}") from None


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo) -> FileEntry:
    kind = _KINDS.get(member.type)
    if kind is None:
        raise BadEntry(member.name, "is not a folder, a file or a symbolic link")
    if unknown := member.pax_headers.keys() - {"path", "linkpath"}:
        raise BadEntry(member.name, f"has the pax key {min(unknown)!r}; only path and linkpath are read")
    if member.offset_data - member.offset > tarfile.BLOCKSIZE and not member.pax_headers:
        raise BadEntry(member.name, "has a GNU header; write the archive in the pax format")
    if hasattr(tarfile, "data_filter"):  # new in Python 3.11.4; `FileTree` refuses the same entries without it
        try:
            tarfile.data_filter(member, _NOWHERE)
        except tarfile.FilterError:
            raise BadEntry(member.name, "leads out of the Assembly") from None
    if kind is FileKind.LINK:
        return FileEntry(member.name, kind, os.fsencode(member.linkname))
    content = archive.extractfile(member)
    if content is None:
        return FileEntry(member.name, kind)
    with content:
        return FileEntry(member.name, kind, content.read(), executable=bool(member.mode & 0o100))
