"""The Trio task tree is the snapshot's actors and timers, whatever happens."""

import tempfile
from contextlib import suppress
from pathlib import Path

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import from_json

from jr2_trio import Event, Machine, RequestError, effect, open_orchestrator, spawn, stop


class Next(Event):
    pass


class Spawn(Event):
    id: str


class Stop(Event):
    id: str


class Finish(Event):
    pass


@effect(idempotent=True)
async def slow() -> None:
    await trio.sleep(7)


def busy(name, child=None):
    """Two regions, each going round states that run an Effect, timers and a child."""
    machine = Machine(name)
    both = machine.parallel("both")
    both.gate()
    both.on(Finish, to=machine.final("finished"))
    left, right = both.state("left"), both.state("right")
    calling, sleeping = left.state("calling"), left.state("sleeping")
    calling.invoke(slow).on_outcome(to=sleeping)
    calling.on(Next, to=calling, reenter=True)
    sleeping.after(5, to=calling)
    idle, nested = right.state("idle"), right.state("nested")
    idle.on(Next, to=nested)
    idle.after(11, to=nested)
    nested.after(13, to=idle)
    if child is not None:
        nested.invoke(child).on_ok(to=idle)
        machine.spawns(child)
        both.on(Spawn, do=lambda _, event: (stop(event.id), spawn(child, id=event.id)))
        both.on(Stop, do=lambda _, event: stop(event.id))
    return machine


MACHINE = busy("top", busy("middle", busy("leaf")))
IDS = st.sampled_from("ab")
EVENTS = st.one_of(st.just(Next()), st.just(Finish()), st.builds(Spawn, id=IDS), st.builds(Stop, id=IDS))
MOVES = st.one_of(
    st.tuples(st.just("send"), st.lists(st.tuples(st.integers(0, 9), EVENTS), min_size=1, max_size=3)),
    st.tuples(st.just("wait"), st.integers(1, 15)),
    st.tuples(st.just("restart"), st.none()),
)


def tasks_in(task):
    return sorted((child.name, tasks_in(child)) for nursery in task.child_nurseries for child in nursery.child_tasks)


def tasks_of(machines, path=()):
    """The tree that the stored rows call for."""
    place = from_json(machines[path][0])
    names = [slot for _, _, slot, *_ in place.get("invocations", ()) if slot != "gate"]
    names += [f"{what['state']}.after.{what['key']}" for *_, what in place.get("timers", ())]
    leaves = [("/".join((*path, name)), []) for name in names]
    return sorted(leaves + [("/".join(p), tasks_of(machines, p)) for p in machines if p and p[:-1] == path])


def all_tasks(task):
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from all_tasks(child)


async def check(jr2, run_id):
    await trio.testing.wait_all_tasks_blocked()
    stored = await jr2._orchestrator.stored(run_id)
    own = [task for task in all_tasks(trio.lowlevel.current_task()) if task.name == run_id]
    if stored.row.status == "active":
        assert [tasks_in(task) for task in own] == [tasks_of(stored.machines)]
    else:
        assert own == []


async def send_together(run, sends):
    async def send(gate, event):
        with suppress(RequestError):
            await run.send(gate, event)

    gates = (await run.status()).gates
    async with trio.open_nursery() as nursery:
        for index, event in sends if gates else ():
            nursery.start_soon(send, gates[index % len(gates)].gate, event)


async def play(store, moves, cancels):
    run_id, moves = None, [*moves, ("end", None)]
    while moves:
        async with open_orchestrator({"top": MACHINE}, store=store) as jr2:
            run_id = run_id or (await jr2.start("top", {})).id
            await check(jr2, run_id)
            while (move := moves.pop(0))[0] in ("send", "wait"):
                if move[0] == "send":
                    await send_together(jr2.run(run_id), move[1])
                else:
                    await trio.sleep(move[1] + 0.25)
                await check(jr2, run_id)
            if move[0] == "end" and cancels:
                await jr2.run(run_id).cancel()
                await check(jr2, run_id)
        assert trio.lowlevel.current_task().child_nurseries == []


@settings(max_examples=30)
@given(st.lists(MOVES, min_size=3, max_size=14), st.booleans())
def test_the_task_tree_equals_the_saved_snapshot_after_every_step_and_nothing_outlives_a_run(moves, cancels):
    with tempfile.TemporaryDirectory() as folder:
        trio.run(play, Path(folder, "runs.db"), moves, cancels, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_the_tree_of_a_run_says_what_each_task_waits_on(tmp_path, autojump_clock):
    async with open_orchestrator({"top": MACHINE}, store=tmp_path / "runs.db") as jr2:
        run = await jr2.start("top", {})
        await run.send("both", Next())
        await trio.sleep(1)
        tree = await jr2._orchestrator.tree(run.id)
    waits = {task.name: task.waits_on for task in tree.children}
    assert waits == {
        "both.right.nested.after.0": "its deadline, in 12 s",
        "middle": "events",
        "slow": "the function slow",
    }
    assert [task.name for task in tree.children[1].children] == ["middle/both.right.idle.after.0", "middle/slow"]
