"""The Orchestrator's end of the Harness wire, for one conversation. Every call is safe to repeat."""

import logging
from collections.abc import Sequence
from typing import Any

import httpx
import trio

from jr2_harness.protocol import turns as wire
from jr2_harness.protocol.backoff import pauses
from jr2_harness.serving.client import error_of, segment
from jr2_trio.statechart.signals import Usage
from jr2_trio.wire.base import instant

from .host import Row, Transcript

log = logging.getLogger("jr2.agents")

_PATIENCE = 90


class HarnessRefused(Exception):
    """The Harness will not do it, or cannot be reached."""


class NoConversation(HarnessRefused):
    pass


class Link:
    def __init__(self, http: httpx.AsyncClient, iid: str) -> None:
        self._http, self._path = http, f"/conversations/{segment(iid)}"

    async def admit(self, admission: wire.Admission) -> int:
        answer = await self._insist("POST", self._path, content=admission.model_dump_json())
        return wire.Admitted.model_validate_json(answer).offset

    async def page(self, offset: int, *, wait: float) -> wire.Page:
        answer = await self._insist("GET", self._path, params={"offset": offset, "wait": wait})
        return wire.Page.model_validate_json(answer)

    async def abort(self, submission_id: str) -> None:
        await self._insist("POST", f"{self._path}/abort", json={"submission_id": submission_id})

    async def _insist(self, method: str, path: str, **options: Any) -> bytes:
        for tries, pause in enumerate(pauses(patience=_PATIENCE)):
            try:
                answer = await self._http.request(method, path, timeout=wire.MAX_WAIT + 10, **options)
            except httpx.TransportError as error:
                cause = str(error) or type(error).__name__
            else:
                if answer.is_success:
                    return answer.content
                cause = error_of(answer)
                if answer.is_client_error:
                    raise NoConversation(cause) if answer.status_code == 404 else HarnessRefused(cause)
            if not tries:
                log.info("asking the Harness again: %s %s: %r", method, path, cause)
            await trio.sleep(pause)
        raise HarnessRefused(f"the Harness gave no answer for {_PATIENCE} s: {cause}")


def transcript_of(agent: str, records: Sequence[wire.Record]) -> Transcript:
    requests = [record for record in records if isinstance(record, wire.Used)]
    used = [request.usage for request in requests]
    usage = Usage(
        input=sum(each.input for each in used),
        output=sum(each.output for each in used),
        cache_read=sum(each.cache_read for each in used),
        cache_write=sum(each.cache_write for each in used),
        cost=sum(each.usd or 0.0 for each in used),
        requests=len(used),
        unpriced=sum(each.usd is None for each in used),
    )
    entries = ((record, _entry(record)) for record in records)
    said = [{"at": instant(record.at), "agent": agent, **entry} for record, entry in entries if entry]
    return Transcript(said, usage, requests)


def _entry(record: wire.Record) -> Row | None:
    match record:
        case wire.Said() | wire.Noted():
            return {"type": record.type, "text": record.text}
        case wire.Called():
            return {"type": "pick" if record.pick else "call", "name": record.name, "arguments": record.arguments}
        case wire.Answered():
            return {"type": "answer", "name": record.name, "text": record.text}
        case wire.SubmissionEnded(error=wire.Fault(message=message)):
            return {"type": "note", "text": message}
    return None
