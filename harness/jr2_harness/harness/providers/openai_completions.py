"""OpenAI Chat Completions, which most other providers, local servers and gateways also speak."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, zip_longest

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.known_providers import Quirk

from .failures import failure_of
from .messages import AssistantMessage, Message, PartialReply, ProviderRequest, Stop, ToolMessage, UserMessage
from .reading import Json, ReplyReader, any_text, arguments_of, mapping, objects, openai_usage, text_of, word

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "prohibited_content"), "refusal"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "overflow"),
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")
# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def body(request: ProviderRequest) -> Json:
    quirks = request.quirks
    system = {"role": "user" if Quirk.NO_SYSTEM_ROLE in quirks else "system", "content": request.system}
    messages = [system, *items(request, request.messages)]
    if quirks & {Quirk.ALTERNATING_ROLES, Quirk.NO_SYSTEM_ROLE}:
        messages = _alternating(messages)
    body: Json = {"model": request.model_id, "messages": messages}
    if Quirk.NO_STREAM_OPTIONS not in quirks:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.input},
            }
            for tool in request.tools
        ]
    if request.provider.max_tokens:
        body["max_tokens" if Quirk.OLD_MAX_TOKENS in quirks else "max_completion_tokens"] = request.provider.max_tokens
    if request.level != "off":
        body["reasoning_effort"] = request.level
    return body


def items(request: ProviderRequest, messages: Iterable[Message]) -> Iterator[Json]:
    for _, group in groupby(messages, lambda message: message.role):
        attached: list[Json] = []
        for message in group:
            match message:
                case UserMessage(attachments=()):
                    yield {"role": "user", "content": message.text}
                case UserMessage():
                    parts = [_attached(media, request) for media in message.attachments]
                    yield {"role": "user", "content": parts + _parts(message.text)}
                case AssistantMessage():
                    yield _assistant(message, request)
                case ToolMessage():
                    yield {"role": "tool", "tool_call_id": _id(message.call_id, request), "content": message.text}
                    attached += [_attached(media, request) for media in message.images]
        if attached:  # a tool message holds only text, and nothing may come between the results of one answer
            yield {"role": "user", "content": attached}


def _assistant(message: AssistantMessage, request: ProviderRequest) -> Json:
    """`native` has the server's own fields: first those of the message, then those of each call."""
    own, *of_calls = request.native(message) or ({},)
    written: Json = {"role": "assistant", "content": message.text or None}
    if message.calls:
        written["tool_calls"] = [
            {
                "id": _id(call.id, request),
                "type": "function",
                "function": {"name": call.name, "arguments": call.sendable_text()},
                **(extra or {}),
            }
            for call, extra in zip_longest(message.calls, of_calls)
        ]
        if Quirk.SIGNED_CALLS in request.quirks:
            written["tool_calls"][0].setdefault("extra_content", own.get("extra_content", _UNSIGNED))
    if Quirk.REASONING_NEVER in request.quirks:
        return written
    reasoning = message.reasoning if message.model == request.model else ""
    if reasoning or Quirk.REASONING_ALWAYS in request.quirks:
        written["reasoning_content"] = reasoning
    return written | own


def _id(call_id: str, request: ProviderRequest) -> str:
    if Quirk.SHORT_CALL_IDS in request.quirks and not (len(call_id) == 9 and call_id.isascii() and call_id.isalnum()):
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]
    return call_id


def _attached(media: Media, request: ProviderRequest) -> Json:
    if not media.is_pdf or Quirk.PDF_AS_IMAGE_URL in request.quirks:
        return {"type": "image_url", "image_url": {"url": media.url}}
    if Quirk.PDF_AS_DOCUMENT_URL in request.quirks:
        return {"type": "document_url", "document_url": media.url}
    return {"type": "file", "file": {"filename": media.filename, "file_data": media.url}}


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _alternating(messages: Iterable[Json]) -> list[Json]:
    fitted: list[Json] = []
    for message in messages:
        before = fitted[-1]["role"] if fitted and message["role"] == "user" else None
        if before == "tool":
            fitted.append({"role": "assistant", "content": "I have the results."})
        elif before == "user":
            first, second = fitted.pop()["content"], message["content"]
            plain = isinstance(first, str) and isinstance(second, str)
            message = {"role": "user", "content": f"{first}\n\n{second}" if plain else _parts(first) + _parts(second)}
        fitted.append(message)
    return fitted


@dataclass(slots=True)
class _OpenCall:
    index: str
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        try:
            last = next((piece.rstrip() for piece in reversed(self.pieces) if piece.strip()), "")
            return last.endswith("}") and isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False


class CompletionsReader(ReplyReader):
    def __init__(self, draft: PartialReply) -> None:
        super().__init__(draft)
        self._calls: list[_OpenCall] = []
        self._details: list[Json] = []
        self._own: Json = {}
        self._message: Json = {}
        """The reply as one piece, which some servers give in place of deltas, and some as well."""
        self._finish_reason = ""
        self._events = 0
        self._is_one_piece = False
        """The only event so far has a choice with a whole message, as a reply that is not streamed does."""

    def _take(self, event: Json) -> None:
        self._events += 1
        choices = objects(event.get("choices"), "choices")
        choice = choices[0] if choices else event
        for holder in (mapping(event.get("x_groq")), choice, event):
            self.draft.usage = openai_usage(holder.get("usage")) or self.draft.usage
        if event.get("error") or choice.get("error") or "error" in (event["type"], event.get("object")):
            if self._finish_reason not in ("stop", "length"):  # or else the reply was whole before it
                self._fail(choice if choice.get("error") else event)
            return
        delta = choice.get("delta") or choice.get("text")
        for each in [{"content": delta}] if isinstance(delta, str) else objects(delta, "delta"):
            self._take_delta(each)
        if message := mapping(choice.get("message")):
            self._message = message
            self.done |= "delta" not in choice and event.get("object") == "chat.completion"
        is_chunk = "delta" in choice or event.get("object") == "chat.completion.chunk"
        self._is_one_piece = self._events == 1 and bool(choices and message) and not is_chunk
        reason = choice.get("finish_reason") or choice.get("stop_reason") or mapping(delta).get("finish_reason")
        if word(reason).lower() not in ("", "null", "none"):
            self._finish_reason = word(reason).lower()

    def _take_delta(self, delta: Json) -> None:
        draft, content = self.draft, delta.get("content")
        for part in content if isinstance(content, list) else [content]:
            if mapping(part).get("type") in ("thinking", "reasoning"):
                draft.thinking += any_text(part)
            else:
                draft.text += text_of(part, "content")
        draft.refusal += any_text(delta.get("refusal"))
        details = delta.get("reasoning_details")
        details = [detail for detail in map(mapping, details if isinstance(details, list) else [details]) if detail]
        for detail in details:
            self._take_detail(detail)
        draft.thinking += any_text(next(filter(None, map(delta.get, _REASONING_FIELDS)), details))
        draft.reasoning += any_text(delta.get("reasoning_content"))
        if extra := mapping(delta.get("extra_content")):  # Gemini's signature, which it wants back
            self._own["extra_content"] = extra
        for call in objects(delta.get("tool_calls") or delta.get("function_call"), "tool_calls"):
            self._take_call(call)

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole, with its signature."""
        last = self._details[-1] if self._details else {}
        key = "summary" if detail.get("type") == "reasoning.summary" else "text"
        same = all(last.get(each) == detail.get(each) for each in ("type", "index"))
        if not last or not same or "data" in detail or (last.get("signature") and detail.get(key)):
            self._details.append(dict(detail))
        else:
            text = word(last.get(key)) + word(detail.get(key))
            last |= {name: value for name, value in detail.items() if value} | {key: text}

    def _take_call(self, part: Json) -> None:
        function = next(iter(objects(part.get("function"), "tool_calls.function")), part)
        name = word(function.get("name") or part.get("name"))
        piece = arguments_of(function.get("arguments", function.get("parameters", function.get("input"))))
        call = self._call_of(word(part.get("index")), word(part.get("id")), name, piece)
        if name != call.name and not (call.name and call.pieces):
            call.name += name
        if piece.startswith("{") and call.is_whole():
            # A server may open a call with `{}`, or close it by giving its arguments again.
            call.pieces = call.pieces if piece == "{}" else [piece]
        elif piece:
            call.pieces.append(piece)
        if extra := mapping(part.get("extra_content")):
            call.extra["extra_content"] = extra

    def _call_of(self, index: str, call_id: str, name: str, piece: str) -> _OpenCall:
        """Some servers give every call the same index, some give no ids, and some a new id with each piece."""
        candidates = [call for call in reversed(self._calls) if call.index == index or not index]
        call = next((call for call in candidates if call_id and call.id == call_id), None)
        if call is not None and (name in ("", call.name) or not call.is_whole()):
            return call
        if call is None and candidates and not (call_id and name):
            call = candidates[0]
            another = name not in ("", call.name) or (piece.startswith("{") and not call.id and call.arguments != "{}")
            if not (another and call.is_whole()):
                return call
            name = name or call.name
        self._calls.append(_OpenCall(index, call_id, name))
        return self._calls[-1]

    def _conclude(self) -> None:
        draft, reason = self.draft, self._finish_reason
        if draft.stop:
            return
        streamed = {"content": draft.text, "tool_calls": self._calls, "function_call": self._calls}
        streamed |= dict.fromkeys((*_REASONING_FIELDS, "reasoning_details"), draft.thinking)
        self._take_delta({key: value for key, value in self._message.items() if not streamed.get(key)})
        if reason in _BROKEN_OFF:
            raise failure_of(200, f"the server ended the reply with {reason!r}")
        has_ended = self.done or (self._is_one_piece and not self._broken)
        has_all = has_ended and (draft.text or self._calls) and all(call.is_whole() for call in self._calls)
        if not (reason or has_all):
            return
        draft.native.append(self._own | ({"reasoning_details": self._details} if self._details else {}))
        for call in self._calls:
            draft.add_call(call.id, call.name, call.arguments)
            draft.native.append(call.extra)
        if "malformed_function_call" in reason and not self._calls:
            draft.add_call("", "", "", "the call was malformed")
        draft.stop = "refusal" if draft.refusal else _STOPS.get(reason, "end")
