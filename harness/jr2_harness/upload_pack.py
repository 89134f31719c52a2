"""The origin of every clone in a Sandbox: asks for the cache to be fetched, then serves git from the cache.

    python -m jr2_harness.upload_pack CUSTODIAN CACHE SERVICE IDENTITY

It holds no credential and needs no environment. If the remote cannot be reached, git still succeeds.

Each stored Worktree names this module in its git config, so the module keeps its name.
"""

import contextlib
import http.client
import json
import os
import socket
import sys
from urllib.parse import urlsplit

_PATIENCE = 90  # The Orchestrator gives up first, and says why.


def _connect(address: str) -> socket.socket:
    if not address.startswith("unix:"):
        url = urlsplit(address)
        return socket.create_connection((url.hostname, url.port or 80), _PATIENCE)
    folder, name = os.path.split(address.removeprefix("unix:"))
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE)
    with contextlib.chdir(folder):  # The whole path may be too long for a socket.
        connection.connect(name)
    return connection


def _ask(custodian: str, identity: str) -> dict[str, str | None]:
    try:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = _connect(custodian)
        with contextlib.closing(connection):
            body = json.dumps({"identity": identity})
            connection.request("POST", "/fetch", body, {"content-type": "application/json"})
            return dict(json.load(connection.getresponse()))
    except (OSError, ValueError, http.client.HTTPException) as error:
        return {"error": f"the Custodian does not answer: {error}"}


def main(custodian: str, cache: str, service: str, identity: str) -> None:
    if service not in ("git-upload-pack", "git-upload-archive"):
        sys.exit("jr2: a Sandbox can only fetch. The Workflow pushes, with a Push.")
    answer = _ask(custodian, identity)
    if "fetched" not in answer:
        why, as_of = answer.get("stale") or answer.get("error"), answer.get("asOf") or "an unknown time"
        print(f"warning: jr2: remote fetch failed ({why}); serving the cache as of {as_of}", file=sys.stderr)
    os.execvp("git", ["git", "-c", "safe.directory=*", service.removeprefix("git-"), cache])


if __name__ == "__main__":
    main(*sys.argv[1:])
