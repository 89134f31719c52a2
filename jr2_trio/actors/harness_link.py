"""The Orchestrator's end of the Harness wire, for one conversation. Every call is safe to repeat."""

import logging

import trio

from jr2_harness.protocol import turns as wire
from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.picks import SteeringNote
from jr2_harness.serving.calling import ProgramClient, Unanswered, refusal_of, segment

log = logging.getLogger("jr2.agents")

_PATIENCE = 90


class HarnessRefused(Exception):
    """The Harness will not do it, or cannot be reached."""


class NoConversation(HarnessRefused):
    pass


class Link:
    def __init__(self, client: ProgramClient, iid: str) -> None:
        self._client, self._path = client, f"/conversations/{segment(iid)}"

    async def admit(self, admission: wire.Admission) -> int:
        answer = await self._insist("POST", self._path, admission.model_dump_json().encode())
        return wire.Admitted.model_validate_json(answer).offset

    async def inherit(self, history: bytes) -> None:
        await self._insist("PUT", self._path, history)

    async def page(self, offset: int, *, wait: float, streamed: int | None = None) -> wire.Page:
        query = f"offset={offset}&wait={wait}" + ("" if streamed is None else f"&streamed={streamed}")
        return wire.Page.model_validate_json(await self._insist("GET", f"{self._path}?{query}"))

    async def interrupt(self, notes: tuple[SteeringNote, ...]) -> None:
        await self._insist("POST", f"{self._path}/interrupt", wire.Interrupt(steering=notes).model_dump_json().encode())

    async def abort(self, submission_id: str, *, offset: int | None = None) -> wire.Page | None:
        """With `offset`, it may give the Page from there on."""
        order = wire.Abort(submission_id=submission_id, offset=offset).model_dump_json().encode()
        return wire.Aborted.model_validate_json(await self._insist("POST", f"{self._path}/abort", order)).page

    async def _insist(self, method: str, path: str, body: bytes = b"") -> bytes:
        for tries, pause in enumerate(pauses(patience=_PATIENCE)):
            try:
                answer = await self._client.call(method, path, body, seconds=wire.MAX_WAIT + 10)
            except Unanswered as error:
                cause = str(error)
            else:
                if answer.status < 300:
                    return answer.body
                cause = refusal_of(answer.status, answer.body)
                if 400 <= answer.status < 500:
                    raise NoConversation(cause) if answer.status == 404 else HarnessRefused(cause)
            if not tries:
                log.info("asking the Harness again: %s %s: %r", method, path, cause)
            await trio.sleep(pause)
        raise HarnessRefused(f"the Harness gave no answer for {_PATIENCE} s: {cause}")
