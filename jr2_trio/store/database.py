"""The open store: one lock, one writer, one reader."""

import fcntl
import os
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import trio

from jr2_trio.wire.errors import StoreError

from . import reads
from .failures import explain
from .schema import migrate
from .writer import Writer
from .writes import Save

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    """With `inline`, nothing uses a thread, so that a virtual clock cannot leap while the disk works."""

    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection, inline: bool) -> None:
        self.path = path
        self.writer = Writer(path, writer, inline=inline)
        self._reader, self._inline = reader, inline
        self._reading = trio.CapacityLimiter(1)
        self._last_run = reads.last_run(reader)

    def new_run(self) -> int:
        self._last_run += 1
        return self._last_run

    async def save(self, save: Save) -> None:
        """Return once it is on disk. Raises `StoreError`."""
        await self.writer.save(save)

    async def read(
        self, query: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one of `reads`, on one consistent state. Raises `StoreError`."""

        def consistently() -> T:
            with self._reader:
                self._reader.execute("BEGIN")
                return query(self._reader, *args, **kwargs)

        try:
            if not self._inline:
                return await trio.to_thread.run_sync(consistently, limiter=self._reading, thread_name="jr2 store")
            await trio.lowlevel.checkpoint()
            return consistently()
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(explain(self.path, "read", error)) from None


@contextmanager
def open_store(path: Path, *, inline: bool = False) -> Iterator[Store]:
    """Lock the file, creating and migrating it as need be. The caller runs its `writer`."""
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
            raise StoreError(explain(path, "opened", error)) from None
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
