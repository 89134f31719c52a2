"""What a handler is given: the Orchestrator, the caller, and the request, read within its limits."""

from __future__ import annotations

import math
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import trio
from werkzeug.sansio.request import Request

from jr2_trio.runtime.runs import no_such_run
from jr2_trio.wire import limits
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_key, read_object
from jr2_trio.wire.callers import Identity, Scope, WorkflowNames
from jr2_trio.wire.errors import BadRequest, Forbidden, TooLarge, TooMany, Unauthorized, Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.labels import read_labels

from .capacity import most_feeds
from .console.diagrams import Diagrams
from .credentials import Credential
from .exchange import Exchange
from .feeds import Feed
from .grants import ANYBODY, Grant
from .routes import Band, Field, Route
from .tokens import Authenticator, Tokens

if TYPE_CHECKING:
    from jr2_trio.publishing.publisher import Publisher
    from jr2_trio.runtime.orchestrator import Orchestrator

IDEMPOTENCY_KEY = Field("Idempotency-Key", "A repeat with the same key gets the first answer, and does nothing.")
LABEL = Field("label", "A label, as `key=value`. It may be repeated.")
_CLOCK_CHECK_SECONDS = 30  # Trio's clock stops while a laptop sleeps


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

    @cached_property
    def authenticator(self) -> Authenticator:
        return Authenticator(self.orchestrator, self.tokens)


@dataclass(frozen=True, slots=True)
class Call:
    context: ServerContext
    route: Route
    exchange: Exchange
    grant: Grant
    credential: Credential

    @property
    def request(self) -> Request:
        return self.exchange.request

    @property
    def orchestrator(self) -> Orchestrator:
        return self.context.orchestrator

    @property
    def caller(self) -> Identity:
        """Who is calling. A route that may be reached with no token, or by a Sandbox, has nobody."""
        assert self.grant.identity is not None
        return self.grant.identity

    @property
    def sandbox(self) -> str | None:
        """The caller's Sandbox, if it sent a Sandbox token."""
        return self.grant.sandbox

    @property
    def within(self) -> WorkflowNames:
        """The Workflows for which the Caller has this route's scope."""
        return self.grant.within(*self.route.band.scopes)

    async def require(self, run_id: str, scope: Scope) -> None:
        """For a scope besides the route's, or a run besides the path's. It refuses as `access.admit` does."""
        workflow = await self.orchestrator.workflow_of(run_id)
        if workflow is None or not self.grant.allows(workflow):
            raise no_such_run(run_id)
        if not self.grant.allows(workflow, scope):
            raise Forbidden(f"{self.grant.holder} lacks the scope {scope} for {workflow!r:.200}.")

    def refuse_if_temporary(self) -> None:
        """So that a credential which expires cannot be changed for one that lasts longer."""
        if self.grant.expires < math.inf:
            raise Forbidden("a token that expires makes no other token or link. Log in on the page, or use the CLI.")

    def _has_lapsed(self) -> bool:
        """Whether the credential now opens anything other than it did when the request was admitted."""
        if self.grant is ANYBODY:
            return self.route.band is Band.OPEN and not self.orchestrator.config.has_open_routes
        try:
            return self.context.authenticator.grant(self.credential) != self.grant
        except Unauthorized:
            return True

    async def wait_lapsed(self) -> None:
        if self.grant is self.credential and self.grant is not ANYBODY:
            await trio.sleep_forever()
        while not self._has_lapsed():
            left = self.grant.expires - self.orchestrator.clock.now()
            with trio.move_on_after(left if left == math.inf else min(max(left, 0), _CLOCK_CHECK_SECONDS)):
                await self.orchestrator.keyring.changed.wait()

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

    def labels(self) -> dict[str, str]:
        """Those in the query."""
        return read_labels(self.request.args.getlist(LABEL.name)) if LABEL.name in self.query() else {}

    def pieces(self) -> AsyncIterator[bytes]:
        """The body as it arrives, up to the route's limit."""
        return _Pieces(self.exchange, self.request.content_length or 0, self.route.limit)

    async def body(self) -> bytes:
        body = b"".join([piece async for piece in self.pieces()])
        if self._has_lapsed():
            raise Unavailable("nothing was done, since what this token opens changed while the body came. Ask again.")
        return body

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
        feeds, has_token = self.context.feeds, self.grant is not ANYBODY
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
