"""Requests, answers, and the table that leads from one to the other."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import unquote

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from jr2_harness.protocol.validation import explain

ModelT = TypeVar("ModelT", bound=BaseModel)

MAX_BODY = 4 * 2**20


class ErrorReply(Exception):
    """Raise this in a handler or a guard to answer `{error, ...fields}`."""

    def __init__(self, status: int, error: str, /, **fields: object) -> None:
        super().__init__(error)
        self.status = status
        self.fields = fields

    def body(self) -> dict[str, object]:
        return {"error": str(self), **self.fields}

    def as_reply(self) -> "ProgramReply":
        return reply(self.body(), status=self.status)


@dataclass(slots=True)
class ProgramRequest:
    method: str
    target: str
    """The path and query, as sent."""
    headers: Mapping[str, str]
    """By lower-case name."""
    query: Mapping[str, str]
    params: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""

    @property
    def path(self) -> str:
        """As sent, still percent-encoded."""
        return self.target.partition("?")[0]

    def parsed(self, model: type[ModelT]) -> ModelT:
        """The body as `model`. A body that does not fit is refused with 400, without repeating its values."""
        try:
            return model.model_validate_json(self.body)
        except ValidationError as error:
            raise ErrorReply(400, explain(error)) from None


@dataclass(frozen=True, slots=True)
class ProgramReply:
    status: int
    body: bytes
    headers: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Stream:
    """An answer that `write(send)` makes bit by bit. If it raises, the client sees a cut body."""

    write: Callable[[Callable[[bytes], Awaitable[None]]], Awaitable[None]]
    headers: Mapping[str, str] = field(default_factory=dict)
    status: int = 200


Answer = ProgramReply | Stream
Handler = Callable[[ProgramRequest], Awaitable[Answer]]
Guard = Callable[[ProgramRequest], None]


def reply(value: object, *, status: int = 200) -> ProgramReply:
    """A JSON answer. Models are written under their aliases."""
    return ProgramReply(status, to_json(value, by_alias=True), {"content-type": "application/json"})


def bearer_guard(token_sha256: str) -> Guard:
    """Admit only the bearer token with this hex digest, so that the server need not hold the token."""

    def guard(request: ProgramRequest) -> None:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(hashlib.sha256(token.encode()).hexdigest(), token_sha256):
            raise ErrorReply(401, "the token is missing or wrong")

    return guard


@dataclass(frozen=True, slots=True)
class ProgramRoute:
    method: str
    pattern: tuple[str, ...]
    handler: Handler
    max_body: int
    guarded: bool

    def params_of(self, segments: list[str]) -> dict[str, str] | None:
        if len(segments) != len(self.pattern):
            return None
        params = {}
        for expected, segment in zip(self.pattern, segments, strict=True):
            if expected.startswith("{") and segment:
                params[expected[1:-1]] = unquote(segment)
            elif expected != segment:
                return None
        return params


class ProgramRoutes:
    """A route table. `{name}` matches one segment, which is decoded after the split and so may hold `/`.

    `guard` sees each request before its body is read, and before it is known to have a route.
    """

    def __init__(self, *, guard: Guard | None = None) -> None:
        self._guard = guard
        self._routes: list[ProgramRoute] = []

    def add(self, method: str, path: str, handler: Handler, *, max_body: int = MAX_BODY, guarded: bool = True) -> None:
        self._routes.append(ProgramRoute(method, tuple(path.split("/")), handler, max_body, guarded))

    def get(self, path: str, *, guarded: bool = True) -> Callable[[Handler], None]:
        return lambda handler: self.add("GET", path, handler, guarded=guarded)

    def post(self, path: str, *, max_body: int = MAX_BODY) -> Callable[[Handler], None]:
        return lambda handler: self.add("POST", path, handler, max_body=max_body)

    def delete(self, path: str) -> Callable[[Handler], None]:
        return lambda handler: self.add("DELETE", path, handler)

    def admit(self, request: ProgramRequest) -> ProgramRoute:
        """The request's route, with `request.params` filled in; or an `ErrorReply`."""
        segments = request.path.split("/")
        matches = [(r, params) for r in self._routes if (params := r.params_of(segments)) is not None]
        route, params = next((m for m in matches if m[0].method == request.method), (None, {}))
        if self._guard is not None and (route is None or route.guarded):
            self._guard(request)
        if route is None:
            raise (
                ErrorReply(405, f"{request.method} is not taken here") if matches else ErrorReply(404, "no such route")
            )
        request.params = params
        return route
