"""Model providers: the part before the slash in `<provider>/<id>`."""

import os
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator

from jr2_harness.protocol.known_providers import KNOWN_PROVIDERS, KnownProvider, known_quirks
from jr2_harness.protocol.models import Api, ModelProvider, Prices
from jr2_trio.wire.errors import LoadError

from .section import Section, Variable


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
            api=self.api,
            context_window=self.context_window,
            max_tokens=self.max_tokens,
            prices=self.prices,
            quirks=tuple(sorted(known_quirks(self.name, self.base_url))),
        )


def _base(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or "@" in url.netloc or url.query:
        raise ValueError("give an http or https URL with no user or query, such as http://localhost:8000/v1")
    return text.rstrip("/")


def built_in_providers() -> list[Provider]:
    """The providers that need no config, as this process's environment has them."""
    return [_built_in(name, known) for name, known in KNOWN_PROVIDERS.items()]


def _built_in(name: str, known: KnownProvider) -> Provider:
    address, key = f"{known.prefix}_BASE_URL", f"{known.prefix}_API_KEY"
    try:
        base_url = _base(os.environ.get(address, "").strip() or known.base_url)
    except ValueError as error:
        raise LoadError(f"{address}: {error}.") from None
    if not (known.needs_key or urlsplit(base_url).path):  # other tools take a local server's address without its path
        base_url += urlsplit(known.base_url).path
    at_home = base_url == known.base_url
    # A model server of one's own often takes no key.
    keyed = (at_home and known.needs_key) or bool(os.environ.get(key))
    api = known.api if at_home else known.api_elsewhere or known.api
    return Provider(name=name, api=api, base_url=base_url, key=key if keyed else None)
