"""How much disk a Sandbox's files take, and whether it has just taken too much.

Only a walk can say what the folders hold, and a walk is slow. So the file system's free space, which costs one call, is
watched, and the folders are walked when it has fallen far enough to matter, and otherwise now and then.

A Sandbox takes too much when it grows past its limit, or grows while the machine's disk is nearly full. One that only
holds too much is left alone, so that it can still delete.

Room is made by taking back growth, and nothing else: no file is deleted, or made shorter than the last sound walk found
it. So a large file that was only renamed or changed in place is never touched, and a log keeps its earlier lines.
"""

import contextlib
import glob
import os
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

_MI = 1 << 20
_KEPT_FREE = 512 * _MI
"""For the store and the other Sandboxes; on a small disk, a quarter of it."""
_SLACK = 2 * _MI
"""Growth that stops nobody, so that a commit or a clean-up can be done at the limit."""
_LARGE_FILE = _MI
"""A walk keeps the length of each file from this size up, so none is cut to less."""
_LEAST_FOR_A_NAME = 4096
_ROOM_FOR_AN_INODE = 64 * 1024
_WALK_EVERY = 10.0
_REST_FOR_EACH_SECOND_WALKED = 50


@dataclass(slots=True)
class _Walk:
    used: int = 0
    recent: int = 0
    """The bytes of the files that changed after the last sound walk."""
    is_partial: bool = False
    """Whether some folder could not be read."""
    large: dict[str, os.stat_result] = field(default_factory=dict)
    """By path, each large file outside git's own folders."""


class DiskUse:
    """All but `is_due` block, so they are called in a thread."""

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self._folders = folders
        self._limit = limit
        disk = os.statvfs(folders[0])
        self._floor = min(_KEPT_FREE, disk.f_blocks * disk.f_frsize // 4)
        self._used, self._at, self._free_then = 0, time.time(), self._free()
        """What the last sound walk found."""
        self._lengths: dict[tuple[int, int], int] = {}
        """Of its large files, by device and inode."""
        self._walk_below = self._next_mark(self._free_then)
        self._walk_at = 0.0  # The first look finds what was there before.

    def is_due(self) -> bool:
        return self._free() < self._walk_below or time.monotonic() > self._walk_at

    def excess(self) -> str | None:
        """Walk the folders, and say how the Sandbox took too much, if it did."""
        began, walk, free = time.time(), self._walk(), self._free()
        self._walk_at = time.monotonic() + max(_WALK_EVERY, (time.time() - began) * _REST_FOR_EACH_SECOND_WALKED)
        growth = min(walk.recent, walk.used - self._used)
        is_over, is_low = walk.used > self._limit, free < self._floor
        if is_low and walk.is_partial:  # What the disk lost may be in a folder that the Agent closed.
            growth = max(growth, self._free_then - free)
        if is_over and growth > _SLACK:
            return f"disk limit ({walk.used // _MI}Mi of {self._limit // _MI}Mi)"
        # Whoever took most of what was lost is stopped first. If the disk stays low, so is any that goes on writing.
        if is_low and growth > max(_SLACK, (self._free_then - free) // 2):
            return f"the machine's disk is nearly full ({free // _MI}Mi free, {walk.used // _MI}Mi in this Sandbox)"
        if not (is_over or is_low) or not 0 < growth <= _SLACK:
            self._take_as_sound(walk, began)
        self._free_then, self._walk_below = free, self._next_mark(free)
        return None

    def give_back(self) -> dict[str, int]:
        """Cut back the files that have just grown, most first, until there is room. Returns their paths and lengths.

        No process of the Agent's may be alive, or it could put a link in a folder's place.
        """
        walk, cut = self._walk(), {}
        for growth, length, path in sorted(self._grown(walk), reverse=True):
            if walk.used <= self._limit and self._free() >= self._floor:
                break
            with contextlib.suppress(OSError):
                walk.large[path] = _cut(path, length)
                walk.used -= growth
                cut[path] = length
        self._take_as_sound(walk, time.time())
        self._free_then = self._free()
        self._walk_below = self._next_mark(self._free_then)
        return cut

    def _grown(self, walk: _Walk) -> Iterator[tuple[int, int, str]]:
        """The room that cutting each would give, the length that it would keep, and its path."""
        for path, about in walk.large.items():
            length = min(about.st_size, max(self._lengths.get((about.st_dev, about.st_ino), 0), _LARGE_FILE))
            if self._is_recent(about) and (growth := about.st_blocks * 512 - length) >= _LARGE_FILE:
                yield growth, length, path

    def _take_as_sound(self, walk: _Walk, at: float) -> None:
        self._used, self._at = walk.used, at
        self._lengths = {(about.st_dev, about.st_ino): about.st_size for about in walk.large.values()}

    def _is_recent(self, about: os.stat_result) -> bool:
        return about.st_ctime >= self._at - 0.05  # A file's times come from a coarser clock.

    def _next_mark(self, free: int) -> int:
        return free - max(_SLACK, min(self._limit - self._used, free - self._floor))

    def _free(self) -> int:
        disk = os.statvfs(self._folders[0])
        free = disk.f_bavail * disk.f_frsize
        return min(free, disk.f_favail * _ROOM_FOR_AN_INODE) if disk.f_files else free

    def _walk(self) -> _Walk:
        walk, seen = _Walk(), set()
        for path, about in chain(self._deleted_but_open(), self._entries(walk)):
            if about.st_nlink != 1 and not stat.S_ISDIR(about.st_mode):
                if (about.st_dev, about.st_ino) in seen:
                    continue
                seen.add((about.st_dev, about.st_ino))
            size = max(about.st_blocks * 512, _LEAST_FOR_A_NAME)
            walk.used += size
            if self._is_recent(about):
                walk.recent += size
            is_named_file = stat.S_ISREG(about.st_mode) and about.st_nlink
            if max(size, about.st_size) >= _LARGE_FILE and is_named_file and "/.git/" not in path:
                walk.large[path] = about
        return walk

    def _entries(self, walk: _Walk) -> Iterator[tuple[str, os.stat_result]]:
        pending = list(self._folders)
        while pending:
            try:
                with os.scandir(pending.pop()) as entries:
                    for entry in entries:
                        with contextlib.suppress(FileNotFoundError):
                            yield entry.path, entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                walk.is_partial = True

    def _deleted_but_open(self) -> Iterator[tuple[str, os.stat_result]]:
        device = os.stat(self._folders[0]).st_dev
        for path in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                if (about := os.stat(path)).st_nlink == 0 and about.st_dev == device:
                    yield path, about


def _cut(path: str, length: int) -> os.stat_result:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    os.chmod(path, mode | stat.S_IWUSR)
    os.truncate(path, length)
    os.chmod(path, mode)
    return os.stat(path)
