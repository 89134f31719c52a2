"""The tools that a request offers, and a scripted call in the form that its sender knows.

jr2's loop, Claude Code and Codex name the same tools differently. One script drives all three.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from jr2_harness.protocol.agent_programs import EFFECT_SERVER

from .model_script import Reply, ScriptedCall

_SHELLS = {"Bash": "command", "exec_command": "cmd", "shell_command": "command"}
"""Each program's `bash`, and the name of its argument."""
_CODEX_WAITS_MS = 30_000


@dataclass(frozen=True, slots=True)
class OfferedTool:
    spec: dict[str, Any]
    namespace: str | None = None

    @property
    def name(self) -> str:
        """As a script spells it."""
        name: str = self.spec.get("name") or self.spec["type"]
        return f"{self.namespace}__{name}" if (self.namespace or "").startswith("mcp__") else name

    @property
    def takes_json(self) -> bool:
        return self.spec.get("type", "function") == "function" or "input_schema" in self.spec


def offered_tools(body: dict[str, Any]) -> Iterator[OfferedTool]:
    added = [item for item in body.get("input", ()) if item.get("type") == "additional_tools"]
    for tool in (tool for holder in (body, *added) for tool in holder.get("tools") or ()):
        if tool.get("type") == "namespace":
            yield from (OfferedTool(member, tool["name"]) for member in tool["tools"])
        else:
            yield OfferedTool(tool.get("function", tool))


def fitted(reply: Reply, body: dict[str, Any]) -> Reply:
    tools = {tool.name: tool for tool in offered_tools(body)}
    return replace(reply, calls=tuple(_fitted_call(call, tools) for call in reply.calls))


def _fitted_call(call: ScriptedCall, tools: dict[str, OfferedTool]) -> ScriptedCall:
    tool = tools.get(call.name) or tools.get(f"mcp__{EFFECT_SERVER}__{call.name}")
    arguments = call.arguments
    if tool is None and call.name == "bash" and (shell := next((name for name in _SHELLS if name in tools), None)):
        waiting = {"yield_time_ms": _CODEX_WAITS_MS} if shell == "exec_command" else {}
        tool, arguments = tools[shell], json.dumps({_SHELLS[shell]: json.loads(arguments)["command"], **waiting})
    if tool is None:
        return call
    return ScriptedCall(tool.spec.get("name", call.name), arguments, tool.namespace, free_form=not tool.takes_json)
