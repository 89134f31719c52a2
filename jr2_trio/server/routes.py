"""Declaring a route. Its band, its body limit and its types are stated once, where its handler is.

    routes = Routes(Band.READ)

    @routes.add("GET /runs/{runId}", answers={200: RunDetail}, refusals=[NotFound])
    async def read_run(call: Call, run_id: str) -> RunDetail:
        '''One run's status.'''

The token check, `/openapi.json` and the reference in the docs all come from that. A handler returns a wire
type or plain JSON (200), `(status, value)`, or a response of its own; it refuses with a RequestError.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from jr2_trio.wire import limits
from jr2_trio.wire.callers import SCOPES, Scope
from jr2_trio.wire.errors import RequestError

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])

PARAMETER = re.compile(r"\{(\w+)\}")


class Band(Enum):
    """Which token opens a route."""

    PUBLIC = "Public"
    OPEN = "Open, or any scope if the Config closes them"
    CALLER = "Any Caller"
    SCOPED = "Any scope"
    START = "Scope start"
    READ = "Scope read"
    ANSWER = "Scope answer"
    CANCEL = "Scope cancel"
    STEER = "Scope steer"
    AUTHENTICATED = "Authenticated"
    METRICS = "Metrics token"
    INSTANCE = "Instance token only"
    PUBLISH = "Publish token only"

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """Those that open it, each for the Workflows that it covers. The Instance token has them all."""
        if self in (Band.OPEN, Band.SCOPED):
            return SCOPES
        return tuple(scope for scope in SCOPES if scope == self.name.lower())

    @property
    def needs(self) -> str:
        """For a refusal."""
        if self.scopes:
            return "it needs a scope" if self.scopes == SCOPES else f"it needs the scope {self.scopes[0]}"
        own = {Band.PUBLISH: "the publish token", Band.METRICS: "the metrics token", Band.CALLER: "a Caller's token"}
        return f"send {own.get(self, 'the Instance token')}"


@dataclass(frozen=True)
class RawBody:
    """A body that is not JSON."""

    type: str
    about: str = ""


@dataclass(frozen=True)
class Field:
    """A query parameter or a header."""

    name: str
    about: str
    type: object = str
    required: bool = False


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    band: Band
    handler: Callable[..., Awaitable[object]]
    answers: Mapping[int, object]
    """The type of each successful answer: whatever pydantic can describe, a Media, or None for none."""
    refusals: Sequence[type[RequestError]]
    """Besides those that follow from the band and from having a body."""
    body: object
    limit: int
    query: Sequence[Field]
    headers: Sequence[Field]

    @property
    def about(self) -> str:
        return inspect.getdoc(self.handler) or ""

    @property
    def parameters(self) -> list[str]:
        return PARAMETER.findall(self.path)


class Routes(list[Route]):
    """Some routes, and the band of those that name none."""

    def __init__(self, band: Band) -> None:
        self.band = band

    def add(
        self,
        method_and_path: str,
        *,
        answers: Mapping[int, object],
        band: Band | None = None,
        refusals: Sequence[type[RequestError]] = (),
        body: object = None,
        limit: int = limits.JSON_BODY_BYTES,
        query: Sequence[Field] = (),
        headers: Sequence[Field] = (),
    ) -> Callable[[Handler], Handler]:
        """The handler gets the Call, then each `{parameter}` of the path, decoded, in order."""
        method, path = method_and_path.split()

        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, band or self.band, handler, answers, refusals, body, limit, query, headers))
            return handler

        return declare
