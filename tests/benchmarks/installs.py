"""The peers and the last release, each at pinned versions in an environment of its own under .cache/peers/."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

from tests.needs import ROOT


@dataclass(frozen=True)
class Peer:
    name: str
    module: str | None
    """Its trials, in peers/. The release has none, and runs ours."""
    packages: tuple[str, ...] = ()
    """With none, it runs in our own environment."""
    server: str | None = None
    """A conda-forge package."""
    commit: str | None = None
    """One of this repository, to install."""

    @property
    def folder(self):
        return self.module or self.commit

    @property
    def pins(self):
        return [*self.packages, *filter(None, [self.server])]


RELEASE = Peer("Last release", None, commit="1c81094")
LANGGRAPH = Peer("LangGraph", "langgraph", ("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2"))
DBOS = Peer("DBOS", "dbos", ("dbos==3.9.0",))
TEMPORAL = Peer("Temporal", "temporal", ("temporalio==1.38.0",), "temporalio-cli==1.7.0")
STATECHARTS = (
    Peer("sismic", "sismic", ("sismic==1.6.14",)),
    Peer("transitions", "transitions", ("transitions==0.9.3",)),
    Peer("python-statemachine", "statemachine", ("python-statemachine==3.2.2",)),
)

NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


class NotInstalled(Exception):
    pass


def python_of(peer):
    """Installs the peer, unless that has been done."""
    if not peer.packages and not peer.commit:
        return sys.executable
    home = ROOT / ".cache" / "peers" / peer.folder
    python, stamp, wanted = home / "bin" / "python", home / "pins.json", json.dumps([sys.version, *peer.pins])
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    if peer.server and not shutil.which("micromamba"):
        raise NotInstalled("its server needs micromamba")
    print(f"installing {peer.name}", file=sys.stderr)
    _run(sys.executable, "-m", "venv", "--clear", home)
    wanted_packages = _source_of(peer.commit, home) if peer.commit else peer.packages
    _run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *wanted_packages)
    if peer.server:
        _run("micromamba", "create", "--quiet", "--yes", "--prefix", home / "server", "-c", "conda-forge", peer.server)
    stamp.write_text(wanted)
    return python


def _source_of(commit, home):
    """What to tell pip, to install that commit with the versions that it was tested with."""
    _run("git", "-C", ROOT, "archive", "--output", home / "source.tar", commit)
    shutil.unpack_archive(home / "source.tar", home / "source")
    return "-c", home / "source" / "constraints.txt", home / "source"


def _run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        print((done.stdout + done.stderr)[-2000:], file=sys.stderr)
        raise NotInstalled("its installer failed")
