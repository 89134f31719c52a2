"""Anthropic Messages."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import anthropic
from anthropic.types import MessageDeltaUsage, RawMessageStreamEvent
from anthropic.types import Usage as StartUsage

from jr2_harness.protocol.models import output_limit
from jr2_harness.protocol.turns import RequestUsage

from .failures import failure_of
from .messages import AssistantMessage, Draft, Request, ToolResult, UserMessage
from .transport import TIMEOUT, ProviderEndpoint, broken

Json = dict[str, Any]

_CACHE = {"type": "ephemeral"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576}
_LEAST_BUDGET = 1024
# Claude up to 4.5 thinks on a budget of tokens. From 4.7 that is refused, and an effort is given instead.
_ON_A_BUDGET = re.compile(r"claude-(3|4-|[a-z]+-4(-[015])?(?!-\d\b|\d|\.[6-9]))")


async def stream(route: ProviderEndpoint, request: Request, draft: Draft) -> None:
    client = anthropic.AsyncAnthropic(
        base_url=route.base_url, api_key=route.key, http_client=route.http, timeout=TIMEOUT, max_retries=0
    )
    reader = _Reader(draft)
    try:
        async with await client.messages.create(**_body(request), stream=True) as events:
            draft.begun = True
            async for event in events:
                reader.take(event)
    except anthropic.APIStatusError as error:
        raise failure_of(error.status_code, error.body, error.response.headers) from None
    except anthropic.APIError as error:
        raise broken(error) from None


def _body(request: Request) -> Json:
    max_tokens = output_limit(request.model_id, request.provider)
    body: Json = {
        "model": request.model_id,
        "max_tokens": max_tokens,
        # One cache mark stays on the tools and the system prompt, which an Agent's conversations share. The
        # provider moves the other to the end of each request, so no earlier message ever changes.
        "system": [{"type": "text", "text": request.system, "cache_control": _CACHE}],
        "cache_control": _CACHE,
        "messages": list(_messages(request)),
    }
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input} for tool in request.tools
        ]
    if request.level == "off":
        return body
    if "claude" in request.model_id and not _ON_A_BUDGET.search(request.model_id):
        effort = "low" if request.level == "minimal" else request.level
        return body | {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": effort},
        }
    budget = max(_LEAST_BUDGET, min(_BUDGETS[request.level], max_tokens - _LEAST_BUDGET))
    return body | {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _messages(request: Request) -> Iterator[Json]:
    for role, group in groupby(request.messages, lambda message: message.role):
        results = []
        for message in group:
            match message:
                case UserMessage():
                    yield {"role": "user", "content": [{"type": "text", "text": message.text}]}
                case AssistantMessage():
                    same_model = message.native and message.model == request.model
                    yield {"role": role, "content": list(message.native) if same_model else _blocks(message)}
                case ToolResult():
                    results.append(_result(message))
        if results:
            yield {"role": "user", "content": results}


def _blocks(message: AssistantMessage) -> list[Json]:
    text: list[Json] = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return text + [
        {"type": "tool_use", "id": _plain(call.id), "name": call.name, "input": call.sendable()}
        for call in message.calls
    ]


def _result(result: ToolResult) -> Json:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
        for image in result.images
    ]
    content = [{"type": "text", "text": result.text}, *images]
    return {
        "type": "tool_result",
        "tool_use_id": _plain(result.call_id),
        "content": content,
        "is_error": result.error,
    }


def _plain(call_id: str) -> str:
    """An id that another provider made may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._blocks: dict[int, Json] = {}
        self._arguments: dict[int, str] = {}
        self._stop_reason: str | None = None

    def take(self, event: RawMessageStreamEvent) -> None:
        draft = self._draft
        if event.type == "message_start":
            self._count(event.message.usage)
        elif event.type == "content_block_start":
            block = self._blocks[event.index] = event.content_block.to_dict(exclude_none=True, warnings=False)
            draft.text += str(block.get("text", ""))
        elif event.type == "content_block_delta":
            delta = event.delta
            if delta.type == "text_delta":
                draft.text += self._extend(event.index, "text", delta.text)
            elif delta.type == "thinking_delta":
                draft.thinking += self._extend(event.index, "thinking", delta.thinking)
            elif delta.type == "signature_delta":
                self._extend(event.index, "signature", delta.signature)
            elif delta.type == "input_json_delta":
                self._arguments[event.index] = self._arguments.get(event.index, "") + delta.partial_json
        elif event.type == "message_delta":
            self._count(event.usage)
            self._stop_reason = event.delta.stop_reason or self._stop_reason
            if details := event.delta.stop_details:
                draft.refusal = details.explanation or details.category or ""
        elif event.type == "message_stop":
            self._finish()

    def _extend(self, index: int, key: str, piece: str) -> str:
        block = self._blocks[index]
        block[key] = block.get(key, "") + piece
        return piece

    def _count(self, usage: StartUsage | MessageDeltaUsage | None) -> None:
        # Counts are cumulative, and a later event leaves out those that have not changed.
        if usage is not None:
            before = self._draft.usage or RequestUsage()
            self._draft.usage = RequestUsage(
                input=before.input if usage.input_tokens is None else usage.input_tokens,
                output=before.output if usage.output_tokens is None else usage.output_tokens,
                cache_read=usage.cache_read_input_tokens or before.cache_read,
                cache_write=usage.cache_creation_input_tokens or before.cache_write,
            )

    def _finish(self) -> None:
        draft = self._draft
        for index, block in self._blocks.items():
            if block["type"] == "tool_use":
                draft.add_call(_plain(block["id"]), block["name"], self._arguments.get(index, ""))
                call = draft.calls[-1]
                draft.native.append(block | {"id": call.id, "input": call.sendable()})
            elif block.get("text", "").strip() or block.get("signature") or block["type"] == "redacted_thinking":
                draft.native.append(block)  # blank text and unsigned thinking would be refused
        match self._stop_reason:
            case "max_tokens":
                draft.stop = "length"
            case "refusal":
                draft.stop = "refusal"
            case "model_context_window_exceeded":
                draft.stop = "overflow"
            case _:
                draft.stop = "end"
