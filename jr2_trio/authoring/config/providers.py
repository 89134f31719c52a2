"""Model providers: the part before the slash in `<provider>/<id>`."""

import os
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator

from jr2_harness.protocol.models import Api, ModelProvider, Prices
from jr2_trio.wire.errors import LoadError

from .section import Section, Variable

_BUILT_IN: dict[str, tuple[Api, str, str]] = {
    "anthropic": ("anthropic-messages", "ANTHROPIC", "https://api.anthropic.com"),
    "openai": ("openai-completions", "OPENAI", "https://api.openai.com/v1"),
    "openai-responses": ("openai-responses", "OPENAI", "https://api.openai.com/v1"),
}


class Provider(Section):
    """A source of models, which Agents name as `<provider>/<id>`."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9._-]*$")
    """The part before the slash."""
    api: Api
    """The wire that it speaks."""
    base_url: str
    """As the API's own SDK takes it: with `/v1` for OpenAI's two, without for Anthropic's."""
    key: Variable | None = None
    """The variable that holds its key; None for a server that takes no key."""
    context_window: PositiveInt | None = None
    """In tokens, for all of its models. A conversation is compacted as it nears this."""
    max_tokens: PositiveInt | None = None
    """The most that one reply may hold."""
    prices: Prices | None = None
    """US dollars for a million tokens: `input`, `output`, and maybe `cache_read` and `cache_write`."""

    @field_validator("base_url")
    @classmethod
    def _is_a_base(cls, base_url: str) -> str:
        return _base(base_url)

    def for_harness(self) -> ModelProvider:
        """All but the address and the key, which only the Custodian gets."""
        return ModelProvider(
            api=self.api, context_window=self.context_window, max_tokens=self.max_tokens, prices=self.prices
        )


def _base(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or "@" in url.netloc or url.query:
        raise ValueError("give an http or https URL with no user or query, such as http://localhost:8000/v1")
    return text.rstrip("/")


def built_in_providers() -> list[Provider]:
    """The providers that need no config, as this process's environment has them."""
    return [_built_in(name, *facts) for name, facts in _BUILT_IN.items()]


def _built_in(name: str, api: Api, prefix: str, home: str) -> Provider:
    try:
        base_url = _base(os.environ.get(f"{prefix}_BASE_URL", "").strip() or home)
    except ValueError as error:
        raise LoadError(f"{prefix}_BASE_URL: {error}.") from None
    key = f"{prefix}_API_KEY"
    # A model server of one's own often takes no key.
    keyless = base_url != home and not os.environ.get(key)
    return Provider(name=name, api=api, base_url=base_url, key=None if keyless else key)
