"""Conversations as the Orchestrator knows them: their names, and what a run remembers of those it continues."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jr2_trio.sandbox.port import NotRunning

if TYPE_CHECKING:
    from jr2_trio.sandbox.port import Sandboxes
    from jr2_trio.store.records import LedgerRow

log = logging.getLogger("jr2.agents")

_CONTINUED = "conversation/"


def base_iid(run_id: str, path: Sequence[str], agent: str) -> str:
    return f"{run_id}/{'.'.join(path) or 'root'}/{agent}"


def continued_key(base: str) -> str:
    """The memo `{epoch, iid}`: how many times the conversation was begun anew, and its name if it has begun."""
    return _CONTINUED + base


def notices_key(base: str) -> str:
    """The memo that lists what the conversation's next Turn is to be told."""
    return f"notices/{base}"


def turns_key(sandbox: str) -> str:
    """The key of the duties that end a Sandbox's Turns. Until they are done, a Turn's processes may be running."""
    return f"turns/{sandbox}"


def kept_conversations(ledger: Iterable[LedgerRow], memos: Mapping[str, Any]) -> Iterator[str]:
    yield from (entry.row["iid"] for entry in ledger if entry.row and "iid" in entry.row)
    yield from (memo["iid"] for key, memo in memos.items() if key.startswith(_CONTINUED) and memo["iid"])


async def free_all_but(sandboxes: Sandboxes, live: Sequence[str]) -> None:
    """Let the Instance Harness, if it is running, delete every other idle conversation."""
    try:
        async with sandboxes.open_harness(None, start=False) as harness:
            await harness.http.put("/conversations", json={"live": live}, timeout=30)
    except NotRunning:
        return
    except Exception as error:
        log.warning("the Instance Harness was not told which conversations are live: %r", error)
