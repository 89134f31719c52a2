"""Why a model request failed, sorted by what can be done about it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

# Only OpenAI has a code for this. The rest are the words of Anthropic, llama.cpp, vLLM, Gemini and Bedrock.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|input is too long|maximum model length"
    r"|input token count.*exceeds|request_too_large",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance|usage limits", re.IGNORECASE)
_LEVEL = re.compile(r"thinking|reasoning|effort", re.IGNORECASE)
_IMAGE = re.compile(r"image|multi-?modal|too much media", re.IGNORECASE)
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
_LONGEST_MESSAGE = 600


class Trouble(Enum):
    PASSING = auto()  # a lost connection, a cut stream, a server error
    BUSY = auto()  # a rate limit or an overload
    NO_CREDIT = auto()
    OVERFLOW = auto()
    LEVEL = auto()  # perhaps the thinking level is one that the model lacks
    IMAGE = auto()  # perhaps an image is broken or too large, or the model takes none
    KEY = auto()
    NO_MODEL = auto()
    REJECTED = auto()


class ProviderFailure(Exception):
    def __init__(self, trouble: Trouble, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.trouble = trouble
        self.retry_after = retry_after


def failure_of(status: int, body: object, headers: Mapping[str, str] | None = None) -> ProviderFailure:
    """Reads an error in either provider's form. Status 200 stands for one that came inside a stream."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    codes = [str(fields[key]) for key in ("code", "type") if fields.get(key)]
    said = " ".join(str(fields.get("message") or error or "no reason given").split())[:_LONGEST_MESSAGE]
    if status == 401 and "jr2_custodian" in codes:  # No provider was asked, and these words are the whole advice.
        return ProviderFailure(Trouble.REJECTED, said)
    message = said if status == 200 else f"HTTP {status}: {said}"
    if status == 200:
        status = next((_STATUS_IN_STREAM[code] for code in codes if code in _STATUS_IN_STREAM), 500)
    return ProviderFailure(_trouble(status, " ".join([*codes, said])), message, _retry_after(headers or {}))


def _trouble(status: int, text: str) -> Trouble:
    if status == 402 or _OUT_OF_CREDIT.search(text):
        return Trouble.NO_CREDIT
    if status in (429, 529):
        return Trouble.BUSY
    if status == 413 or _OVERFLOW.search(text):
        return Trouble.OVERFLOW
    if status in (401, 403):
        return Trouble.KEY
    if _IMAGE.search(text):  # before the status: llama.cpp says it with 500, and OpenRouter with 404
        return Trouble.IMAGE
    if status == 404:
        return Trouble.NO_MODEL
    if status in (408, 409) or status >= 500:
        return Trouble.PASSING
    return Trouble.LEVEL if _LEVEL.search(text) else Trouble.REJECTED


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
