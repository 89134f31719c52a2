"""What a Turn makes of its Harness's records: the entries that its run keeps, and the frames that watchers see.

Both are scrubbed here, since a Harness knows no secret. Frames are never saved.
"""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby

from jr2_harness.protocol import turns as wire
from jr2_harness.protocol.scrub import Scrubber, unfinished_at
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.config.secrets import SHORTEST
from jr2_trio.records import HistoryPart, JsonObject, Transcript
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.runs import Usage

from .forks import conversation_name

_OWN_SECRETS = ("JR2_INSTANCE_TOKEN", "JR2_PUBLISH_TOKEN")
_LONGEST_CALL = 2000


class Transcriber:
    """For one Agent. `machine` is its Machine's actor path, joined by `/`, or `root`."""

    def __init__(self, config: Config, machine: str | None, agent: str) -> None:
        self._config = config
        self._whose = {"agent": agent, "machine": machine}
        self.streamed = 0
        """The number of the last piece that was shown."""
        self._withheld: tuple[str, str] = ("text", "")
        """The kind and the text of a stream's end that may be the start of a secret."""

    def transcript(self, records: Sequence[wire.Record], iid: str) -> Transcript:
        requests = [record for record in records if isinstance(record, wire.Used)]
        entries = ((record, self._entry(record)) for record in records)
        said = [{"at": instant(record.at), **self._whose, **entry} for record, entry in entries if entry]
        refused = [record.host for record in records if isinstance(record, wire.HostRefused)]
        return Transcript(said, _usage(requests), requests, refused, self._history(records, iid))

    def _history(self, records: Sequence[wire.Record], iid: str) -> HistoryPart | None:
        parts = [record.history for record in records if record.history is not None]
        if not parts:
            return None
        lines = "".join(part.text for part in parts).split("\n")
        text = "\n".join(map(self._scrubbed_line, lines))
        return HistoryPart(conversation_name(iid), parts[0].from_start, text.encode())

    def _scrubbed_line(self, line: str) -> str:
        """Each string is scrubbed apart, or a find that began inside an escape could break the JSON."""
        if not self._secrets or not line:
            return line
        entry = json.loads(line)
        return line if (clean := self._scrubber.json(entry)) == entry else json.dumps(clean)

    def frames(self, page: wire.Page, offset: int, submission: str) -> Iterator[JsonObject]:
        """The `stream` frames for the part of a page from `offset` on, in the order in which things happened."""
        pieces = [piece for piece in page.streamed if piece.number > self.streamed]
        by_offset = {at: list(group) for at, group in groupby(pieces, lambda piece: piece.offset)}
        for at, record in enumerate((*page.records, None), page.next - len(page.records)):
            for kind, group in groupby(by_offset.get(at, ()), lambda piece: piece.kind):
                yield from self._text_frames(kind, list(group))
            if record is None or at < offset or record.submission_id != submission:
                continue
            yield from self._release()
            if isinstance(record, wire.Called) and not record.pick:
                summary = self._scrubber.text(_summary(record))[:_LONGEST_CALL]
                yield self._frame("call", name=record.name, text=summary)
            elif isinstance(record, wire.Said) and record.type != "prompt":
                yield self._frame("end")

    def _text_frames(self, kind: str, pieces: list[wire.Streamed]) -> Iterator[JsonObject]:
        skipped = {"skipped": True} if self.streamed and pieces[0].number > self.streamed + 1 else {}
        self.streamed = pieces[-1].number
        if kind != self._withheld[0]:
            yield from self._release()
        text = self._scrubber.text(self._withheld[1] + "".join(piece.text for piece in pieces))
        safe = min((unfinished_at(text, secret) for secret in self._secrets.values()), default=len(text))
        self._withheld = kind, text[safe:]
        if safe:
            yield self._frame(kind, text=text[:safe], **skipped)

    def _release(self) -> Iterator[JsonObject]:
        (kind, text), self._withheld = self._withheld, ("text", "")
        if text:
            yield self._frame(kind, text=text)

    def _frame(self, type: str, **fields: object) -> JsonObject:
        return {"kind": "stream", **self._whose, "type": type, **fields}

    def _entry(self, record: wire.Record) -> JsonObject | None:
        match record:
            case wire.Said() | wire.Noted():
                return {"type": record.type, "text": self._scrubber.text(record.text)}
            case wire.Called():
                arguments = self._scrubber.json(record.arguments)
                return {"type": "pick" if record.pick else "call", "name": record.name, "arguments": arguments}
            case wire.Answered() | wire.CallReturned():
                text = _cut(self._scrubber.text(record.text))  # in this order, or a cut could leave half a secret
                return {"type": record.type, "name": record.name, "text": text, "error": record.error or None}
            case wire.Steered():  # the run has its text
                return {"type": "steering", "id": record.id}
            case wire.SubmissionEnded(error=wire.SubmissionFault(message=message)):
                return {"type": "note", "text": message}
        return None

    @cached_property
    def _secrets(self) -> dict[str, str]:
        values = {name: os.environ.get(name, "").strip() for name in (*self._config.secret_variables(), *_OWN_SECRETS)}
        return {name: value for name, value in values.items() if len(value) >= SHORTEST}

    @cached_property
    def _scrubber(self) -> Scrubber:
        return Scrubber(self._secrets)


def _cut(text: str) -> str:
    half = limits.KEPT_RESULT_LENGTH // 2
    if len(text) <= limits.KEPT_RESULT_LENGTH:
        return text
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[-half:]}"


def _summary(call: wire.Called) -> str:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    telling = (arguments[name] for name in ("command", "pattern", "path") if isinstance(arguments.get(name), str))
    return " ".join(map(str, telling)) or json.dumps(call.arguments, ensure_ascii=False)


def _usage(requests: Sequence[wire.Used]) -> Usage:
    used = [request.usage for request in requests]
    return Usage(
        input=sum(each.input for each in used),
        output=sum(each.output for each in used),
        cache_read=sum(each.cache_read for each in used),
        cache_write=sum(each.cache_write for each in used),
        cost=sum(each.usd or 0.0 for each in used),
        requests=len(used),
        unpriced=sum(each.usd is None for each in used),
    )
