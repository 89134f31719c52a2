"""OpenAI Chat Completions, which vLLM, Ollama, llama.cpp and most gateways also speak."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDelta, ChoiceDeltaToolCall

from .failures import failure_of
from .messages import AssistantMessage, Call, Draft, Image, Request, ToolResult, UserMessage
from .openai_client import openai_client, usage_of
from .transport import ProviderEndpoint

Json = dict[str, Any]

# Not OpenAI's own: DeepSeek and llama.cpp use the first, vLLM and Ollama the second.
_REASONING_FIELDS = ("reasoning_content", "reasoning")


async def stream(route: ProviderEndpoint, request: Request, draft: Draft) -> None:
    reader = _Reader(draft)
    with openai_client(route) as client:
        async with await client.chat.completions.create(**_body(request), stream=True) as chunks:
            draft.begun = True
            async for chunk in chunks:
                reader.take(chunk)
    reader.finish()


def _body(request: Request) -> Json:
    body: Json = {
        "model": request.model_id,
        "messages": [{"role": "system", "content": request.system}, *_messages(request)],
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.input},
            }
            for tool in request.tools
        ]
    if request.provider.max_tokens:
        body["max_completion_tokens"] = request.provider.max_tokens
    if request.level != "off":
        body["reasoning_effort"] = request.level
    return body


def _messages(request: Request) -> Iterator[Json]:
    for _, group in groupby(request.messages, lambda message: message.role):
        images: list[Image] = []
        for message in group:
            match message:
                case UserMessage():
                    yield {"role": "user", "content": message.text}
                case AssistantMessage():
                    same_model = message.native and message.model == request.model
                    yield message.native[0] if same_model else _assistant(message.text, list(message.calls))
                case ToolResult():
                    yield {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
                    images += message.images
        if images:  # a tool message holds only text, and nothing may come between the results of one answer
            parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
            yield {"role": "user", "content": parts}


def _assistant(text: str, calls: list[Call]) -> Json:
    message: Json = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.sendable(), ensure_ascii=False)},
            }
            for call in calls
        ]
    return message


@dataclass(slots=True)
class _OpenCall:
    index: int | None
    id: str
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: list[_OpenCall] = []
        self._reasoning_field: str | None = None
        self._finish_reason: str | None = None

    def take(self, chunk: ChatCompletionChunk) -> None:
        if usage := chunk.usage:
            self._draft.usage = usage_of(usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details)
        for choice in chunk.choices or ():
            self._finish_reason = choice.finish_reason or self._finish_reason
            if choice.delta:
                self._take_delta(choice.delta)

    def _take_delta(self, delta: ChoiceDelta) -> None:
        self._draft.text += delta.content or ""
        self._draft.refusal += delta.refusal or ""
        for name in _REASONING_FIELDS:
            if (piece := getattr(delta, name, None)) and isinstance(piece, str):
                self._reasoning_field = name
                self._draft.thinking += piece
                break
        for part in delta.tool_calls or ():
            call = self._call_of(part)
            if part.function:
                call.name = call.name or part.function.name or ""
                call.arguments += part.function.arguments or ""
            if extra := getattr(part, "extra_content", None):  # Gemini's signature, which it wants back
                call.extra["extra_content"] = extra

    def _call_of(self, part: ChoiceDeltaToolCall) -> _OpenCall:
        # Some servers give every call the same index, and some give no ids.
        for call in reversed(self._calls):
            if call.index == part.index and (not part.id or part.id == call.id):
                return call
        self._calls.append(_OpenCall(part.index, part.id or f"call_{secrets.token_hex(8)}"))
        return self._calls[-1]

    def finish(self) -> None:
        draft = self._draft
        for call in self._calls:
            draft.add_call(call.id, call.name, call.arguments)
        message = _assistant(draft.text, draft.calls)
        for written, call in zip(message.get("tool_calls", ()), self._calls, strict=True):
            written |= call.extra
        if self._reasoning_field == "reasoning_content" and draft.calls:
            message["reasoning_content"] = draft.thinking  # DeepSeek refuses a tool loop without it
        draft.native.append(message)
        match self._finish_reason:
            case None:
                pass
            case "error":
                raise failure_of(200, "the server ended the reply with an error")
            case "length":
                draft.stop = "length"
            case reason:
                draft.stop = "refusal" if reason == "content_filter" or draft.refusal else "end"
