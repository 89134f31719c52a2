"""Making the first state of a fork from a checkpoint of its original. All of it is pure.

| The original had | The fork has |
|---|---|
| Machines, with their contexts | the same, with each field named `branch` that held a Workspace's branch renamed |
| a timer | one with the time that was left |
| a Gate | a new opening, bound to the same commits |
| a Workspace | an `Inheritance`: its Lease makes it anew, and all else in it waits |
| an approval of commits | one of no commit, so that a Push sends nothing until a person answers again |
| an approval under a rule | nothing, and no way to ask again, so such a checkpoint cannot be forked |
| an Effect in flight | the outcome `unknown`; if it is idempotent and under no rule, another call with the same key |
| a Turn | the same, going on in its conversation if the checkpoint has the files to match, or else starting over |
| a Turn that had faulted while its state stayed | the same, never prompted |

The snapshot that these functions take was just read from a checkpoint and is shared with nothing, so they change it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json, to_json

from jr2_trio.actors.forks import Inheritance, Lineage, conversation_name, moved_notice
from jr2_trio.records import Continued, JsonObject
from jr2_trio.sandbox.names import sandbox_name
from jr2_trio.statechart import saved
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.statechart.macrostep import Macrostep, Shared
from jr2_trio.statechart.parties import Party, parties, seat_of
from jr2_trio.statechart.scope import STEPPING
from jr2_trio.statechart.signals import Moment, Path
from jr2_trio.statechart.snapshot import Actor, LiveInvoke, Snapshot
from jr2_trio.wire import limits
from jr2_trio.wire.errors import BadRequest, TooLarge

from .openings import parties_in, sandbox_around
from .state import Approval, BoundOpening, KeptSteering, Memory

_MADE_BY_THE_LEASE = ("provisioning", "attaching", "setting_up", "running")


@dataclass(frozen=True, slots=True)
class Moved:
    """One of the original's Workspaces, and what stands in for it."""

    path: Path
    wrapper: Actor
    old_sandbox: str
    sandbox: str
    old_branch: str | None
    """None until it is attached, as is `branch`."""
    branch: str | None


def obstacle(root: Actor, memory: Memory, run_id: str) -> str | None:
    """Why no fork can start from here, if none can."""
    if not (root.invocations or root.timers or root.children):
        return "the run had ended"
    for path, actor in root.walk():
        for rule in actor.approved:
            return f"{rule.event} had been given for {rule.slot}, and no approval carries over"
        turns = (each.invoke for each in actor.invocations.values() if each.invoke.kind is InvokeKind.TURN)
        for invoke in (*turns, *(child.invoke for child in actor.children.values())):
            if invoke is not None and _is_under_a_rule(root, path, invoke):
                return f"{invoke.src} was running on an approval, and no approval carries over"
        record = memory.workspaces.get(sandbox_name(run_id, path))
        if record is not None and record.problem and actor.active.value == "running":
            return f"its checkpoint lacks some files, since {record.problem}"
    return None


def narrowed_gate(chart: Chart) -> str | None:
    """The state of a Gate that only some may answer, and that no rule relies on.

    It guards by its position alone. A fork could start after it, or set a context that leads around it.
    """
    ruled = {rule.event for member in chart.family() for rule in member.rules}
    for member in chart.family():
        for invoke in member.invokes():
            if invoke.policy.is_narrow and ruled.isdisjoint(invoke.accepts or seat_of(member, invoke).names):
                return invoke.state.id
    return None


def _is_under_a_rule(root: Actor, path: Path, invoke: Any) -> bool:
    above = filter(None, (root.find(path[:depth]) for depth in range(len(path) + 1)))
    return any(rule.covers(invoke) for actor in above for rule in actor.chart.rules)


def effects_in_flight(root: Actor) -> Iterator[tuple[Party, bool]]:
    """Each, with whether the fork calls it again."""
    for party in parties(root, InvokeKind.EFFECT):
        invoke = party.invocation.invoke
        yield party, invoke.slot.idempotent and not _is_under_a_rule(root, party.path, invoke)


def workspaces_of(root: Actor, lineage: Lineage, run_id: str) -> list[Moved]:
    found = []
    for path, actor in root.walk():
        if _lease_of(actor) is not None:
            attachment = from_json(actor.context)["attachment"]
            old = attachment and attachment["handles"]["branch"]
            names = sandbox_name(lineage.run, path), sandbox_name(run_id, path)
            found.append(Moved(path, actor, *names, old, old and lineage.branch_for(old)))
    return found


def _lease_of(actor: Actor) -> LiveInvoke | None:
    return next((each for each in actor.invocations.values() if getattr(each.invoke.slot, "step", "") == "lease"), None)


# The Machines


def _is_wrapper(actor: Actor) -> bool:
    return getattr(actor.chart.source, "wrapper", None) is not None


def machine_meant(root: Actor, name: str | None) -> Path:
    """Whose context is to change. A wrapper's is jr2's own: it holds the Repos that the Config has admitted."""
    own = {"/".join(path) or "root": path for path, actor in root.walk() if not _is_wrapper(actor)}
    depth = min(map(len, own.values()), default=0)
    found = [path for each, path in own.items() if (len(path) == depth if name is None else each == name)]
    if len(found) != 1:
        what = "several Machines at that step" if found else f"no Machine {name!r:.200} whose context can be changed"
        raise BadRequest(f"the run has {what}. Give `machine`, one of: {', '.join([*own][:20])}.", machines=[*own][:20])
    return found[0]


def rewrite(
    snapshot: Snapshot,
    moved: list[Moved],
    edits: Mapping[Path, JsonObject],
    then: Moment,
    now: Moment,
) -> list[str]:
    """Give the Machines the new Workspaces' names and the `edits`. Returns a line for each input that ignores those."""
    lines = []
    for path, actor in snapshot.root.walk():
        before = actor.copy()
        if moved and (not _is_wrapper(actor) or _lease_of(actor)):
            actor.context = to_json(_renamed(from_json(actor.context), moved))
        if path in edits:
            actor.context = _edited(actor, edits[path])
        invocations = dict(actor.invocations)
        for serial, each in invocations.items():
            if each.invoke.kind not in (InvokeKind.GATE, InvokeKind.TURN):
                continue
            # The event that entered the state is gone, so an input is made again only if it did not need that.
            is_from_context = _input_from_context(path, before, each, then) == [each.input]
            if is_from_context and (fresh := _input_from_context(path, actor, each, now)):
                invocations[serial] = replace(each, input=fresh[0])
                continue
            invocations[serial] = replace(each, input=_renamed(each.input, moved))
            if path in edits:
                lines.append(f"{each.invoke.id} keeps the input that it had, which did not come from the context alone")
        actor.invocations = invocations
    return lines


def _renamed(value: Any, moved: list[Moved], field: str | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, moved, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, moved) for each in value]
    for each in moved if isinstance(value, str) else ():
        if field == "branch" and value == each.old_branch:
            return each.branch
        value = value.replace(each.old_sandbox, each.sandbox)  # with no isolation, paths have that name in them
    return value


def _edited(actor: Actor, fields: JsonObject) -> bytes:
    codec, data = actor.chart.context, from_json(actor.context)
    if not isinstance(data, dict):
        raise BadRequest(f"the context of {actor.chart.id} has no fields to set.")
    known = f"Its fields are: {', '.join(data)}."
    try:
        text = codec.dump(codec.load(to_json({**data, **fields})))
    except (Exception, SystemExit) as error:  # its validators are user code
        raise BadRequest(f"that does not fit the context of {actor.chart.id}: {error}. {known}") from None
    if unread := [name for name in fields if name not in from_json(text)]:
        raise BadRequest(f"the context of {actor.chart.id} has no field {unread[0]!r:.100}. {known}")
    if len(text) > limits.CONTEXT_BYTES:
        raise TooLarge(f"the context would pass the limit of {limits.CONTEXT_BYTES:,} bytes.")
    return text


def _input_from_context(path: Path, actor: Actor, invocation: LiveInvoke, moment: Moment) -> list[Any]:
    """The input alone in a list, which is empty if making it raises."""
    macrostep = Macrostep(Shared(moment, 0, []), path, actor)
    macrostep.state = invocation.invoke.state
    token = STEPPING.set(macrostep)
    try:
        return [from_json(to_json(invocation.invoke.input(macrostep.context, None)))]
    except (Exception, SystemExit):
        return []
    finally:
        STEPPING.reset(token)


def first_step(snapshot: Snapshot, at: float) -> JsonObject:
    """What `Draft.take_up` starts from. A queued fork keeps it in its row."""
    machines = [(path, place.decode(), context.decode()) for path, (place, context) in saved.save(snapshot).items()]
    unknown = [(each.path, each.invocation.serial) for each, again in effects_in_flight(snapshot.root) if not again]
    return {"machines": machines, "serial": snapshot.serial, "at": at, "unknown": unknown}


# The memory


def memory_of(
    root: Actor, old: Memory, lineage: Lineage, moved: list[Moved], kept: Mapping[str, bytes], now: Moment
) -> Memory:
    """`kept` has the history of each conversation that goes on, by its name."""
    run_id = now.run_id

    def own(iid: str) -> str:
        return f"{run_id}/{conversation_name(iid)}"

    continued, notices = {}, {own(base): list(each) for base, each in old.notices.items()}
    for base, each in old.continued.items():
        goes_on = each.iid is not None and conversation_name(each.iid) in kept
        continued[own(base)] = Continued(each.epoch, own(each.iid) if each.iid and goes_on else None)
        if goes_on and (branch := _branch_around(conversation_name(base), moved)):
            notices.setdefault(own(base), []).append(moved_notice(branch))
        elif each.iid is not None and not goes_on:
            notices[own(base)] = [{"kind": "conversation-new", "reason": "this run is a fork, which does not have it"}]
    holds = {
        turn: hold.model_copy(
            update={
                "conversation": hold.conversation and own(hold.conversation),
                "sandbox": hold.sandbox and sandbox_around(root, hold.path, run_id),
            }
        )
        for turn, hold in old.holds.items()
    }
    memory = Memory(fork=lineage, continued=continued, notices=notices, holds=holds, steering=_unheard(root, old))
    memory = memory._replace(kept_taken=old.kept_taken, notes=old.notes)
    for each_moved in moved:
        memory = _with_workspace(memory, root, old, each_moved, now)
    return memory


def _unheard(root: Actor, old: Memory) -> dict[str, KeptSteering]:
    """The Steering messages that still wait, with those that a cancel gave up."""
    return {
        id: kept._replace(message=kept.message.model_copy(update={"outcome": "held"}), key=None)
        for id, kept in old.steering.items()
        if kept.message.outcome != "heard" and (actor := root.find(kept.path)) and actor.serial == kept.machine
    }


def _branch_around(conversation: str, moved: list[Moved]) -> str | None:
    around = (each for each in reversed(moved) if not each.path or conversation.startswith(f"{'.'.join(each.path)}."))
    return next((each.branch for each in around), None)


def _with_workspace(memory: Memory, root: Actor, old: Memory, moved: Moved, now: Moment) -> Memory:
    lease, state = _lease_of(moved.wrapper), moved.wrapper.active.value
    if lease is None or state not in _MADE_BY_THE_LEASE:
        return memory
    sandbox = moved.sandbox
    memory = memory._replace(inherited={**memory.inherited, sandbox: Inheritance(moved.path, lease.serial, str(state))})
    if (approval := old.approvals.get(moved.old_sandbox)) is not None:
        memory = memory._replace(approvals={**memory.approvals, sandbox: Approval({}, approval.firm)})
    record = old.workspaces.get(moved.old_sandbox)
    if record is None or moved.branch is None or state != "running":
        return memory
    gates = (gate.invocation.serial for gate in parties_in(root, moved.path, now.run_id, InvokeKind.GATE))
    return memory._replace(
        workspaces={**memory.workspaces, sandbox: record.forked(sandbox, moved.branch)},
        bound={**memory.bound, **{serial: BoundOpening(serial, now.now, record.tips()) for serial in gates}},
    )
