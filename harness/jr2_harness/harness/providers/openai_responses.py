"""OpenAI Responses. Nothing is stored at the provider: each request carries the whole conversation."""

import json
from collections.abc import Iterator
from typing import Any

from openai.types.responses import Response, ResponseOutputItem, ResponseStreamEvent

from .failures import failure_of
from .messages import AssistantMessage, Call, Draft, Request, ToolResult, UserMessage
from .openai_client import openai_client, usage_of
from .transport import ProviderEndpoint

Json = dict[str, Any]


async def stream(route: ProviderEndpoint, request: Request, draft: Draft) -> None:
    items: list[ResponseOutputItem] = []
    with openai_client(route) as client:
        async with await client.responses.create(**_body(request), stream=True) as events:
            draft.begun = True
            async for event in events:
                _take(event, items, draft)


def _body(request: Request) -> Json:
    body: Json = {
        "model": request.model_id,
        "instructions": request.system,
        "input": list(_input(request)),
        "store": False,
    }
    if request.tools:
        # Strict is this wire's default, and would make every optional argument required.
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.input,
                "strict": False,
            }
            for tool in request.tools
        ]
    if request.provider.max_tokens:
        body["max_output_tokens"] = request.provider.max_tokens
    if request.level != "off":
        body["reasoning"] = {"effort": request.level, "summary": "auto"}
        body["include"] = ["reasoning.encrypted_content"]
    return body


def _input(request: Request) -> Iterator[Json]:
    for message in request.messages:
        match message:
            case UserMessage():
                yield {"role": "user", "content": message.text}
            case AssistantMessage() if message.native and message.model == request.model:
                yield from message.native
            case AssistantMessage():
                if message.text:
                    yield _said(message.text)
                yield from map(_called, message.calls)
            case ToolResult():
                images = [{"type": "input_image", "image_url": image.url} for image in message.images]
                output = [{"type": "input_text", "text": message.text}, *images] if images else message.text
                yield {"type": "function_call_output", "call_id": message.call_id, "output": output}


def _said(text: str) -> Json:
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }


def _called(call: Call) -> Json:
    arguments = json.dumps(call.sendable(), ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _take(event: ResponseStreamEvent, items: list[ResponseOutputItem], draft: Draft) -> None:
    if event.type == "response.output_text.delta":
        draft.text += event.delta
    elif event.type == "response.output_item.done":
        items.append(event.item)
    elif event.type == "response.completed" or event.type == "response.incomplete":
        _finish(event.response, items or event.response.output or [], draft)
    elif event.type == "response.failed":
        _count(event.response, draft)
        raise failure_of(200, event.response.error and event.response.error.to_dict(warnings=False))
    elif event.type == "error":
        raise failure_of(200, event.to_dict(warnings=False))


def _count(response: Response, draft: Draft) -> None:
    if usage := response.usage:
        draft.usage = usage_of(usage.input_tokens, usage.output_tokens, usage.input_tokens_details)


def _finish(response: Response, items: list[ResponseOutputItem], draft: Draft) -> None:
    _count(response, draft)
    # Items go back with their ids: the provider refuses reasoning that is not followed by the item it led to.
    texts = []
    for item in items:
        if item.type == "reasoning":
            draft.thinking += "\n\n".join(part.text for part in item.summary or item.content or ())
            if item.encrypted_content:
                sealed = {"id": item.id, "summary": [], "encrypted_content": item.encrypted_content}
                draft.native.append({"type": "reasoning"} | sealed)
        elif item.type == "message":
            draft.refusal += "".join(part.refusal for part in item.content if part.type == "refusal")
            if text := "".join(part.text for part in item.content if part.type == "output_text"):
                texts.append(text)
                phase = {"phase": item.phase} if item.phase else {}
                draft.native.append(_said(text) | {"id": item.id, "status": "completed"} | phase)
        elif item.type == "function_call":
            draft.add_call(item.call_id, item.name, item.arguments or "")
            draft.native.append(_called(draft.calls[-1]) | ({"id": item.id} if item.id else {}))
    while draft.native and draft.native[-1]["type"] == "reasoning":
        draft.native.pop()  # reasoning with nothing after it would be refused
    draft.text = "\n\n".join(texts)
    why = response.incomplete_details and response.incomplete_details.reason
    if draft.refusal or why == "content_filter":
        draft.stop = "refusal"
    else:
        draft.stop = "length" if response.status == "incomplete" else "end"
