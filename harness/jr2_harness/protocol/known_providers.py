"""The providers that need no config, and the ways in which servers depart from the wire that they speak.

All that is particular to one provider is in the two tables here. A quirk is in force if the provider is known to have
it, or once a server has refused a request in the words that reveal it. So a gateway, or a server of one's own in front
of the same model, works too, at the cost of one refused request.
"""

import re
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal
from urllib.parse import urlsplit

Api = Literal["anthropic-messages", "openai-completions", "openai-responses"]

SUGGESTED_MODEL = "anthropic/claude-sonnet-5-5"
"""What the manual, the demo and the template start people on."""


class Quirk(StrEnum):
    RESPONSES_ONLY = auto()  # calls tools on Responses, and not on Chat Completions
    OLD_MAX_TOKENS = auto()  # the reply's limit is `max_tokens`
    NO_STREAM_OPTIONS = auto()
    NO_SYSTEM_ROLE = auto()
    ALTERNATING_ROLES = auto()  # a user message follows only an assistant message
    SHORT_CALL_IDS = auto()  # nine letters and digits
    SIGNED_CALLS = auto()  # the first call of each reply needs a thought signature
    REASONING_NEVER = auto()  # refuses the reasoning that it sent
    REASONING_ALWAYS = auto()  # each assistant message needs `reasoning_content`, if only an empty one
    NO_REASONING_SUMMARY = auto()
    MARKED_BLOCKS = auto()  # a cache mark goes on a block, and not on the request
    PDF_AS_IMAGE_URL = auto()
    PDF_AS_DOCUMENT_URL = auto()


_UNKNOWN_FIELD = r"(?=.*(unsupported|not supported|not permitted|extra_forbidden|unknown|unrecognized|unexpected))"

# For each quirk: the wire that it bears on, and the words of a refusal that reveal it.
_REVEALED_BY: dict[Quirk, tuple[Api, str]] = {
    Quirk.RESPONSES_ONLY: (
        "openai-completions",
        r"/responses\b|responses (api|endpoint)|function tools with reasoning_effort|not a chat model",
    ),
    Quirk.OLD_MAX_TOKENS: ("openai-completions", "max_completion_tokens"),
    Quirk.NO_STREAM_OPTIONS: ("openai-completions", "stream_options"),
    Quirk.NO_SYSTEM_ROLE: (
        "openai-completions",
        r"does not support 'system'|system role not supported|developer instruction is not enabled",
    ),
    Quirk.ALTERNATING_ROLES: ("openai-completions", r"after role .?tool|roles must alternate|message_order"),
    Quirk.SHORT_CALL_IDS: ("openai-completions", r"length of 9|length 9|tool_call\S*id'?: string too long"),
    Quirk.SIGNED_CALLS: ("openai-completions", r"missing a thought.signature"),
    Quirk.REASONING_NEVER: ("openai-completions", rf"^{_UNKNOWN_FIELD}.*reasoning_(content|details)"),
    Quirk.REASONING_ALWAYS: ("openai-completions", rf"^(?!{_UNKNOWN_FIELD}).*reasoning_content"),
    Quirk.NO_REASONING_SUMMARY: ("openai-responses", r"reasoning.summar"),
    Quirk.MARKED_BLOCKS: ("anthropic-messages", "cache_control"),
    Quirk.PDF_AS_IMAGE_URL: ("openai-completions", "invalid content part type: file"),
    Quirk.PDF_AS_DOCUMENT_URL: ("openai-completions", "document_url"),
}


@dataclass(frozen=True, slots=True)
class KnownProvider:
    api: Api
    base_url: str
    prefix: str
    """Of its two variables, `<prefix>_API_KEY` and `<prefix>_BASE_URL`."""
    quirks: frozenset[Quirk] = frozenset()
    api_elsewhere: Api | None = None
    """The wire to start with at another base URL, if that is not `api`."""
    needs_key: bool = True
    priced_as: str | None = None
    """Its name in genai-prices, if that is not its name here."""


KNOWN_PROVIDERS = {
    "anthropic": KnownProvider("anthropic-messages", "https://api.anthropic.com", "ANTHROPIC"),
    "openai": KnownProvider(
        "openai-responses", "https://api.openai.com/v1", "OPENAI", api_elsewhere="openai-completions"
    ),
    "openai-responses": KnownProvider("openai-responses", "https://api.openai.com/v1", "OPENAI", priced_as="openai"),
    "google": KnownProvider(
        "openai-completions",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI",
        frozenset({Quirk.SIGNED_CALLS, Quirk.PDF_AS_IMAGE_URL}),
    ),
    "openrouter": KnownProvider("openai-completions", "https://openrouter.ai/api/v1", "OPENROUTER"),
    "mistral": KnownProvider(
        "openai-completions",
        "https://api.mistral.ai/v1",
        "MISTRAL",
        frozenset(
            {
                Quirk.OLD_MAX_TOKENS,
                Quirk.NO_STREAM_OPTIONS,
                Quirk.ALTERNATING_ROLES,
                Quirk.SHORT_CALL_IDS,
                Quirk.PDF_AS_DOCUMENT_URL,
            }
        ),
    ),
    "deepseek": KnownProvider(
        "openai-completions",
        "https://api.deepseek.com",
        "DEEPSEEK",
        frozenset({Quirk.OLD_MAX_TOKENS, Quirk.REASONING_ALWAYS}),
    ),
    "groq": KnownProvider("openai-completions", "https://api.groq.com/openai/v1", "GROQ"),
    "ollama": KnownProvider(
        "openai-completions", "http://localhost:11434/v1", "OLLAMA", frozenset({Quirk.OLD_MAX_TOKENS}), needs_key=False
    ),
}


def known_quirks(name: str, base_url: str) -> frozenset[Quirk]:
    """Those of the known provider at this address, or else of the one with this name."""
    host = urlsplit(base_url).netloc
    at_host = (known for known in KNOWN_PROVIDERS.values() if urlsplit(known.base_url).netloc == host)
    known = next(at_host, KNOWN_PROVIDERS.get(name))
    return known.quirks if known else frozenset()


def revealed_quirks(api: Api, refusal: str) -> frozenset[Quirk]:
    return frozenset(
        quirk for quirk, (wire, words) in _REVEALED_BY.items() if wire == api and re.search(words, refusal, re.I)
    )
