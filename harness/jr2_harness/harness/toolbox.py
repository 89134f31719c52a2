"""Gathering the tools of one Submission, apart from its Menu."""

import os
from functools import partial
from importlib import import_module

import trio

from jr2_harness.protocol.custodian_settings import stand_in
from jr2_harness.protocol.turns import Definition, JsonObject, McpServer

from .asking import Failed
from .control import Control, Declined
from .conversation import Conversation, Listed
from .tools.shell import Shell
from .tools.tool import LONGEST_RESULT, Output, Tool, clipped
from .tools.working import working_tools


async def gather_tools(
    nursery: trio.Nursery,
    definition: Definition,
    conversation: Conversation,
    control: Control,
    shell: Shell | None,
    proxy: str | None,
) -> list[Tool]:
    """In an order that is the same each time. MCP servers stay connected until `nursery` is cancelled."""
    tools = working_tools(shell) if shell and not definition.program else []  # a program has its own
    tools += [Tool(spec, partial(_run_effect, control, spec.name)) for spec in definition.tools]
    for server in definition.mcp:
        tools += await _mcp_tools(nursery, server, conversation, shell, proxy)
    return tools


async def _run_effect(control: Control, name: str, arguments: JsonObject, key: str) -> Output:
    try:
        answer = await control.call_tool(name, arguments, key)
    except Declined as refusal:
        return Output(str(refusal), error=True)
    return Output(clipped(answer.text, LONGEST_RESULT), error=not answer.ok, images=answer.attachments)


async def _mcp_tools(
    nursery: trio.Nursery,
    server: McpServer,
    conversation: Conversation,
    shell: Shell | None,
    proxy: str | None,
) -> list[Tool]:
    await trio.to_thread.run_sync(import_module, "jr2_harness.harness.tools.mcp_servers", abandon_on_cancel=True)
    from .tools.mcp_servers import McpSession, McpUnavailable, Reach

    environment = shell.confinement.environment() if shell else os.environ
    if server.secret is not None and environment.get(server.secret) != stand_in(server.secret):
        raise Failed(
            "submission_failed",
            f"the MCP server {server.name} needs the secret {server.secret}. List it in workspace(secrets=[...]).",
        )
    session = McpSession(server, Reach(shell, proxy, environment.get("SSL_CERT_FILE")), nursery)
    try:
        specs = await session.connect()
    except McpUnavailable as error:
        raise Failed("submission_failed", str(error)) from None
    # By its whole definition, so that an Agent whose author has changed the server is given the new tools.
    identity = server.model_dump_json()
    if identity not in conversation.listed:
        conversation.append(Listed(server=identity, tools=specs))
    return session.tools(conversation.listed[identity])
