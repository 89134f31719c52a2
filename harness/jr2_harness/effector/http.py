"""Making one HTTP request. It has its own connection, so a failure to connect proves nothing was sent."""

import base64
import codecs
import os
import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

import httpx
import trio

from jr2_harness.protocol.effector_settings import origin_of
from jr2_harness.protocol.effects import HttpOrder
from jr2_harness.protocol.outcomes import Outcome, Refused, Response, Unknown, Unreachable
from jr2_harness.protocol.placeholders import filled, names_in
from jr2_harness.protocol.scrub import Scrubber

from .uploads import open_upload
from .vault import Vault

_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml)|application/((x-)?(ndjson|javascript)|jsonl|x-www-form-urlencoded)")


def secrets_of(order: HttpOrder) -> tuple[str, ...]:
    return names_in(order.url, *order.headers.values(), *(order.basic or ()))


async def run_http(vault: Vault, order: HttpOrder) -> Outcome:
    scrubber = vault.scrubber
    with ExitStack() as stack:
        try:
            _check_pairing(vault, order)
            headers = _headers(vault, order)
            content: bytes | AsyncIterator[bytes] = (order.text or "").encode()
            if order.upload is not None:
                file = stack.enter_context(open_upload(order.upload))
                size = os.fstat(file.fileno()).st_size
                headers["content-length"], content = str(size), _FileBody(file, size)
            encoded = {name.encode(): value.encode() for name, value in headers.items()}
            request = httpx.Request(order.method, _url(vault, order), headers=encoded, content=content)
        except (ValueError, httpx.InvalidURL) as error:
            return Refused(reason=str(error))
        if order.basic is not None:
            scrubber = scrubber.also((*names_in(*order.basic), "basic")[0], headers["authorization"].split()[1])
        return await _exchange(vault, request, order, scrubber)


def _check_pairing(vault: Vault, order: HttpOrder) -> None:
    origin, allowed = origin_of(order.url), vault.settings.origins
    if allowed is None:
        return
    if origin not in allowed:
        raise ValueError(f"no Effect of this Instance sends to {origin}")
    for name in secrets_of(order):
        if name not in allowed[origin]:
            raise ValueError(f"no Effect of this Instance sends the secret {name} to {origin}")


def _url(vault: Vault, order: HttpOrder) -> str:
    parts = urlsplit(order.url)
    path = filled(parts.path, lambda name: quote(vault.secret(name), safe="/:@"))
    for segment in order.path:
        if segment in ("", ".", ".."):
            raise ValueError(f"a segment of the path is {segment!r}, which would change where the request goes")
        path = f"{path.removesuffix('/')}/{quote(segment, safe='')}"
    fixed = httpx.QueryParams(parts.query)
    for name, _ in order.query:
        if name in fixed:
            raise ValueError(f"the query parameter {name!r} is fixed by the url, so the input cannot set it")
    query = "&".join(filter(None, [parts.query, urlencode(order.query, quote_via=quote)]))
    return parts._replace(path=path, query=query, fragment="").geturl()


def _headers(vault: Vault, order: HttpOrder) -> dict[str, str]:
    headers = {"user-agent": "jr2", "accept": "*/*", "accept-encoding": "identity", **order.plain_headers}
    headers |= {name: filled(value, vault.secret) for name, value in order.headers.items()}
    if order.basic is not None:
        pair = ":".join(filled(part, vault.secret) for part in order.basic)
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    for name, value in headers.items():
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value) or value != value.strip():
            raise ValueError(f"the {name} header would have a control character, or space at one end")
    return headers


class _FileBody:
    """Exactly `size` bytes, however the file grows meanwhile."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._left = size

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if not self._left:
            raise StopAsyncIteration
        chunk = await trio.to_thread.run_sync(self._file.read, min(self._left, 2**18))
        if not chunk:
            raise httpx.WriteError("the file became shorter while it was being sent")
        self._left -= len(chunk)
        return chunk


async def _exchange(vault: Vault, request: httpx.Request, order: HttpOrder, scrubber: Scrubber) -> Outcome:
    connected = False
    reading: _Reading | None = None

    async def trace(event: str, details: object) -> None:
        nonlocal connected
        connected = connected or event.endswith("send_request_headers.started")

    request.extensions["trace"] = trace
    problem = f"no answer in {order.timeout:g} s"
    # A bare transport has no proxy, cookie or redirect, and logs no url.
    transport = httpx.AsyncHTTPTransport(verify=request.url.scheme == "https" and vault.trust, trust_env=False)
    async with transport:
        with trio.move_on_after(order.timeout):
            try:
                reading = _Reading(await transport.handle_async_request(request), order.max_body, scrubber)
                await reading.read()
            except (httpx.HTTPError, OSError) as error:
                problem = str(error) or type(error).__name__
    if reading is not None:
        return reading.outcome()
    reason = scrubber.text(f"{origin_of(order.url)}: {problem}")
    return Unknown(reason=reason) if connected else Unreachable(reason=reason)


class _Reading:
    """A response's body as it comes in. Text is scrubbed before it is cut, so no secret is split."""

    def __init__(self, response: httpx.Response, limit: int, scrubber: Scrubber) -> None:
        self._response = response
        self._limit = limit
        self._scrubber = scrubber
        self._stream = scrubber.stream()
        self._type = response.headers.get("content-type", "")
        self._is_text = not self._type or bool(_TEXT_TYPE.fullmatch(self._type.partition(";")[0].strip().lower()))
        encoding = codecs.lookup(response.encoding or "utf-8").name
        decoder = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)
        self._decoder = decoder("replace")
        self._kept = bytearray()
        self._size = 0
        self._whole = False

    async def read(self) -> None:
        chunks: Any = self._response.aiter_bytes()
        async with aclosing(chunks):
            async for chunk in chunks:
                self._size += len(chunk)
                if self._is_text and len(self._kept) <= self._limit:
                    self._keep(chunk)
        self._whole = True

    def _keep(self, chunk: bytes) -> None:
        try:
            self._kept += self._stream.feed(self._decoder.decode(chunk)).encode(errors="replace")
        except UnicodeError:  # such as UTF-16 with no byte order mark. The status is known, and must not be lost.
            self._is_text = False

    def outcome(self) -> Response:
        kept = self._kept
        if len(kept) <= self._limit:
            kept = kept + self._stream.close().encode(errors="replace")
        body = kept[: self._limit].decode(errors="ignore")
        is_text = self._is_text and bool(self._type or not re.search("[\0\ufffd]", body))
        headers: dict[str, list[str]] = {}
        for name, value in self._response.headers.raw:
            # Before the name is lowered, which would hide a secret in it.
            scrubbed = [self._scrubber.text(each.decode(errors="replace")) for each in (name, value)]
            headers.setdefault(scrubbed[0].lower(), []).append(scrubbed[1])
        return Response(
            status=self._response.status_code,
            headers={name: ", ".join(values) for name, values in headers.items()},
            content_type=self._scrubber.text(self._type),
            size=self._size,
            body=body if is_text else None,
            truncated=not self._whole or (is_text and len(kept) > self._limit) or None,
        )
