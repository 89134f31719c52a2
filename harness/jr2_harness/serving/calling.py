"""The calls that each step of a Turn makes. All are safe to repeat, so they share connections, and need no httpx."""

import json
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from urllib.parse import quote

import h11
import trio

from .addresses import Address, connect
from .connection import BROKEN, WIRE_HEADER, WIRE_VERSION
from .kept import KeptConnections
from .routes import ProgramReply


class Unanswered(Exception):
    """The request may have arrived, or not."""


class ProgramClient:
    """`prepare` is awaited before each request, and may bring the program back."""

    def __init__(
        self, address: Address, *, token: str | None = None, prepare: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self.address, self.token, self._prepare = address, token, prepare
        self._headers = [("host", "localhost"), (WIRE_HEADER, WIRE_VERSION), ("content-type", "application/json")]
        if token:
            self._headers.append(("authorization", f"Bearer {token}"))
        self._kept = KeptConnections()

    async def prepare(self) -> None:
        if self._kept.closed:
            raise RuntimeError("this client is closed")
        if self._prepare is not None:
            await self._prepare()

    async def call(
        self, method: str, target: str, body: bytes = b"", *, seconds: float, headers: Mapping[str, str] | None = None
    ) -> ProgramReply:
        """The whole answer, without its headers. Raises `Unanswered`."""
        await self.prepare()
        fields = [*self._headers, ("content-length", str(len(body))), *(headers or {}).items()]
        head = h11.Request(method=method, target=target, headers=fields)
        try:
            with trio.move_on_after(seconds):
                with await self._kept.lend(partial(connect, self.address)) as connection:
                    await connection.send(head, h11.Data(body), h11.EndOfMessage())
                    answer, content = await connection.receive_response(), bytearray()
                    while chunk := await connection.receive_chunk():
                        content += chunk
                return ProgramReply(answer.status_code, bytes(content), {})
        except (OSError, *BROKEN) as error:
            raise Unanswered(str(error) or "the connection broke") from error
        raise Unanswered(f"no answer in {seconds:g} s")

    def close(self) -> None:
        """Calls that are under way go on."""
        self._kept.close()


def segment(text: str) -> str:
    """`text` as one segment of a path."""
    return quote(text, safe="").replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def refusal_of(status: int, body: bytes) -> str:
    """What a refusal says."""
    try:
        return str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {status}"
