"""Publishing an Assembly to an Orchestrator, for `jr2 up`."""

from jr2_trio.assembly.archive import pack
from jr2_trio.assembly.library import kit_version
from jr2_trio.assembly.tree import FileTree
from jr2_trio.client import open_client
from jr2_trio.wire.assembly import HASH_HEADER, KIT_VERSION_HEADER, Published
from jr2_trio.wire.errors import Forbidden, Jr2Error, Unauthorized
from jr2_trio.wire.limits import IMPORT_SECONDS

from .terminal import say

_RESTORE_SECONDS = 180


async def publish(url: str, token: str | None, tree: FileTree) -> Published:
    """Send the tree, and say what came of it. Raises a `Jr2Error` if it is not taken."""
    headers = {KIT_VERSION_HEADER: kit_version(), HASH_HEADER: tree.hash, "content-type": "application/x-tar"}
    async with open_client(url, token) as client:
        try:
            answer = await client.request(
                "PUT",
                "/assembly",
                content=pack(tree),
                headers=headers,
                timeout=IMPORT_SECONDS + _RESTORE_SECONDS,
            )
        except (Unauthorized, Forbidden):
            raise Jr2Error(f"{client.url} takes code only with its publish token; set JR2_PUBLISH_TOKEN") from None
    published = Published.model_validate(answer)
    report(published)
    return published


def report(published: Published) -> None:
    verb = "is already current" if published.unchanged else "is current"
    say(f"assembly {published.hash} {verb}: {', '.join(published.workflows) or 'no Workflows'}")
    for held in published.held[1:]:
        say(f"assembly {held.hash} is kept for its runs: {len(held.runs)}")
    for chart in published.charts.unrunnable if published.charts else ():
        say(f"warning: {chart.name} cannot run: {chart.reason}")
