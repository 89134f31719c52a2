"""What a handler is given: the Orchestrator, the caller, and the request, read within its limits."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio
from quart import Request

from jr2_trio.wire import limits
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_key, read_object
from jr2_trio.wire.errors import BadRequest, Forbidden, TooLarge, TooMany, Unauthorized
from jr2_trio.wire.frames import Frame

from .capacity import most_feeds
from .console.diagrams import Diagrams
from .exchange import Exchange
from .feeds import Feed
from .routes import Band, Field, Route
from .tokens import Tokens

if TYPE_CHECKING:
    from jr2_trio.publishing.publisher import Publisher
    from jr2_trio.runtime.orchestrator import Orchestrator

IDEMPOTENCY_KEY = Field("Idempotency-Key", "A repeat with the same key gets the first answer, and does nothing.")


@dataclass
class ServerContext:
    """What one server's routes share. An embedded Orchestrator has no `publisher`."""

    orchestrator: Orchestrator
    tokens: Tokens
    publisher: Publisher | None = None
    image_hash: str | None = None
    openapi: dict[str, Json] | None = None
    """Made when it is first asked for."""
    diagrams: Diagrams = field(default_factory=Diagrams)
    feeds: Counter[bool] = field(default_factory=Counter)
    """How many are open, by whether their readers have a token."""
    alias_key: bytes = field(default_factory=secrets.token_bytes, repr=False)


@dataclass(frozen=True, slots=True)
class Call:
    context: ServerContext
    route: Route
    request: Request
    exchange: Exchange
    sandbox: str | None
    """The caller's Sandbox, if it sent a Sandbox token."""

    @property
    def orchestrator(self) -> Orchestrator:
        return self.context.orchestrator

    @property
    def has_token(self) -> bool:
        """Whether the caller may read a run's data. On an open route, nobody has checked yet."""
        try:
            self.context.tokens.admit(self.request.headers.get("authorization", ""), Band.INSTANCE)
        except (Unauthorized, Forbidden):
            return False
        return True

    @property
    def key(self) -> str | None:
        """The idempotency key."""
        return read_key(self.request.headers.get(IDEMPOTENCY_KEY.name))

    def query(self) -> dict[str, str]:
        """The query. A name that the route does not declare is refused: a misspelt filter would mislead."""
        known = [each.name for each in self.route.query]
        try:
            given = self.request.args.to_dict()
        except UnicodeDecodeError:
            raise BadRequest("the query is not UTF-8") from None
        if unknown := [name for name in given if name not in known]:
            raise BadRequest(f"unknown query parameter {unknown[0]!r}; this route takes {', '.join(known)}")
        return given

    def pieces(self) -> AsyncIterator[bytes]:
        """The body as it arrives, up to the route's limit."""
        return _Pieces(self.exchange, self.request.content_length or 0, self.route.limit)

    async def body(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])

    async def json(self) -> dict[str, Json]:
        """The body as a JSON object. No body at all is an empty one."""
        body = await self.body()
        return read_object(body, "the body") if body else {}

    async def feed(
        self,
        watch: AbstractAsyncContextManager[trio.MemoryReceiveChannel[Frame]],
        view: Callable[[Frame], Frame | None] = lambda frame: frame,
    ) -> Feed:
        """Open `watch` now, so that it can still refuse, and keep it open while the answer lasts."""
        feeds, has_token = self.context.feeds, self.has_token
        if (feeds.total() if has_token else feeds[False]) >= (most := most_feeds(has_token=has_token)):
            whose = "" if has_token else " with no token"
            raise TooMany(f"{most} feeds are open{whose}, which is all that this server takes. Close some.")
        feeds[has_token] += 1
        self.exchange.held.callback(feeds.subtract, [has_token])
        return Feed(await self.exchange.held.enter_async_context(watch), view)


class _Pieces:
    def __init__(self, exchange: Exchange, declared: int, limit: int) -> None:
        self._exchange = exchange
        self._limit = limit
        self._received = 0
        self._check(declared)

    def __aiter__(self) -> _Pieces:
        return self

    async def __anext__(self) -> bytes:
        with trio.move_on_after(limits.BODY_SECONDS):
            piece = await self._exchange.receive_some()
            if not piece:
                raise StopAsyncIteration
            self._received += len(piece)
            self._check(self._received)
            return piece
        raise BadRequest(f"the body stalled for longer than the limit of {limits.BODY_SECONDS} seconds")

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"the body is larger than this route's limit of {self._limit:,} bytes")
