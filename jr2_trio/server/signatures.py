"""Checking a webhook delivery's signature. Each scheme gives back something signed that a redelivery repeats."""

import base64
import hashlib
import hmac
import re

from werkzeug.datastructures import Headers

from jr2_trio.wire.errors import Unauthorized

TOLERANCE_SECONDS = 300


def github(key: bytes, headers: Headers, body: bytes) -> bytes:
    """GitHub signs only the body. Whoever replays one can change `X-GitHub-Delivery`, so that is not relied on."""
    expected = "sha256=" + hmac.new(key, body, hashlib.sha256).hexdigest()
    _require_match(expected, [_header(headers, "X-Hub-Signature-256")])
    return body


def standard(key: bytes, headers: Headers, body: bytes, now: float) -> bytes:
    """There are several signatures while a secret is being changed."""
    id, timestamp = _header(headers, "webhook-id"), _header(headers, "webhook-timestamp")
    digest = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, hashlib.sha256)
    _require_match("v1," + base64.b64encode(digest).decode(), _header(headers, "webhook-signature").split())
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(now - int(timestamp)) > TOLERANCE_SECONDS:
        raise Unauthorized(f"webhook-timestamp must be in seconds, and within {TOLERANCE_SECONDS} of this clock")
    return id.encode()


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name)):
        raise Unauthorized(f"the delivery has no {name} header; give its sender the webhook's secret")
    return value


def _require_match(expected: str, given: list[str]) -> None:
    if not any(hmac.compare_digest(expected.encode(), each.encode()) for each in given):
        raise Unauthorized("the signature does not match; check that its sender has the webhook's secret")
