"""The keys under which the runtime itself remembers things for a run."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from typing import Any

from jr2_trio.statechart.signals import Usage

USAGE = "usage"
HOLD = "hold/"
DISPATCHED = "dispatched/"
RECEIPT = "receipt/"
IN_STATUS = (USAGE, HOLD, DISPATCHED)

_NO_USAGE = Usage()


def last_pick(turn: int) -> str:
    return f"last-pick/{turn}"


def under(memos: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key: value for key, value in memos.items() if value is not None and key.startswith(prefix)}


def usage_in(memos: Mapping[str, Any]) -> Usage:
    return Usage(**memos[USAGE]) if USAGE in memos else _NO_USAGE


def saved_usage(usage: Usage) -> dict[str, Any]:
    return asdict(usage)


def added(one: Usage, other: Usage) -> Usage:
    return Usage(*(a + b for a, b in zip(astuple(one), astuple(other), strict=True)))
