"""`jr2 console`."""

import webbrowser

import trio

from jr2_trio.client import Client, open_client, segment
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.requests import Health

from .target import ANYWHERE, Target, find_orchestrator, flags_of, full_run_id
from .terminal import say, show


async def console(
    run: str | None = None, /, *, no_browser: bool = False, token: bool = False, target: Target = ANYWHERE
) -> None:
    """Open the Console in a browser, and print its address.

    For an Orchestrator in a cluster, this forwards a local port until you press Ctrl-C.

    Parameters
    ----------
    run
        Open it at this run: its id, or at least the first 4 characters.
    no_browser
        Only print the address.
    token
        Only print the Instance token, to paste into the page.
    """
    async with find_orchestrator(target) as found:
        if token:
            if not found.token:
                raise Jr2Error(f"the token of {found.url} is not known here; ask whoever runs it")
            show(found.token)
            return
        async with open_client(found.url, found.token) as client:
            address = await _address(client, run)
        show(address)
        # The token stays out of the address, which other users can read in the browser's arguments.
        command = " ".join(["jr2 console --token", *flags_of(target)])
        say(f"To start runs and answer Gates, paste in what `{command}` prints.")
        if not no_browser and not await trio.to_thread.run_sync(webbrowser.open, address, abandon_on_cancel=True):
            say("No browser was found; open that address in one.")
        if found.namespace is not None:
            say(f"Forwarding to {found.how}. Press Ctrl-C to stop.")
            await trio.sleep_forever()


async def _address(client: Client, run: str | None) -> str:
    if run is None:
        await client.read(Health, "/healthz")
        return f"{client.url}/"
    status = await client.status(await full_run_id(client, run))
    return f"{client.url}/workflows/{segment(status.workflow)}?run={status.run_id}"
