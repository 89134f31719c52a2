"""Requests to a forge's REST API: conditional reads, pages, redirects, rate limits, and what each failure means.

The token goes only to the forge's own origin, whatever a redirect says.
"""

import re
import ssl
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from jr2_trio import Jr2Error

ModelT = TypeVar("ModelT", bound=BaseModel)

_PAGE_SIZE = 100
_MOST_PAGES = 200
_MOST_REDIRECTS = 5
_CACHED_BYTES = 16 << 20
_LOG_BYTES = 256 << 10
_LONGEST_WAIT = 3600


class ForgeError(Jr2Error):
    """The forge refused, and asking again will not help until a person has acted. The message says how."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ForgeBusy(Jr2Error):
    """The forge is down or limits our rate. A write may have gone through all the same."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass
class ApiMemory:
    """What all the runs that use one token share, until the process ends."""

    limited_until: float = 0
    _answers: OrderedDict[str, httpx.Response] = field(default_factory=OrderedDict)
    _size: int = 0

    def answer(self, url: str) -> httpx.Response | None:
        if url in self._answers:
            self._answers.move_to_end(url)
        return self._answers.get(url)

    def keep(self, url: str, answer: httpx.Response) -> None:
        if older := self._answers.pop(url, None):
            self._size -= _weight(older)
        self._answers[url] = answer
        self._size += _weight(answer)
        while self._size > _CACHED_BYTES:
            self._size -= _weight(self._answers.popitem(last=False)[1])


def _weight(answer: httpx.Response) -> int:
    return len(answer.content) + 4096


@dataclass(frozen=True, repr=False)
class Api:
    """The API of one repository. A path is added to `base`."""

    http: httpx.AsyncClient
    base: str
    token: str
    token_name: str
    page_parameter: str
    memory: ApiMemory

    async def get(self, model: type[ModelT], path: str, **query: str) -> ModelT:
        return parse(model, _json(await self._get(path, query)))

    async def find(self, model: type[ModelT], path: str) -> ModelT | None:
        try:
            return await self.get(model, path)
        except ForgeError as error:
            if error.status != 404:
                raise
            return None

    async def all(self, model: type[ModelT], path: str, *, key: str | None = None, **query: str) -> list[ModelT]:
        """Every page of a list. `key` names it, if each page is an object."""
        found: list[ModelT] = []
        for page in range(1, _MOST_PAGES + 1):
            answer = await self._get(path, {**query, self.page_parameter: _PAGE_SIZE, "page": page})
            body = _json(answer)
            items = (body.get(key) if key else body) or []
            found += [parse(model, item) for item in items]
            if (total := answer.headers.get("x-total-count", "")).isdecimal():
                has_more = len(found) < int(total)
            else:  # A full page is "not modified" when a new item starts the next one, so its old links cannot tell.
                has_more = "next" in answer.links or len(items) == _PAGE_SIZE
            if not items or not has_more:
                return found
        raise ForgeError(f"{self.base}{path} has over {_MOST_PAGES} pages, which is too many to follow.")

    async def send(self, method: str, path: str, body: Mapping[str, object]) -> Any:
        async with self._open(method, httpx.URL(self.base + path), json=body) as answer:
            return _json(answer) if await answer.aread() else None

    async def tail(self, url: str) -> str:
        """The end of a text of any length."""
        end = b""
        async with self._open("GET", httpx.URL(url), may_leave=True) as answer:
            async for chunk in answer.aiter_bytes():
                end = (end + chunk)[-_LOG_BYTES:]
        return "" if "html" in answer.headers.get("content-type", "") else end.decode("utf-8-sig", "replace")

    async def _get(self, path: str, query: Mapping[str, str | int]) -> httpx.Response:
        url = httpx.URL(self.base + path, params=query)
        known = self.memory.answer(str(url))
        async with self._open("GET", url, headers={"if-none-match": known.headers["etag"]} if known else {}) as answer:
            await answer.aread()
        if known and answer.status_code == 304:
            return known
        if "etag" in answer.headers:
            self.memory.keep(str(url), answer)
        return answer

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        url: httpx.URL,
        *,
        headers: Mapping[str, str] = {},
        json: object = None,
        may_leave: bool = False,
    ) -> AsyncIterator[httpx.Response]:
        """httpx would follow a renamed repository's redirect with a GET, and so drop a write in silence."""
        home = httpx.URL(self.base)
        if (wait := self.memory.limited_until - time.time()) > 0:
            raise ForgeBusy(f"{home.host} limits the rate of {self.token_name} for {wait:.0f} s more.", wait)
        try:
            for _ in range(_MOST_REDIRECTS):
                is_home = (url.scheme, url.netloc) == (home.scheme, home.netloc)
                if not is_home and not (may_leave and url.scheme == "https"):
                    raise ForgeError(f"{home.host} redirects to {url.host}. Give the forge's new address.")
                credential = {"authorization": f"Bearer {self.token}"} if is_home else {}
                async with self.http.stream(method, url, headers={**headers, **credential}, json=json) as answer:
                    if answer.has_redirect_location:
                        url = url.join(answer.headers["location"])
                        continue
                    if answer.is_error:
                        await answer.aread()
                        raise self._failure(answer)
                    yield answer
                    return
        except httpx.RequestError as error:
            if _is_untrusted(error):
                raise ForgeError(f"The certificate of {url.host} is not trusted. Set the Config's ca_bundle.") from None
            raise ForgeBusy(f"{url.host} did not answer: {error or type(error).__name__}") from None
        raise ForgeError(f"{home.host} redirects in a circle.")

    def _failure(self, answer: httpx.Response) -> Exception:
        status, said = answer.status_code, _message(answer)
        what = f"{answer.url.host} answered {answer.request.method} {answer.url.path} with {status}: {said}"
        if status in (403, 429) and (wait := _rate_limit(answer, said)) is not None:
            self.memory.limited_until = time.time() + wait
            return ForgeBusy(what, wait)
        # Both forges answer 405 to a merge that a rule forbids, and to one that only came at a bad moment. That moment
        # is over before the pull request can be read again, so the words are all that tells the two apart.
        if status >= 500 or status == 408 or (status == 405 and re.search(r"try (the merge )?again", said, re.I)):
            return ForgeBusy(what)
        hints = {
            401: f"The token {self.token_name} has expired or was revoked. Replace it, and restart the Orchestrator.",
            403: f"Check what the token {self.token_name} and its user may do.",
            404: f"Either it is gone, or the token {self.token_name} cannot see it.",
        }
        return ForgeError(f"{what.rstrip('.')}. {hints.get(status, '')}".rstrip(), status)


def parse(model: type[ModelT], data: object) -> ModelT:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise ForgeError(f"The forge's answer has no usable {field or 'object'}. Is it the right kind?") from None


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _json(answer: httpx.Response) -> Any:
    try:
        return answer.json()
    except ValueError:
        raise ForgeError(f"{answer.url} did not answer with JSON. Is that the forge's address?") from None


def _message(answer: httpx.Response) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = answer.json()
        details = [each["message"] for each in body.get("errors") or () if isinstance(each, dict) and "message" in each]
        return ": ".join([body["message"], *details])[:500]
    return answer.reason_phrase


def _rate_limit(answer: httpx.Response, said: str) -> float | None:
    """How many seconds to keep quiet, in the order that GitHub documents; None if this is no rate limit."""
    headers = answer.headers
    if headers.get("retry-after", "").isdecimal():
        wait = float(headers["retry-after"])
    elif headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        wait = int(headers["x-ratelimit-reset"]) - time.time()
    elif answer.status_code == 429 or "rate limit" in said.lower():  # a secondary limit may be a 403 with no header
        wait = 60
    else:
        return None
    return min(max(wait, 1), _LONGEST_WAIT)
