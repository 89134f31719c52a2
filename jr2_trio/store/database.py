"""The open store: one lock, one writer, one reader.

The writer commits the saves that are waiting as one transaction, in a thread, so the loop never waits on the
disk and many runs share one fsync. Saves land in the order they were made. A save that raises wrote nothing.
"""

import fcntl
import logging
import os
import socket
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Concatenate, NoReturn, ParamSpec, TypeVar

import trio

from jr2_trio.wire.errors import StoreError

from . import reads
from .schema import migrate
from .writes import Save, commit

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger("jr2.store")

RETRY_SECONDS = 1
# With no bound, a crowd of busy runs falls into lockstep, and the loop and the disk take turns to stand idle.
_SAVES_AT_ONCE = 512
_FIXES = {
    "SQLITE_FULL": "Free some room on its disk.",
    "SQLITE_IOERR": "Check its disk, and that it has room.",
    "SQLITE_READONLY": "Make the file and its folder writable.",
    "SQLITE_CANTOPEN": "Check that it is a file, in a folder that can be written.",
    "SQLITE_BUSY": "Another program is writing to it; close that one.",
    "SQLITE_CORRUPT": "Restore it from a backup, or move it aside to start empty.",
    "SQLITE_NOTADB": "Restore it from a backup, or move it aside to start empty.",
}


class _Transaction:
    __slots__ = ("done", "error", "saves")

    def __init__(self) -> None:
        self.saves: list[Save] = []
        self.done = trio.Event()
        self.error: str | None = None


class Store:
    """With `inline`, nothing uses a thread, so that a virtual clock cannot leap while the disk works."""

    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection, inline: bool) -> None:
        self.path = path
        self.failure: str | None = None
        """Why the last write failed, until one succeeds."""
        self._writer, self._reader, self._inline = writer, reader, inline
        self._writing, self._reading = trio.CapacityLimiter(1), trio.CapacityLimiter(1)
        self._waiting: deque[_Transaction] = deque()
        self._wanted = trio.Event()
        self._last_run = reads.last_run(reader)

    def new_run(self) -> int:
        self._last_run += 1
        return self._last_run

    async def save(self, save: Save) -> None:
        """Return once it is on disk. Raises `StoreError`."""
        if not self._waiting or len(self._waiting[-1].saves) == _SAVES_AT_ONCE:
            self._waiting.append(_Transaction())
            self._wanted.set()
        transaction = self._waiting[-1]
        transaction.saves.append(save)
        await transaction.done.wait()
        if transaction.error is not None:
            raise StoreError(transaction.error)

    async def write_forever(self) -> NoReturn:
        while True:
            if self.failure is None:
                await self._wanted.wait()
            else:
                with trio.move_on_after(RETRY_SECONDS):
                    await self._wanted.wait()
            transaction = self._waiting.popleft() if self._waiting else _Transaction()
            if not self._waiting:
                self._wanted = trio.Event()
            try:
                await self._call(self._writing, lambda: commit(self._writer, transaction.saves))  # noqa: B023
            except (sqlite3.Error, ValueError, OverflowError) as error:
                transaction.error = _explain(self.path, "written", error)
            self._note(transaction.error)
            transaction.done.set()

    def _note(self, failure: str | None) -> None:
        if failure is not None and failure != self.failure:
            log.error("%s Nothing is acknowledged until it can be.", failure)
        elif failure is None and self.failure is not None:
            log.warning("the store %s can be written again.", self.path)
        self.failure = failure

    async def read(
        self, query: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one of `reads`, on one consistent state. Raises `StoreError`."""

        def consistently() -> T:
            with self._reader:
                self._reader.execute("BEGIN")
                return query(self._reader, *args, **kwargs)

        try:
            return await self._call(self._reading, consistently)
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(_explain(self.path, "read", error)) from None

    async def _call(self, limiter: trio.CapacityLimiter, work: Callable[[], T]) -> T:
        if not self._inline:
            return await trio.to_thread.run_sync(work, limiter=limiter, thread_name="jr2 store")
        await trio.lowlevel.checkpoint()
        return work()


@contextmanager
def open_store(path: Path, *, inline: bool = False) -> Iterator[Store]:
    """Lock the file, creating and migrating it as need be. The caller runs `write_forever`."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(path))
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            writer = stack.enter_context(closing(_connect(path)))
            writer.execute("PRAGMA synchronous = FULL")
            writer.execute("PRAGMA fullfsync = ON")  # without it, macOS leaves a sync in the drive's cache
            writer.execute(f"PRAGMA journal_size_limit = {64 << 20}")
            migrate(writer, str(path))
            store = Store(path, writer, stack.enter_context(closing(_connect(path))), inline)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(_explain(path, "opened", error)) from None
        yield store


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with open(f"{path.resolve()}.lock", "a+", encoding="utf-8") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise StoreError(
                f"the store {path} is in use by another Orchestrator ({lock.read() or 'which is starting'}). "
                "Stop that one, or talk to it instead."
            ) from None
        lock.truncate(0)
        lock.write(f"pid {os.getpid()} on {socket.gethostname()}")
        lock.flush()
        yield


def _explain(path: Path, verb: str, error: Exception) -> str:
    if isinstance(error, OSError):
        cause, code = error.strerror, "SQLITE_CANTOPEN"
    else:
        cause, code = str(error), "_".join(getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[:2])
    return f"the store {path} cannot be {verb}: {cause}. {_FIXES.get(code, '')}".rstrip()
