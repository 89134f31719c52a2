"""The open store: one lock, one writer, one reader. No SQL and no connection leaves this package."""

from __future__ import annotations

import fcntl
import os
import socket
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import trio

from jr2_trio.records import Delete, Write
from jr2_trio.wire.errors import StoreError, Unavailable

from . import fork_reads, reads, search
from .failures import explain
from .reserve import Reserve
from .schema import migrate
from .tally import Tally
from .writer import Writer
from .writes import RUN_TABLES

P = ParamSpec("P")
T = TypeVar("T")

STORE_FILE = "store.db"
"""Its name in a state folder."""


def _read(query: Callable[Concatenate[sqlite3.Connection, P], T]) -> Callable[Concatenate[Store, P], Awaitable[T]]:
    """A query as a method of `Store`. It sees one consistent state, and raises `StoreError`."""

    async def method(store: Store, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await store._read(lambda db: query(db, *args, **kwargs))

    return method


class Store:
    """With `inline`, nothing uses a thread, so that a virtual clock cannot leap while the disk works."""

    def __init__(
        self,
        path: Path,
        writer: sqlite3.Connection,
        reader: sqlite3.Connection,
        reserve: Reserve,
        tally: Tally,
        inline: bool,
    ) -> None:
        self.path = path
        self._writer = Writer(path, writer, reserve, tally, inline=inline)
        self._reader, self._inline = reader, inline
        self._one_thread = trio.CapacityLimiter(1)
        self._reading = threading.Lock()
        self._is_closed = False
        self._last_run = reads.last_run(reader)

    run = _read(reads.by_id)
    runs = _read(reads.by_ids)
    run_started_with = _read(reads.by_start_key)
    unfinished_runs = _read(reads.unfinished)
    live_runs = _read(reads.live)
    queued_runs = _read(reads.queued)
    resumable_runs = _read(reads.resumable)
    expired_runs = _read(reads.expired)
    ids_matching = _read(search.matching)
    ids_starting_with = _read(search.starting_with)
    workflow_of = _read(search.workflow_of)
    audit = _read(search.audit)
    usage = _read(search.usage)
    ids_active_besides = _read(reads.active_besides)
    assembly_holders = _read(reads.assembly_holders)
    code_of_runs = _read(reads.code_of_runs)
    frames_after = _read(reads.frames_after)
    steps = _read(reads.steps)
    conversation = _read(reads.conversation)
    checkpoints = _read(reads.checkpoints)
    checkpoint_rows = _read(reads.checkpoint_rows)
    fork_links = _read(fork_reads.links)
    effects_since = _read(fork_reads.effects_since)
    entries_up_to = _read(fork_reads.entries)
    conversations_of_turns = _read(fork_reads.conversations_of_turns)
    history = _read(fork_reads.history)
    mark = _read(reads.mark)
    marks = _read(reads.marks)
    first_mark = _read(reads.first_mark)
    expired_marks = _read(reads.expired_marks)

    @property
    def failure(self) -> str | None:
        """Why the last write failed, until one succeeds."""
        return self._writer.failure

    @property
    def last_run(self) -> int:
        """Every later run has a higher number."""
        return self._last_run

    def number_runs_after(self, run: int) -> None:
        """For a number that is still referred to, though its run may have been swept."""
        self._last_run = max(self._last_run, run)

    def new_run(self) -> int:
        self._last_run += 1
        return self._last_run

    def save(self, writes: Sequence[Write], *, is_urgent: bool = False) -> Awaitable[None]:
        """Return once they are all on disk. Raises `StoreError`, and then none is. Urgent ones land on a full disk."""
        return self._writer.save(writes, is_urgent=is_urgent)

    async def forget_runs(self, runs: Sequence[int]) -> None:
        """Delete these whole, and give their space back to the disk."""
        await self._writer.save([Delete(table, (run,)) for run in runs for table in RUN_TABLES], frees_space=True)

    async def keep_writing(self) -> None:
        """Saves are written only while this runs."""
        await self._writer.run()

    async def _read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        def consistently() -> T:
            with self._reading:
                if self._is_closed:
                    raise Unavailable("the Orchestrator has stopped, and its store is closed.")
                with self._reader:
                    self._reader.execute("BEGIN")
                    return query(self._reader)

        try:
            if not self._inline:
                return await trio.to_thread.run_sync(consistently, limiter=self._one_thread, thread_name="jr2 store")
            await trio.lowlevel.checkpoint()
            return consistently()
        except RuntimeError as error:
            raise StoreError(f"the store {self.path} cannot be read for now: {error}.") from None
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(explain(self.path, "read", error)) from None

    def _end_reads(self) -> None:
        """A task that outlives the Orchestrator may be reading, and SQLite crashes if it is closed under a thread."""
        self._is_closed = True
        with self._reading:
            pass


@contextmanager
def open_store(path: Path, *, inline: bool = False) -> Iterator[Store]:
    """Lock the file, creating and migrating it as need be. The caller runs `keep_writing`."""
    reserve = Reserve(path)
    with ExitStack() as stack:

        def opened() -> Store:
            with ExitStack() as attempt:
                attempt.enter_context(_locked(path))
                tally = attempt.enter_context(closing(Tally(path)))
                tally.refuse_remains()
                os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                writer = attempt.enter_context(closing(_connect(path)))
                writer.execute("PRAGMA synchronous = FULL")
                writer.execute("PRAGMA fullfsync = ON")  # without it, macOS leaves a sync in the drive's cache
                writer.execute(f"PRAGMA journal_size_limit = {64 << 20}")
                migrate(writer, str(path))
                tally.compare(writer)
                store = Store(path, writer, attempt.enter_context(closing(_connect(path))), reserve, tally, inline)
                stack.push(attempt.pop_all())
                return store

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            store = reserve.draw_on(opened)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(explain(path, "opened", error)) from None
        reserve.refill()
        stack.callback(store._end_reads)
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
