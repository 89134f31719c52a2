"""Troubles of the machine that pass: it is out of processes, descriptors, memory or disk, or the state folder moved.

None is the fault of the run that meets it, so the work waits and is tried again.
"""

import contextlib
import errno
import logging
import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.sandbox.port import OnWait, SandboxError, Wait

T = TypeVar("T")
_logger = logging.getLogger("jr2.sandbox")

_BY_ERRNO = {
    errno.EAGAIN: "processes",
    errno.EMFILE: "file descriptors",
    errno.ENOMEM: "memory",
    errno.ENOSPC: "disk",
    errno.EDQUOT: "disk",
}
# git, bubblewrap and the shell have one exit code for all failures, and say which only in words. A look at the machine
# cannot replace those: the program that failed has by then given back the processes and memory that it had.
_SIGNS = {os.strerror(number): what for number, what in _BY_ERRNO.items()} | {
    "can't start new thread": "processes",
    "Cannot fork": "processes",
}
_FULL_BELOW = 16 << 20
_TRIES_WITH_DISK_TO_SPARE = 3
"""Work that fills the disk by itself, such as the clone of a Repo that is too large, is refused in the end."""


def lacking(error: object) -> str | None:
    """What the machine was out of, if that is what an error says."""
    if isinstance(error, OSError) and error.errno is not None:
        return _BY_ERRNO.get(error.errno)
    return next((what for sign, what in _SIGNS.items() if sign in str(error)), None)


class Shortages:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._held: int | None = None
        """The state folder, open, so that a folder that moved can be told from one that was deleted."""

    def close(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None

    def has_moved(self) -> bool:
        if self._held is None:
            with contextlib.suppress(OSError):
                self._held = os.open(self._state, os.O_RDONLY)
            return False
        held = os.fstat(self._held)
        with contextlib.suppress(OSError):
            if os.path.samestat(held, self._state.stat()):
                return False
        return held.st_nlink > 0

    async def outwait(self, work: Callable[[], Awaitable[T]], on_wait: OnWait | None = None) -> T:
        """Do `work`, which must be safe to repeat. `on_wait` hears of each wait, and of its end."""
        waits, told, tries_left = pauses(0.1, 5), None, _TRIES_WITH_DISK_TO_SPARE
        while True:
            reason = self._moved()
            if reason is None:
                try:
                    result = await work()
                    break
                except (SandboxError, OSError, RuntimeError) as error:
                    what = lacking(error)
                    tries_left -= what == "disk" and not self._is_full()
                    if (reason := self._moved()) is None and (what is None or not tries_left):
                        raise
                    reason = reason or f"this machine is out of {what}"
            if reason != told:
                told = reason
                _logger.warning("a Sandbox waits, since %s", reason)
                if on_wait is not None:
                    await on_wait(Wait("quota", reason))
            await trio.sleep(next(waits))
        if told is not None and on_wait is not None:
            await on_wait(None)
        return result

    def _moved(self) -> str | None:
        if not self.has_moved():
            return None
        return f"{self._state} was moved. Move it back, or start the Orchestrator again in its new place"

    def _is_full(self) -> bool:
        with contextlib.suppress(OSError):
            return shutil.disk_usage(self._state).free < _FULL_BELOW
        return False
