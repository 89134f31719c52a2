"""`jr2 version`: the report to paste into a bug. Whatever it cannot find out is a line, never an error."""

import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import trio

from jr2_trio.client import open_client
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.requests import Health

from .environment import enclosing_instance, load_dotenv
from .target import ANYWHERE, Target, find_orchestrator
from .terminal import result, show, table

Report = dict[str, dict[str, str]]

_PATIENCE_SECONDS = 15
_ADVICE = {
    "behind": "the Orchestrator is older than this jr2; restart `jr2 serve`, or run `jr2 up`",
    "ahead": "the Orchestrator is newer than this jr2; upgrade jr2-trio here before `jr2 up`",
}


async def version(*, local: bool = False, json: bool = False, target: Target = ANYWHERE) -> None:
    """Show the versions here and on the Orchestrator.

    The exit code is 0 whatever it finds.

    Parameters
    ----------
    local
        Do not look for an Orchestrator.
    json
        Print one JSON object instead of the table.
    """
    own = metadata.version("jr2-trio")
    report: Report = {
        "cli": {"version": own, "path": str(Path(__file__).parent.parent)},
        "python": {
            "version": platform.python_version(),
            "path": sys.executable,
            "platform": platform.platform(),
        },
        "instance": _instance(),
    }
    if not local:
        report["orchestrator"] = {"error": f"no answer in {_PATIENCE_SECONDS} s"}
        with trio.move_on_after(_PATIENCE_SECONDS):
            try:
                await _add_deployed(report, target)
            except* Jr2Error as group:
                report["orchestrator"] = {"error": str(group.exceptions[0])}
        verdict = _skew(own, report["orchestrator"].get("version"))
        report["skew"] = {"verdict": verdict, **({"advice": _ADVICE[verdict]} if verdict in _ADVICE else {})}
    result(report) if json else show(table((name, ", ".join(facts.values())) for name, facts in report.items()))


def _instance() -> dict[str, str]:
    root = enclosing_instance()
    if root is None:
        return {"error": "none here"}
    from jr2_trio.assembly.loading import read_config

    try:
        load_dotenv()
        return {"name": read_config(root).name, "root": str(root)}
    except (Jr2Error, OSError) as error:
        return {"root": str(root), "error": str(error)}


async def _add_deployed(report: Report, target: Target) -> None:
    async with find_orchestrator(target) as found, open_client(found.url, None) as client:
        health = await client.read(Health, "/healthz")
    report["orchestrator"] = {"version": health.version, **({"hash": health.hash} if health.hash else {})}
    report["orchestrator"]["at"] = found.how
    if found.namespace is None:
        return
    from jr2_trio.cluster.deployed import deployed_versions

    cluster = await deployed_versions(found.namespace, context=target.context)
    if cluster.orchestrator_label not in (None, health.version):
        report["orchestrator"]["rollout"] = f"incomplete: the Deployment says {cluster.orchestrator_label}"
    report["operator"] = {"version": cluster.operator} if cluster.operator else {"error": "not installed"}
    report.update({f"image {name}": {"ref": ref} for name, ref in cluster.images.items()})


def _skew(own: str, theirs: str | None) -> str:
    if theirs is None:
        return "unknown"
    if theirs == own:
        return "same"
    here, there = ([int(number) for number in re.findall(r"\d+", each)[:3]] for each in (own, theirs))
    return "behind" if there < here else "ahead" if there > here else "unknown"
