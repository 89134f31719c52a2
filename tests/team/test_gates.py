"""Who may answer a Gate, and the record of who did what, on an embedded Orchestrator."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import (
    BadRequest,
    Caller,
    Config,
    Conflict,
    Event,
    Forbidden,
    LoadError,
    Machine,
    NotFound,
    connect,
    current_run,
    customize,
    effect,
    label,
    open_orchestrator,
)
from jr2_trio.analysis.proofs.checks import assurances
from jr2_trio.assembly.check import check_workflows
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.machines.task import task
from jr2_trio.testing import simulate

TOKEN = "the-instance-token"
ALL = {"start": "all", "read": "all", "answer": "all", "cancel": "all"}
CALLERS = [
    Caller(name="ana", groups=["leads"], **ALL),
    Caller(name="ben", groups=["leads"], **ALL),
    Caller(name="cy", **ALL),
]
CONFIG = Config(name="team", callers=CALLERS)


class Approve(Event):
    """Go ahead."""


class Redo(Event):
    """Ask again."""


class Signatures(BaseModel):
    names: list[str] = []


@effect(timeout="5s")
def ship() -> None:
    pass


def release(**policy):
    machine = Machine("release")
    review, shipping = machine.state("review"), machine.state("shipping")
    review.gate(**policy)
    review.on(Approve, to=shipping)
    review.on(Redo, to=review, reenter=True)
    shipping.invoke(ship).on_outcome(to=machine.final("done"))
    machine.require(ship, after=Approve)
    return machine


def two_signatures():
    machine = Machine("sign", context=Signatures)
    signing = machine.state("signing")
    signing.gate()
    signing.always(to=machine.final("done"), when=lambda signed: len(signed.names) == 2)

    @signing.on(Approve, when=lambda signed, event: event.sender.caller not in signed.names)
    def sign(signed, event):
        signed.names.append(event.sender.caller)
        label("signed", event.sender.caller)
        label("for", current_run().started_by)

    return machine


@asynccontextmanager
async def team(tmp_path, machine):
    """The Orchestrator, and a client for each Caller."""
    tmp_path.mkdir(exist_ok=True)
    async with (
        open_orchestrator({"w": machine}, store=tmp_path / "runs.db", config=CONFIG) as jr2,
        trio.open_nursery() as nursery,
    ):
        url = await nursery.start(lambda task_status: jr2.serve(token=TOKEN, port=0, task_status=task_status))
        async with AsyncExitStack() as stack:
            tokens = [await jr2.mint_token(caller.name, rotate=True) for caller in CALLERS]
            yield jr2, *[await stack.enter_async_context(connect(url, token)) for token in tokens]
        nursery.cancel_scope.cancel()


async def test_a_narrowed_gate_takes_only_a_lead_who_did_not_start_the_run(tmp_path):
    async with team(tmp_path, release(by=["leads"], not_starter=True)) as (jr2, ana, ben, cy):
        run = await ana.start("w")
    async with team(tmp_path, release(by=["leads"], not_starter=True)) as (jr2, ana, ben, cy):
        assert [len(await each.gates(attention=True)) for each in (ana, ben, cy, jr2)] == [0, 1, 0, 1]
        for caller, why in ((ana, "whoever started the run"), (cy, "only from leads")):
            assert why in (await caller.gates())[0].refusal
            with pytest.raises(Forbidden, match=why):
                await caller.run(run.id).send("review", Approve())
        await ben.run(run.id).send("review", Approve())
        ended = await jr2.run(run.id).wait()
    assert (ended.status, ended.started_by.id) == ("done", "token/ana")
    assert [(each.gate, each.type, each.answered_by.id) for each in ended.answers] == [
        ("review", "approve", "token/ben")
    ]


async def test_a_named_caller_must_name_the_opening_of_a_gate_that_has_reopened(tmp_path):
    async with team(tmp_path, release()) as (_, ana, _, _):
        run = await ana.start("w")
        first = await run.wait_gate()
        await run.send("review", Redo())
        for gate in ("review", first):
            with pytest.raises(Conflict, match="opening"):
                await run.send(gate, Approve())
        await run.send(await run.wait_gate(), Approve())
        assert (await run.wait()).status == "done"


async def test_a_guard_can_ask_for_two_different_people_who_use_the_same_key(tmp_path):
    async with team(tmp_path, two_signatures()) as (jr2, ana, ben, cy):
        run = await cy.start("w", labels={"ticket": 123})
        await ana.run(run.id).send("signing", Approve(), key="k")
        with pytest.raises(Conflict):
            await ana.run(run.id).send("signing", Approve())
        await ben.run(run.id).send("signing", Approve(), key="k")
        ended = await run.wait()
        assert ended.context == {"names": ["token/ana", "token/ben"]}
        assert ended.labels == {"ticket": "123", "signed": "token/ben", "for": "token/cy"}
        assert [len(await ana.runs(status=None, labels={"signed": f"token/{who}"})) for who in ("ana", "ben")] == [0, 1]
        assert [(each.action, each.caller.name) for each in await jr2.audit(run=run.id)] == [
            ("start", "cy"),
            ("answer", "ana"),
            ("answer", "ben"),
        ]


async def test_a_fork_takes_no_caller_past_a_narrowed_gate(tmp_path):
    machine = Machine("pay", context=Signatures)
    review, paying = machine.state("review"), machine.state("paying")
    review.gate(by=["leads"])
    review.on(Approve, to=paying)
    paying.gate()
    paying.on(Redo, to=review)
    async with team(tmp_path, machine) as (jr2, ana, _, cy):
        run = await cy.start("w")
        assert (await (await run.fork()).status()).started_by.name == "cy"
        with pytest.raises(Forbidden, match=r"Gate of pay\.review"):
            await run.fork(context={"names": ["token/ana"]})
        await ana.run(run.id).send("review", Approve())
        past = await jr2.run(run.id).fork()
        for original in (run, cy.run(past.id)):
            with pytest.raises(Forbidden, match="could get past it"):
                await original.fork()
    async with team(tmp_path / "ruled", release(by=["leads"])) as (_, ana, _, cy):
        run = await cy.start("w")
        await ana.run(run.id).send("review", Redo())
        assert (await (await run.fork()).wait_gate()).refusal


def test_a_simulation_has_callers_and_labels_too():
    sim = simulate(release(by=["leads", "cy"], not_starter=True), started_by="ana")
    assert not sim.send(Approve(), caller="ana", groups=["leads"])
    assert not sim.send(Approve(), caller="ben")
    assert sim.send(Approve(), caller="cy")
    sim = simulate(two_signatures())
    assert [sim.send(Approve(), caller="jwt/u1") for _ in range(2)] == [True, False]
    assert sim.labels == {"signed": "jwt/u1", "for": "token/instance"}


async def test_cancelling_by_filter_takes_only_what_matches_and_what_was_counted(tmp_path):
    async with team(tmp_path, release()) as (jr2, ana, ben, _):
        old = [(await ana.start("w", labels={"batch": "naïve=1"})).id for _ in range(2)]
        other = await ben.start("w", labels={"batch": "naïve=1"})
        with pytest.raises(BadRequest, match="say so with `all`"):
            await ben.cancel_runs()
        which = {"labels": {"batch": "naïve=1"}, "caller": "ana", "state": "review"}
        counted = await ben.cancel_runs(**which, dry_run=True)
        late = await ana.start("w", labels={"batch": "naïve=1"})
        assert await ben.cancel_runs(**which, run_ids=counted) == counted == old[::-1]
        assert [run.run_id for run in await jr2.runs()] == [late.id, other.id]
        assert {run.cancelled_by.id for run in await jr2.runs(status="cancelled")} == {"token/ben"}
        assert await ben.cancel_runs(run_ids=[]) == await ben.cancel_runs(state="shipping") == []


async def test_the_audit_outlasts_the_run_and_holds_no_refused_request(tmp_path, autojump_clock):
    def opened():
        config = Config(name="team", retention="1h")
        return open_orchestrator({"w": release()}, store=tmp_path / "runs.db", config=config)

    async with opened() as jr2:
        run = await jr2.start("w")
        await run.send("review", Redo())
        with pytest.raises(BadRequest):
            await run.send("review", {"type": "unheard-of"})
        await run.cancel()
        await run.cancel()
    await trio.sleep(7200)
    async with opened() as jr2:
        with pytest.raises(NotFound):
            await jr2.run(run.id).status()
        entries = await jr2.audit()
        assert [(each.action, each.run_id) for each in entries] == [
            (act, run.id) for act in ("start", "answer", "cancel")
        ]
        assert await jr2.audit(after=entries[0].number, limit=1) == entries[1:2]


def test_a_proof_says_who_may_deliver_its_event():
    assert len(list(assurances(compiled(release())))) == 1
    assert list(assurances(compiled(release(by=["leads"], not_starter=True))))[1:] == [
        "  the Gate of release.review takes approve from leads, but never the starter of the run, "
        "and from the Instance token"
    ]


def test_customize_narrows_the_gate_of_a_shipped_machine_and_leaves_the_original():
    def policies(machine):
        found = (invoke.policy for chart in compiled(machine).family() for invoke in chart.invokes())
        return [(policy.by, policy.not_starter) for policy in found if policy.is_narrow]

    shipped = task(repos={"app": "https://example.com/app.git"}, model="anthropic/claude-haiku-4-5")
    narrowed = customize(shipped, gates={"review": {"by": ["leads"]}})
    twice = customize(narrowed, gates={"review": {"not_starter": True}})
    assert list(map(policies, (shipped, narrowed, twice))) == [[], [(("leads",), False)], [(("leads",), True)]]
    for gates, cause in (
        ({"reveiw": {}}, "has no Gate 'reveiw'. It has: .*review"),
        ({"review": {"who": []}}, "no option 'who'"),
        ({"review": {"by": "leads"}}, "by takes a list"),
    ):
        with pytest.raises(LoadError, match=cause):
            customize(shipped, gates=gates)


def test_a_misspelt_workflow_or_approver_is_told_at_load():
    with pytest.raises(LoadError, match="The scope read of the Caller ana names the Workflow 'x'"):
        check_workflows({"w": compiled(release())}, Config(name="team", callers=[Caller(name="ana", read=["x"])]))
    (warning,) = check_workflows({"w": compiled(release(by=["leeds", "leads", "cy"]))}, CONFIG)
    assert "takes answers from 'leeds', which is no Caller" in warning
