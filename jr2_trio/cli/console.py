"""`jr2 console`."""

import trio

from jr2_trio.client import Client, segment
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Forbidden, Jr2Error, NotFound
from jr2_trio.wire.requests import Health

from .browser import open_address, open_secret_link
from .target import ANYWHERE, Target, find_orchestrator, full_run_id, open_found
from .terminal import say, show


async def console(
    run: str | None = None, /, *, no_browser: bool = False, token: bool = False, target: Target = ANYWHERE
) -> None:
    """Open the Console in a browser, unlocked by a link that works once.

    For an Orchestrator in a cluster, this forwards a local port until you press Ctrl-C.

    Parameters
    ----------
    run
        Open it at this run: its id, or at least the first 4 characters.
    no_browser
        Only print the link.
    token
        Only print your token, to paste into the page.
    """
    async with find_orchestrator(target) as found:
        if token:
            if not found.token:
                raise Jr2Error(f"the token of {found.url} is not known here; ask whoever runs it")
            show(found.token)
            return
        async with open_found(found) as client:
            address = await _address(client, run)
            link = await _unlocked(client, address) if found.token else address
        if no_browser or not await (open_address if link == address else open_secret_link)(link):
            show(link)
            once = f" It unlocks the page once, within {limits.LINK_SECONDS // 60} minutes." if link != address else ""
            say(f"Open that address in a browser.{once}")
        else:
            show(address)
        if found.namespace is not None:
            say(f"Forwarding to {found.how}. Press Ctrl-C to stop.")
            await trio.sleep_forever()


async def _address(client: Client, run: str | None) -> str:
    if run is None:
        await client.read(Health, "/healthz")
        return f"{client.url}/"
    status = await client.status(await full_run_id(client, run))
    return f"{client.url}/workflows/{segment(status.workflow)}?run={status.run_id}"


async def _unlocked(client: Client, address: str) -> str:
    """The token itself stays out of the address, which the browser's history keeps."""
    try:
        made = await client.request("POST", "/console/links")
    except (Forbidden, NotFound):  # a token that expires makes no link, and an older Orchestrator has none
        say("The page will ask you to log in, or for what `jr2 console --token` prints.")
        return address
    return f"{address}#link={made['code']}"
