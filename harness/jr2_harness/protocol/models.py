"""What is known of a provider, apart from its address and key, which only the Custodian has."""

import re

from pydantic import BaseModel, ConfigDict, Field

from .known_providers import KNOWN_PROVIDERS, Quirk
from .known_providers import Api as Api


class Prices(BaseModel):
    """US dollars for a million tokens. An unstated cache price is the input price."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class ModelProvider(BaseModel):
    """The part before the slash in `<provider>/<id>`. What it states holds for all of its models."""

    model_config = ConfigDict(frozen=True)

    api: Api
    context_window: int | None = None
    max_tokens: int | None = None
    """The most that one reply may hold."""
    prices: Prices | None = None
    quirks: tuple[Quirk, ...] = ()


def standard_providers() -> dict[str, ModelProvider]:
    """The providers that need no config."""
    return {
        name: ModelProvider(api=known.api, quirks=tuple(sorted(known.quirks)))
        for name, known in KNOWN_PROVIDERS.items()
    }


def output_limit(model_id: str, provider: ModelProvider) -> int:
    """The most tokens to ask for in one reply, on a wire that must be told."""
    if provider.max_tokens:
        return provider.max_tokens
    if "claude" not in model_id or "claude-3-5" in model_id:
        limit = 8192
    elif re.search("claude-3-[a-z]", model_id):
        limit = 4096
    else:
        limit = 32000  # the least that any later Claude takes
    return min(limit, provider.context_window // 3) if provider.context_window else limit
