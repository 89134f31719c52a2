"""The Orchestrator's end of the Harness wire, for one conversation. Every call is safe to repeat."""

import logging
from typing import Any

import httpx
import trio

from jr2_harness.protocol import turns as wire
from jr2_harness.protocol.backoff import pauses
from jr2_harness.serving.client import error_of, segment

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

    async def inherit(self, history: bytes) -> None:
        await self._insist("PUT", self._path, content=history)

    async def page(self, offset: int, *, wait: float, streamed: int | None = None) -> wire.Page:
        query = {"offset": offset, "wait": wait, **({} if streamed is None else {"streamed": streamed})}
        return wire.Page.model_validate_json(await self._insist("GET", self._path, params=query))

    async def interrupt(self, notes: tuple[wire.SteeringNote, ...]) -> None:
        await self._insist("POST", f"{self._path}/interrupt", content=wire.Interrupt(steering=notes).model_dump_json())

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
