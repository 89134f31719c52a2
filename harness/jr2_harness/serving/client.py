"""Calling a program at an `Address`, with httpx, for work that must not start twice.

Each request has a connection of its own. So `httpx.ConnectError` and `httpx.ConnectTimeout` prove that a
request was never sent, no other error does, and no request is lost to a kept connection that went stale.
"""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import h11
import httpx
import trio

from .addresses import Address, connect
from .calling import ProgramClient, refusal_of
from .connection import BROKEN, WIRE_HEADER, WIRE_VERSION, H11Connection

NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


def client_for(address: Address, *, token: str | None = None, timeout: float | None = None) -> httpx.AsyncClient:
    """A client whose URLs are paths. It is cheap to make, and holds nothing between requests."""
    headers = {WIRE_HEADER: WIRE_VERSION} | ({"authorization": f"Bearer {token}"} if token else {})
    return httpx.AsyncClient(
        base_url=address if address.startswith("http:") else "http://localhost",
        headers=headers,
        timeout=httpx.Timeout(timeout, connect=10),
        transport=_Transport(address),
        trust_env=False,
    )


def httpx_for(program: ProgramClient) -> httpx.AsyncClient:
    client = client_for(program.address, token=program.token)
    client.event_hooks = {"request": [lambda request: program.prepare()]}
    return client


def error_of(response: httpx.Response) -> str:
    """What a refusal, already read, says."""
    return refusal_of(response.status_code, response.content)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, address: Address) -> None:
        self._address = address

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        limits = request.extensions["timeout"]
        with _as_httpx_errors(limits["connect"], httpx.ConnectTimeout, httpx.ConnectError):
            connection = H11Connection(await connect(self._address), serving=False)
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            with _as_httpx_errors(limits["read"], httpx.ReadTimeout, httpx.ReadError):
                await connection.send(head, h11.Data(await request.aread()), h11.EndOfMessage())
                answer = await connection.receive_response()
        except BaseException:
            connection.close()
            raise
        body = _Body(connection, limits["read"])
        return httpx.Response(answer.status_code, headers=list(answer.headers), stream=body)


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: H11Connection, limit: float | None) -> None:
        self._connection = connection
        self._limit = limit

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        with _as_httpx_errors(self._limit, httpx.ReadTimeout, httpx.ReadError):
            chunk = await self._connection.receive_chunk()
        if not chunk:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        self._connection.close()


@contextmanager
def _as_httpx_errors(
    limit: float | None, late: type[httpx.TransportError], broken: type[httpx.TransportError]
) -> Iterator[None]:
    try:
        with trio.fail_after(math.inf if limit is None else limit):
            yield
    except trio.TooSlowError:
        raise late(f"no answer in {limit} s") from None
    except (OSError, *BROKEN) as error:
        raise broken(str(error) or "the connection broke") from error
