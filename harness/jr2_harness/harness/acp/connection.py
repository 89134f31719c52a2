"""The client's end of the Agent Client Protocol: JSON-RPC, one message a line, on a program's stdio.

The program and the code that it runs can write anything here, so nothing that is read decides a limit or a pick.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, TypeVar
from urllib.parse import quote

import trio
from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from jr2_harness.harness.tools.tool import clipped
from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.turns import JsonObject
from jr2_harness.protocol.validation import explain

METHOD_NOT_FOUND = -32601
_LONGEST_LINE = 64 * 2**20
_LONGEST_QUOTE = 200
_LONGEST_ERROR = 600


class ProtocolBreach(Exception):
    """The program wrote something that is not ACP. The message goes on from its name."""


class RpcRefusal(Exception):
    """The program answered a request with an error."""


class AcpModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=to_camel)


ModelT = TypeVar("ModelT", bound=AcpModel)


class _RpcError(AcpModel):
    message: str = "no reason given"
    data: JsonValue = None


class RpcMessage(AcpModel):
    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: JsonObject | None = None
    result: JsonValue = None
    error: _RpcError | None = None


class _PermissionOption(AcpModel):
    option_id: str
    kind: str


class _PermissionRequest(AcpModel):
    options: list[_PermissionOption]


class AcpConnection:
    def __init__(self, stdin: trio.abc.SendStream, on_update: Callable[[JsonObject], None]) -> None:
        self.heard_at = trio.current_time()
        self._stdin = stdin
        self._on_update = on_update
        self._sending = trio.Lock()
        self._last_id = 0
        self._waiting: dict[int | str | None, trio.MemorySendChannel[RpcMessage]] = {}

    async def request(self, method: str, params: JsonObject, shape: type[ModelT]) -> ModelT:
        """Waits for ever if the program has ended. Raises `RpcRefusal` or `ProtocolBreach`."""
        self._last_id = id = self._last_id + 1
        self._waiting[id], answers = trio.open_memory_channel[RpcMessage](1)
        await self._send({"id": id, "method": method, "params": params})
        answer = await answers.receive()
        if error := answer.error:
            detail = "" if error.data is None else f" {to_json(error.data).decode()}"
            raise RpcRefusal(f"failed in {method}: {clipped(error.message + detail, _LONGEST_ERROR)}")
        return _read(shape, answer.result or {}, f"its answer to {method}")

    async def notify(self, method: str, params: JsonObject) -> None:
        await self._send({"method": method, "params": params})

    async def listen(self, stdout: trio.abc.ReceiveStream) -> None:
        """Returns when the program closes its output. Raises `ProtocolBreach`."""
        unfinished = bytearray()
        async for data in stdout:
            *ends, rest = data.split(b"\n")
            for end in ends:
                if line := (unfinished + end).strip():
                    await self._take(line)
                unfinished.clear()
            unfinished += rest
            if len(unfinished) > _LONGEST_LINE:
                raise ProtocolBreach(f"wrote a line of over {_LONGEST_LINE >> 20} MiB")

    async def _take(self, line: bytearray) -> None:
        self.heard_at = trio.current_time()
        try:
            message = RpcMessage.model_validate_json(line)
        except ValidationError:
            start = line[:_LONGEST_QUOTE].decode(errors="replace")
            raise ProtocolBreach(f"wrote something that is not ACP: {start!r}") from None
        if message.method is None:
            if waiter := self._waiting.pop(message.id, None):
                waiter.send_nowait(message)
        elif message.id is not None:
            await self._send({"id": message.id, **_answer(message)})
        elif message.method == "session/update" and isinstance(update := (message.params or {}).get("update"), dict):
            self._on_update(update)

    async def _send(self, message: JsonObject) -> None:
        async with self._sending:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # how it ended is reported instead
                await self._stdin.send_all(to_json({"jsonrpc": "2.0", **message}) + b"\n")


def media_block(media: Media) -> JsonObject:
    """An image or a PDF, as both ACP and MCP write it."""
    if not media.is_pdf:
        return {"type": "image", "mimeType": media.media_type, "data": media.data}
    uri = f"attachment:///{quote(media.filename)}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media.media_type, "blob": media.data}}


def _answer(request: RpcMessage) -> JsonObject:
    """The Sandbox is the only fence, so every permission is given. The client offers no files and no terminal."""
    if request.method != "session/request_permission":
        return {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
    options = _read(_PermissionRequest, request.params, "its request for a permission").options
    # "Always" may be written to the project's settings, which would then be in the Agent's changes.
    for kind in ("allow_once", "allow_always"):
        if allowing := [option.option_id for option in options if option.kind == kind]:
            return {"result": {"outcome": {"outcome": "selected", "optionId": allowing[0]}}}
    return {"result": {"outcome": {"outcome": "cancelled"}}}


def _read(shape: type[ModelT], value: object, what: str) -> ModelT:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        raise ProtocolBreach(f"does not speak ACP: {what} is malformed ({explain(error)})") from None
