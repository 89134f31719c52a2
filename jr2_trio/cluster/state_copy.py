"""The cluster's half of `jr2 backup`: the copy is made in the Orchestrator's pod, and comes here as an archive."""

import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from jr2_trio.cluster import names
from jr2_trio.cluster.deployed import instance_secret, orchestrator_pod, within_patience
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.recipes import KIT_PYTHON
from jr2_trio.cluster.kube.api import open_context
from jr2_trio.cluster.kube.channels import Channel, execute

# It is sent as text, so that the pod may run another release than this one.
_IN_THE_POD = """
import gzip, subprocess, sys, tarfile, tempfile
with tempfile.TemporaryDirectory() as scratch:
    copy = scratch + "/state"
    if code := subprocess.call([sys.executable, "-m", "jr2_trio.cli.main", "backup", copy, "--state", sys.argv[1]]):
        sys.exit(code)
    with gzip.open(sys.stdout.buffer, "wb", 1) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
        archive.add(copy, ".")
    sys.stdout.flush()
"""


async def copy_state(namespace: str, context: str | None, into: Path, say: Callable[[str], None]) -> None:
    """`into` is an empty folder."""
    said = bytearray()
    with tempfile.TemporaryFile(dir=into) as archive:

        async def write(channel: Channel, data: bytes) -> None:
            (archive.write if channel is Channel.STDOUT else said.extend)(data)

        async with open_context(context) as kube:
            say(f"context {kube.access.context}, namespace {namespace}")
            with within_patience():
                await instance_secret(kube, namespace)
                pod = await orchestrator_pod(kube, namespace)
            argv = [KIT_PYTHON, "-c", _IN_THE_POD, names.STATE_FOLDER]
            code = await execute(kube, namespace, pod, "orchestrator", argv, write=write)
        lines = said.decode(errors="replace").splitlines()
        if code:
            raise ClusterError("\n  ".join([f"No backup was made: in pod {pod}, it ended with {code}.", *lines[-5:]]))
        for line in lines:
            if line.startswith("warning:"):
                say(line)
        archive.seek(0)
        unpack(archive, into)


def unpack(packed: IO[bytes], into: Path) -> None:
    """By hand, since tarfile has no filter before Python 3.11.4, and the pod runs the Instance's code."""
    try:
        with tarfile.open(fileobj=packed, mode="r:gz") as archive:
            for member in archive:
                path = into / member.name
                if not path.resolve().is_relative_to(into.resolve()):
                    raise ClusterError(f"No backup was made: {member.name} in the pod's copy leads out of it.")
                if member.isdir():
                    path.mkdir(exist_ok=True)
                elif member.issym():
                    path.symlink_to(member.linkname)
                elif member.isfile() and (content := archive.extractfile(member)):
                    with content, path.open("xb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(member.mode & 0o755)
    except (tarfile.TarError, EOFError, zlib.error):
        raise ClusterError("No backup was made: the copy was cut short on its way here. Try again.") from None
