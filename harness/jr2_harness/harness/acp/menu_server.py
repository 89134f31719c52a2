"""A Turn's picks and tools, as MCP servers over HTTP.

A tool that jr2's own loop calls `mcp__docs__search` is `search` on the server `docs`, so that a program gives it the
same name. The user's Effects, which have no prefix, are on a server of their own.
"""

import itertools
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from pydantic import JsonValue
from pydantic_core import to_json

from jr2_harness.harness.providers.messages import ModelCall
from jr2_harness.harness.tools.tool import Output
from jr2_harness.protocol.agent_programs import EFFECT_SERVER
from jr2_harness.protocol.turns import JsonObject, ToolSpec
from jr2_harness.serving import Answer, ErrorReply, ProgramReply, ProgramRequest, Stream, reply

from .connection import METHOD_NOT_FOUND, RpcMessage, media_block
from .errands import Errand

_VERSIONS = ("2025-06-18", "2025-11-25", "2025-03-26")
_INVALID_PARAMS = -32602
_PROGRESS_EVERY = 10
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache"}

Send = Callable[[bytes], Awaitable[None]]


class MenuServer:
    def __init__(self, specs: Iterable[ToolSpec], submit: Callable[[ModelCall], Errand[Output]]) -> None:
        self._submit = submit
        self.servers: dict[str, dict[str, ToolSpec]] = {}
        for spec in specs:
            prefixed = spec.name if spec.name.startswith("mcp__") else f"mcp__{EFFECT_SERVER}__{spec.name}"
            server, _, name = prefixed.removeprefix("mcp__").partition("__")
            self.servers.setdefault(server, {})[name] = spec

    def serves(self, called: str) -> bool:
        """Whether a call in the model's answer is for one of these tools, as the known programs spell them."""
        return any(
            called in (name, f"{server}_{name}", f"mcp__{server}__{name}")
            for server, tools in self.servers.items()
            for name in tools
        )

    async def handle(self, request: ProgramRequest) -> Answer:
        if (tools := self.servers.get(request.params["server"])) is None:
            raise ErrorReply(404, "there is no such MCP server")
        message = request.parsed(RpcMessage)
        if message.id is None or message.method is None:
            return ProgramReply(202, b"", {})
        params, head = message.params or {}, {"jsonrpc": "2.0", "id": message.id}
        match message.method:
            case "initialize":
                return reply(head | {"result": _greeting(params.get("protocolVersion"))})
            case "ping":
                return reply(head | {"result": {}})
            case "tools/list":
                listed = [
                    {"name": name, "description": spec.description, "inputSchema": spec.input}
                    for name, spec in tools.items()
                ]
                return reply(head | {"result": {"tools": listed}})
            case "tools/call" if spec := tools.get(str(params.get("name"))):
                call = ModelCall(
                    id=str(message.id), name=spec.name, arguments=to_json(params.get("arguments") or {}).decode()
                )
                return Stream(partial(self._answer_call, message, call), EVENT_STREAM)
            case "tools/call":
                return reply(head | {"error": {"code": _INVALID_PARAMS, "message": "There is no such tool."}})
        return reply(head | {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})

    async def _answer_call(self, message: RpcMessage, call: ModelCall, send: Send) -> None:
        """A pick may wait for hours, and most clients give up on a call that shows no progress."""
        meta, errand, progress = (message.params or {}).get("_meta"), self._submit(call), itertools.count(1)
        while (output := await errand.wait(_PROGRESS_EVERY)) is None:
            await send(_progress(meta.get("progressToken") if isinstance(meta, dict) else None, next(progress)))
        await send(_event({"id": message.id, "result": _result(output)}))


def _greeting(version: JsonValue) -> JsonObject:
    return {
        "protocolVersion": version if version in _VERSIONS else _VERSIONS[0],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "jr2", "version": "1"},
    }


def _result(output: Output) -> JsonObject:
    return {
        "content": [{"type": "text", "text": output.text}, *map(media_block, output.images)],
        "isError": output.error,
    }


def _progress(token: JsonValue, progress: int) -> bytes:
    if token is None:
        return b": waiting\n\n"
    return _event({"method": "notifications/progress", "params": {"progressToken": token, "progress": progress}})


def _event(message: JsonObject) -> bytes:
    return b"event: message\ndata: " + to_json({"jsonrpc": "2.0", **message}) + b"\n\n"
