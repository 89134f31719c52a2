"""Fitting stored runs to code: at boot, and when someone resumes or upgrades one."""

import logging
from dataclasses import dataclass, field, replace

from pydantic_core import from_json

from jr2_trio.statechart import saved
from jr2_trio.statechart.chart import Chart
from jr2_trio.statechart.saved import Misfit
from jr2_trio.statechart.signals import Moment
from jr2_trio.statechart.snapshot import Snapshot
from jr2_trio.store.records import StoredRun
from jr2_trio.wire.errors import Conflict, DriftError
from jr2_trio.wire.runs import ResumeReport

from . import memos
from .batch import Batch, storable
from .home import Home
from .run import Run
from .workflows import Workflow

log = logging.getLogger("jr2.runs")

_MOST_LISTED = 20


@dataclass
class Restored:
    """What a boot did with the runs that were active in the store."""

    live: int = 0
    drifted: dict[str, str] = field(default_factory=dict)
    stalled: dict[str, str] = field(default_factory=dict)


def fit(stored: StoredRun, workflow: Workflow, now: float) -> Snapshot:
    """The stored run in that Workflow's chart. Raises `Misfit`, or `ValueError` if a row is corrupt."""
    if stored.damage is not None:
        raise ValueError(stored.damage)
    moment = Moment(stored.row.id, stored.row.instance_id, now, memos.usage_in(stored.memos))
    try:
        try:
            return saved.restore(workflow.chart, stored.machines, stored.progress.serial, moment)
        except Misfit:
            for _, context in stored.machines.values():
                from_json(context)  # text that is not JSON is damage, and no fault of the code
            raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a row of it in the store is corrupt ({error!r})") from None


def restore(home: Home, unfinished: list[StoredRun], *, raise_on_drift: bool = False) -> Restored:
    """Host these runs. With `raise_on_drift`, one misfit leaves them all untouched."""
    restored = Restored()
    plans: list[tuple[StoredRun, Workflow | None, Snapshot | None]] = []
    for stored in unfinished:
        run_id = stored.row.id
        if stored.row.status != "active":
            plans.append((stored, None, None))
            continue
        try:
            plans.append((stored, *_under_own_code(home, stored)))
            restored.live += 1
        except (DriftError, Misfit) as error:
            restored.drifted[run_id] = storable(f"{stored.row.workflow}: {error}")
            plans.append((stored, None, None))
        except Exception as error:
            restored.stalled[run_id] = storable(f"it is not running: {error}")
    if restored.drifted and raise_on_drift:
        raise DriftError(_drift_message(restored.drifted))
    home.stalled = restored.stalled
    for stored, workflow, snapshot in plans:
        run = home.host(stored, workflow, snapshot)
        if (reason := restored.drifted.get(stored.row.id)) is not None:
            run.report(lambda batch, reason=reason: batch.end("drifted", None, problem=reason))  # type: ignore[misc]
        elif workflow is not None and snapshot is not None and _differs(stored, workflow, snapshot):
            run.tasks.dormant = True
            run.report(lambda batch, w=workflow, s=snapshot: batch.replant(w, s))  # type: ignore[misc]
    for run_id, reason in list((restored.drifted | restored.stalled).items())[:_MOST_LISTED]:
        log.warning("run %s was not restored: %s", run_id, reason)
    return restored


def _under_own_code(home: Home, stored: StoredRun) -> tuple[Workflow, Snapshot]:
    if home.catalog.current() is None:
        raise RuntimeError("there is no Assembly. Publish one.")
    row = stored.row
    workflow = home.catalog.held(row.assembly, row.workflow)
    snapshot = fit(stored, workflow, home.clock.now())
    if row.fingerprint != workflow.fingerprint and not _expects_old_runs(workflow.chart):
        raise DriftError(
            f"its Machine's shape has changed, from {row.fingerprint} to {workflow.fingerprint}. The run would fit: "
            "raise the Machine's version= to carry all such runs over, or resume this one with upgrade."
        )
    return workflow, snapshot


def _expects_old_runs(chart: Chart) -> bool:
    """Whether the author has said, with `version=` or `was=`, that saved runs are to follow changes."""
    if _expects_old_runs not in chart.cache:
        family = chart.family()
        chart.cache[_expects_old_runs] = any(c.version > 1 or any(node.was for node in c.nodes) for c in family)
    return bool(chart.cache[_expects_old_runs])


def _differs(stored: StoredRun, workflow: Workflow, snapshot: Snapshot) -> bool:
    """Whether fitting it changed what is stored, which must then be saved before anything else is."""
    if stored.row.fingerprint != workflow.fingerprint or stored.row.assembly != workflow.assembly:
        return True
    return _expects_old_runs(workflow.chart) and saved.save(snapshot) != stored.machines


def _drift_message(drifted: dict[str, str]) -> str:
    lines = [f"  {run_id}  {reason}" for run_id, reason in list(drifted.items())[:_MOST_LISTED]]
    if len(drifted) > _MOST_LISTED:
        lines.append(f"  and {len(drifted) - _MOST_LISTED} more")
    return "\n".join(
        [
            "these stored runs no longer fit their Machines, so nothing was opened or changed:",
            *lines,
            'Mend the Machines, or pass on_drift="hold" to set these runs aside as drifted.',
        ]
    )


def resume(batch: Batch, stored: StoredRun, *, upgrade: bool, dry_run: bool) -> ResumeReport:
    """Go on from the last saved step. `stored` supplies the Machines of a run that has none in memory."""
    run, row = batch.run, batch.row
    if row.status in ("done", "failed", "cancelled"):
        raise Conflict(f"run {row.id} is {row.status}, so there is nothing to resume. Start a new run.")
    if batch.root is not None and not upgrade:
        raise Conflict(f"run {row.id} is active already. To move it to the current code, resume it with upgrade.")
    if batch.touched or batch.ledger or batch.row is not run.row:
        raise Busy
    if batch.snapshot is not None:
        stored = StoredRun(row, run.progress, dict(saved.save(batch.snapshot)), memos=run.memos)
    try:
        workflow = _workflow_for(run, upgrade)
        snapshot = fit(stored, workflow, batch.moment.now) if stored.machines else None
    except (DriftError, Misfit, ValueError, ImportError) as error:
        hint = "" if upgrade else " To try the current code, resume it with upgrade."
        raise Conflict(f"run {row.id} cannot go on, and was not changed: {error}{hint}") from None
    if snapshot is None and row.pending is None:
        raise Conflict(f"run {row.id} never took its first step, so there is nothing to resume. Start a new run.")
    if run.tasks.is_calling and not dry_run:
        raise Busy
    trial = Batch(run) if dry_run else batch
    trial.note("jr2.resume", {"assembly": workflow.assembly} if upgrade else None)
    trial.replant(workflow, snapshot)
    if dry_run and trial.fault is not None:
        raise Conflict(f"run {row.id} would end in error again: {trial.fault}")
    return ResumeReport(
        run_id=row.id,
        dry_run=dry_run,
        was=row.status,
        status=trial.row.status,
        value=trial.snapshot and trial.snapshot.root.active.value,
        assembly=workflow.assembly,
        changes=_changes(stored, snapshot),
    )


class Busy(Conflict):
    """The run must finish something first; the resume is asked again after its next save."""

    def __init__(self) -> None:
        super().__init__("an @effect of the run is being called, and moving the run would cut it. Ask again later.")


def _workflow_for(run: Run, upgrade: bool) -> Workflow:
    row, catalog = run.row, run.home.catalog
    if not upgrade:
        return catalog.held(row.assembly, row.workflow)
    # A run of a named Chart has the Chart's text, so it needs only the wrapper.
    workflow = (catalog.current() or {}).get(row.workflow.partition("/")[0])
    if workflow is None:
        raise DriftError(f'the current code has no Workflow "{row.workflow}".')
    return workflow if workflow.name == row.workflow else replace(workflow, name=row.workflow)


def _changes(stored: StoredRun, snapshot: Snapshot | None) -> list[str]:
    changes = []
    for path, actor in snapshot.root.walk() if snapshot else ():
        old, name = from_json(stored.machines[path][0]), "/".join(path) or actor.chart.id
        if old["value"] != actor.active.value:
            changes.append(f"{name}: state {old['value']} is now {actor.active.value}")
        if old["version"] != actor.chart.version:
            changes.append(f"{name}: context migrated from version {old['version']} to {actor.chart.version}")
    return changes
