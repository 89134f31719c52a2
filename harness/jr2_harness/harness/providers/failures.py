"""Why a model request failed, sorted by what can be done about it."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

# Only OpenAI has a code for an overflow. The others say it in words, each in its own.
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input|conversation|messages?) (is |are |was )?too (long|large)"
    r"|max(imum)? (model|prompt|input|sequence|allowed input) (length|tokens)|max_(model|seq)_len|request_too_large"
    r"|(input|prompt) (token count|tokens?|length).{0,60}exceed|exceed.{0,40}(token limit|tokens? allowed)"
    r"|reduce the (length|size|number of tokens)|too many (input |prompt |total )?(text bytes|tokens)"
    r"|token limit exceeded|range of input length|tokens \+ .?max_new_tokens",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient[ _](quota|balance|credit|funds)|billing_(error|hard_limit)|credit balance|usage limits"
    r"|spend(ing)? (limit|cap)|credits are depleted|out of credits",
    re.IGNORECASE,
)
_BUSY = re.compile(r"overloaded|rate.?limit|over capacity|high demand|resource_exhausted|throttl", re.IGNORECASE)
_BAD_KEY = re.compile(r"api.key.(not.valid|invalid|expired)|(invalid|incorrect).api.key", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_found|invalid.model|not a valid model|model not exist", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"signature|different conversation|thinking.{0,60}cannot be modified|encrypted.content|required .?reasoning.? item"
    r"|item with id",
    re.IGNORECASE,
)
_LEVEL = re.compile(r"thinking|reasoning|effort", re.IGNORECASE)
_ATTACHMENT = re.compile(
    r"image|multi-?modal|too much media|\bvision\b|pdf|\bdocument\b|(\b|_)file(\b|_)|content(\S*)? must be a string",
    re.IGNORECASE,
)
_STATUS_IN_STREAM = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_RETRY_DELAY = re.compile(r"(?:try again|retry) in (\d+(?:\.\d+)?)s\b", re.IGNORECASE)
_LONGEST_MESSAGE = 600
_LONGEST_READ = 4000


class Trouble(Enum):
    PASSING = auto()  # a lost connection, a cut stream, a server error
    BUSY = auto()  # a rate limit or an overload
    NO_CREDIT = auto()
    OVERFLOW = auto()
    SIGNATURE = auto()  # perhaps the provider no longer takes reasoning that it signed
    LEVEL = auto()  # perhaps the thinking level is one that the model lacks
    KEY = auto()
    NO_MODEL = auto()
    WEB_PAGE = auto()  # whatever answered is no model's API
    REJECTED = auto()


class ProviderFailure(Exception):
    """`words` is all that the provider said, its codes too, where the message is only what a person should read."""

    def __init__(self, trouble: Trouble, message: str, retry_after: float | None = None, words: str = "") -> None:
        super().__init__(message)
        self.trouble = trouble
        self.retry_after = retry_after
        self.words = words

    @property
    def blames_attachments(self) -> bool:
        """Perhaps an image or a PDF is broken, or the model takes none. llama.cpp says so with 500, and OpenRouter
        with 404.
        """
        possible = self.trouble in (Trouble.REJECTED, Trouble.PASSING, Trouble.NO_MODEL, Trouble.LEVEL)
        return possible and bool(_ATTACHMENT.search(self.words))


def error_in(body: object) -> dict[str, Any]:
    """An error's fields. Gemini wraps them in a list, and others give them bare, or give only text."""
    body = body[0] if isinstance(body, list) and body else body
    fields = body if isinstance(body, dict) else {"message": body}
    error = fields.get("error")
    return error if isinstance(error, dict) else {"message": error} | fields if error else fields


def failure_of(status: int, body: object, headers: Mapping[str, str] | None = None) -> ProviderFailure:
    """Reads an error in any provider's form. Status 200 stands for one that came inside a stream."""
    error = error_in(body)
    codes = [str(error[key]) for key in ("code", "status_code", "status", "type") if error.get(key)]
    said = " ".join(_reason(error)[:_LONGEST_READ].split()) or "no reason given"
    shown = said[:_LONGEST_MESSAGE]
    if "jr2_custodian" in codes:  # These words are ours, and the whole advice.
        return ProviderFailure(
            Trouble.PASSING if status == 502 and "ca_bundle" not in said else Trouble.REJECTED, shown
        )
    message = shown if status == 200 else f"HTTP {status}: {shown}"
    if status == 200:
        status = next(filter(None, map(_status_of, codes)), 500)
    words = " ".join([*codes, said])
    return ProviderFailure(_trouble(status, words), message, _retry_after(headers or {}, said), words)


def _reason(error: dict[str, Any]) -> str:
    metadata = error.get("metadata")
    if raw := isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter passes on what it was told
        with suppress(TypeError, ValueError, RecursionError):
            raw = json.loads(raw)
        error = error_in(raw)
    reason = next(filter(None, map(error.get, ("message", "detail", "msg", "Message"))), None)
    if reason is None:
        reason = {key: value for key, value in error.items() if value} or ""
    return reason if isinstance(reason, str) else json.dumps(reason, ensure_ascii=False)


def _status_of(code: str) -> int | None:
    return int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else _STATUS_IN_STREAM.get(code)


def _trouble(status: int, text: str) -> Trouble:
    if status == 402 or _OUT_OF_CREDIT.search(text):
        return Trouble.NO_CREDIT
    if status in (429, 498, 529):
        return Trouble.BUSY
    if status == 413 or _OVERFLOW.search(text):
        return Trouble.OVERFLOW
    if status in (401, 403) or _BAD_KEY.search(text):
        return Trouble.KEY
    if status == 503 or (status >= 500 and _BUSY.search(text)):
        return Trouble.BUSY
    if _NO_MODEL.search(text):
        return Trouble.NO_MODEL
    if status in (408, 409) or status >= 500:
        return Trouble.PASSING
    if _SIGNATURE.search(text):
        return Trouble.SIGNATURE
    if status == 404:
        return Trouble.NO_MODEL
    return Trouble.LEVEL if _LEVEL.search(text) else Trouble.REJECTED


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(delay[1]) if (delay := _RETRY_DELAY.search(said)) else None
