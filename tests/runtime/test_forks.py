"""Forks, through the Python API."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from jr2_trio import (
    Agent,
    AgentFault,
    BadRequest,
    Caller,
    Command,
    Config,
    Conflict,
    Event,
    Forbidden,
    Machine,
    NotFound,
    RunLimit,
    Secret,
    WorkspaceLost,
    connect,
    current_effect,
    effect,
    open_orchestrator,
    pool,
    workspace,
)
from jr2_trio.testing import Reply, ScriptedModel, crash_everywhere
from jr2_trio.wire.callers import Identity
from jr2_trio.wire.forks import Fork
from tests.git_servers import make_origin
from tests.restarts import until_killed
from tests.sandbox.rig import need_isolation


class Till(BaseModel):
    total: int = 0
    log: list[str] = []


class Add(Event):
    amount: int


class Pay(Event):
    pass


class Approve(Event):
    pass


class Close(Event):
    pass


def till(*, idempotent=False, calls=None, ruled=False, routes_unknown=True, policy=None):
    """Its Gate closes after 100 s, and a payment takes 10."""

    @effect(idempotent=idempotent)
    async def pay(total: int) -> int:
        if calls is not None:
            calls.append(current_effect().id)
        await trio.sleep(10)
        return total

    def add(till: Till, event: Add) -> None:
        till.total += event.amount

    machine = Machine("till", context=Till)
    counting, confirming, paying = map(machine.state, ("counting", "confirming", "paying"))
    closed = machine.final("closed", output=lambda till: till)
    counting.gate(meta=lambda till: {"total": till.total}, **policy or {})
    counting.on(Add, to=counting, reenter=True, do=add)
    counting.on(Approve, to=confirming)
    counting.on(Close, to=closed)
    counting.after(100, to=closed, do=lambda till: till.log.append("late"))
    confirming.gate()
    confirming.on(Pay, to=paying)
    call = paying.invoke(pay, input=lambda till: till.total)
    call.on_ok(to=counting, do=lambda till, paid: till.log.append(f"paid {paid}"))
    if routes_unknown:
        call.on_outcome(to=counting, do=lambda till, outcome: till.log.append(outcome.outcome))
    if ruled:
        machine.require(pay, after=Approve)
    return machine


async def pay(run):
    await run.send("counting", Approve())
    await run.send("confirming", Pay())


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.one_of(st.integers(1, 9), st.just("pay"), st.sampled_from([30.0, 60.0])), max_size=8), st.data())
def test_a_fork_that_is_given_the_same_events_ends_as_its_original_did(tmp_path_factory, moves, data):
    """A move is an amount to add, a payment, or a wait. The fork is made from a cancel or from an opening."""
    cut = data.draw(st.integers(0, len(moves)))

    async def play(run, moves):
        for move in moves:
            if (await run.status()).status != "active":
                return
            if move == "pay":
                await pay(run)
                await run.wait_gate("counting")
            elif isinstance(move, float):
                await trio.sleep(move)
            else:
                await run.send("counting", Add(amount=move))

    async def ending(run, moves):
        began = trio.current_time()
        await play(run, moves)
        return (await run.wait()).output, round(trio.current_time() - began, 3)

    async def main():
        async with until_killed(till(), tmp_path_factory.mktemp("fork")) as jr2:
            original, twin = await jr2.start("till"), await jr2.start("till")
            async with trio.open_nursery() as nursery:
                for run in (original, twin):
                    nursery.start_soon(play, run, moves[:cut])
            if (await original.status()).status != "active":
                return
            step = (await original.plan_fork()).forked_from.step
            await twin.cancel()
            expected = await ending(original, moves[cut:])
            assert await ending(await twin.fork(), moves[cut:]) == expected
            opening = max((at + 1 for at in range(cut) if not isinstance(moves[at], float)), default=0)
            fork = await original.fork(at=step, acknowledge=["pay"])
            assert (await ending(fork, moves[opening:]))[0] == expected[0]

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_effects_that_the_original_ran_later_must_be_acknowledged(tmp_path, autojump_clock):
    async with until_killed(till(), tmp_path) as jr2:
        run = await jr2.start("till")
        for _ in range(2):
            await pay(run)
            await run.wait_gate("counting")
        assert (await run.plan_fork()).effects == []
        [listed] = (await run.plan_fork(at=1)).effects
        assert (listed.slot, listed.times, listed.outcome) == ("pay", 2, "returned")
        with pytest.raises(Conflict, match="began pay") as refusal:
            await run.fork(at=1, acknowledge=["other"])
        assert (refusal.value.details["effects"][0]["slot"], len(await jr2.runs())) == ("pay", 1)
        fork = await run.fork(at=1, acknowledge=["pay"], key="k")
        assert (await run.fork(at=1, key="k")).id == fork.id
        with pytest.raises(Conflict, match="another request"):
            await run.fork(key="k")
        assert [link.run for link in (await run.status()).forks] == [fork.id]


@pytest.mark.parametrize(
    ("options", "log", "times"),
    [({}, "unknown", 1), ({"idempotent": True}, "paid 0", 2), ({"idempotent": True, "ruled": True}, "unknown", 1)],
)
async def test_an_effect_in_flight_is_unknown_unless_it_is_idempotent_and_needed_no_approval(
    tmp_path, autojump_clock, options, log, times
):
    calls = []
    async with until_killed(till(calls=calls, **options), tmp_path) as jr2:
        await pay(run := await jr2.start("till"))
        await trio.sleep(1)
        await run.cancel()
        await (fork := await run.fork(acknowledge=["pay"])).wait_gate()
        assert ((await fork.status()).context["log"], calls) == ([log], [calls[0]] * times)


async def test_a_step_that_cannot_be_forked_is_refused_with_the_nearest_that_can(tmp_path, autojump_clock):
    async with until_killed(till(ruled=True), tmp_path) as jr2:
        await pay(run := await jr2.start("till"))
        await run.wait_gate("counting")
        for step, why, nearest in ((2, "no approval carries over", 1), (3, "no checkpoint", 4), (99, "no check", 4)):
            with pytest.raises(Conflict, match=why) as refusal:
                await run.fork(at=step)
            assert refusal.value.details == {"nearest": nearest}
        await run.send("counting", Approve())
        plan = await run.plan_fork()
        assert (plan.forked_from.step, "step 5 was passed over" in plan.changes[0]) == (4, True)


async def test_a_fork_that_would_end_in_error_is_not_made(tmp_path, autojump_clock):
    async with until_killed(till(routes_unknown=False), tmp_path) as jr2:
        await pay(run := await jr2.start("till"))
        await run.cancel()
        with pytest.raises(Conflict, match="outcome of pay is unknown") as refusal:
            await run.fork(acknowledge=["pay"])
        assert (refusal.value.details, await jr2.runs()) == ({"nearest": 2}, [])


async def test_the_context_can_be_changed_to_what_fits(tmp_path, autojump_clock):
    async with until_killed(till(), tmp_path) as jr2:
        run = await jr2.start("till")
        for wrong, why in (
            ({"context": {"total": "many"}}, "valid integer"),
            ({"context": {"totl": 1}}, "Its fields are: total, log"),
            ({"context": {"total": 1}, "machine": "body"}, "one of: root"),
            ({"model": "anthropic/claude-haiku-4-5"}, "has no Agent"),
            ({"model": "nobody/x"}, "no provider"),
            ({"at": 0}, "at"),
        ):
            with pytest.raises(BadRequest, match=why):
                await run.fork(**wrong)
        fork = await run.fork(context={"total": 7})
        assert ((await fork.wait_gate()).meta, (await run.wait_gate()).meta) == ({"total": 7}, {"total": 0})


async def test_a_fork_waits_under_a_limit_with_its_timers_stopped_and_outlives_its_original(tmp_path, autojump_clock):
    config = Config(name="t", run_limits=[RunLimit(workflow="till", live=1)], retention="1s")
    async with until_killed(till(), tmp_path, config=config) as jr2:
        run = await jr2.start("till")
        fork_id = (await run.fork()).id
        await trio.sleep(60)
    async with until_killed(till(), tmp_path, config=config) as jr2:
        assert (await jr2.run(fork_id).status()).queued
        await jr2.run(run.id).wait()
        admitted = trio.current_time()
        await trio.sleep(5)
    async with until_killed(till(), tmp_path, config=config) as jr2:
        with pytest.raises(NotFound):
            await jr2.run(run.id).status()
        ended = await jr2.run(fork_id).wait()
        assert (ended.forked_from.run, trio.current_time() - admitted) == (run.id, pytest.approx(100, abs=0.1))


async def test_a_fork_takes_the_current_code_by_the_rules_of_resume(tmp_path, autojump_clock):
    def version(state, **options):
        machine = Machine("till", context=Till)
        (waiting := machine.state(state, **options)).gate()
        waiting.on(Close, to=machine.final("closed"))
        return machine

    async with until_killed(version("counting"), tmp_path) as jr2:
        await (run := await jr2.start("till")).cancel()
    async with until_killed(version("open"), tmp_path) as jr2:
        with pytest.raises(Conflict, match='was="counting"'):
            await jr2.run(run.id).fork(upgrade=True)
    async with until_killed(version("open", was="counting"), tmp_path) as jr2:
        assert (await jr2.run(run.id).plan_fork(upgrade=True)).changes == ["till: state counting is now open"]
        assert (await (await jr2.run(run.id).fork(upgrade=True)).status()).value == "open"


async def test_a_gate_that_refuses_a_forks_starter_refuses_its_originals_too(tmp_path, autojump_clock):
    ada, bob, eve = (Identity(via="token", name=name) for name in ("ada", "bob", "eve"))
    async with until_killed(till(policy={"not_starter": True}), tmp_path) as jr2:
        facade = jr2._orchestrator
        run = jr2.run((await facade.start("till", {}, caller=ada)).run_id)
        fork_id = (await facade.fork(run.id, Fork(at=1), caller=eve)).run_id
        for starter in (ada, eve):
            with pytest.raises(Forbidden, match="whoever started"):
                await facade.send(fork_id, "counting", {"type": "approve"}, caller=starter)
        await facade.send(fork_id, "counting", {"type": "approve"}, caller=bob)


async def test_a_pool_is_forked_with_the_results_that_it_had_and_the_items_that_were_left(tmp_path, autojump_clock):
    tills = pool(till(), items=lambda input: [0, 1, 2, 3], item_input=lambda item, input: {"total": item}, cap=2)
    async with until_killed(tills, tmp_path) as jr2:
        run = await jr2.start("pool")
        await run.send(await run.wait_gate(), Close())
        await run.cancel()
        with pytest.raises(BadRequest, match="several Machines"):
            await run.fork(context={"total": 9})
        fork = await run.fork(context={"total": 9}, machine="2")
        outputs = (await fork.wait()).output["items"]
        found = {id: (each["total"], each["log"]) for id, each in outputs.items()}
        assert found == {"0": (0, []), "1": (1, ["late"]), "2": (9, ["late"]), "3": (3, ["late"])}


async def test_a_crash_at_any_save_leaves_one_fork():
    async def scenario(jr2):
        run = await jr2.start("till")
        await run.send("counting", Add(amount=2))
        await run.cancel()
        await (fork := await run.fork()).send("counting", Close())
        return (await fork.wait()).output["total"], len(await jr2.runs(status=None))

    trials = await crash_everywhere(till(), scenario)
    assert ({trial.value for trial in trials}, len(trials) > 8) == ({(2, 2)}, True)


async def test_a_fork_needs_the_scopes_to_read_and_to_start_and_is_its_callers(tmp_path):
    scopes = {"reader": {"read": "all"}, "starter": {"start": "all"}, "both": {"read": ["till"], "start": ["till"]}}
    config = Config(name="t", callers=[Caller(name=name, **may) for name, may in scopes.items()])
    machines = {"till": till(), "other": till()}
    async with open_orchestrator(machines, store=tmp_path / "db", config=config) as jr2, trio.open_nursery() as nursery:
        url = await nursery.start(lambda task_status: jr2.serve(token="t" * 32, port=0, task_status=task_status))
        tokens = {name: await jr2._orchestrator.mint_token(name, rotate=False) for name in scopes}
        run, other = await jr2.start("till"), await jr2.start("other")
        for name, lacking in (("reader", "start"), ("starter", "read")):
            async with connect(url, tokens[name]) as remote:
                with pytest.raises(Forbidden, match=f"scope {lacking}"):
                    await remote.run(run.id).plan_fork()
        async with connect(url, tokens["both"]) as remote:
            fork = await remote.run(run.id).fork(context={"total": 1})
            assert (await fork.status()).started_by.id == "token/both"
            for refused in (remote.run(other.id).fork, lambda: fork.diff(against=other)):
                with pytest.raises(NotFound, match=f"no run '{other.id}"):
                    await refused()
        nursery.cancel_scope.cancel()


@pytest.mark.long
async def test_a_workspace_is_set_up_again_and_outlives_the_original_and_a_half_made_fork_is_cleared(tmp_path):
    need_isolation()
    body = Machine("bench", context=Till)
    editing, waiting, reading = map(body.state, ("editing", "waiting", "reading"))
    editing.invoke(Command("edit", ["sh", "-c", "echo edited | tee made > ignored"])).on_outcome(to=waiting)
    waiting.gate()
    waiting.on(Close, to=reading)
    read = reading.invoke(Command("read", ["cat", "made", "ignored"]))
    read.on_outcome(to=body.final("done", output=lambda till: till.log), do=lambda till, it: till.log.append(it.tail))
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    origin = make_origin(tmp_path / "app.git", {".gitignore": "ignored\n"})
    machines = {"bench": workspace(body, repos={"app": str(origin)}, setup=["echo set up | tee made > ignored"])}

    async with open_orchestrator(machines, store=tmp_path / "db") as jr2:
        await (run := await jr2.start("bench")).wait_gate()
        await run.cancel()
        fork_id = (await run.fork()).id
    [objects] = tmp_path.rglob(f"checkpoints/{run.id}")
    shutil.rmtree(objects)
    (half_made := objects.with_name("half-made")).mkdir()
    (half_made / "being-forked").touch()
    async with open_orchestrator(machines, store=tmp_path / "db") as jr2:
        await jr2.run(fork_id).send("body.waiting", Close())
        assert ((await jr2.run(fork_id).wait()).output, half_made.exists()) == (["edited\nset up\n"], False)


TOKEN = "s3cret-value-0123456789"


@effect(idempotent=True)
async def read_log() -> str:
    """Read the log."""
    return f"the log says {TOKEN}"


class Question(Event):
    pass


class Answer(Event):
    text: str


def asker():
    machine = Machine("desk", context=Till)
    working, done = machine.state("working"), machine.final("done")
    agent = Agent("clerk", model="anthropic/claude-haiku-4-5", instructions="Work.", workspace="none", tools=[read_log])
    working.turn(agent, prompt="Go.")
    thinking, asking = working.state("thinking"), working.state("asking")
    thinking.on(Question, to=asking)
    thinking.on(Close, to=done)
    asking.gate(id="ask")
    asking.on(Answer, to=thinking)
    working.on(AgentFault, to=done)
    return machine


@pytest.mark.long
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_agent_that_was_waiting_for_an_answer_gets_the_forks_in_a_conversation_with_no_secret(
    tmp_path, monkeypatch, is_cancelled
):
    script = [Reply.call("read_log"), Reply.pick("question"), Reply.pick("close"), Reply.pick("close")]
    with ScriptedModel(script) as model:
        for name, value in {**model.env, "DEPLOY": TOKEN}.items():
            monkeypatch.setenv(name, value)
        config = Config(name="t", secrets=[Secret(name="DEPLOY")])
        async with open_orchestrator({"desk": asker()}, store=tmp_path / "runs.db", config=config) as jr2:
            run = await jr2.start("desk")
            gate = await run.wait_gate()
            await (run.cancel() if is_cancelled else run.send(gate, Answer(text="Left.")))
            await run.wait()
            fork = await run.fork()
            await fork.send(await fork.wait_gate(), Answer(text="Right."))
            assert (await fork.wait()).status == "done"
    sent = str(model.requests[-1].body["messages"])
    assert ("Right." in sent, "Left." in sent, "the log says [secret:DEPLOY]" in sent) == (True, False, True)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        assert TOKEN not in str(db.execute("SELECT text FROM histories").fetchall())


@pytest.mark.long
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_turn_that_had_faulted_is_not_prompted_again_in_a_fork_or_in_a_fork_of_that(
    tmp_path, monkeypatch, is_cancelled
):
    machine = Machine("desk", context=Till)
    working, done = machine.state("working"), machine.final("done")
    working.turn(
        Agent("clerk", model="anthropic/claude-haiku-4-5", instructions="Work.", workspace="none"), prompt="Go."
    )
    thinking, stuck = working.state("thinking"), working.state("stuck")
    thinking.on(Close, to=done)
    working.on(AgentFault, to=stuck)
    stuck.gate(id="ask")
    stuck.on(Answer, to=done)
    with ScriptedModel([Reply.error(400), Reply.pick("close")]) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        async with open_orchestrator({"desk": machine}, store=tmp_path / "runs.db") as jr2:
            run = original = await jr2.start("desk")
            for _ in range(3):
                await run.wait_gate()
                with trio.fail_after(20):
                    while "after a fault" not in str(await jr2._orchestrator.tree(run.id)):
                        assert len(model.requests) == 1
                        await trio.testing.wait_all_tasks_blocked(0.01)
                if is_cancelled:
                    await run.cancel()
                plan = await jr2._orchestrator.fork(run.id, Fork(say="Try harder.", dry_run=True))
                assert any("the note waits" in line for line in plan.changes)
                run = await run.fork()
            assert (await (await original.fork(at=1)).wait()).status == "done"
    assert len(model.requests) == 2
