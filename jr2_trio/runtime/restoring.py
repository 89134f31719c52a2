"""Fitting a stored run to code: when it is restored, and when someone resumes or upgrades it."""

from pydantic_core import from_json

from jr2_trio.records import StoredRun
from jr2_trio.statechart import saved
from jr2_trio.statechart.chart import Chart
from jr2_trio.statechart.saved import Misfit
from jr2_trio.statechart.snapshot import Snapshot
from jr2_trio.wire.callers import Identity
from jr2_trio.wire.errors import Conflict, DriftError

from .core.messages import Refitted, ResumeRun
from .core.state import RunState, state_of
from .workflows import Catalog, FixedCatalog, Workflow


def fit(stored: StoredRun, chart: Chart, now: float) -> RunState:
    """The stored run in that chart. Raises `Misfit`, or `ValueError` if a row is corrupt."""
    state = state_of(stored)
    if stored.damage is not None:
        raise ValueError(stored.damage)
    try:
        try:
            return state._replace(
                snapshot=saved.restore(chart, stored.machines, stored.progress.serial, state.moment(now))
            )
        except Misfit:
            for _, context in stored.machines.values():
                from_json(context)  # text that is not JSON is damage, and no fault of the code
            raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a row of it in the store is corrupt ({error!r})") from None
    except Misfit:
        raise
    except (Exception, SystemExit) as error:  # from a Gate that the code has gained
        raise Misfit(f"opening it in this code raised {type(error).__name__}: {error}") from error


def under_own_code(stored: StoredRun, catalog: Catalog, now: float) -> tuple[RunState, Refitted | None]:
    """If fitting it changed what is stored, the message must be saved before anything else happens to the run.

    `DriftError` and `Misfit` drift the run. Any other error leaves it to be tried again.
    """
    if catalog.current() is None:
        raise RuntimeError("there is no Assembly. Publish one.")
    row = stored.row
    code = catalog.held(row.assembly, row.workflow).code
    state = fit(stored, code.chart, now)
    assert state.snapshot is not None
    expects_old_runs = _expects_old_runs(code.chart)
    if row.fingerprint != code.fingerprint and not expects_old_runs:
        raise DriftError(
            f"its Machine's shape has changed, from {row.fingerprint} to {code.fingerprint}. The run would fit: "
            "raise the Machine's version= to carry all such runs over, or resume this one with upgrade."
        )
    is_same = (row.fingerprint, row.assembly) == (code.fingerprint, code.assembly)
    if is_same and not (expects_old_runs and saved.save(state.snapshot) != stored.machines):
        return state, None
    return state, Refitted(code, state.snapshot)


def _expects_old_runs(chart: Chart) -> bool:
    """Whether the author has said, with `version=` or `was=`, that saved runs are to follow changes."""
    if _expects_old_runs not in chart.cache:
        family = chart.family()
        chart.cache[_expects_old_runs] = any(c.version > 1 or any(node.was for node in c.nodes) for c in family)
    return bool(chart.cache[_expects_old_runs])


def resumption(
    state: RunState, stored: StoredRun, catalog: Catalog, now: float, *, upgrade: bool, caller: Identity
) -> ResumeRun:
    """The request to go on from the last saved step. `stored` supplies the Machines if `state` has none."""
    row = state.row
    if row.is_queued:
        raise Conflict(f"run {row.id} is queued, and starts by itself when there is room.")
    if row.status in ("done", "failed", "cancelled"):
        raise Conflict(f"run {row.id} is {row.status}, so there is nothing to resume. Start a new run.")
    if state.is_live and not upgrade:
        raise Conflict(f"run {row.id} is active already. To move it to the current code, resume it with upgrade.")
    if state.snapshot is not None:
        stored = StoredRun(row, state.progress, dict(saved.save(state.snapshot)), memos=stored.memos)
    try:
        code = (current_workflow(catalog, row.workflow) if upgrade else catalog.held(row.assembly, row.workflow)).code
        snapshot = fit(stored, code.chart, now).snapshot if stored.machines else None
    except (DriftError, Misfit, ValueError, ImportError) as error:
        is_current = upgrade or isinstance(catalog, FixedCatalog)
        hint = "" if is_current else " To try the current code, resume it with upgrade."
        raise Conflict(f"run {row.id} cannot go on, and was not changed: {error}{hint}") from None
    if snapshot is None and row.pending is None:
        raise Conflict(f"run {row.id} never took its first step, so there is nothing to resume. Start a new run.")
    return ResumeRun(stored.progress, code, snapshot, upgrade, changes_of(stored, snapshot), caller=caller)


def current_workflow(catalog: Catalog, name: str) -> Workflow:
    # A run of a named Chart has the Chart's text, so it needs only the wrapper.
    workflow = (catalog.current() or {}).get(name.partition("/")[0])
    if workflow is None:
        raise DriftError(f'the current code has no Workflow "{name}".')
    return workflow


def changes_of(stored: StoredRun, snapshot: Snapshot | None) -> list[str]:
    changes = []
    for path, actor in snapshot.root.walk() if snapshot else ():
        old, name = from_json(stored.machines[path][0]), "/".join(path) or actor.chart.id
        if old["value"] != actor.active.value:
            changes.append(f"{name}: state {old['value']} is now {actor.active.value}")
        if old["version"] != actor.chart.version:
            changes.append(f"{name}: context migrated from version {old['version']} to {actor.chart.version}")
    return changes
