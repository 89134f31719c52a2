"""The Harness's calls to its Orchestrator. Each is safe to repeat, so it may restart under them."""

import json
import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field

import trio
from pydantic_core import to_json

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.picks import AgentDeliveryReceipt, AgentSurfaceView
from jr2_harness.protocol.turns import JsonObject, ToolAnswer
from jr2_harness.serving import ProgramReply
from jr2_harness.serving.calling import ProgramClient, Unanswered, refusal_of, segment

log = logging.getLogger("jr2.harness")

_SURFACE_WINDOW = 90
_SURFACE_READ = 10
_GLANCE = 2
_FRESH = 0.05
"""How long after it was asked for a surface still counts as the present one."""
_POLL = 60
_ASK_AGAIN = (502, 503, 504)


class TurnOver(Exception):
    """The Orchestrator knows no live Turn on this conversation."""


class Declined(Exception):
    """The Orchestrator said no. `allowed` is the Allowed picks, if it named them."""

    def __init__(self, message: str, allowed: tuple[str, ...] | None = None) -> None:
        super().__init__(message)
        self.allowed = allowed


@dataclass(slots=True)
class _Glance:
    began: float
    done: trio.Event = field(default_factory=trio.Event)
    surface: AgentSurfaceView | None = None


@dataclass(slots=True)
class Control:
    custodian: ProgramClient
    iid: str
    _ahead: _Glance | None = None

    async def surface(self) -> AgentSurfaceView:
        return AgentSurfaceView.model_validate_json(
            await self._ask("surface", each=_SURFACE_READ, window=_SURFACE_WINDOW)
        )

    def glance_ahead(self, nursery: trio.Nursery) -> None:
        async def look(ahead: _Glance) -> None:
            with suppress(TurnOver):  # `glance` then asks again, and raises it
                ahead.surface = await self._glance()
            ahead.done.set()

        self._ahead = _Glance(trio.current_time())
        nursery.start_soon(look, self._ahead)

    async def glance(self) -> AgentSurfaceView | None:
        """The surface, if it can be had quickly. Raises `TurnOver`."""
        ahead, self._ahead = self._ahead, None
        if ahead is not None and trio.current_time() - ahead.began < _FRESH:
            await ahead.done.wait()
            if ahead.surface is not None or trio.current_time() - ahead.began >= _GLANCE:
                return ahead.surface
        return await self._glance()

    async def _glance(self) -> AgentSurfaceView | None:
        with suppress(Declined), trio.move_on_after(_GLANCE):
            return await self.surface()
        return None

    async def pick(self, event: str, payload: JsonObject, key: str) -> AgentDeliveryReceipt:
        return AgentDeliveryReceipt.model_validate_json(
            await self._ask("events", body=payload | {"type": event}, key=key)
        )

    async def wait_answer(self, receipt: AgentDeliveryReceipt) -> AgentDeliveryReceipt:
        while receipt.outstanding:
            receipt = AgentDeliveryReceipt.model_validate_json(
                await self._ask(f"deliveries/{segment(receipt.delivery_id)}")
            )
        return receipt

    async def call_tool(self, name: str, arguments: JsonObject, key: str) -> ToolAnswer:
        return ToolAnswer.model_validate_json(await self._ask(f"tools/{segment(name)}", body=arguments, key=key))

    async def _ask(
        self,
        path: str,
        *,
        body: JsonObject | None = None,
        key: str | None = None,
        each: float = _POLL,
        window: float = math.inf,
    ) -> bytes:
        method, url = "GET" if body is None else "POST", f"/agents/{segment(self.iid)}/{path}"
        headers = {"idempotency-key": key} if key else {}
        content = b"" if body is None else to_json(body)
        for tries, pause in enumerate(pauses(0.25, 2, patience=window)):
            try:
                response = await self.custodian.call(method, url, content, headers=headers, seconds=each)
            except Unanswered as error:
                last = str(error)
            else:
                if response.status not in _ASK_AGAIN:
                    return _content(response)
                last = refusal_of(response.status, response.body)
            if not tries:
                log.info("asking again: %s %s: %s", method, url, last)
            await trio.sleep(pause)
        raise Declined(f"the Orchestrator could not be reached for {window:g} s: {last}")


def _content(response: ProgramReply) -> bytes:
    if response.status < 300:
        return response.body
    if response.status == 404:
        raise TurnOver
    try:
        refusal = json.loads(response.body)
    except ValueError:
        refusal = {}
    allowed = tuple(refusal["allowed"]) if "allowed" in refusal else None
    if response.status == 409 and "refused" in refusal:
        raise Declined("The workflow is busy with other work, and takes no pick now.", allowed)
    raise Declined(refusal_of(response.status, response.body), allowed)
