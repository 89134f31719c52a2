"""What a model costs and how much it holds: as its provider's config states, or else as genai-prices knows.

genai-prices takes a few hundred milliseconds to import, so it is loaded only when asked.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from .known_providers import KNOWN_PROVIDERS, SUGGESTED_MODEL
from .models import ModelProvider, Prices
from .turns import RequestUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def load() -> None:
    """Read the table now, so that the first question need not wait for it."""
    has_price(SUGGESTED_MODEL)


def has_price(model: str, provider: ModelProvider | None = None) -> bool:
    """Whether a cost limit can be kept for `<provider>/<id>`."""
    return cost(model, RequestUsage(input=1, output=1), provider) is not None


def cost(model: str, usage: RequestUsage, provider: ModelProvider | None = None) -> float | None:
    """The cost of one request in US dollars, or None if the price is unknown."""
    if provider and provider.prices:
        return _at_stated(provider.prices, usage)
    listed = _listed(model, usage)
    return float(listed.total_price) if listed else None


def context_window(model: str, provider: ModelProvider) -> int | None:
    return provider.context_window or _listed_window(model)


@lru_cache
def _listed_window(model: str) -> int | None:
    listed = _listed(model, RequestUsage())
    return listed.model.context_window if listed else None


def _at_stated(prices: Prices, usage: RequestUsage) -> float:
    cache_read = prices.input if prices.cache_read is None else prices.cache_read
    cache_write = prices.input if prices.cache_write is None else prices.cache_write
    return (
        usage.input * prices.input
        + usage.output * prices.output
        + usage.cache_read * cache_read
        + usage.cache_write * cache_write
    ) / 1e6


def _listed(model: str, usage: RequestUsage) -> PriceCalculation | None:
    import genai_prices

    provider, _, model_id = model.partition("/")
    counts = genai_prices.Usage(
        # genai-prices counts cached tokens as part of the input.
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
    )
    known = KNOWN_PROVIDERS.get(provider)
    try:
        return genai_prices.calc_price(counts, model_id, provider_id=(known and known.priced_as) or provider)
    except LookupError:
        return None
