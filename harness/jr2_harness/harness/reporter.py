"""What a Submission tells of itself: records for the Orchestrator, and lines for the Harness's own log."""

import json
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from jr2_harness.protocol.turns import (
    Answered,
    Called,
    CallReturned,
    HostRefused,
    Noted,
    Record,
    RequestUsage,
    Said,
    Steered,
    StreamKind,
    Used,
)

from .conversation import Conversation, RecordEntry
from .tools.tool import clipped

_LONGEST_PRINTED = 2000
_LONGEST_RECORDED = 20_000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def _print_lines(prefix: str, text: str) -> None:
    """Each line gets the prefix and loses its control characters, so that no text can pass for another's."""
    shown = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    with suppress(OSError):  # a full disk or a closed pipe costs only the log
        sys.stdout.buffer.write("".join(f"{prefix} {line}\n" for line in shown.split("\n")).encode())
        sys.stdout.buffer.flush()


@dataclass(frozen=True, slots=True)
class Reporter:
    conversation: Conversation
    agent: str
    submission_id: str
    records_results: bool = False

    def said(self, kind: Literal["prompt", "thinking", "text"], text: str) -> None:
        if text.strip() or kind == "prompt":
            kept = clipped(text, _LONGEST_RECORDED)
            self._record(Said(submission_id=self.submission_id, at=time.time(), type=kind, text=kept))
            self.print(kind, text)

    def called(self, name: str, arguments: JsonValue, *, pick: bool) -> None:
        kept = _shortened(arguments)
        self._record(Called(submission_id=self.submission_id, at=time.time(), name=name, pick=pick, arguments=kept))
        self.print(name, json.dumps(kept, ensure_ascii=False))

    def answered(self, pick: str, text: str, *, error: bool) -> None:
        kept = clipped(text, _LONGEST_RECORDED)
        self._record(Answered(submission_id=self.submission_id, at=time.time(), name=pick, text=kept, error=error))
        self.print(f"{pick} {'error' if error else 'answer'}", text)

    def returned(self, tool: str, text: str, *, error: bool) -> None:
        if self.records_results:
            self._record(
                CallReturned(submission_id=self.submission_id, at=time.time(), name=tool, text=text, error=error)
            )

    def streamed(self, kind: StreamKind, text: str) -> None:
        """For those who watch now. Nothing of it is saved."""
        self.conversation.stream(kind, text)

    def steered(self, id: str) -> None:
        self._record(Steered(submission_id=self.submission_id, at=time.time(), id=id))

    def refused(self, host: str) -> None:
        self._record(HostRefused(submission_id=self.submission_id, at=time.time(), host=host))

    def used(self, model: str, usage: RequestUsage, seconds: float) -> None:
        self._record(Used(submission_id=self.submission_id, at=time.time(), model=model, usage=usage, seconds=seconds))

    def noted(self, text: str, *, label: str = "note") -> None:
        self._record(Noted(submission_id=self.submission_id, at=time.time(), text=text))
        self.print(label, text)

    def waiting(self, text: str, *, attempt: int) -> None:
        self._record(Noted(submission_id=self.submission_id, at=time.time(), text=text, attempt=attempt))
        self.print("waiting", text)

    def print(self, label: str, text: str) -> None:
        prefix = f"[{self.agent}] [{self.conversation.iid}] [{ascii(label[:80])[1:-1]}]"
        _print_lines(prefix, clipped(text, _LONGEST_PRINTED))

    def _record(self, record: Record) -> None:
        self.conversation.append(RecordEntry(record=record))


def _shortened(value: JsonValue) -> JsonValue:
    match value:
        case str():
            return clipped(value, _LONGEST_PRINTED)
        case list():
            return [_shortened(item) for item in value]
        case dict():
            return {key: _shortened(item) for key, item in value.items()}
        case _:
            return value
