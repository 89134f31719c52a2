"""The tools of an MCP server, for the length of one Submission."""

import json
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TextIO

import httpx2
import trio
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from jr2_harness.harness.providers.messages import Image
from jr2_harness.protocol.custodian_settings import stand_in
from jr2_harness.protocol.schemas import tool_name
from jr2_harness.protocol.turns import JsonObject, McpServer, ToolSpec

from .shell import Shell
from .tool import LONGEST_RESULT, Output, Tool, clipped

_MOST_TOOLS = 1000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE = 5_000_000


class McpUnavailable(Exception):
    """The server cannot be used, for the reason that the message gives."""


@dataclass(frozen=True, slots=True)
class Reach:
    """How servers are reached: a command through `shell`, and a URL through the Custodian's `proxy`."""

    shell: Shell | None
    proxy: str | None
    ca_file: str | None


class McpSession:
    def __init__(self, server: McpServer, reach: Reach) -> None:
        self._server = server
        self._reach = reach
        self._client: Client | None = None
        self._refusal = ""

    async def hold(self, *, task_status: trio.TaskStatus[tuple[ToolSpec, ...]]) -> None:
        """Connect, give `nursery.start` the server's tools, and stay connected until cancelled.

        The SDK's client cancels the task that holds it when its server fails. In a task of its own, that
        costs the Agent only this server's tools.
        """
        who = f"the MCP server {self._server.name}"
        started = False
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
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
            program, *arguments = confinement.command(server.command, access)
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
        if self._client is None:
            return Output(f"The MCP server {self._server.name} has stopped.", error=True)
        try:
            with trio.fail_after(self._server.timeout):
                return _output(await self._client.call_tool(name, arguments))
        except Exception as error:
            return Output(f"The call failed: {self._why(error)}. It may have taken effect.", error=True)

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
        elif block.type == "image" and block.mime_type in _IMAGE_TYPES and len(block.data) <= _LARGEST_IMAGE:
            images.append(Image(media_type=block.mime_type, data=block.data))
        elif block.type == "resource" and isinstance(block.resource, types.TextResourceContents):
            texts.append(block.resource.text)
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        else:
            texts.append(f"[{block.type} content that cannot be shown]")
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Output(clipped("\n".join(texts), LONGEST_RESULT), result.is_error, tuple(images))
