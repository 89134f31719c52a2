"""Openings, approvals and checkpoint rows. The core is pure, so a test plays the Sandbox's part by hand."""

import random

import pytest

from jr2_trio import (
    Agent,
    AgentFault,
    Conflict,
    Event,
    Machine,
    WorkspaceLost,
    open_orchestrator,
    spawn,
    stop,
    workspace,
)
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.records import CheckpointRow, Delete, ProgressRow, RunRow
from jr2_trio.runtime.core import checkpoints, openings
from jr2_trio.runtime.core import messages as m
from jr2_trio.runtime.core.advance import advance
from jr2_trio.runtime.core.state import Code, RunState
from jr2_trio.sandbox.names import sandbox_name
from jr2_trio.sandbox.work.records import CommitRange, SlotRecord, WorkspaceRecord, WorktreeState
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.saved import save
from jr2_trio.statechart.signals import Done
from jr2_trio.wire import limits

RUN = "00000000-0000-4000-8000-000000000001"
SANDBOX = sandbox_name(RUN, ())
A, B, C = "a" * 40, "b" * 40, "c" * 40


class Approve(Event):
    pass


class Ship(Event):
    pass


class Rework(Event):
    pass


class Finish(Event):
    pass


def looping():
    machine = Machine("looping")
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Rework, to=waiting, reenter=True)
    waiting.on(Approve, to=machine.final("done"))
    return machine


async def test_an_answer_is_for_one_opening_across_a_restart_and_after_the_end(tmp_path):
    async with open_orchestrator({"looping": looping()}, store=tmp_path / "db") as jr2:
        run = await jr2.start("looping")
        first = await run.wait_gate()
        await run.send(first, Rework(), key="once")
        await run.send(first, Rework(), key="once")
        second = await run.wait_gate()
    assert (first.previous, second.previous.opening, second.previous.event) == (None, first.opening, "rework")
    assert second.opened_at >= first.opened_at
    async with open_orchestrator({"looping": looping()}, store=tmp_path / "db") as jr2:
        run = jr2.run(run.id)
        assert await run.wait_gate() == second
        with pytest.raises(
            Conflict, match=f"was answered with rework by token/instance .* now at opening {second.opening}"
        ):
            await run.send(first, Approve())
        await run.send(second.gate, Approve())
        await run.wait()
        with pytest.raises(Conflict, match=r"was answered with approve .* The run is done"):
            await run.send(second, Approve())


class Core:
    def __init__(self, machine):
        self.state, self.rows = RunState(RunRow(1, RUN, "w", RUN, 0, "f"), ProgressRow(1)), []
        self.take(m.StartRun(Code(compiled(machine), None, "f"), {}, {}))

    def take(self, message):
        commit = advance(self.state, [message], 1.0)
        self.state = commit.state
        for write in commit.writes:
            if isinstance(write, CheckpointRow):
                self.rows.append(write)
            elif isinstance(write, Delete) and write.table is CheckpointRow:
                self.rows = [row for row in self.rows if row.number > write.key[1]]
        for reply in commit.replies:
            if isinstance(reply, Exception):
                raise reply
        for path, each in commit.commands.start:
            invoke = getattr(each, "invoke", None)
            if invoke is not None and invoke.kind is InvokeKind.SERVICE and invoke.slot.settles:
                result = Done(invoke.slot.simulated(each.input))
                self.take(m.ActorEnded(path, each.serial, "workspace", invoke.src, 0, result))

    def capture(self, tip, *, pushed=(), moved_from=None):
        branch = CommitRange(name="work", tip=tip, base=None, edge=(), commits=1)
        slot = SlotRecord(url="/app", key="app", state=WorktreeState(branch=branch, unpushed=1), pushed=pushed)
        record = WorkspaceRecord(sandbox=SANDBOX, path=(), name="", branch="work", slots={"app": slot})
        self.take(m.Captured(record, self.state.progress.serial, [("app", moved_from, tip)] if moved_from else []))

    def answer(self, event, opening=None):
        self.take(m.SendToGate(self.state.gates()[0].gate, {"type": event}, opening=opening))

    @property
    def opening(self):
        return openings.number_of(self.state.memory, self.state.gates()[0].invocation)

    @property
    def approved(self):
        approval = self.state.memory.approvals.get(SANDBOX)
        return approval and dict(approval.commits)


def reviewed(access="write"):
    """Two Gates in a row, and then a Turn."""
    body = Machine("reviewed")
    first, second, working = body.state("first"), body.state("second"), body.state("working")
    for gate, following in ((first, second), (second, working)):
        gate.gate()
        gate.on(Approve, to=following)
        gate.on(Ship, to=following)
    working.turn(Agent("coder", model="anthropic/some", instructions="Work.", workspace=access), prompt="Go.")
    working.on(Finish, to=first)
    working.on(AgentFault, to=first)
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    return Core(workspace(body, repos={"app": "/app"}))


def test_a_branch_that_moves_makes_a_new_opening_and_one_that_stays_does_not():
    run = reviewed()
    first = run.opening
    run.capture(A), run.capture(A)
    assert run.opening == first
    run.capture(B)
    with pytest.raises(Conflict, match=r"ended when the branch moved.*the work has changed"):
        run.answer("approve", first)
    run.answer("approve", run.opening)
    assert run.approved == {"app": B}


def test_an_approval_follows_only_an_effect_that_began_at_its_commit():
    run = reviewed()
    run.capture(A), run.answer("approve")
    run.capture(B, moved_from=A)
    assert run.approved == {"app": B}
    run.capture(A), run.capture(C, moved_from=A)
    assert run.approved == {"app": B}


def test_an_answer_before_any_capture_approves_no_commit():
    run = reviewed()
    run.answer("approve")
    assert run.approved == {}


@pytest.mark.parametrize(
    ("first", "access", "pushed", "approved"),
    [
        ("ship", "write", (), None),
        ("ship", "read", (), {"app": B}),
        ("approve", "write", (), {"app": A}),
        ("approve", "write", (A,), None),
    ],
)
def test_a_turn_that_writes_or_a_later_answer_ends_an_approval_unless_it_is_firm(first, access, pushed, approved):
    run = reviewed(access)
    run.capture(A), run.answer(first)
    run.capture(B, pushed=pushed), run.answer("ship")
    assert run.approved == approved


class Add(Event):
    id: str


class Drop(Event):
    id: str


def test_each_checkpoint_reads_back_as_the_run_was_and_old_ones_go(monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 20_000)
    outer, child = Machine("outer"), Machine("child")
    child.state("running").invoke(looping(), id="inner").on_ok(to=child.final("done"))
    outer.spawns(child)
    state = outer.state("open")
    state.gate()
    state.on(Add, do=lambda _, add: (stop(add.id), spawn(child, id=add.id)))
    state.on(Drop, do=lambda _, drop: stop(drop.id))
    run, chance, checked = Core(outer), random.Random(1), 0
    for _ in range(400):
        gate, recorded = chance.choice(run.state.gates()).gate, run.state.progress.checkpoints
        events = ["add", "add", "drop"] if gate == "open" else ["rework", "rework", "approve"]
        body = {"type": chance.choice(events)} | ({"id": chance.choice("abcde")} if gate == "open" else {})
        run.take(m.SendToGate(gate, body))
        if run.state.progress.checkpoints > recorded:
            whole = max(index for index, row in enumerate(run.rows) if row.is_whole)
            assert checkpoints.read(run.rows[whole:], {}).machines == save(run.state.snapshot)
            checked += 1
    assert (checked > 200, run.rows[0].number > 1, run.rows[0].is_whole) == (True, True, True)
