"""The Http slot: one request to a fixed host.

The run's data can reach the path, the query and the body. It can never reach the host or a header.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypedDict, get_args
from urllib.parse import urlsplit

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python
from typing_extensions import TypeVar

from jr2_harness.protocol.effector_settings import origin_of
from jr2_harness.protocol.placeholders import names_in, placeholder
from jr2_trio.authoring.durations import Duration
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import OPEN, EffectNeeds, Open
from jr2_trio.outcomes import HttpOutcome, Response
from jr2_trio.wire.bodies import explain

from .secrets import OPEN_PLACEHOLDER, SecretRef, secret_name
from .slot import Arg, Effect, fitted, input_fields, outcome_classes, resolved, schema_of_args

ParsedT = TypeVar("ParsedT", default=None)
InputT = TypeVar("InputT", default=Any)

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
Scalar = str | int | float | bool

MAX_BODY = 4 * 2**20
_WITH_BODY = ("POST", "PUT", "PATCH")
_HOP_HEADERS = re.compile(r"host|content-length|transfer-encoding|connection|upgrade|te|trailer|keep-alive|proxy-.*")


class RequestParts(TypedDict, total=False):
    """What `request=` returns: segments to add to the path, query parameters, and one kind of body."""

    path: Sequence[str | int]
    query: Mapping[str, Scalar | Sequence[Scalar] | None]
    json: object
    text: str


@dataclass(frozen=True, slots=True)
class Basic:
    user: str
    password: str


@dataclass(frozen=True, slots=True)
class File:
    path: str | Arg
    slot: str | None
    segments: tuple[str | Arg, ...]
    content_type: str | None


def bearer(token: SecretRef) -> str:
    """For `auth=`: the secret as a bearer token."""
    return f"Bearer {_only_secret(token)}"


def basic(user: str | SecretRef, password: SecretRef) -> Basic:
    """For `auth=`: HTTP Basic authentication."""
    return Basic(str(user), _only_secret(password))


def file(
    path: str | Arg,
    *,
    slot: str | None = None,
    segments: Sequence[str | Arg] = (),
    content_type: str | None = None,
) -> File:
    """For `body=`: upload a file of the Worktree. `segments` are added to the url's path."""
    return File(path, slot, tuple(segments), content_type)


def _only_secret(given: SecretRef) -> str:
    if not isinstance(given, SecretRef):
        raise refusal('A token or password is given as secret("NAME"), so that its value stays out of the code.')
    return str(given)


class Http(Effect[Response[ParsedT], HttpOutcome], Generic[ParsedT]):
    """Send one HTTP request from an Effector. A run's data can reach only the path, the query and the body.

    - `headers`: fixed values. In an f-string, `secret("NAME")` stands for the value, here and in the url's path.
    - `auth`: `bearer(...)`, `basic(...)`, or the header's whole value, such as `f"Token {secret('NAME')}"`.
    - `input`: a type that the invoke's input must fit.
    - `request`: turns the input into `path` (a list of segments), `query`, and `json` or `text`. Without it, the input
      is the JSON body of a POST, PUT or PATCH, and the query of any other method.
    - `body`: a `file(...)` of the Worktree to upload.
    - `response`: a type to read a 2xx body into, as `parsed`. A body that does not fit sets `mismatch`, and is not
      `ok`.
    - `max_body`: the bytes at which the body is cut, up to 4 MiB. Only text has a `body`.
    - `idempotent`: send it again if the Effector lost it.

    Any status is a `Response`, and redirects are returned, not followed. Proxy variables are ignored. TLS is 1.2 or
    newer, and trusts the system's roots and the Config's `ca_bundle`. A failure before the connection is up is
    `Unreachable`. Any later one, a timeout too, is `Unknown`.

    These are `Refused`: a segment that is empty, `.` or `..`; a query parameter that the url already fixes; a request
    over 4 MiB, a file aside; and a file whose path leaves the Worktree or crosses a symlink, or that is not a plain
    file with one link.
    """

    kind = "http"
    outcomes = outcome_classes(HttpOutcome)
    parts = ("url", "secret", "timeout")

    def __init__(
        self,
        name: str,
        method: Method,
        url: str | Open,
        *,
        headers: Mapping[str, str | SecretRef] | None = None,
        auth: str | SecretRef | Basic | None = None,
        input: type[InputT] | None = None,
        request: Callable[[InputT], RequestParts] | None = None,
        body: File | None = None,
        response: type[ParsedT] | None = None,
        timeout: Duration = "30s",
        max_body: int = 65536,
        idempotent: bool = False,
    ) -> None:
        super().__init__(name)
        self.method = method
        self.url = url
        self.headers = {key.lower(): str(value) for key, value in (headers or {}).items()}
        if auth is not None and "authorization" in self.headers:
            raise self.refusal("give auth or an authorization header, not both.")
        self.basic = auth if isinstance(auth, Basic) else None
        if auth is not None and self.basic is None:
            self.headers["authorization"] = str(auth)
        self.body = body
        self.timeout = self.duration(timeout)
        self.max_body = max_body
        self.idempotent = idempotent
        self._request: Callable[[Any], RequestParts] | None = request
        self._input: TypeAdapter[Any] | None = None if input is None else TypeAdapter(input)
        self._response = None if response is None else TypeAdapter(response)
        self.check()

    @property
    def needs(self) -> EffectNeeds:
        url = "" if self.url is OPEN else self.url
        return EffectNeeds(
            program="Effector",
            workspace=self.body is not None,
            secrets=names_in(url, *self._header_texts()),
            origin=origin_of(url) if url else None,
        )

    def _header_texts(self) -> list[str]:
        return [*self.headers.values(), *((self.basic.user, self.basic.password) if self.basic else ())]

    def check(self) -> None:
        if self.method not in get_args(Method):
            raise self.refusal(f"the method is one of {', '.join(get_args(Method))}; got {self.method!r}.")
        if self.url is not OPEN:
            self._check_url(self.url)
        for name, value in self.headers.items():
            if not re.fullmatch(r"[a-z0-9!#$%&'*+.^_`|~-]+", name):
                raise self.refusal(f"{name!r} is not the name of a header.")
            if _HOP_HEADERS.fullmatch(name):
                raise self.refusal(f"jr2 sets the {name} header itself. Leave it out.")
            if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value) or value != value.strip():
                raise self.refusal(f"the {name} header has a control character, or space at one end.")
        if not isinstance(self.max_body, int) or not 0 <= self.max_body <= MAX_BODY:
            raise self.refusal(f"max_body is a number of bytes from 0 to {MAX_BODY}; got {self.max_body!r}.")
        if self.body is not None:
            self._check_body(self.body)

    def _check_url(self, url: str) -> None:
        try:
            origin_of(url)
        except ValueError as error:
            raise self.refusal(f"the url {error}.") from None
        parts = urlsplit(url)
        if OPEN_PLACEHOLDER in url:
            raise self.refusal("a secret in the url cannot be Open. Leave the whole url OPEN instead.")
        if names_in(parts.query, parts.fragment):
            raise self.refusal("a secret can go in the url's path, but not its query. Use a header or auth.")

    def _check_body(self, body: File) -> None:
        if not isinstance(body, File):
            raise self.refusal("body takes file(...). For JSON or text, use request= or the invoke's input.")
        if self._request is not None:
            raise self.refusal("give body=file(...) or request, not both. file() takes segments for the path.")
        if self.method not in _WITH_BODY:
            raise self.refusal(f"a file is sent with POST, PUT or PATCH, not {self.method}.")
        if body.content_type is not None and "content-type" in self.headers:
            raise self.refusal("give the content type in file() or as a header, not both.")

    def open_parts(self) -> tuple[str, ...]:
        is_open = {
            "url": self.url is OPEN,
            "secret": any(OPEN_PLACEHOLDER in text for text in self._header_texts()),
        }
        return tuple(part for part in is_open if is_open[part])

    def bind(self, part: str, value: Any) -> None:
        if part != "secret":
            super().bind(part, value)
            return
        if part not in self.open_parts():
            raise self.refusal("it has no Open secret to bind.")

        def named(text: str) -> str:
            return text.replace(OPEN_PLACEHOLDER, placeholder(secret_name(value)))

        self.headers = {name: named(text) for name, text in self.headers.items()}
        self.basic = self.basic and Basic(named(self.basic.user), named(self.basic.password))

    def input_schema(self) -> dict[str, Any] | None:
        if self._input is not None:
            return self._input.json_schema()
        return None if self.body is None else schema_of_args([self.body.path, *self.body.segments])

    def encode_input(self, value: object) -> JsonValue:
        """The parts of the request that come from the run. They are saved, so a re-send is the same."""
        if self.open_parts():
            raise ValueError(f"its {self.open_parts()[0]} is still Open. Bind it with customize()")
        value = fitted(self._input, value)
        if self.body is not None:
            fields = input_fields(value)
            path: list[JsonValue] = [resolved(segment, fields) for segment in self.body.segments]
            return {"path": path, "file": resolved(self.body.path, fields)}
        if self._request is not None:
            return _saved(self._request(value))
        if value is None:
            return {}
        return _saved({"json": value} if self.method in _WITH_BODY else {"query": input_fields(value)})

    def decode_outcome(self, saved: JsonValue) -> HttpOutcome:
        outcome = super().decode_outcome(saved)
        if self._response is None or not isinstance(outcome, Response) or not outcome.ok:
            return outcome
        try:
            return outcome.model_copy(update={"parsed": self._response.validate_json(outcome.body or "")})
        except ValidationError as error:
            return outcome.model_copy(update={"mismatch": f"the body does not fit: {explain(error)}"})

    def doc(self) -> dict[str, JsonValue]:
        doc: dict[str, JsonValue] = {
            "kind": self.kind,
            "method": self.method,
            "target": self.needs.origin or "",
            "secrets": list(self.needs.secrets),
            "timeoutMs": round(self.timeout * 1000),
            "idempotent": self.idempotent,
        }
        return doc if self.body is None else {**doc, "file": True}


def _saved(request: RequestParts) -> JsonValue:
    if not isinstance(request, Mapping) or request.keys() - RequestParts.__optional_keys__:
        raise ValueError("request must return a dict with no keys but path, query, json and text")
    if "json" in request and "text" in request:
        raise ValueError("request gave both json and text; a request has one body")
    path = request.get("path", ())
    if isinstance(path, str) or not all(isinstance(segment, str | int) for segment in path):
        raise ValueError('request\'s path must be a list of segments, such as ["issues", 17]')
    saved: dict[str, JsonValue] = {
        "path": [str(segment) for segment in path],
        "query": [
            [name, _parameter(name, each)]
            for name, value in to_jsonable_python(request.get("query", {})).items()
            for each in (value if isinstance(value, list) else [value])
            if each is not None
        ],
    }
    if "json" in request:
        saved["text"] = to_json(request["json"], inf_nan_mode="null").decode()
        saved["type"] = "application/json"
    elif "text" in request:
        if not isinstance(request["text"], str):
            raise ValueError(f"request's text must be a str, not {type(request['text']).__name__}")
        saved["text"] = request["text"]
        saved["type"] = "text/plain; charset=utf-8"
    return saved


def _parameter(name: str, value: object) -> str:
    if not isinstance(value, Scalar):
        raise ValueError(f"the query parameter {name!r} must be text, a number, a bool, or a list of those")
    return value if isinstance(value, str) else to_json(value).decode()
