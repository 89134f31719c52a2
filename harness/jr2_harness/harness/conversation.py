"""One conversation, and the file that it is rebuilt from.

- The file is JSON lines, only ever appended to. What is in memory is what reading the file would give.
- An entry is written before it is applied, and `sync` comes before anything is shown. So an offset that a
  reader was given means the same after a crash or a power cut.
- Each call in `messages` has its result by the time that its Submission settles, however that ends: providers
  refuse a history with a call left open.
"""

import errno
import os
import time
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Literal

import trio
from pydantic import Field, TypeAdapter, ValidationError

from jr2_harness.protocol import briefing, disk
from jr2_harness.protocol.turns import (
    HarnessWire,
    History,
    Page,
    ProgramKind,
    Record,
    Streamed,
    StreamKind,
    SubmissionEnded,
    SubmissionFault,
    ToolSpec,
    Used,
)

from .providers.messages import AssistantMessage, Message, ToolMessage, UserMessage, estimated_tokens
from .streaming import LiveText

Outcome = Literal["completed", "ended", "aborted", "failed"]

RESTARTED = SubmissionFault(type="harness_restarted", message="the Harness stopped while the Agent was working")
_PAGE = 200
_OF_HISTORY = (b'{"entry":"message"', b'{"entry":"compacted"', b'{"entry":"withdrawn"', b'{"entry":"listed"')
_GATHERING, _GATHERING_UNWATCHED = 0.1, 0.5
"""How long news that is only shown waits for more, so that a reader is not woken for each piece."""


class Opened(HarnessWire):
    entry: Literal["opened"] = "opened"
    submission_id: str


class RecordEntry(HarnessWire):
    entry: Literal["record"] = "record"
    record: Record


class Added(HarnessWire):
    entry: Literal["message"] = "message"
    message: Message
    steering: tuple[str, ...] = ()
    """The ids of the Steering messages in it."""


class Compacted(HarnessWire):
    """The first `count` messages give way to `summary`."""

    entry: Literal["compacted"] = "compacted"
    count: int
    summary: str


class Withdrawn(HarnessWire):
    """The last `count` messages, which no model has answered, give way to `note`."""

    entry: Literal["withdrawn"] = "withdrawn"
    count: int
    note: str


class Listed(HarnessWire):
    """An MCP server's tools as they were first seen, which is how they stay for this conversation."""

    entry: Literal["listed"] = "listed"
    server: str
    tools: tuple[ToolSpec, ...]


class ProgramSession(HarnessWire):
    """The session in which a program of this kind keeps its own history of the conversation."""

    entry: Literal["session"] = "session"
    kind: ProgramKind
    id: str


Entry = Annotated[
    Opened | RecordEntry | Added | Compacted | Withdrawn | Listed | ProgramSession, Field(discriminator="entry")
]


@cache
def entry_adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


class Conversation:
    def __init__(self, iid: str, file: Path) -> None:
        """Reads the file, if there is one. What it shows as unsettled died with an earlier process."""
        self.iid = iid
        self.records: list[Record] = []
        self.messages: list[Message] = []
        self.offsets: dict[str, int] = {}
        """For each Submission, the offset at its admission."""
        self.listed: dict[str, tuple[ToolSpec, ...]] = {}
        self.session: ProgramSession | None = None
        self.steered: set[str] = set()
        self._is_stuck = False
        """Messages have been withdrawn, and no model has answered since."""
        self._is_summarised = False
        self._file = file
        self._unsettled: list[str] = []
        self._starts = [0]
        """Where in the file the lines that lead up to each record begin."""
        self._size = 0
        self._synced = 0
        self._unwritten = b""
        self._stream = LiveText()
        self._news = trio.lowlevel.ParkingLot()
        self._pressing = 0
        """The offset after the last record that the Orchestrator must have at once."""
        self.is_metered = False
        """The latest Submission may share a budget with others, so each request's usage is such a record."""
        if file.exists():
            self._read()
        for submission_id in list(self._unsettled):
            self.settle(submission_id, "failed", RESTARTED)

    def append(self, entry: Entry) -> None:
        """On a full disk the entry is kept, and `sync` waits until it can be written."""
        self._unwritten += entry.model_dump_json().encode() + b"\n"
        self._write()
        self._apply(entry)

    def _write(self) -> None:
        try:
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.truncate(self._size)  # a write that failed, or was cut by a kill, may have left half a line
                file.seek(self._size)
                file.write(self._unwritten)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        else:
            self._size += len(self._unwritten)
            self._unwritten = b""

    def add(self, message: Message, *, steering: tuple[str, ...] = ()) -> None:
        self.append(Added(message=message, steering=steering))

    def withdraw_unanswered(self, note: str, *, with_results: bool) -> bool:
        """Take out the latest prompt, or results. False if that was tried in vain, or would leave nothing to keep."""
        kinds = (UserMessage, ToolMessage) if with_results else UserMessage
        candidates = reversed(self.messages[self._is_summarised :])
        count = len(list(takewhile(lambda message: isinstance(message, kinds), candidates)))
        if self._is_stuck or count in (0, len(self.messages)):
            return False
        self.append(Withdrawn(count=count, note=note))
        return True

    def stream(self, kind: StreamKind, text: str) -> None:
        self._stream.add(kind, text, len(self.records))
        self._news.unpark_all()

    def settle(self, submission_id: str, outcome: Outcome, error: SubmissionFault | None = None) -> None:
        for call_id in self._open_calls():
            self.add(ToolMessage(call_id=call_id, text=briefing.INTERRUPTED, error=True))
        settled = SubmissionEnded(submission_id=submission_id, at=time.time(), outcome=outcome, error=error)
        self.append(RecordEntry(record=settled))

    def context_tokens(self) -> int | None:
        """The provider's last count, and an estimate of what came since. None if there is no count since a
        cut.
        """
        since = 0
        for message in reversed(self.messages):
            if isinstance(message, AssistantMessage) and message.tokens is not None:
                return message.tokens + since
            since += estimated_tokens(message)
        return None

    async def page(self, offset: int, wait: float, streamed: int | None = None) -> Page:
        offset = min(offset, len(self.records))

        def pieces(last: int) -> tuple[Streamed, ...]:
            return () if streamed is None else self._stream.between(streamed, offset, last)

        with trio.move_on_after(wait):
            while offset == len(self.records) and not pieces(offset):
                await self._news.park()
            with trio.move_on_after(_GATHERING_UNWATCHED if streamed is None else _GATHERING):
                while self._pressing <= offset:
                    await self._news.park()
        last = min(len(self.records), offset + _PAGE)
        streamed_pieces = pieces(last)
        if last == offset:
            return Page(records=(), next=last, streamed=streamed_pieces)
        await self.sync()
        return Page(records=tuple(self._with_history(offset, last)), next=last, streamed=streamed_pieces)

    def _with_history(self, first: int, last: int) -> Iterator[Record]:
        with self._file.open("rb") as file:
            file.seek(self._starts[first])
            for index in range(first, last):
                lines = file.read(self._starts[index + 1] - self._starts[index]).splitlines(keepends=True)
                text = b"".join(line for line in lines if line.startswith(_OF_HISTORY)).decode()
                history = History(text=text, from_start=index == 0) if text or index == 0 else None
                yield self.records[index].model_copy(update={"history": history})

    async def sync(self) -> None:
        while self._unwritten:
            await trio.sleep(0.2)
            self._write()
        if (size := self._size) > self._synced:
            paths = [self._file] if self._synced else [self._file, self._file.parent]
            await trio.to_thread.run_sync(disk.sync, *paths)
            self._synced = max(size, self._synced)

    def _read(self) -> None:
        with self._file.open("rb") as file:
            for line in file:
                try:
                    entry = entry_adapter().validate_json(line)
                except ValidationError:
                    break  # the torn end of a write that was never synced, and so never shown
                if line.endswith(b"\n"):
                    self._size += len(line)
                    self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.offsets[entry.submission_id] = len(self.records)
                self._unsettled.append(entry.submission_id)
            case RecordEntry():
                self.records.append(entry.record)
                self._starts.append(self._size + len(self._unwritten))
                if isinstance(entry.record, SubmissionEnded):
                    self._unsettled.remove(entry.record.submission_id)
                if isinstance(entry.record, SubmissionEnded) or (self.is_metered and isinstance(entry.record, Used)):
                    self._pressing = len(self.records)
                self._news.unpark_all()
            case Added():
                self.messages.append(entry.message)
                self.steered.update(entry.steering)
                self._is_stuck &= not isinstance(entry.message, AssistantMessage)
            case Compacted():
                self.messages, self._is_summarised = after_compaction(self.messages, entry), True
            case Withdrawn():
                self.messages, self._is_stuck = after_withdrawal(self.messages, entry), True
            case Listed():
                self.listed[entry.server] = entry.tools
            case ProgramSession():
                self.session = entry

    def _open_calls(self) -> list[str]:
        for results, message in enumerate(reversed(self.messages)):
            if not isinstance(message, ToolMessage):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                return [call.id for call in calls[results:]]
        return []


def after_compaction(messages: list[Message], cut: Compacted) -> list[Message]:
    return [UserMessage(text=cut.summary), *map(_recut, messages[cut.count :])]


def after_withdrawal(messages: list[Message], withdrawn: Withdrawn) -> list[Message]:
    """Each call keeps a result, as providers require."""
    kept, gone = messages[: -withdrawn.count], messages[-withdrawn.count :]
    calls = [message.call_id for message in gone if isinstance(message, ToolMessage)]
    notes: list[Message] = [ToolMessage(call_id=call_id, text=withdrawn.note) for call_id in calls]
    return [*kept, *(notes or [UserMessage(text=withdrawn.note)])]


def _recut(message: Message) -> Message:
    """A count, and signed reasoning, belong to the history as it was before the cut."""
    if isinstance(message, AssistantMessage):
        return message.model_copy(update={"tokens": None, "native": ()})
    return message
