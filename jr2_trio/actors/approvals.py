"""Letting an approval follow the commits that the Machine's own Effects make."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .host import Host


@asynccontextmanager
async def making_own_commits(host: Host, sandbox: str) -> AsyncIterator[None]:
    """If the branch is at the approved commit when the block begins, the approval moves to where the block leaves it.

    The starting point is in the row, since after a restart the work may be under way.
    """
    work = host.services.work
    if not host.row.get("sent") and "from" not in host.row and work.approved(host.run_id, sandbox) is not None:
        before = await work.capture(sandbox)
        await host.record({**host.row, "from": before.tips() if before else {}})
    yield
    if "from" in host.row:
        await work.capture(sandbox, moved_from=host.row["from"])
