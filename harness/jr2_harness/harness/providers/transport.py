"""The way from a provider's SDK to the Custodian, which holds the address and the key."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path

import httpx2

from jr2_harness.serving import Address, short_path

from .failures import ProviderFailure, Trouble

# A model may reason for minutes between two bytes. This is the SDKs' own default.
TIMEOUT = httpx2.Timeout(600, connect=10)


@dataclass(frozen=True, slots=True)
class ProviderEndpoint:
    base_url: str
    key: str
    http: httpx2.AsyncClient


@asynccontextmanager
async def open_route(custodian: Address, secret: str, provider: str) -> AsyncIterator[ProviderEndpoint]:
    with ExitStack() as stack:
        origin, socket = custodian, None
        if custodian.startswith("unix:"):
            origin = "http://localhost"
            socket = stack.enter_context(short_path(Path(custodian.removeprefix("unix:"))))
        transport = httpx2.AsyncHTTPTransport(uds=socket, trust_env=False)
        async with httpx2.AsyncClient(transport=transport, timeout=TIMEOUT, trust_env=False) as http:
            try:
                yield ProviderEndpoint(f"{origin}/models/{provider}", secret, http)
            except (httpx2.HTTPError, JSONDecodeError, UnicodeDecodeError) as error:
                raise broken(error) from None


def broken(error: BaseException) -> ProviderFailure:
    cause = error.__cause__ or error
    return ProviderFailure(Trouble.PASSING, f"the stream broke: {str(cause) or type(cause).__name__}")
