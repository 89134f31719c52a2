"""Taking secrets out of text, in the forms in which programs and servers commonly repeat them.

A secret is found raw; in base64, of either alphabet, wherever it sits in a longer text; and with any mix
of its characters percent-encoded or JSON-escaped. Each find becomes `[secret:<name>]`. This guards against
accidents. Code that holds a secret and means to leak it can always encode it some other way.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_JSON_SHORT = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_WIDEST = 12  # characters that one character can take: %F0%9F%94%91, or a pair of \u escapes
_WRAP = r"(?:\r?\n)?"  # base64 tools break their lines


@dataclass(frozen=True, slots=True)
class _Form:
    pattern: re.Pattern[str]
    mark: str
    longest: int


class Scrubber:
    """`secrets` gives each value by name. A name may come twice, for a value that was built from it."""

    def __init__(self, secrets: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        pairs = secrets.items() if isinstance(secrets, Mapping) else secrets
        self._forms = [form for name, value in pairs if value for form in _forms(name, value)]

    def also(self, name: str, value: str) -> "Scrubber":
        """A scrubber for one more value."""
        more = Scrubber({name: value})
        more._forms += self._forms
        return more

    def text(self, text: str) -> str:
        return self._up_to(text, len(text))[0]

    def json(self, value: Any) -> Any:
        """A JSON value with every string scrubbed, keys too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return {self.text(key): self.json(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.json(each) for each in value]
        return value

    def stream(self, *, keeps_length: bool = False) -> "ScrubStream":
        """With `keeps_length`, a find becomes as many asterisks, so that nothing after it moves."""
        return ScrubStream(self, keeps_length)

    @property
    def reach(self) -> int:
        """The most characters that one secret can span."""
        return max((form.longest for form in self._forms), default=0)

    def _up_to(self, text: str, border: int, keeps_length: bool = False) -> tuple[str, str]:
        """The scrubbed text before `border`, and the raw rest, which takes a secret that lies across."""
        # Finds that overlap become one, so that replacing a secret cannot leave part of another.
        spans: list[tuple[int, int, str]] = []
        finds = [(*match.span(), form.mark) for form in self._forms for match in form.pattern.finditer(text)]
        for start, end, mark in sorted(finds, key=lambda find: (find[0], -find[1])):
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]), spans[-1][2])
            else:
                spans.append((start, end, mark))
        pieces, done = [], 0
        for start, end, mark in spans:
            if end > border:
                border = min(border, start)
                break
            pieces += [text[done:start], "*" * (end - start) if keeps_length else mark]
            done = end
        return "".join(pieces) + text[done:border], text[border:]


class ScrubStream:
    """Scrubs a text that comes in pieces, by holding back as much as a secret could span."""

    def __init__(self, scrubber: Scrubber, keeps_length: bool) -> None:
        self._keeps_length = keeps_length
        self._scrubber = scrubber
        self._reach = scrubber.reach
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        safe, self._held = self._scrubber._up_to(text, max(0, len(text) - self._reach), self._keeps_length)
        return safe

    def close(self) -> str:
        held, self._held = self._held, ""
        return self._scrubber._up_to(held, len(held), self._keeps_length)[0]


def mark_of(name: str) -> str:
    return f"[secret:{name}]"


def unfinished_at(text: str, secret: str) -> int:
    """Where the longest end of `text` that `secret` begins with starts."""
    start = max(0, len(text) - len(secret))
    while (start := text.find(secret[0], start)) >= 0:
        if secret.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _forms(name: str, value: str) -> list[_Form]:
    mark = mark_of(name)
    spelled = _Form(re.compile("".join(map(_spellings, value))), mark, _WIDEST * len(value))
    encoded = [_in_base64(value.encode(errors="surrogateescape"), offset, mark) for offset in range(3)]
    return [spelled, *(form for form in encoded if form is not None)]


def _spellings(character: str) -> str:
    """A pattern for one character: as it is, percent-encoded, or JSON-escaped."""
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="surrogateescape"))
    units = character.encode("utf-16-be", errors="surrogatepass").hex()
    escaped = "".join(rf"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))
    # Each way opens with a plain character, which lets `re` skip ahead to where one could begin.
    ways = [f"%(?i:{percent[1:]})", f"{escaped[:2]}(?i:{escaped[2:]})"]
    if character in _JSON_SHORT:
        ways.append(re.escape("\\" + _JSON_SHORT[character]))
    ways += {" ": [r"\+"], "\n": [r"\r\n"]}.get(character, [])
    return f"(?:{'|'.join([*ways, re.escape(character)])})"


def _in_base64(value: bytes, offset: int, mark: str) -> _Form | None:
    """The value as it reads when `offset` bytes, modulo 3, come before it in what was encoded."""
    whole = base64.b64encode(bytes(offset) + value).decode().rstrip("=")
    # The letters at each end also hold bits of the neighbouring bytes, so they cannot be matched exactly.
    first, last = -(-offset * 4 // 3), (offset + len(value)) * 4 // 3
    letters = [{"+": r"(?:[+-]|%2[Bb])", "/": r"(?:[/_]|\\/|%2[Ff])"}.get(each, each) for each in whole[first:last]]
    if len(letters) < 6:
        return None
    end = r"(?:[A-Za-z0-9+/_-]={0,2})?" if last < len(whole) else ""
    return _Form(re.compile(_WRAP.join(letters) + end), mark, 5 * len(letters) + 3)
