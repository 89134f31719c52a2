"""What OpenAI's two wires share."""

from collections.abc import Iterator
from contextlib import contextmanager

import openai

from jr2_harness.protocol.turns import RequestUsage

from .failures import failure_of
from .transport import TIMEOUT, ProviderEndpoint, broken


@contextmanager
def openai_client(route: ProviderEndpoint) -> Iterator[openai.AsyncOpenAI]:
    """The SDK's client. Its errors leave the block as `ProviderFailure`."""
    try:
        yield openai.AsyncOpenAI(
            base_url=route.base_url, api_key=route.key, http_client=route.http, timeout=TIMEOUT, max_retries=0
        )
    except openai.APIStatusError as error:
        raise failure_of(error.status_code, error.body, error.response.headers) from None
    except openai.APIConnectionError as error:
        raise broken(error) from None
    except openai.APIError as error:
        raise failure_of(200, error.body or error.message) from None


def usage_of(read: int | None, written: int | None, details: object) -> RequestUsage:
    """OpenAI counts cached tokens as part of the input. Other servers leave out any of the numbers."""
    cache_read = getattr(details, "cached_tokens", None) or 0
    cache_write = getattr(details, "cache_write_tokens", None) or 0
    fresh = max(0, (read or 0) - cache_read - cache_write)
    return RequestUsage(input=fresh, output=written or 0, cache_read=cache_read, cache_write=cache_write)
