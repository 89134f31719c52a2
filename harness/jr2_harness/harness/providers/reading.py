"""What the readers of all wires share: from bytes to events, and from an event's fields to values. No I/O.

Servers speak the wires loosely, so nothing is assumed of a field's shape. What can be read is read. What a reply cannot
do without, and cannot be read, is a `ProviderFailure` that names the field. No input raises anything else.
"""

import html
import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

from jr2_harness.protocol.turns import RequestUsage

from .failures import ProviderFailure, Trouble, error_in, failure_of
from .messages import PartialReply

Json = dict[str, Any]

LONGEST_REPLY = 256 * 2**20
_NOT_DATA = (b":", b"id:", b"retry:")
_MOST_TOKENS = 10**10
_KEPT_START = 16 * 2**10
_TITLE = re.compile(r"<title>([^<]+)", re.IGNORECASE)


class ReplyReader(ABC):
    """Fills in a `PartialReply` from the body of an answer: server-sent events, lines of JSON, or one JSON document."""

    def __init__(self, draft: PartialReply) -> None:
        self.draft = draft
        self.done = False
        """The last event has come, so the rest of the body need not be waited for."""
        self._line = bytearray()
        self._pending: list[bytes] = []
        self._event_name = ""
        self._size = 0
        self._start = b""
        self._stray = b""
        """The first line that was no event, such as a proxy's keep-alive."""
        self._broken: ProviderFailure | None = None
        """Set by an event that is not JSON. What it held is lost, so nothing after it is read."""

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > LONGEST_REPLY:
            raise ProviderFailure(Trouble.REJECTED, f"the reply is over {LONGEST_REPLY >> 20} MiB")
        self._start += chunk[: _KEPT_START - len(self._start)]
        self._line += chunk
        if b"\n" in chunk or b"\r" in chunk:
            lines = bytes(self._line).splitlines(keepends=True)
            # A last CR may be half of a CRLF, which must not read as a line and then a blank one.
            self._line = bytearray(b"" if lines[-1].endswith(b"\n") else lines.pop())
            for line in lines:
                self._take_line(line)

    def finish(self) -> None:
        """The body has ended, or broken off. Completes the draft, or raises if the reply is not whole."""
        for line in bytes(self._line).splitlines():
            self._take_line(line)
        self._take_pending()
        self._conclude()
        if self.draft.stop is None:  # a call that was cut could pass for a whole one
            self._refuse_a_page()
            stray = f", after {_excerpt(self._stray)}" if self._stray else ""
            raise self._broken or ProviderFailure(Trouble.PASSING, f"the stream ended before the reply did{stray}")

    @abstractmethod
    def _take(self, event: Json) -> None: ...

    @abstractmethod
    def _conclude(self) -> None:
        """Sets the draft's `stop` if the reply is whole."""

    def _refuse_a_page(self) -> None:
        """The content type cannot tell, since some servers send their streams as `text/html`."""
        start = self._start.decode("utf-8-sig", "replace").lstrip()
        if start.startswith("<"):
            self.draft.begun = False  # no model was asked, so nothing is billed
            shown = html.unescape(title[1]) if (title := _TITLE.search(start)) else start
            raise ProviderFailure(Trouble.WEB_PAGE, f"the answer is a web page: {_excerpt(shown.encode())}")

    def _take_line(self, line: bytes) -> None:
        line = line.removeprefix(BOM_UTF8).strip()
        if self.done or self._broken or line.startswith(_NOT_DATA):
            return
        if not line:
            self._take_pending()
            self._event_name = ""
        elif line.startswith(b"event:"):
            self._event_name = line[6:].strip().decode(errors="replace")
        elif (data := line.removeprefix(b"data:").lstrip()) == b"[DONE]":
            self._take_pending()
            self.done = not self._broken
        elif self._pending:
            self._pending.append(data)
        elif data.startswith((b"{", b"[")):
            self._pending.append(data)
            self._take_pending(may_go_on=True)  # some servers put no blank line between events
        elif data and self._event_name == "error":
            raise failure_of(200, data.decode(errors="replace"))
        else:
            self._stray = self._stray or data

    def _take_pending(self, *, may_go_on: bool = False) -> None:
        if not self._pending:
            return
        data = b"\n".join(self._pending)
        try:
            value = json.loads(data.decode(errors="replace"), strict=False, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            if not may_go_on:
                self._broken = ProviderFailure(Trouble.PASSING, f"the stream broke at {_excerpt(data)}")
            return
        self._pending.clear()
        for event in value if isinstance(value, list) else [value]:
            if isinstance(event, dict) and not self.done:
                self._take({"type": self._event_name} | event)

    def _fail(self, event: Json) -> None:
        """Raises the error that `event` holds, unless it is only the server's refusal of a call."""
        if not take_refused_call(event, self.draft):
            raise failure_of(200, event)
        self.done = True


def _excerpt(data: bytes) -> str:
    return repr(" ".join(data[:200].decode(errors="replace").split()))


def take_refused_call(body: object, draft: PartialReply) -> bool:
    """Groq checks a call itself, and gives an error in place of a bad one. That is the model's to hear of."""
    error = error_in(body)
    if error.get("code") != "tool_use_failed":
        return False
    call: Json = {}
    with suppress(ValueError, TypeError, RecursionError):
        call = mapping(json.loads(error.get("failed_generation", "")))
    draft.add_call("", word(call.get("name")), arguments_of(call.get("arguments")), str(failure_of(200, body)))
    draft.stop = "end"
    return True


def unreadable(field: str, value: object) -> ProviderFailure:
    return ProviderFailure(Trouble.REJECTED, f"the reply cannot be read: its {field} is {json.dumps(value)[:120]}")


def mapping(value: object) -> Json:
    """For a field that a reply can do without."""
    return value if isinstance(value, dict) else {}


def word(value: object) -> str:
    """A name, an id or a kind; empty if there is none."""
    return value if isinstance(value, str) else str(value) if type(value) is int else ""


def objects(value: object, field: str) -> list[Json]:
    """A list of objects, which may be given as one object, or as nothing."""
    items: list[Any] = [item for item in (value if isinstance(value, list) else [value]) if item]
    if not all(isinstance(item, dict) for item in items):
        raise unreadable(field, value)
    return items


def text_of(value: object, field: str, *, depth: int = 4) -> str:
    """Text, which may be given in parts, or wrapped in an object."""
    if isinstance(value, str):
        return value
    if depth and isinstance(value, list):
        return "".join(text_of(part, field, depth=depth - 1) for part in value)
    if depth and isinstance(value, dict):
        for key in ("text", "thinking", "content", "value", "summary"):
            if key in value:
                return text_of(value[key], field, depth=depth - 1)
        if not value or "type" in value:  # a part of another kind, such as a citation
            return ""
    if value is None:
        return ""
    if type(value) in (int, float):  # a token that the server took for a number
        return str(value)
    raise unreadable(field, value)


def any_text(value: object) -> str:
    """For text that a reply can do without, such as its reasoning."""
    try:
        return text_of(value, "")
    except ProviderFailure:
        return ""


def arguments_of(value: object) -> str:
    """A call's arguments as JSON text, though they may have come parsed."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def count(fields: Json, *names: str) -> int:
    """The first of these counts that is given."""
    for name in names:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if 0 < (number := int(fields[name])) < _MOST_TOKENS:
                return number
    return 0


def openai_usage(value: object) -> RequestUsage | None:
    """OpenAI counts cached tokens as part of the input. Gemini counts thinking only in the total."""
    usage = mapping(value)
    details = usage | mapping(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    read, written = count(usage, "prompt_tokens", "input_tokens"), count(usage, "completion_tokens", "output_tokens")
    total = count(usage, "total_tokens")
    read = read or max(0, total - written)
    cache_read = count(details, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    cache_write = count(details, "cache_write_tokens", "cache_creation_input_tokens")
    if not (read or written):
        return None
    return RequestUsage(
        input=max(0, read - cache_read - cache_write),
        output=max(written, total - max(read, cache_read + cache_write)),
        cache_read=cache_read,
        cache_write=cache_write,
    )
