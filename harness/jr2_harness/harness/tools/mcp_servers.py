"""The tools of an MCP server, for the length of one Submission."""

import base64
import json
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TextIO

import httpx2
import trio
from mcp import Client, ConnectionClosedError, SessionNotFoundError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from jr2_harness.processes.reaper import reaped
from jr2_harness.protocol.attachments import Media, media_type_of
from jr2_harness.protocol.custodian_settings import stand_in
from jr2_harness.protocol.schemas import tool_name
from jr2_harness.protocol.turns import JsonObject, McpServer, ToolSpec

from .shell import Shell
from .tool import LONGEST_RESULT, Output, Tool, clipped

_MOST_TOOLS = 1000
_LARGEST_MEDIA = 5_000_000
"""As base64: the most that Anthropic takes of an image."""
_GRACE = 0.5
"""Less than the SDK waits before it kills the process that it started, which is the reaper."""


class McpUnavailable(Exception):
    """The server cannot be used, for the reason that the message gives."""


@dataclass(frozen=True, slots=True)
class Reach:
    """How servers are reached: a command through `shell`, and a URL through the Custodian's `proxy`."""

    shell: Shell | None
    proxy: str | None
    ca_file: str | None


class McpSession:
    """It connects again at the next call if the server has died, or has forgotten the session."""

    def __init__(self, server: McpServer, reach: Reach, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._connection = trio.CancelScope()
        self._server = server
        self._reach = reach
        self._client: Client | None = None
        self._refusal = ""

    async def connect(self) -> tuple[ToolSpec, ...]:
        """The server's tools. It stays connected until the nursery is cancelled. Raises `McpUnavailable`."""
        self._disconnect()
        self._connection = trio.CancelScope()
        specs: tuple[ToolSpec, ...] = await self._nursery.start(self._hold, self._connection)
        return specs

    def _disconnect(self) -> None:
        self._client = None
        self._connection.cancel()

    async def _hold(self, connection: trio.CancelScope, *, task_status: trio.TaskStatus[tuple[ToolSpec, ...]]) -> None:
        # The SDK's client cancels the task that holds it when its server fails, so that is a task of its own.
        who = f"the MCP server {self._server.name}"
        started = False
        with connection, tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                with trio.fail_after(self._server.timeout) as start:
                    async with self._connected(stderr) as client:
                        specs = await self._list(client)
                        start.deadline = float("inf")
                        self._client, started = client, True
                        task_status.started(specs)
                        await trio.sleep_forever()
            except Exception as error:
                if not started:
                    stderr.seek(0)
                    printed = clipped(stderr.read(2**20).strip(), 600)
                    raise McpUnavailable(f"{who} cannot be used: {self._why(error)}. {printed}".strip()) from None
            finally:
                if connection is self._connection:
                    self._client = None

    def tools(self, specs: tuple[ToolSpec, ...]) -> list[Tool]:
        return [
            Tool(
                spec.model_copy(update={"name": tool_name(f"mcp__{self._server.name}__{spec.name}")}),
                partial(self._call, spec.name),
            )
            for spec in specs
        ]

    @asynccontextmanager
    async def _connected(self, stderr: TextIO) -> AsyncIterator[Client]:
        server, reach = self._server, self._reach
        if server.command is not None:
            assert reach.shell is not None, "refused at admission"
            confinement, access = reach.shell.confinement, reach.shell.access
            program, *arguments = reaped(confinement.command(server.command, access), grace=_GRACE)
            process = StdioServerParameters(
                command=program, args=arguments, env=confinement.environment(access), cwd=reach.shell.cwd
            )
            async with Client(stdio_client(process, stderr)) as client:
                yield client
            return
        assert server.url is not None
        async with (
            httpx2.AsyncClient(
                proxy=reach.proxy,
                verify=ssl.create_default_context(cafile=reach.ca_file),
                headers={"authorization": f"Bearer {stand_in(server.secret)}"} if server.secret else {},
                timeout=httpx2.Timeout(server.timeout, read=None),
                trust_env=False,
                event_hooks={"response": [self._note_refusal]},
            ) as http,
            Client(streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)) as client,
        ):
            yield client

    async def _note_refusal(self, response: httpx2.Response) -> None:
        # The SDK's error leaves out the status, and the Custodian's reason for not letting a request through.
        if response.request.method == "POST":
            self._refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""

    async def _list(self, client: Client) -> tuple[ToolSpec, ...]:
        page = await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor and len(listed) < _MOST_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        offered = {tool.name: tool for tool in listed}
        wanted = sorted(set(self._server.tools or offered))
        if missing := [name for name in wanted if name not in offered]:
            raise McpUnavailable(f"it has no tool {missing[0]}. It has: {', '.join(sorted(offered))}")
        return tuple(
            ToolSpec(name=name, description=offered[name].description or "", input=offered[name].input_schema)
            for name in wanted
        )

    async def _call(self, name: str, arguments: JsonObject, key: str) -> Output:
        try:
            try:
                return await self._call_once(name, arguments)
            except SessionNotFoundError:  # so the call has not run
                self._disconnect()
                return await self._call_once(name, arguments)
        except McpUnavailable as error:
            return Output(f"Not run: {error}", error=True)
        except Exception as error:
            if isinstance(error, ConnectionClosedError):
                self._disconnect()
            return Output(f"The call failed: {self._why(error)}. It may have taken effect.", error=True)

    async def _call_once(self, name: str, arguments: JsonObject) -> Output:
        if self._client is None:
            await self.connect()
        if self._client is None:
            raise McpUnavailable(f"the MCP server {self._server.name} has stopped.")
        with trio.fail_after(self._server.timeout):
            return _output(await self._client.call_tool(name, arguments))

    def _why(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, trio.TooSlowError):
            return f"no answer in {self._server.timeout:g} s"
        return (self._refusal or str(error)).rstrip(".") or type(error).__name__


def _output(result: types.CallToolResult) -> Output:
    texts, images = [], []
    for block in result.content:
        if block.type == "text":
            texts.append(block.text)
        elif media := _media(block):
            images.append(media)
        elif block.type == "resource" and isinstance(block.resource, types.TextResourceContents):
            texts.append(block.resource.text)
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        else:
            texts.append(f"[{block.type} content that cannot be shown]")
    if (structured := result.structured_content) is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return Output(clipped("\n".join(texts), LONGEST_RESULT), result.is_error, tuple(images))


def _media(block: types.ContentBlock) -> Media | None:
    """An image or a PDF, known by its bytes, since a provider refuses one whose label is wrong."""
    match block:
        case types.ImageContent(data=data) | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data)):
            with suppress(ValueError):
                if len(data) <= _LARGEST_MEDIA and (kind := media_type_of(content := base64.b64decode(data))):
                    return Media(media_type=kind, data=base64.b64encode(content).decode())
    return None


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Servers often send one value in both forms. Those on the Python SDK wrap a plain one as `result`."""
    values: list[object] = list(texts)
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
    return any(structured in (value, {"result": value}) for value in values)
