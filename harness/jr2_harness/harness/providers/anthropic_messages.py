"""Anthropic Messages."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.known_providers import Quirk
from jr2_harness.protocol.models import output_limit
from jr2_harness.protocol.turns import RequestUsage

from .messages import (
    AssistantMessage,
    Message,
    ModelCall,
    PartialReply,
    ProviderRequest,
    Stop,
    ToolMessage,
    UserMessage,
)
from .reading import Json, ReplyReader, any_text, arguments_of, count, mapping, objects, text_of, unreadable, word

_CACHE = {"type": "ephemeral"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576}
_LEAST_BUDGET = 1024
# Claude up to 4.5 thinks on a budget of tokens. From 4.7 that is refused, and an effort is given instead.
_ON_A_BUDGET = re.compile(r"claude-(3|4-|[a-z]+-4(-[015])?(?!-\d\b|\d|\.[6-9]))")
_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refusal", "model_context_window_exceeded": "overflow"}


def body(request: ProviderRequest) -> Json:
    max_tokens = output_limit(request.model_id, request.provider)
    body: Json = {
        "model": request.model_id,
        "max_tokens": max_tokens,
        # One cache mark stays on the tools and the system prompt, which an Agent's conversations share. The
        # provider moves the other to the end of each request, so no earlier message ever changes.
        "system": [{"type": "text", "text": request.system, "cache_control": _CACHE}],
        "cache_control": _CACHE,
        "messages": list(items(request, request.messages)),
    }
    if Quirk.MARKED_BLOCKS in request.quirks:
        body["messages"][-1]["content"][-1]["cache_control"] = body.pop("cache_control")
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


def items(request: ProviderRequest, messages: Iterable[Message]) -> Iterator[Json]:
    for role, group in groupby(messages, lambda message: message.role):
        results = []
        for message in group:
            match message:
                case UserMessage():
                    yield {"role": "user", "content": [*map(_attached, message.attachments), _text(message.text)]}
                case AssistantMessage():
                    yield {"role": role, "content": request.native(message) or _blocks(message)}
                case ToolMessage():
                    results.append(_result(message))
        if results:
            yield {"role": "user", "content": results}


def _blocks(message: AssistantMessage) -> list[Json]:
    return [*([_text(message.text)] if message.text.strip() else []), *map(_called, message.calls)]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _called(call: ModelCall) -> Json:
    return {"type": "tool_use", "id": _plain(call.id), "name": call.name, "input": call.sendable()}


def _attached(media: Media) -> Json:
    source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    return {"type": "document" if media.is_pdf else "image", "source": source}


def _result(result: ToolMessage) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": _plain(result.call_id),
        "content": [_text(result.text), *map(_attached, result.images)],
        "is_error": result.error,
    }


def _plain(call_id: str) -> str:
    """An id that another provider made may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


@dataclass(slots=True)
class _Block:
    kind: str
    start: Json
    pieces: list[str] = field(default_factory=list)
    """Of its text, its thinking or its arguments."""
    signature: str = ""


class MessagesReader(ReplyReader):
    def __init__(self, draft: PartialReply) -> None:
        super().__init__(draft)
        self._blocks: list[_Block] = []
        self._by_index: dict[str, _Block] = {}
        self._stop_reason = ""

    def _take(self, event: Json) -> None:
        match event["type"]:
            case kind if kind == "error" or event.get("error"):
                self._fail(event)
            case "message_start":
                self._take_message(mapping(event.get("message")))
            case "content_block_start":
                for block in objects(event.get("content_block"), "content_block"):
                    self._open(word(event.get("index")), block)
            case "content_block_delta":
                for delta in objects(event.get("delta"), "delta"):
                    self._extend(word(event.get("index")), delta)
            case "message_delta":
                self._take_message(event | mapping(event.get("delta")))
            case "message_stop":
                self._count(mapping(event.get("usage")))
                self.done = True
            case "message" | "" if "content" in event:  # the whole reply, not streamed
                self._take_message(event)
                self.done = True

    def _take_message(self, message: Json) -> None:
        self._count(mapping(message.get("usage")))
        content = message.get("content")
        for block in [_text(content)] if isinstance(content, str) else objects(content, "content"):
            self._open("whole", block)
        self._stop_reason = word(message.get("stop_reason")) or self._stop_reason
        if details := mapping(message.get("stop_details")):
            self.draft.refusal = word(details.get("explanation") or details.get("category"))

    def _open(self, index: str, start: Json) -> _Block:
        block = self._by_index[index] = _Block(word(start.get("type")) or ("text" if "text" in start else ""), start)
        self._blocks.append(block)
        if block.kind in ("text", "thinking"):
            self._extend(index, start)
        return block

    def _extend(self, index: str, delta: Json) -> None:
        if delta.get("partial_json") is not None:
            block = self._by_index.get(index) if index else next(reversed(self._blocks), None)
            if block is None:
                raise unreadable("input_json_delta, which is for no call,", delta)
            block.pieces.append(arguments_of(delta["partial_json"]))
        elif delta.get("text") is not None:
            pieces = self._block(index, "text").pieces
            pieces.append(text_of(delta["text"], "text"))
            self.draft.text += pieces[-1]
        elif "thinking" in delta or "signature" in delta:
            block = self._block(index, "thinking")
            block.pieces.append(any_text(delta.get("thinking")))
            block.signature += word(delta.get("signature"))
            self.draft.thinking += block.pieces[-1]

    def _block(self, index: str, kind: str) -> _Block:
        """Some servers send a block's deltas without its start."""
        block = self._by_index.get(index)
        return block if block and block.kind == kind else self._open(index, {"type": kind})

    def _count(self, usage: Json) -> None:
        # Counts are cumulative, and a later event leaves out those that have not changed.
        before = self.draft.usage or RequestUsage()
        if "output_tokens" in usage and before.output == 1:  # what `message_start` says before any is counted
            before = before.model_copy(update={"output": 0})
        counted = RequestUsage(
            input=count(usage, "input_tokens", "prompt_tokens") or before.input,
            output=count(usage, "output_tokens", "completion_tokens") or before.output,
            cache_read=count(usage, "cache_read_input_tokens") or before.cache_read,
            cache_write=count(usage, "cache_creation_input_tokens") or before.cache_write,
        )
        self.draft.usage = counted if counted.tokens else None

    def _conclude(self) -> None:
        draft = self.draft
        if draft.stop or not (self.done or self._stop_reason):
            return
        for block in self._blocks:
            start, whole = block.start, "".join(block.pieces)
            # Blank text and unsigned thinking would be refused if they were sent back.
            if block.kind == "tool_use":
                arguments = whole or arguments_of(start.get("input"))
                call = draft.add_call(_plain(word(start.get("id"))), word(start.get("name")), arguments)
                draft.native.append(_called(call))
            elif block.kind == "text" and whole.strip():
                draft.native.append(_text(whole))
            elif block.kind == "thinking" and block.signature:
                draft.native.append({"type": "thinking", "thinking": whole, "signature": block.signature})
            elif block.kind == "redacted_thinking":
                draft.native.append({"type": block.kind, "data": word(start.get("data"))})
        draft.stop = _STOPS.get(self._stop_reason, "end")
