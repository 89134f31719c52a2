"""Staging the files that are an Instance's own."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from jr2_trio.wire.errors import LoadError

from .instance import CONFIG_FILE, STATE_MARKER
from .tree import BadEntry, FileEntry, FileKind, FileTree, check_size

_NEVER = GitIgnoreSpec.from_lines(
    [".env", ".env.*", "*.env", ".envrc", ".jr2", ".git", ".hg", ".svn", ".jj", "__pycache__"]
)
_NEVER_IF_IT_HOLDS = ("pyvenv.cfg", "conda-meta", STATE_MARKER)
_IGNORED = (
    *("/.*", ".*_cache/", "node_modules/", "*.egg-info/", "*.git/", "*.pyc", ".DS_Store"),
    *("*.log", "nohup.out", "*.db", "*.db-*", "*.db.lock"),  # written while it serves
    *("*~", ".*.sw?", ".#*", r"\#*#"),  # editors' files
)
_PRIVATE_KEY = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")
_KIND_SECRET = re.compile(rb"""\bkind["']?\s*:\s*["']?Secret\b""")
_IGNORE_FILES = (".gitignore", ".jr2ignore")


def stage(root: Path) -> FileTree:
    """Read the Instance's own files. Raises `LoadError`."""
    try:
        entries = (_entry(root, path, status) for path, status in own_files(root))
        return FileTree(entry for entry in entries if not _is_secret(entry))
    except BadEntry as error:
        raise LoadError(f"{error}. To leave it out of the Assembly, list it in .jr2ignore.") from None
    except OSError as error:
        raise LoadError(
            f"{error.filename} cannot be read: {error.strerror}. "
            "To leave it out of the Assembly, list it in .jr2ignore."
        ) from None


def own_files(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The relative path and status of each folder, file and link that belongs in the Assembly."""
    ignored = _ignored(root)
    pending = [""]
    while pending:
        folder = pending.pop()
        for child in (root / folder).iterdir():
            path, status = folder + child.name, child.lstat()
            if stat.S_ISDIR(status.st_mode):
                if not _left_out(f"{path}/", ignored) and not _is_foreign(child):
                    yield path, status
                    pending.append(f"{path}/")
            elif (stat.S_ISREG(status.st_mode) or child.is_symlink()) and not _left_out(path, ignored):
                yield path, status


def _is_secret(entry: FileEntry) -> bool:
    """`jr2 up` applies manifests from the Instance's folder, so nothing needs them in an Assembly."""
    is_manifest = entry.path.startswith("manifests/") and entry.path.endswith((".yaml", ".yml", ".json"))
    return bool(_PRIVATE_KEY.match(entry.data) or (is_manifest and _KIND_SECRET.search(entry.data)))


def _left_out(path: str, ignored: GitIgnoreSpec) -> bool:
    return path != CONFIG_FILE and (_NEVER.match_file(path) or ignored.match_file(path))


def _is_foreign(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in _NEVER_IF_IT_HOLDS)


def _ignored(root: Path) -> GitIgnoreSpec:
    ignored = GitIgnoreSpec.from_lines(_IGNORED)
    for name in _IGNORE_FILES:
        if (root / name).is_file():
            try:
                ignored += GitIgnoreSpec.from_lines((root / name).read_text("utf-8-sig").splitlines())
            except ValueError as error:
                raise LoadError(f"{name} must be UTF-8 text with one pattern a line: {error}") from None
    return ignored


def _entry(root: Path, path: str, status: os.stat_result) -> FileEntry:
    if stat.S_ISDIR(status.st_mode):
        return FileEntry(path, FileKind.FOLDER)
    if stat.S_ISLNK(status.st_mode):
        return FileEntry(path, FileKind.LINK, os.fsencode(os.readlink(root / path)))
    check_size(path, status.st_size)
    return FileEntry(path, FileKind.FILE, (root / path).read_bytes(), executable=bool(status.st_mode & 0o100))
