"""Opening a file that an Agent could have tampered with, in a process that can read more than the Agent."""

import os
import stat
from contextlib import ExitStack
from typing import BinaryIO

from jr2_harness.protocol.effects import Upload

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_upload(upload: Upload) -> BinaryIO:
    """The file, if it is a plain one in the Worktree. Raises `ValueError` with the reason if not."""
    parts = [part for part in upload.path.split("/") if part not in ("", ".")]
    if upload.path.startswith("/") or ".." in parts or not parts:
        raise ValueError(f"the path {upload.path!r} must be relative to the Worktree, with no ..")
    try:
        return _open_below(upload.worktree, parts)
    except FileNotFoundError:
        raise ValueError(f"the Worktree has no file {upload.path!r}") from None
    except OSError as error:
        raise ValueError(f"{upload.path!r} cannot be read without following a link: {error.strerror}") from None


def _open_below(worktree: str, parts: list[str]) -> BinaryIO:
    # One step at a time from the root, so that no step can be swapped for a link after it was checked.
    with ExitStack() as opened:

        def step(name: str, flags: int, parent: int | None) -> int:
            fd = os.open(name, flags, dir_fd=parent)
            opened.callback(os.close, fd)
            return fd

        at = step("/", _FOLDER, None)
        for name in filter(None, worktree.split("/")):
            at = step(name, _FOLDER, at)
        device = os.fstat(at).st_dev
        for name in parts:
            at = step(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, at)
            if os.fstat(at).st_dev != device:
                raise ValueError(f"{name!r} is on another file system than the Worktree")
        found = os.fstat(at)
        if not stat.S_ISREG(found.st_mode):
            raise ValueError(f"{parts[-1]!r} is not a plain file")
        if found.st_nlink > 1:
            raise ValueError(f"{parts[-1]!r} has several hard links; upload a copy of it")
        return os.fdopen(os.dup(at), "rb")
