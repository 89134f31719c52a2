"""Reading a request on each provider wire, and refusing what the real providers refuse."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from jr2_harness.protocol.models import Api

from .model_script import ModelRequest
from .model_tools import OfferedTool, offered_tools

_TURN_PART = re.compile(r"\s*<jr2-turn>.*</jr2-turn>\s*$", re.DOTALL)
_FROM_A_PROGRAM = re.compile(
    r"\s*(<(system-reminder|environment_context|turn_aborted)>.*?</\2>|\[Request interrupted by user.*?\])\s*",
    re.DOTALL,
)
_ALLOWED = re.compile(r"Allowed now: (.*)")


class Invalid(Exception):
    """A request that a real provider would answer with 400."""


@dataclass(frozen=True, slots=True)
class _Item:
    kind: Literal["system", "user", "assistant", "call", "result"]
    text: str = ""
    call_id: str = ""


def read_request(api: Api, headers: Mapping[str, str], body: dict[str, Any]) -> ModelRequest:
    items = list(_READERS[api](body))
    tools = list(offered_tools(body))
    _check_tools(tools)
    _check_pairs(items)
    prompts: list[str] = []
    results: list[str] = []
    allowed: list[str] = []
    for item in items:
        if item.kind in ("user", "result") and (lists := _ALLOWED.findall(item.text)):
            allowed = re.findall(r"`mcp__jr2__([^`]+)`", lists[-1])
        if item.kind == "result":
            results.append(item.text)
        elif item.kind == "user" and (prompt := _TURN_PART.sub("", _FROM_A_PROGRAM.sub("", item.text))):
            prompts.append(prompt)
            results.clear()
    return ModelRequest(
        api=api,
        model=body["model"],
        system="".join(item.text for item in items if item.kind == "system"),
        tools=tuple(tool.name for tool in tools),
        prompts=tuple(prompts),
        results=tuple(results),
        allowed=tuple(allowed),
        headers=headers,
        body=body,
    )


def _check_tools(tools: list[OfferedTool]) -> None:
    if len({(tool.namespace, tool.name) for tool in tools}) < len(tools):
        raise Invalid("tool names must be unique")
    for tool in (offered.spec for offered in tools if offered.takes_json):
        schema = tool.get("input_schema") or tool["parameters"]
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]):
            raise Invalid(f"the tool name {tool['name']!r} is not 1 to 64 letters, digits, _ and -")
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            raise Invalid(f"the schema of {tool['name']} must be an object, with no union at the top level")


def _check_pairs(items: list[_Item]) -> None:
    waiting: set[str] = set()
    for item in items:
        if item.kind == "call":
            waiting.add(item.call_id)
        elif item.kind == "result":
            if item.call_id not in waiting:
                raise Invalid(f"the tool result {item.call_id} answers no call")
            waiting.remove(item.call_id)
        elif item.kind == "user" and waiting:
            break
    if waiting:
        raise Invalid(f"the tool call {min(waiting)} is not followed by its result")


def _text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _read_messages(body: dict[str, Any]) -> Iterator[_Item]:
    yield _Item("system", _text(body.get("system")))
    for message in body["messages"]:
        content = message["content"]
        if not content:
            raise Invalid("all messages must have non-empty content")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text" if not block["text"].strip():
                    raise Invalid("text content blocks must contain non-whitespace text")
                case "text":
                    yield _Item(message["role"], block["text"])
                case "tool_use" if not isinstance(block["input"], dict):
                    raise Invalid("tool_use.input: Input should be a valid dictionary")
                case "tool_use":
                    yield _Item("call", call_id=block["id"])
                case "tool_result":
                    yield _Item("result", _text(block.get("content")), block["tool_use_id"])
                case "thinking" if not block.get("signature"):
                    raise Invalid("thinking.signature: Field required")


def _read_completions(body: dict[str, Any]) -> Iterator[_Item]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield _Item("result", _text(message["content"]), message["tool_call_id"])
            continue
        if message.get("content") is None and not message.get("tool_calls"):
            raise Invalid("a message needs content or tool_calls")
        yield _Item(message["role"], _text(message.get("content")))
        for call in message.get("tool_calls", ()):
            yield _Item("call", call_id=call["id"])


def _read_responses(body: dict[str, Any]) -> Iterator[_Item]:
    yield _Item("system", body.get("instructions", ""))
    for item in body["input"]:
        match item.get("type", "message"):
            case "message":
                yield _Item("system" if item["role"] == "developer" else item["role"], _text(item["content"]))
            case "function_call" | "custom_tool_call":
                yield _Item("call", call_id=item["call_id"])
            case "function_call_output" | "custom_tool_call_output":
                yield _Item("result", _text(item["output"]), item["call_id"])
            case "reasoning" if not (item.get("encrypted_content") or item.get("content")):
                raise Invalid("a reasoning item that was not stored needs its encrypted_content")


_READERS = {
    "anthropic-messages": _read_messages,
    "openai-completions": _read_completions,
    "openai-responses": _read_responses,
}
