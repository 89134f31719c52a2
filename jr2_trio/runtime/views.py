"""A run as the API shows it, from its saved state: in memory if it is hosted, else as it was read."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json

from jr2_trio.charts.text import chart_hash
from jr2_trio.records import StoredRun
from jr2_trio.statechart.parties import Party
from jr2_trio.statechart.signals import Path
from jr2_trio.statechart.snapshot import Actor
from jr2_trio.wire.base import Json, instant
from jr2_trio.wire.callers import INSTANCE, Identity
from jr2_trio.wire.forks import ForkLink
from jr2_trio.wire.runs import GateEvent, GateView, RunChild, RunHeld, RunStatus

from .core import steering
from .core.attribution import refusal_of
from .core.gates import meta_of
from .core.openings import number_of, workspace_around
from .core.state import RunState, state_of


def live_status(state: RunState, *, with_context: bool = True) -> RunStatus:
    if state.snapshot is None:
        return _status(state, None, None, [], ())
    root = state.snapshot.root
    bindings = (actor.binding for _, actor in root.walk() if actor.binding) if root.children else ()
    context = from_json(root.context) if with_context else None
    return _status(state, root.active.value, context, _children(root), bindings)


def observation(state: RunState) -> Json:
    return live_status(state, with_context=False).observed().model_dump(mode="json")


def stored_status(stored: StoredRun, stalled: str | None = None) -> RunStatus:
    """`stalled` says why a run that is active is not running."""
    state = state_of(stored)
    try:
        places = {path: from_json(place) for path, (place, _) in stored.machines.items()}
        context = from_json(stored.machines[()][1]) if places else None
        bindings = [place["binding"] for place in places.values() if "binding" in place]
        value = places[()]["value"] if places else None
        return _status(state, value, context, _stored_children(places), bindings, stalled or stored.damage)
    except (ValueError, LookupError, TypeError, AttributeError):
        bare = RunState(stored.row._replace(output=None, dispatched_by=None), stored.progress)
        return _status(bare, None, None, [], (), stalled or "a row of it in the store is corrupt")


def _children(actor: Actor) -> list[RunChild]:
    return [
        RunChild(id=id, src=child.invoke.src, status="active", value=child.active.value, children=_children(child))
        for id, child in actor.children.items()
        if child.invoke is not None
    ]


def _stored_children(places: Mapping[Path, Any]) -> list[RunChild]:
    below: dict[Path, list[RunChild]] = {}
    for path in sorted(places, key=lambda path: (-len(path), places[path]["serial"])):
        if path:
            place = places[path]
            child = RunChild(
                id=path[-1], src=place["by"][1], status="active", value=place["value"], children=below.get(path, [])
            )
            below.setdefault(path[:-1], []).append(child)
    return below.get((), [])


def _status(
    state: RunState,
    value: Any,
    context: Any,
    children: list[RunChild],
    bindings: Iterable[str],
    reason: str | None = None,
) -> RunStatus:
    row, memory = state.row, state.memory
    hashes = sorted({chart_hash(from_json(text)) for text in bindings})
    is_active = row.status == "active"
    holds = memory.holds.values() if is_active else ()
    waits = (entry.row.get("waiting") for entry in state.intents.values() if entry.row and is_active)
    dispatched = sorted(memory.dispatched.values(), key=lambda each: each.at)
    return RunStatus(
        run_id=row.id,
        workflow=row.workflow,
        instance_id=row.instance_id,
        status=row.status,
        value=value,
        context=context,
        children=[] if row.status == "cancelled" else children,
        waiting=list(filter(None, waits)),
        held=[RunHeld(agent=hold.agent, pick=hold.pick, since=hold.since) for hold in holds],
        started_at=instant(row.started_at),
        ended_at=None if row.ended_at is None else instant(row.ended_at),
        queued=row.is_queued or None,
        output=row.output and from_json(row.output),
        fault=row.problem if row.status == "error" else None,
        reason=reason or (row.problem if row.status != "error" else None),
        usage=memory.usage,
        assembly=row.assembly,
        bound=True if hashes else None,
        chart_hashes=hashes or None,
        dispatched_by=from_json(row.dispatched_by) if row.dispatched_by else None,
        dispatched=dispatched or None,
        forked_from=ForkLink(run=memory.fork.run, step=memory.fork.step) if memory.fork else None,
        labels=dict(memory.labels) or None,
        started_by=memory.started_by,
        cancelled_by=memory.cancelled_by,
        answers=list(memory.answers.values()) or None,
        steering=steering.messages(memory) or None,
        refused_hosts=list(memory.refused_hosts) if memory.refused_hosts else None,
        unpublished=[each for record in memory.workspaces.values() for each in record.unpublished()] or None,
    )


def gate_view(gate: Party, state: RunState, now: float, caller: Identity = INSTANCE) -> GateView:
    policy = gate.invocation.invoke.policy
    opened_at = state.memory.bound.get(gate.invocation.serial, gate.invocation).opened_at
    events = [gate.actor.chart.events[name] for name in gate.names]
    workspace = workspace_around(state.root, gate.path) if state.root else None
    return GateView(
        gate=gate.gate,
        opening=number_of(state.memory, gate.invocation),
        opened_at=None if opened_at is None else instant(opened_at),
        previous=state.memory.closed.get(gate.gate),
        path=[*gate.path, gate.invocation.invoke.id],
        workspace=None if workspace is None else "/".join(workspace),
        accepts=[GateEvent(name=event.name, description=event.description, input=event.schema()) for event in events],
        accepts_now=gate.movable(state.moment(now)),
        meta=meta_of(gate),
        by=list(policy.by) or None,
        not_starter=policy.not_starter or None,
        quiet=policy.quiet or None,
        refusal=refusal_of(gate, state.memory, caller),
    )
