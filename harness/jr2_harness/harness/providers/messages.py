"""A conversation and a request, in terms that every provider's wire can be written from."""

import hashlib
import json
import secrets
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json, to_json

from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.known_providers import Quirk
from jr2_harness.protocol.models import Api, ModelProvider
from jr2_harness.protocol.schemas import tool_name
from jr2_harness.protocol.turns import HarnessWire, JsonObject, RequestUsage, ThinkingLevel, ToolSpec

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1600
_ROOM_TO_NEST = 8

Stop = Literal["end", "length", "refusal", "overflow"]


class ModelCall(HarnessWire):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be JSON."""
    refused: str = ""
    """Why the provider did not let this call through, if it did not."""

    def parsed(self) -> JsonObject:
        """Raises `ValueError` unless the arguments are a JSON object."""
        arguments = from_json(self.arguments.strip() or "{}", allow_inf_nan=False)
        if not isinstance(arguments, dict):
            raise ValueError("it is another kind of value")
        return arguments

    def sendable(self) -> JsonObject:
        """The arguments to show in later requests. Servers refuse a history that holds broken JSON."""
        try:
            return self.parsed()
        except ValueError:
            return {}

    def sendable_text(self) -> str:
        return self.arguments if self.sendable() else "{}"


class UserMessage(HarnessWire):
    role: Literal["user"] = "user"
    text: str
    attachments: tuple[Media, ...] = ()


class AssistantMessage(HarnessWire):
    role: Literal["assistant"] = "assistant"
    model: str
    text: str = ""
    calls: tuple[ModelCall, ...] = ()
    native: tuple[JsonObject, ...] = ()
    """What of the reply only its own wire can hold, such as signed reasoning."""
    stamp: str = ""
    """That of the request. `native` goes back only in requests with the same."""
    reasoning: str = ""
    """Unsigned reasoning that the model which wrote it wants back."""
    tokens: int | None = None
    """The size of the context up to and including this message, as the provider counted it."""


class ToolMessage(HarnessWire):
    role: Literal["tool"] = "tool"
    call_id: str
    text: str
    error: bool = False
    images: tuple[Media, ...] = ()
    """And PDFs."""


Message = Annotated[UserMessage | AssistantMessage | ToolMessage, Field(discriminator="role")]


def estimated_tokens(message: Message) -> int:
    characters = len(message.text)
    if isinstance(message, AssistantMessage):
        characters += sum(len(call.name) + len(call.arguments) for call in message.calls)
    return characters // CHARACTERS_PER_TOKEN + len(attachments_of(message)) * _TOKENS_PER_ATTACHMENT + 1


def attachments_of(message: Message) -> tuple[Media, ...]:
    if isinstance(message, UserMessage):
        return message.attachments
    return message.images if isinstance(message, ToolMessage) else ()


@dataclass(frozen=True, slots=True)
class Relayed:
    """A request as an Agent's program wrote it, but for its model."""

    api: Api
    body: JsonObject
    headers: dict[str, str]


@dataclass(eq=False, slots=True)
class EncodedHistory:
    """The messages that a conversation's requests have begun with, as the JSON that was sent."""

    form: object = None
    """All but the messages that the JSON depends on."""
    messages: tuple[Message, ...] = ()
    items: bytearray = field(default_factory=bytearray)
    """Each after a comma."""


@dataclass(frozen=True)
class ProviderRequest:
    model: str
    """`<provider>/<id>`."""
    provider: ModelProvider
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    level: ThinkingLevel
    quirks: frozenset[Quirk] = frozenset()
    edition: int = 0
    """Raised to leave out all the reasoning that has been signed so far."""
    relayed: Relayed | None = None
    """Sent in place of what the other fields would make."""
    encoded: EncodedHistory = field(default_factory=EncodedHistory, compare=False)
    """Shared by a conversation's requests, so that a step does not pay again for the steps before it."""

    @property
    def model_id(self) -> str:
        return self.model.partition("/")[2]

    @property
    def api(self) -> Api:
        if self.relayed:
            return self.relayed.api
        return "openai-responses" if Quirk.RESPONSES_ONLY in self.quirks else self.provider.api

    @cached_property
    def stamp(self) -> str:
        """What signed reasoning is bound to. A provider refuses it from another model, or after other instructions."""
        bound_to = (self.api, self.model, self.system, self.tools, self.edition)
        return hashlib.sha256(to_json(bound_to)).hexdigest()[:12]

    def native(self, message: AssistantMessage) -> tuple[JsonObject, ...]:
        return message.native if message.stamp == self.stamp else ()

    def without_attachments(self, *, but: Container[Media]) -> "ProviderRequest":
        def plain(message: Message) -> Message:
            if all(each in but for each in attachments_of(message)):
                return message
            where = "images" if isinstance(message, ToolMessage) else "attachments"
            return message.model_copy(update={where: (), "text": f"{message.text} [It cannot be shown to you.]"})

        return replace(self, messages=tuple(map(plain, self.messages)))

    def call_ids(self) -> set[str]:
        return {message.call_id for message in self.messages if message.role == "tool"}

    def estimated_tokens(self) -> int:
        if self.relayed:
            return len(to_json(self.relayed.body)) // CHARACTERS_PER_TOKEN
        fixed = len(self.system) + sum(len(tool.model_dump_json()) for tool in self.tools)
        return fixed // CHARACTERS_PER_TOKEN + sum(map(estimated_tokens, self.messages))


@dataclass(slots=True)
class PartialReply:
    """A reply, which an adapter fills in as it streams. So what came before a cut or an abort is not lost."""

    begun: bool = False
    """The provider took the request, so it will be billed."""
    text: str = ""
    thinking: str = ""
    calls: list[ModelCall] = field(default_factory=list)
    native: list[Any] = field(default_factory=list)
    usage: RequestUsage | None = None
    stop: Stop | None = None
    """None until the stream's terminal event."""
    refusal: str = ""
    stamp: str = ""
    reasoning: str = ""
    call_ids: set[str] = field(default_factory=set)
    """Those that the conversation has used."""
    status: int = 200
    raw: bytearray = field(default_factory=bytearray)
    """With `status`, the answer to a relayed request as it came."""

    def add_call(self, call_id: str, name: str, arguments: str, refused: str = "") -> ModelCall:
        # Some servers give no ids, or the same in each reply. Others refuse a history in which one repeats.
        call_id = well_formed(call_id)
        if not call_id or call_id in self.call_ids:
            call_id = f"call_{secrets.token_hex(8)}"
        self.call_ids.add(call_id)
        if arguments.startswith(('"', "null")):  # encoded twice, or given as nothing
            with suppress(ValueError):
                arguments = json.loads(arguments) or ""
        # A name that the model made up goes back in later requests, where providers check its characters.
        name = tool_name(well_formed(name) or "unnamed")
        self.calls.append(
            ModelCall(id=call_id, name=name, arguments=well_formed(arguments), refused=well_formed(refused))
        )
        return self.calls[-1]

    def message(self, model: str) -> AssistantMessage:
        return AssistantMessage(
            model=model,
            text=well_formed(self.text),
            calls=tuple(self.calls),
            native=_storable(self.native),
            stamp=self.stamp,
            reasoning=well_formed(self.reasoning),
            tokens=self.usage.tokens if self.usage else None,
        )


def _storable(native: list[Any]) -> tuple[JsonObject, ...]:
    """Nothing, if the conversation's file could not be read again with this in it. A reply can do without."""
    try:
        text = well_formed(json.dumps(native, ensure_ascii=False, allow_nan=False))
        from_json("[" * _ROOM_TO_NEST + text + "]" * _ROOM_TO_NEST)
    except (ValueError, RecursionError):
        return ()
    return tuple(json.loads(text))


def well_formed(text: str) -> str:
    """Joins surrogate pairs that a stream split in two, and replaces lone ones, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
