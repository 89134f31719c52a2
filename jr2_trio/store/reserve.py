"""Room on the disk that the store keeps for itself: a file beside it, given up a slice at a time.

When something else has filled the disk, it lets the store be opened and a run be cancelled, which is how a person frees
the rest. No other write draws on it.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_BYTES = 8 << 20
_SLICE = 64 << 10
_TO_START = 256 << 10
_LEFT_FREE = 3
"""It grows only while this many times its own growth stays free."""


class Reserve:
    """Its methods block."""

    def __init__(self, store: Path) -> None:
        self._file = store.with_name(f"{store.name}.reserve")
        self._is_whole = False

    def refill(self) -> None:
        if self._is_whole:
            return
        with suppress(OSError), open(os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            has, free = os.fstat(file.fileno()).st_size, shutil.disk_usage(self._file.parent).free
            size = min(_BYTES, (has + free) // (_LEFT_FREE + 1))
            if size > has and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            elif size > has:
                file.write(os.urandom(size - has))  # Zeros might be compressed to nothing.
            self._is_whole = size == _BYTES

    def is_needed(self) -> bool:
        """Whether the disk is all but full."""
        with suppress(OSError):
            return shutil.disk_usage(self._file.parent).free < _BYTES
        return False

    def leave_room_to_start(self) -> None:
        """An Orchestrator that starts writes a few small files beside the store."""
        with suppress(OSError):
            if (lacking := _TO_START - shutil.disk_usage(self._file.parent).free) > 0:
                self._give_up(lacking)

    def draw_on(self, write: Callable[[], T]) -> T:
        """Call `write` until the disk takes it, or the reserve is spent."""
        slices = 1
        while True:
            try:
                return write()
            except (OSError, sqlite3.OperationalError):
                if not self._give_up(slices * _SLICE):
                    raise
                slices *= 2

    def _give_up(self, size: int) -> bool:
        with suppress(OSError):
            if (has := self._file.stat().st_size) and self.is_needed():
                os.truncate(self._file, max(0, has - size))
                self._is_whole = False
                return True
        return False
