"""The model's routes, as a program sees them.

A program is given a reply only when it is whole and has been counted, so its calls never run ahead of the limits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jr2_harness.harness.providers.messages import Relayed
from jr2_harness.protocol.models import Api
from jr2_harness.serving import Answer, ProgramReply, ProgramRequest, Stream, reply

from .errands import Errand
from .menu_server import EVENT_STREAM, Send
from .requests import RequestRefused, admitted_body

MODEL_PATHS: dict[Api, str] = {
    "anthropic-messages": "/v1/messages",
    "openai-completions": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
}
LARGEST_REQUEST = 32 * 2**20
_PASSED_HEADERS = ("anthropic-beta", "anthropic-version")
_KEEP_ALIVE_EVERY = 20


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """As the provider sent it."""

    status: int
    content: bytes


class ModelRelay:
    def __init__(
        self, api: Api, submit: Callable[[Relayed], Errand[ModelAnswer]], on_refusal: Callable[[str], None]
    ) -> None:
        self._api, self._submit, self._on_refusal = api, submit, on_refusal

    async def handle(self, request: ProgramRequest) -> Answer:
        try:
            body = admitted_body(self._api, request.body)
        except RequestRefused as refusal:
            self._on_refusal(str(refusal))
            error = {"type": "invalid_request_error", "message": f"jr2: {refusal}."}
            return reply({"type": "error", "error": error}, status=400)
        headers = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
        errand = self._submit(Relayed(self._api, body, headers))
        if (answer := await errand.wait(_KEEP_ALIVE_EVERY)) is None:
            return Stream(partial(self._answer_late, errand), EVENT_STREAM)
        kind = EVENT_STREAM if answer.status == 200 else {"content-type": "application/json"}
        return ProgramReply(answer.status, answer.content, kind)

    async def _answer_late(self, errand: Errand[ModelAnswer], send: Send) -> None:
        """HTTP clients give up on a silent server long before a slow reply, or a retried one, is whole."""
        ping = b'event: ping\ndata: {"type": "ping"}\n\n' if self._api == "anthropic-messages" else b": waiting\n\n"
        while (answer := await errand.wait(_KEEP_ALIVE_EVERY)) is None:
            await send(ping)
        is_error = answer.status != 200
        await send(
            b"event: error\ndata: %b\n\n" % b" ".join(answer.content.splitlines()) if is_error else answer.content
        )
