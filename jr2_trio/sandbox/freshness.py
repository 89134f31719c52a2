"""A Workspace starts from what its Repo's remote has now, or it does not start."""

import logging
from collections.abc import Awaitable, Callable

import trio

from jr2_harness.protocol.backoff import pauses

from .port import Binding, SandboxError, SandboxSpec

log = logging.getLogger("jr2.sandbox")

_FIRST_PAUSE, _LONGEST_PAUSE, _PATIENCE = 1, 10, 30


async def fetch_again(spec: SandboxSpec, binding: Binding, fetch: Callable[[], Awaitable[str | None]]) -> None:
    """For a cache whose fetch has just failed. `fetch` tries once more, and says why if that fails too.

    A fork's Workspace starts from its original's base, so an old cache will do for it.
    """
    if binding.slot in spec.bases:
        return
    for pause in pauses(_FIRST_PAUSE, _LONGEST_PAUSE, patience=_PATIENCE):
        await trio.sleep(pause)
        if (why := await fetch()) is None:
            return
        log.warning("Repo Slot %s of %s was not fetched: %s", binding.slot, spec.name, why)
    raise SandboxError(
        f"Repo Slot {binding.slot}: cannot fetch {binding.url}, and the cache may be out of date. "
        f"Resume the run once this is mended: {why}"
    )
