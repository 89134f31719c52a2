"""Conversations as the Orchestrator knows them: their names, and freeing those that are over."""

import logging
from collections.abc import Sequence

from jr2_trio.sandbox.port import NotRunning, Sandboxes

log = logging.getLogger("jr2.agents")


def base_iid(run_id: str, path: Sequence[str], agent: str) -> str:
    return f"{run_id}/{'.'.join(path) or 'root'}/{agent}"


def turns_key(sandbox: str) -> str:
    """The key of the duties that end a Sandbox's Turns. Until they are done, a Turn's processes may be running."""
    return f"turns/{sandbox}"


async def free_all_but(sandboxes: Sandboxes, live: Sequence[str]) -> None:
    """Let the Instance Harness, if it is running, delete every other idle conversation."""
    try:
        async with sandboxes.open_harness(None, start=False) as harness:
            await harness.http.put("/conversations", json={"live": live}, timeout=30)
    except NotRunning:
        return
    except Exception as error:
        log.warning("the Instance Harness was not told which conversations are live: %r", error)
