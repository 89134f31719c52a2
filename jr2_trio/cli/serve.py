"""`jr2 serve`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from jr2_trio.assembly.instance import find_instance
from jr2_trio.server.listening import listen_tcp
from jr2_trio.wire.errors import Jr2Error

from .address import live_address
from .terminal import safe, say


async def serve(
    *,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4000,
    state: Path | None = None,
    reload: bool = False,
    no_isolation: bool = False,
    log_format: Annotated[Literal["text", "json"], Parameter(env_var="JR2_LOG_FORMAT")] = "text",
    in_cluster: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    """Run the Instance's Orchestrator on this machine.

    It publishes the folder's code, restores the saved runs, and serves the HTTP API. Other `jr2` commands in the
    folder then find it. Ctrl-C or SIGTERM parks the runs, after up to 20 s for `@effect`s to finish; a second one
    cancels them, and a third kills the process.

    Parameters
    ----------
    host
        The address to listen on. The API is plain HTTP.
    port
        The port to listen on; 0 takes a free one.
    state
        The folder for the store and the Sandboxes. By default, .jr2 in the Instance.
    reload
        Publish again whenever a file is saved. Live runs keep the code that they started with.
    no_isolation
        Run Workspaces without bubblewrap, so that Agents can read and change all that you can.
    log_format
        With json, each line on stderr is a JSON object, which names the run that it is about.
    """
    if log_format == "json":
        from .json_logs import log_as_json

        log_as_json()
    else:
        _log_to_stderr()
    root = None if in_cluster else find_instance()
    state = (state or (root or Path()) / ".jr2").resolve()
    if root and (other := live_address(root)) and Path(other.state) == state:
        raise Jr2Error(f"another `jr2 serve` (pid {other.pid}) already serves this Instance, at {other.url}")
    if no_isolation:
        say("warning: --no-isolation: Agents and their commands can read and change all that you can")
    # The port is taken before the slow imports, so that a client that comes meanwhile waits instead of failing.
    with listen_tcp(host, port) as listener:
        from .service import Service

        await Service(listener, root, state, isolation=not no_isolation).run(reload=reload)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    # Libraries stay at warnings: httpx would log each URL that an Effect calls, with any key in it.
    logging.getLogger("jr2").setLevel(logging.INFO)
