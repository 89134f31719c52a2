"""`jr2 check`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jr2_harness.protocol.agent_programs import title_of
from jr2_trio.analysis.proofs.checks import assurances
from jr2_trio.assembly.check import Checked, check_package, unstaged_warnings
from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.loading import workflow_files
from jr2_trio.assembly.package import Package
from jr2_trio.assembly.typecheck import type_errors
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.records import StoredRun
from jr2_trio.runtime.restoring import fit
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.statechart.parties import PARTIES, seat_of
from jr2_trio.statechart.saved import Misfit
from jr2_trio.store.database import STORE_FILE
from jr2_trio.store.offline import live_runs
from jr2_trio.wire.errors import LoadError, StoreError

from .address import live_address
from .readiness import machine_warnings
from .terminal import say
from .wording import short_id

_RUNS_LISTED = 10


def check(*, state: Path | None = None) -> None:
    """Check the Instance, as `jr2 up` does first. It writes no file in the Instance, and needs no Orchestrator.

    It runs mypy, loads each Workflow and Chart file, and lists what they can do. It warns of what this machine
    lacks to run them: a key, bubblewrap, a kernel or a program. Then it says which live runs of the local store would
    not fit this code, if `jr2 resume --upgrade` moved them to it. A refusal exits 1.

    Parameters
    ----------
    state
        The folder that was given to `jr2 serve --state`.
    """
    root = find_instance()
    checked = check_instance(root)
    for warning in machine_warnings(checked, root):
        say(f"warning: {warning}")
    address = live_address(root)
    store = (state or (Path(address.state) if address else root / ".jr2")) / STORE_FILE
    if state or store.exists():
        for line in fit_of_runs(store, checked):
            say(line)
    say(f"ok: {', '.join([*checked.charts, *checked.file_charts]) or 'no Workflows'}")


def check_instance(root: Path) -> Checked:
    """Print what the Instance can do, and its warnings. Raises `LoadError` at the first stage that refuses."""
    if errors := type_errors(root, list(workflow_files(root).values())):
        raise LoadError(*errors)
    # Never closed: the caller goes on to use the Machines, whose code may import more.
    package = Package(root, "check")
    checked = check_package(package)
    for name, chart in checked.charts.items():
        say(name)
        for line in dict.fromkeys(line for member in chart.family() for line in _abilities(member)):
            say(f"  {line}")
        for line in assurances(chart):
            say(f"  {line}")
    for warning in (*checked.warnings, *unstaged_warnings(package)):
        say(f"warning: {warning}")
    return checked


def _abilities(chart: Chart) -> Iterator[str]:
    for invoke in chart.invokes():
        slot = invoke.slot
        if isinstance(slot, OpenBody):
            yield f"Open body {slot.name}: runs a Chart"
        elif invoke.kind is InvokeKind.EFFECT:
            doc = slot.doc()
            aim = [*doc.get("argv", ()), *(doc[key] for key in ("method", "workflow", "target") if key in doc)]
            yield f"Effect {slot.name}: {' '.join([slot.kind, *aim])}"
        elif invoke.kind is InvokeKind.TURN:
            driver = f"{title_of(slot.program.spec)} on " if slot.program else ""
            yield f"Agent {slot.name}: {driver}{slot.model}, workspace {slot.workspace}"
        elif invoke.kind is InvokeKind.FAIL:
            yield f"can fail in {invoke.state.id}"
        if invoke.kind in PARTIES and not isinstance(chart.source, OpenBody):
            who = "its Gate accepts" if invoke.kind is InvokeKind.GATE else f"{invoke.src} picks"
            yield f"in {invoke.state.id}, {who} {', '.join(invoke.accepts or seat_of(chart, invoke).names)}"


def fit_of_runs(store: Path, checked: Checked) -> Iterator[str]:
    try:
        runs = live_runs(store)
    except StoreError as error:
        yield f"warning: no live run was checked, since {error}"
        return
    misfits = defaultdict(list)
    for run in runs:
        if why := _misfit(run, checked):
            misfits[run.row.workflow, why].append(short_id(run.row.id))
    for (workflow, why), ids in misfits.items():
        listed = ", ".join(ids[:_RUNS_LISTED]) + (f" and {len(ids) - _RUNS_LISTED} more" if ids[_RUNS_LISTED:] else "")
        yield f"warning: live runs of {workflow} would not fit this code ({listed}): {why}"
    if runs:
        fitting = len(runs) - sum(map(len, misfits.values()))
        yield f"live runs: {fitting} of {len(runs)} would fit. Each keeps its own code until `jr2 resume --upgrade`."


def _misfit(run: StoredRun, checked: Checked) -> str | None:
    name = run.row.workflow.partition("/")[0]
    if name not in checked.charts:
        return "the Workflow is gone."
    try:
        fit(run, checked.charts[name], time.time())
    except (Misfit, ValueError) as error:
        return str(error)
    return None
