"""The three wires, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jr2_harness.protocol.models import Api

from . import anthropic_messages, openai_completions, openai_responses
from .messages import Draft, Request
from .reading import Json, ReplyReader


@dataclass(frozen=True, slots=True)
class ModelWire:
    path: str
    """Below the provider's base URL."""
    body: Callable[[Request], Json]
    reader: Callable[[Draft], ReplyReader]
    headers: Mapping[str, str] = field(default_factory=dict)


WIRES: dict[Api, ModelWire] = {
    "anthropic-messages": ModelWire(
        "/v1/messages",
        anthropic_messages.body,
        anthropic_messages.MessagesReader,
        {"anthropic-version": "2023-06-01"},
    ),
    "openai-completions": ModelWire("/chat/completions", openai_completions.body, openai_completions.CompletionsReader),
    "openai-responses": ModelWire("/responses", openai_responses.body, openai_responses.ResponsesReader),
}
