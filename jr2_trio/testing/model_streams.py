"""A scripted reply as each provider would stream it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jr2_harness.protocol.models import Api

from .model_script import Reply, ScriptedError

Json = dict[str, Any]

_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True, slots=True)
class NumberedReply:
    """A reply with all that a wire needs. `number` makes its ids unique."""

    reply: Reply
    model: str
    number: int
    input_tokens: int
    output_tokens: int

    def call_id(self, index: int) -> str:
        return f"call_{self.number}_{index}"


def error_body(api: Api, error: ScriptedError) -> Json:
    if api == "anthropic-messages":
        kind = error.code or _ANTHROPIC_ERRORS.get(error.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}}
    kind = "invalid_request_error" if 400 <= error.status < 500 else "server_error"
    return {"error": {"type": kind, "message": error.message, "code": error.code, "param": None}}


def event_stream(api: Api, answer: NumberedReply) -> bytes:
    events = list(_WRITERS[api](answer))
    if failure := answer.reply.failure:
        late = {"type": "error", "code": failure.code or "server_error", "message": failure.message}
        events[1:] = [late if api == "openai-responses" else error_body(api, failure)]
    elif answer.reply.cut:
        del events[len(events) // 2 :]
    frames = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    ]
    if api == "openai-completions" and not (answer.reply.cut or failure):
        frames.append("data: [DONE]\n\n")
    return "".join(frames).encode()


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _messages(answer: NumberedReply) -> Iterator[Json]:
    reply = answer.reply
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.thinking:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(reply.thinking)]
        deltas.append({"type": "signature_delta", "signature": f"signature-{answer.number}"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for index, call in enumerate(reply.calls):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call.arguments)]
        blocks.append(({"type": "tool_use", "id": answer.call_id(index), "name": call.name, "input": {}}, deltas))
    usage = {
        "input_tokens": answer.input_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    head = {"id": f"msg_{answer.number}", "type": "message", "role": "assistant", "model": answer.model}
    yield {"type": "message_start", "message": head | {"content": [], "stop_reason": None, "usage": usage}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stops = {"length": "max_tokens", "refusal": "refusal", None: "tool_use" if reply.calls else "end_turn"}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stops[reply.stop], "stop_sequence": None},
        "usage": {"output_tokens": answer.output_tokens},
    }
    yield {"type": "message_stop"}


def _completions(answer: NumberedReply) -> Iterator[Json]:
    reply = answer.reply
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": half} for half in _halves(reply.thinking)]
    deltas += [{"content": half} for half in _halves(reply.text)]
    for index, call in enumerate(reply.calls):
        opening = {"index": index, "id": answer.call_id(index), "type": "function"}
        deltas.append({"tool_calls": [opening | {"function": {"name": call.name, "arguments": ""}}]})
        for half in _halves(call.arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    head = {
        "id": f"chat-{answer.number}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": answer.model,
    }
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    stops = {"length": "length", "refusal": "content_filter", None: "tool_calls" if reply.calls else "stop"}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": stops[reply.stop]}]}
    read = answer.input_tokens + reply.cached_tokens
    usage = {
        "prompt_tokens": read,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens": answer.output_tokens,
        "total_tokens": read + answer.output_tokens,
    }
    yield head | {"choices": [], "usage": usage}


def _responses(answer: NumberedReply) -> Iterator[Json]:
    reply = answer.reply
    items: list[Json] = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        items.append({"type": "reasoning", "summary": summary, "encrypted_content": f"sealed-{answer.number}"})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "status": "completed", "content": content})
    for index, call in enumerate(reply.calls):
        kind, field = ("custom_tool_call", "input") if call.free_form else ("function_call", "arguments")
        named = {"call_id": answer.call_id(index), "name": call.name, field: call.arguments}
        named |= {"namespace": call.namespace} if call.namespace else {}
        items.append({"type": kind, "status": "completed"} | named)
    head = {"id": f"resp_{answer.number}", "object": "response", "created_at": 0, "model": answer.model}
    yield {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        item["id"] = f"item_{answer.number}_{index}"
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if item["type"] == "message":
            for half in _halves(reply.text):
                yield {"type": "response.output_text.delta", "output_index": index, "delta": half}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    read = answer.input_tokens + reply.cached_tokens
    usage = {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens},
        "output_tokens": answer.output_tokens,
        "total_tokens": read + answer.output_tokens,
    }
    status = "incomplete" if reply.stop else "completed"
    why = reply.stop and {"reason": "max_output_tokens" if reply.stop == "length" else "content_filter"}
    response = head | {"status": status, "output": items, "usage": usage, "incomplete_details": why}
    yield {"type": f"response.{status}", "response": response}


_WRITERS = {
    "anthropic-messages": _messages,
    "openai-completions": _completions,
    "openai-responses": _responses,
}
