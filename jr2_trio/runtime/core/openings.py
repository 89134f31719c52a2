"""Which opening of a Gate an answer is for, and which commits that answer lets a Push send.

An *opening* is one invocation of a Gate, and its number is that invocation's serial. In a Workspace it is *bound* to
the commits that the first capture after it finds. A later capture that finds others makes it a new opening.

An answer in a Workspace leaves an *approval* of its opening's commits, which every Push there is held to:

| Then | The approval |
|---|---|
| a Command, or the sync after a push, moves the branch | moves with it, unless an Agent that writes has a Turn |
| anything else moves the branch | stays, so a Push sends nothing |
| an Agent that writes begins a Turn or makes a pick | ends: the Machine has handed the work back to it |
| a person answers again | is replaced |

An approval is *firm* if its event's name begins with `approve` and the Repo lacks its commits. Until they are pushed,
only another such event replaces it, and no Turn ends it.
"""

from collections.abc import Iterator, Mapping

from jr2_trio.records import Cause, DueDuty, RunRow
from jr2_trio.sandbox.names import sandbox_name
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.commands import Commands
from jr2_trio.statechart.parties import Party
from jr2_trio.statechart.signals import Path
from jr2_trio.statechart.snapshot import Actor, LiveInvoke
from jr2_trio.statechart.step import gate_id
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import Conflict
from jr2_trio.wire.runs import PastOpening

from . import messages as m
from .draft import Draft, latest, without
from .state import Approval, BoundOpening, Memory

Commits = Mapping[str, str | None]
"""By Repo Slot. A branch with no commit has None."""


def number_of(memory: Memory, gate: LiveInvoke) -> int:
    bound = memory.bound.get(gate.serial)
    return gate.serial if bound is None else bound.opening


def workspace_around(root: Actor, path: Path) -> Path | None:
    """The path of the nearest Workspace around the Machine at `path`."""
    for depth in reversed(range(len(path))):
        above = root.find(path[:depth])
        if above and any(getattr(each.slot, "step", None) == "lease" for each in above.chart.root.invokes):
            return path[:depth]
    return None


def sandbox_around(root: Actor, path: Path, run_id: str) -> str | None:
    workspace = workspace_around(root, path)
    return None if workspace is None else sandbox_name(run_id, workspace)


def parties_in(root: Actor | None, workspace: Path, run_id: str, kind: InvokeKind) -> Iterator[Party]:
    """The Gates or Turns whose nearest Workspace is that one."""
    wrapper, sandbox = root and root.find(workspace), sandbox_name(run_id, workspace)
    for path, actor in wrapper.walk(workspace) if wrapper else ():
        for invocation in actor.invocations.values():
            if invocation.invoke.kind is kind and root and sandbox_around(root, path, run_id) == sandbox:
                yield Party(path, actor, invocation)


# Answers


def refuse_stale(row: RunRow, memory: Memory, name: str, gate: Party | None, opening: int) -> None:
    """Raises `Conflict`, saying what has happened since, unless that is the present opening of the Gate `name`."""
    now = gate and number_of(memory, gate.invocation)
    if now == opening:
        return
    past, story = memory.closed.get(name), [f"nothing was done: the Gate {name!r:.200} is not at opening {opening}."]
    if past is not None:
        answers = [each for each in memory.answers.values() if (each.gate, each.opening) == (name, past.opening)]
        by = f" by {answers[-1].answered_by.id}" if answers else ""
        how = f"was answered with {past.event}{by}" if past.event else "closed with no answer"
        how = "ended when the branch moved" if past.moved else how
        story.append(f"Opening {past.opening} {how} at {past.closed_at:%Y-%m-%d %H:%M:%S} UTC.")
    if gate is None:
        story.append("It is not open now." if row.status == "active" else f"The run is {row.standing}.")
        raise Conflict(" ".join(story), acceptsNow=[])
    bound = memory.bound.get(gate.invocation.serial)
    is_changed = past is not None and bound is not None and past.commits not in (None, bound.commits)
    story.append(f"It is now at opening {now}{', and the work has changed' * is_changed}. Look at that, and answer it.")
    raise Conflict(" ".join(story), acceptsNow=[], opening=now)


def is_approving(event: str) -> bool:
    return event.startswith("approve")


def note_answer(draft: Draft, gate: Party, event: str, *, by_person: bool, is_kept: bool = False) -> None:
    """Call this before the step. An event that no person sent replaces no approval, and a kept one saw nothing."""
    assert draft.root is not None
    memory, serial = draft.memory, gate.invocation.serial
    draft.answers = {**draft.answers, serial: event}
    if (sandbox := sandbox_around(draft.root, gate.path, draft.row.id)) is None:
        return
    is_explicit, standing = is_approving(event), memory.approvals.get(sandbox)
    if standing is not None and (not by_person or (standing.firm and not is_explicit)):
        return
    slots = record.slots if (record := memory.workspaces.get(sandbox)) else {}
    if not is_kept and (bound := memory.bound.get(serial)) is not None:
        firm = tuple(name for name, slot in slots.items() if slot.unpushed and is_explicit)
        _set_approval(draft, sandbox, Approval(bound.commits, firm))
    else:  # Nothing has been shown, so only what the Repo has already can count.
        _set_approval(
            draft, sandbox, Approval({name: slot.state.tip for name, slot in slots.items() if not slot.unpushed})
        )


def note_agent_at_work(draft: Draft, turn: Party) -> None:
    if draft.memory.approvals and draft.root is not None and _writes(turn.invocation):
        sandbox = sandbox_around(draft.root, turn.path, draft.row.id) or ""
        if sandbox in draft.memory.approvals and not draft.memory.approvals[sandbox].firm:
            _set_approval(draft, sandbox, None)


def _writes(turn: LiveInvoke) -> bool:
    return getattr(turn.invoke.slot, "workspace", None) == "write"


def _set_approval(draft: Draft, sandbox: str, approval: Approval | None) -> None:
    others = without(draft.memory.approvals, sandbox.__eq__)
    draft.memory = draft.memory._replace(approvals=others if approval is None else {**others, sandbox: approval})


# Steps


def follow(draft: Draft, commands: Commands) -> None:
    """Note the Gates that a commit closes and opens, and the Turns that it begins."""
    for path, child in commands.stop:
        if isinstance(child, LiveInvoke) and child.invoke.kind is InvokeKind.GATE:
            draft.moves_gates = True
            _close(draft, gate_id(path, child.invoke, child.input), child)
    if (root := draft.root) is None:
        return
    for path, child in commands.start:
        if not isinstance(child, LiveInvoke):
            continue
        if child.invoke.kind is InvokeKind.TURN and draft.memory.approvals and (actor := root.find(path)):
            note_agent_at_work(draft, Party(path, actor, child))
        elif child.invoke.kind is InvokeKind.GATE:
            draft.moves_gates = True
            sandbox = sandbox_around(root, path, draft.row.id)
            inherited = draft.memory.workspaces.get(sandbox) if sandbox and sandbox in draft.memory.inherited else None
            if inherited is not None and (actor := root.find(path)):  # There is no Sandbox to read yet.
                _bind(draft, Party(path, actor, child), inherited.tips())
            elif sandbox is not None:
                duty = DueDuty(child.serial, "workspace", f"opening/{sandbox}", {"opened_in": sandbox}, Cause.EXIT)
                draft.duties = {**draft.duties, child.serial: duty}
            elif not draft.checkpoints:
                draft.checkpoints = [("gate", gate_id(path, child.invoke, child.input))]


def _close(draft: Draft, name: str, gate: LiveInvoke, *, moved: bool = False) -> None:
    memory = draft.memory
    bound = memory.bound.get(gate.serial)
    past = PastOpening(
        opening=number_of(memory, gate),
        closed_at=instant(draft.moment.now),
        event=None if moved else draft.answers.get(gate.serial),
        moved=moved or None,
        commits=bound and dict(bound.commits),
    )
    closed = dict(memory.closed)
    closed.pop(name, None)
    closed[name] = past
    still_bound = memory.bound if bound is None else without(memory.bound, gate.serial.__eq__)
    draft.memory = memory._replace(closed=latest(closed, limits.RECEIPTS), bound=still_bound)


# Captures


def captured(draft: Draft, message: m.Captured) -> None:
    record, memory = message.record, draft.memory
    sandbox, tips = record.sandbox, record.tips()
    if (before := memory.workspaces.get(sandbox)) != record:
        draft.memory = memory._replace(workspaces={**memory.workspaces, sandbox: record})
        is_news = list(record.unpublished()) != list(before.unpublished() if before else ())
        draft.status_changed |= is_news and draft.root is not None
    if record.phase != "live":
        if draft.row.status != "cancelled":  # a fork must know that its Push was held to one
            _set_approval(draft, sandbox, None)
    elif (approval := memory.approvals.get(sandbox)) is not None:
        turns = parties_in(draft.root, record.path, draft.row.id, InvokeKind.TURN)
        moves = () if any(_writes(turn.invocation) for turn in turns) else message.own_moves
        commits = {
            **approval.commits,
            **{slot: new for slot, old, new in moves if (slot, old) in approval.commits.items()},
        }
        is_pushed = any(approval.commits.get(slot) in record.slots[slot].pushed for slot in approval.firm)
        if (followed := Approval(commits, () if is_pushed else approval.firm)) != approval:
            _set_approval(draft, sandbox, followed)
    for gate in list(parties_in(draft.root, record.path, draft.row.id, InvokeKind.GATE)):
        if gate.invocation.serial <= message.since_serial:
            _bind(draft, gate, tips)


def _bind(draft: Draft, gate: Party, tips: Commits) -> None:
    invocation = gate.invocation
    bound = draft.memory.bound.get(invocation.serial)
    if bound is None:
        bound = BoundOpening(invocation.serial, invocation.opened_at, tips)
    elif tips.items() <= bound.commits.items():
        return
    else:
        _close(draft, gate.gate, invocation, moved=True)
        bound = BoundOpening(draft.new_serial(), draft.moment.now, {**bound.commits, **tips})
        draft.note("jr2.reopen", {"gate": gate.gate, "opening": bound.opening, "commits": bound.commits})
        draft.status_changed = True
    draft.memory = draft.memory._replace(bound={**draft.memory.bound, invocation.serial: bound})
    draft.checkpoints = [*draft.checkpoints, ("gate", gate.gate)]


def workspace_inherited(draft: Draft, message: m.WorkspaceInherited | m.WorkspaceReplaced) -> None:
    draft.memory = draft.memory._replace(inherited=without(draft.memory.inherited, message.sandbox.__eq__))


def workspace_replaced(draft: Draft, message: m.WorkspaceReplaced) -> None:
    """Its record stays under another name, if that is the only way to its work."""
    workspace_inherited(draft, message)
    records = dict(draft.memory.workspaces)
    if (old := records.pop(message.sandbox, None)) is not None:
        if any(old.unpublished()):
            count = 1 + sum(key.startswith(f"{old.sandbox}~") for key in records)
            records[f"{old.sandbox}~{count}"] = old.model_copy(
                update={"name": f"{old.name}~{count}", "phase": "deleted"}
            )
        draft.memory = draft.memory._replace(workspaces=records)
        _set_approval(draft, message.sandbox, None)
