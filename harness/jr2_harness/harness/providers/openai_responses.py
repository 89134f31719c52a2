"""OpenAI Responses. Nothing is stored at the provider: each request carries the whole conversation."""

from collections.abc import Iterable, Iterator

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.known_providers import Quirk

from .messages import AssistantMessage, Message, ModelCall, PartialReply, ProviderRequest, ToolMessage, UserMessage
from .reading import Json, ReplyReader, any_text, arguments_of, mapping, objects, openai_usage, text_of, word


def body(request: ProviderRequest) -> Json:
    body: Json = {
        "model": request.model_id,
        "instructions": request.system,
        "input": list(items(request, request.messages)),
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
        body["reasoning"] = {"effort": request.level}
        if Quirk.NO_REASONING_SUMMARY not in request.quirks:
            body["reasoning"]["summary"] = "auto"
        body["include"] = ["reasoning.encrypted_content"]
    return body


def items(request: ProviderRequest, messages: Iterable[Message]) -> Iterator[Json]:
    for message in messages:
        match message:
            case UserMessage():
                yield {"role": "user", "content": _content(message.text, message.attachments)}
            case AssistantMessage() if request.native(message):
                yield from message.native
            case AssistantMessage():
                if message.text:
                    yield _said(message.text)
                yield from map(_called, message.calls)
            case ToolMessage():
                output = _content(message.text, message.images)
                yield {"type": "function_call_output", "call_id": message.call_id, "output": output}


def _content(text: str, attachments: tuple[Media, ...]) -> str | list[Json]:
    return [*map(_attached, attachments), {"type": "input_text", "text": text}] if attachments else text


def _attached(media: Media) -> Json:
    if media.is_pdf:
        return {"type": "input_file", "filename": media.filename, "file_data": media.url}
    return {"type": "input_image", "image_url": media.url, "detail": "auto"}


def _said(text: str) -> Json:
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }


def _called(call: ModelCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.sendable_text()}


class ResponsesReader(ReplyReader):
    """An item may be told three times: in pieces, when it is done, and in the last event. Any one is enough."""

    def __init__(self, draft: PartialReply) -> None:
        super().__init__(draft)
        self._items: dict[str, Json] = {}
        self._arguments: dict[str, list[str]] = {}
        self._response: Json | None = None

    def _take(self, event: Json) -> None:
        response = mapping(event.get("response")) or event
        self.draft.usage = openai_usage(response.get("usage") or event.get("usage")) or self.draft.usage
        match event["type"]:
            case kind if kind in ("error", "response.failed") or response.get("error"):
                self._fail(response if response.get("error") or kind == "error" else {"message": "the response failed"})
            case "response.output_text.delta":
                self.draft.text += text_of(event.get("delta"), "delta")
            case "response.output_item.added" | "response.output_item.done":
                for item in objects(event.get("item"), "item"):
                    place = _place(event | item) or str(len(self._items))
                    self._items[place] = self._items.get(place, {}) | item
            case "response.function_call_arguments.delta":
                self._arguments.setdefault(_place(event), []).append(arguments_of(event.get("delta")))
            case "response.function_call_arguments.done" if event.get("arguments"):
                self._arguments[_place(event)] = [arguments_of(event["arguments"])]
            case "response.completed" | "response.done":
                self._response, self.done = response, True
            case "response.incomplete":
                self._response, self.done = response | {"status": "incomplete"}, True
            case "" if "output" in event:  # the whole reply, not streamed
                self._response, self.done = event, True

    def _conclude(self) -> None:
        draft, response = self.draft, self._response
        if draft.stop or response is None:
            return
        streamed, draft.text = draft.text, ""
        items = self._whole_items(objects(response.get("output"), "output"))
        for item in items:
            self._keep(item)
        if streamed and not draft.text:
            draft.text = streamed
            draft.native.clear()
        # The provider refuses reasoning without the item that it led to, and an item's id without its reasoning.
        while draft.native and draft.native[-1]["type"] == "reasoning":
            draft.native.pop()
        unsealed = any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in items)
        for kept in draft.native:
            if not kept["id"] or (unsealed and kept["type"] != "reasoning"):
                del kept["id"]
        if draft.refusal or mapping(response.get("incomplete_details")).get("reason") == "content_filter":
            draft.stop = "refusal"
        else:
            draft.stop = "length" if response.get("status") == "incomplete" else "end"

    def _whole_items(self, output: list[Json]) -> list[Json]:
        for place, pieces in self._arguments.items():
            if (item := self._items.get(place)) and not item.get("arguments"):
                item["arguments"] = "".join(pieces)
        streamed = list(self._items.values())
        if len(output) != len(streamed):
            return max(streamed, output, key=len)
        return [
            early | {key: value for key, value in late.items() if value}
            if early.get("type") == late.get("type")
            else late
            for early, late in zip(streamed, output, strict=True)
        ]

    def _keep(self, item: Json) -> None:
        draft, named = self.draft, {"id": word(item.get("id"))}
        match item.get("type", "message"):
            case "reasoning":
                summary, content = item.get("summary"), any_text(item.get("content"))
                draft.thinking += (
                    "\n\n".join(map(any_text, summary if isinstance(summary, list) else [summary])) or content
                )
                kept = {"type": "reasoning", "summary": []} | named
                if sealed := word(item.get("encrypted_content")):
                    draft.native.append(kept | {"encrypted_content": sealed})
                elif content:  # open models give their reasoning as it is, and want it back
                    draft.native.append(kept | {"content": [{"type": "reasoning_text", "text": content}]})
            case "message":
                parts = item.get("content")
                for part in parts if isinstance(parts, list) else [parts]:
                    draft.refusal += any_text(mapping(part).get("refusal"))
                if text := text_of(parts, "content"):
                    draft.text += f"\n\n{text}" if draft.text else text
                    phase = {"phase": item["phase"]} if word(item.get("phase")) else {}
                    draft.native.append(_said(text) | named | {"status": "completed"} | phase)
            case "custom_tool_call":  # only a program has such a tool, whose input is plain text
                draft.add_call(word(item.get("call_id")), word(item.get("name")), arguments_of(item.get("input")))
            case "function_call":
                call_id = word(item.get("call_id") or item.get("id"))
                call = draft.add_call(call_id, word(item.get("name")), arguments_of(item.get("arguments")))
                draft.native.append(_called(call) | named)


def _place(event: Json) -> str:
    """Which item an event is about."""
    return word(event.get("output_index")) or word(event.get("item_id") or event.get("id") or event.get("call_id"))
