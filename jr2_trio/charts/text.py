"""A Chart as raw JSON: reading it, the checks that need no grammar, its canonical form and its hash."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from jr2_trio.wire.limits import CHART_BYTES, CHART_VALUES, JSON_DEPTH, MIB

Where = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

_SOURCE_BYTES = 4 * CHART_BYTES  # room for indentation
_RESERVED_KEYS = ("__proto__", "prototype", "constructor")
_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN = re.compile(r"[A-Za-z0-9_$*./-]{1,64}")
_NAMES_LISTED = 40


@dataclass(frozen=True, slots=True)
class ReportLine:
    """One line of a report."""

    where: Where
    message: str

    def __str__(self) -> str:
        return f"{dotted(self.where)}: {self.message}"


def dotted(where: Where) -> str:
    return ".".join(str(key) if _PLAIN.fullmatch(str(key)) else shown(key) for key in where) or "(chart)"


def shown(value: object) -> str:
    """An untrusted value as a report quotes it: short, on one line, with nothing a terminal would obey."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value[:61] if isinstance(value, str) else value, ensure_ascii=False)
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return text if len(text) <= 62 else f"{text[:60]}..."


def choices(names: Iterable[str]) -> str:
    listed = [name if _PLAIN.fullmatch(name) else shown(name) for name in islice(names, _NAMES_LISTED + 1)]
    more = ", ..." if len(listed) > _NAMES_LISTED else ""
    return (", ".join(listed[:_NAMES_LISTED]) or "(none)") + more


def parse(source: bytes) -> Any:
    """The JSON in a file or a request. Raises `ValueError` with a line for a report."""
    if len(source) > _SOURCE_BYTES:
        raise ValueError(f"(chart): is over {_SOURCE_BYTES // MIB} MiB")
    try:
        return json.loads(source, object_pairs_hook=_object)
    except UnicodeDecodeError as error:
        raise ValueError(f"(chart): is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"(chart): nests deeper than {JSON_DEPTH} levels") from None
    except ValueError as error:
        raise ValueError(f"(chart): is not JSON: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:  # the second would silently replace the first
            raise ValueError(f"the key {shown(key)} appears twice in one object")
        found[key] = value
    return found


def raw_faults(text: object) -> Iterator[ReportLine]:
    """What must be ruled out before anything walks the text by recursion, or stores it."""
    pending: list[tuple[Where, object]] = [((), text)]
    count = 1
    for where, value in pending:
        if isinstance(value, dict | list):
            if (count := count + len(value)) > CHART_VALUES:
                yield ReportLine((), f"holds more than {CHART_VALUES:,} JSON values")
                return
            if len(where) >= JSON_DEPTH:
                yield ReportLine(where, f"nests deeper than {JSON_DEPTH} levels")
                return
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                if key in _RESERVED_KEYS or (isinstance(key, str) and _SURROGATE.search(key)):
                    yield ReportLine((*where, key), f"{shown(key)} may not be a key")
                pending.append(((*where, key), child))
        elif isinstance(value, str):
            if _SURROGATE.search(value):
                yield ReportLine(where, "holds half of a surrogate pair, which is not a character")
        elif value is not None and not is_number(value) and not isinstance(value, bool):
            yield ReportLine(where, "is not a finite number, or any other JSON value")


def is_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    try:
        return math.isfinite(value)
    except OverflowError:
        return False


def compact(value: object) -> str:
    """JSON with no spaces. Keys keep their order, which decides the order of a parallel state's regions."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def canonical(value: object) -> str:
    """JSON with keys in UTF-16 order and numbers as JavaScript prints them, so any client can hash it."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        return "{" + ",".join(f"{canonical(key)}:{canonical(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(float(value))
    return json.dumps(value, ensure_ascii=False)


def chart_hash(text: object) -> str:
    return hashlib.sha256(canonical(text).encode()).hexdigest()[:12]


def _number(value: float) -> str:
    if value == 0:
        return "0"
    shortest = Decimal(repr(value)).normalize()
    return f"{shortest:f}" if 1e-6 <= abs(value) < 1e21 else f"{shortest:e}"
