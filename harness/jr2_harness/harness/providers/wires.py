"""The three wires, by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from pydantic_core import to_json

from jr2_harness.protocol.known_providers import Quirk
from jr2_harness.protocol.models import Api

from . import anthropic_messages, openai_completions, openai_responses
from .messages import Message, PartialReply, ProviderRequest
from .reading import Json, ReplyReader

_REWRITE_MESSAGES = frozenset({Quirk.MARKED_BLOCKS, Quirk.ALTERNATING_ROLES, Quirk.NO_SYSTEM_ROLE})


@dataclass(frozen=True, slots=True)
class ModelWire:
    path: str
    """Below the provider's base URL."""
    body: Callable[[ProviderRequest], Json]
    history: str
    """The field of the body that ends with `items`."""
    items: Callable[[ProviderRequest, Iterable[Message]], Iterator[Json]]
    reader: Callable[[PartialReply], ReplyReader]
    headers: Mapping[str, str] = field(default_factory=dict)

    def content(self, request: ProviderRequest) -> bytes:
        """The body of a request for a stream. Only the messages that are new since the last are encoded."""
        if request.relayed:
            return to_json(request.relayed.body | {"model": request.model_id, "stream": True})
        if request.quirks & _REWRITE_MESSAGES:
            return to_json(self.body(request) | {"stream": True})
        known, messages, form = request.encoded, request.messages, (request.stamp, request.quirks)
        if known.form != form or messages[: len(known.messages)] != known.messages:
            known.form, known.messages, known.items = form, (), bytearray()
        # The results of one answer are written together, and more of them may follow.
        settled = len(messages)
        while settled and messages[settled - 1].role == "tool":
            settled -= 1
        known.items += _after_commas(self.items(request, messages[len(known.messages) : settled]))
        known.messages = messages[:settled]
        rest: Json = self.body(replace(request, messages=())) | {"stream": True}
        first, last = _after_commas(rest.pop(self.history)), _after_commas(self.items(request, messages[settled:]))
        items = b"".join((first, known.items, last))
        return b'%b,"%b":[%b]}' % (to_json(rest)[:-1], self.history.encode(), items[1:])


def _after_commas(items: Iterable[Json]) -> bytes:
    return b"".join(b"," + to_json(item) for item in items)


WIRES: dict[Api, ModelWire] = {
    "anthropic-messages": ModelWire(
        "/v1/messages",
        anthropic_messages.body,
        "messages",
        anthropic_messages.items,
        anthropic_messages.MessagesReader,
        {"anthropic-version": "2023-06-01"},
    ),
    "openai-completions": ModelWire(
        "/chat/completions",
        openai_completions.body,
        "messages",
        openai_completions.items,
        openai_completions.CompletionsReader,
    ),
    "openai-responses": ModelWire(
        "/responses", openai_responses.body, "input", openai_responses.items, openai_responses.ResponsesReader
    ),
}
