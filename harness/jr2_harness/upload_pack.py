"""The origin of every clone in a Sandbox: asks for the cache to be fetched, then serves git from the cache.

    python -m jr2_harness.upload_pack CUSTODIAN CACHE SERVICE IDENTITY

The service `lfs` is a transfer agent of git-lfs, which serves large files in the same way.

It holds no credential and needs no environment. If the remote cannot be reached, git still succeeds.

Each stored Worktree names this module in its git config, so the module keeps its name.
"""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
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


def _ask(custodian: str, identity: str, file: dict[str, object] | None = None) -> dict[str, str | None]:
    try:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = _connect(custodian)
        with contextlib.closing(connection):
            body = json.dumps({"identity": identity} | ({"file": file} if file else {}))
            connection.request("POST", "/fetch", body, {"content-type": "application/json"})
            return dict(json.load(connection.getresponse()))
    except (OSError, ValueError, http.client.HTTPException) as error:
        return {"error": f"the Custodian does not answer: {error}"}


def _serve_large_files(custodian: str, cache: str, identity: str) -> None:
    """Speak git-lfs's protocol for custom transfers: a line of JSON each way."""
    for message in map(json.loads, sys.stdin):
        if message["event"] == "terminate":
            return
        answer: dict[str, object] = {}
        if message["event"] != "init":
            answer = {"event": "complete", "oid": message["oid"]}
            try:
                if message["event"] != "download":
                    raise OSError("a Sandbox can only fetch. The Workflow pushes, with a Push")
                answer["path"] = _large_file(custodian, cache, identity, message["oid"], message["size"])
            except OSError as error:
                answer["error"] = {"code": 2, "message": f"jr2: {error}"}
        print(json.dumps(answer), flush=True)


def _large_file(custodian: str, cache: str, identity: str, oid: str, size: int) -> str:
    """The path of a copy, which git-lfs will move into its store."""
    stored = f"{cache}/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"
    if not os.path.exists(stored):
        submodule = re.search(r"modules/[^/]+$", cache)
        answer = _ask(custodian, identity, {"cache": submodule[0] if submodule else "", "oid": oid, "size": size})
        if not os.path.exists(stored):
            raise OSError(answer.get("stale") or answer.get("error") or "the LFS server did not give this object")
    git_folder = subprocess.check_output(["git", "rev-parse", "--path-format=absolute", "--git-common-dir"])
    descriptor, copy = tempfile.mkstemp(prefix="lfs-", dir=os.fsdecode(git_folder).strip())
    os.close(descriptor)
    return shutil.copyfile(stored, copy)


def main(custodian: str, cache: str, service: str, identity: str) -> None:
    if service == "lfs":
        _serve_large_files(custodian, cache, identity)
        return
    if service not in ("git-upload-pack", "git-upload-archive"):
        sys.exit("jr2: a Sandbox can only fetch. The Workflow pushes, with a Push.")
    answer = _ask(custodian, identity)
    if "fetched" not in answer:
        why, as_of = answer.get("stale") or answer.get("error"), answer.get("asOf") or "an unknown time"
        print(f"warning: jr2: remote fetch failed ({why}); serving the cache as of {as_of}", file=sys.stderr)
    os.execvp("git", ["git", "-c", "safe.directory=*", service.removeprefix("git-"), cache])


if __name__ == "__main__":
    main(*sys.argv[1:])
