"""Both ends of the Effector's wire sign what they send.

A bearer token would not do. The Effector shares a network with the Agent, whose code could take the port
while the Effector is down, collect the token, and make up outcomes.
"""

import base64
import hashlib
import hmac
import secrets
import time
from collections.abc import Awaitable, Callable, Generator

import httpx

from .routes import ErrorReply, ProgramReply, ProgramRequest

_TIME, _NONCE, _SIGNATURE = "x-jr2-time", "x-jr2-nonce", "x-jr2-signature"
_SKEW_MS = 300_000


class Unsigned(httpx.TransportError):
    """Whoever answered does not hold the Effector's key, or did not accept ours."""


class Signer(httpx.Auth):
    """The calling end. It raises `Unsigned` rather than return a forged answer."""

    requires_request_body = requires_response_body = True

    def __init__(self, key: str) -> None:
        self._key = key

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        now, nonce = str(_now_ms()), secrets.token_urlsafe(16)
        call = (request.method, request.url.raw_path.decode(), nonce)
        signature = _signature(self._key, request.content, "jr2-effector-request", now, *call)
        request.headers.update({_TIME: now, _NONCE: nonce, _SIGNATURE: signature})
        answer = yield request
        expected = _signature(self._key, answer.content, "jr2-effector-response", str(answer.status_code), *call)
        if not _same(answer.headers.get(_SIGNATURE, ""), expected):
            raise Unsigned(f"the answer (HTTP {answer.status_code}) was not signed with the Effector's key")


class Verifier:
    """The serving end. It takes each signed request once, and none from before it was started."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._born = _now_ms()
        self._seen: dict[str, int] = {}

    def wrap(
        self, handler: Callable[[ProgramRequest], Awaitable[ProgramReply]]
    ) -> Callable[[ProgramRequest], Awaitable[ProgramReply]]:
        async def signed(request: ProgramRequest) -> ProgramReply:
            call = (request.method, request.target, request.headers.get(_NONCE, ""))
            if not self._admits(request, call):
                return ProgramReply(401, b"", {})
            try:
                answer = await handler(request)
            except ErrorReply as refusal:
                answer = refusal.as_reply()
            signature = _signature(self._key, answer.body, "jr2-effector-response", str(answer.status), *call)
            return ProgramReply(answer.status, answer.body, {**answer.headers, _SIGNATURE: signature})

        return signed

    def _admits(self, request: ProgramRequest, call: tuple[str, str, str]) -> bool:
        stamp = request.headers.get(_TIME, "")
        expected = _signature(self._key, request.body, "jr2-effector-request", stamp, *call)
        if not _same(request.headers.get(_SIGNATURE, ""), expected):
            return False
        now, sent, nonce = _now_ms(), int(stamp), call[2]
        while self._seen and self._seen[oldest := next(iter(self._seen))] < now - _SKEW_MS:
            del self._seen[oldest]
        if sent < self._born or abs(now - sent) > _SKEW_MS or nonce in self._seen:
            return False
        self._seen[nonce] = sent
        return True


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _signature(key: str, body: bytes, *fields: str) -> str:
    signed = "\n".join([*fields, hashlib.sha256(body).hexdigest()])
    return _encoded(hmac.digest(key.encode(), signed.encode(), "sha256"))


def _encoded(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
