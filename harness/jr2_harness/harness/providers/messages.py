"""A conversation and a request, in terms that every provider's wire can be written from."""

import json
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

from jr2_harness.protocol.models import ModelProvider
from jr2_harness.protocol.schemas import tool_name
from jr2_harness.protocol.turns import HarnessWire, JsonObject, RequestUsage, ThinkingLevel, ToolSpec

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1600


class Image(HarnessWire):
    media_type: str
    data: str
    """Base64."""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Call(HarnessWire):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be JSON."""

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


class UserMessage(HarnessWire):
    role: Literal["user"] = "user"
    text: str


class AssistantMessage(HarnessWire):
    role: Literal["assistant"] = "assistant"
    model: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    native: tuple[JsonObject, ...] = ()
    """The reply in its wire's own form, with signed reasoning. Only the model that wrote it is sent this."""
    tokens: int | None = None
    """The size of the context up to and including this message, as the provider counted it."""


class ToolResult(HarnessWire):
    role: Literal["tool"] = "tool"
    call_id: str
    text: str
    error: bool = False
    images: tuple[Image, ...] = ()


Message = Annotated[UserMessage | AssistantMessage | ToolResult, Field(discriminator="role")]


def estimated_tokens(message: Message) -> int:
    characters = len(message.text)
    if isinstance(message, AssistantMessage):
        characters += sum(len(call.name) + len(call.arguments) for call in message.calls)
    images = len(message.images) if isinstance(message, ToolResult) else 0
    return characters // CHARACTERS_PER_TOKEN + images * _TOKENS_PER_IMAGE + 1


@dataclass(frozen=True, slots=True)
class Request:
    model: str
    """`<provider>/<id>`."""
    provider: ModelProvider
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    level: ThinkingLevel

    @property
    def model_id(self) -> str:
        return self.model.partition("/")[2]

    def without_images(self) -> "Request":
        def plain(message: Message) -> Message:
            if isinstance(message, ToolResult) and message.images:
                return message.model_copy(update={"images": (), "text": f"{message.text} [It cannot be shown to you.]"})
            return message

        return replace(self, messages=tuple(map(plain, self.messages)))

    def estimated_tokens(self) -> int:
        fixed = len(self.system) + sum(len(tool.model_dump_json()) for tool in self.tools)
        return fixed // CHARACTERS_PER_TOKEN + sum(map(estimated_tokens, self.messages))


@dataclass(slots=True)
class Draft:
    """A reply, which an adapter fills in as it streams. So what came before a cut or an abort is not lost."""

    begun: bool = False
    """The provider took the request, so it will be billed."""
    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    native: list[Any] = field(default_factory=list)
    usage: RequestUsage | None = None
    stop: Literal["end", "length", "refusal", "overflow"] | None = None
    """None until the stream's terminal event."""
    refusal: str = ""

    def add_call(self, call_id: str, name: str, arguments: str) -> None:
        # A name that the model made up goes back in later requests, where providers check its characters.
        self.calls.append(
            Call(id=call_id, name=tool_name(well_formed(name) or "unnamed"), arguments=well_formed(arguments))
        )

    def message(self, model: str) -> AssistantMessage:
        return AssistantMessage(
            model=model,
            text=well_formed(self.text),
            calls=tuple(self.calls),
            native=json.loads(well_formed(json.dumps(self.native, ensure_ascii=False))),
            tokens=self.usage.tokens if self.usage else None,
        )


def well_formed(text: str) -> str:
    """Joins surrogate pairs that a stream split in two, and replaces lone ones, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
