"""How long events are kept, and what they may not do. Whole journeys are in the conformance suite."""

import random
from contextlib import suppress

import trio
from pydantic import BaseModel

from jr2_trio import BadRequest, Event, Machine, effect, open_orchestrator
from jr2_trio.wire import limits
from tests.runtime.machines import Note


class Ticket(BaseModel):
    notes: list[str] = []


class Open(Event):
    pass


class Release(Event):
    pass


@effect
async def deploy() -> None:
    pass


def desk(*, has_rule=False):
    machine = Machine("desk", context=Ticket)
    closed, listening, deploying = map(machine.state, ("closed", "listening", "deploying"))
    closed.gate()
    closed.on(Open, to=listening)
    listening.gate(meta=lambda ticket: {"desk": 1, "tags": ["a"]})
    listening.on(Note, to=listening, reenter=True, do=lambda ticket, note: ticket.notes.append(note.text))
    listening.on(Release, to=deploying)
    deploying.invoke(deploy).on_ok(to=machine.final("done"))
    if has_rule:
        machine.require(deploy, after=Release)
    return machine


async def keep(jr2, text, meta=None, *, type="note", workflow=None):
    body = {"type": type} | ({"text": text} if type == "note" else {})
    assert (await jr2._orchestrator.events.send(meta or {"desk": 1}, body, text, workflow=workflow)).is_kept


async def notes_once_open(run):
    await run.send("closed", Open())
    await run.send("listening", Note(text="now"))
    return (await run.status()).context["notes"]


def expiries(caplog):
    return [message for message in caplog.messages if "has expired" in message]


async def test_an_event_expires_after_a_day_and_is_logged_unless_a_gate_took_it(tmp_path, autojump_clock, caplog):
    async with open_orchestrator({"desk": desk()}, store=tmp_path / "db") as jr2:
        early, late = await jr2.start("desk"), await jr2.start("desk")
        await keep(jr2, "taken", {"tags": ["a"]})
        await keep(jr2, "another desk", {"desk": 2})
        await keep(jr2, "other tags", {"tags": ["b"]})
        await keep(jr2, "another Workflow", workflow="other")
        await trio.sleep(limits.KEPT_EVENT_HOURS * 3600 - 1)
        assert await notes_once_open(early) == ["taken", "now"]
        await trio.sleep(2)
        assert await notes_once_open(late) == ["now"]
    for _ in range(2):
        async with open_orchestrator({"desk": desk()}, store=tmp_path / "db"):
            assert len(expiries(caplog)) == 3
    assert """'note' for the meta {"desk":2} has expired, and no Gate took it""" in expiries(caplog)[0]


async def test_past_a_count_the_oldest_expire_and_one_meta_cannot_crowd_out_the_rest(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "KEPT_EVENTS_ALIKE", 2)
    monkeypatch.setattr(limits, "KEPT_EVENTS", 4)
    async with open_orchestrator({"desk": desk()}, store=tmp_path / "db") as jr2:
        first, second = await jr2.start("desk"), await jr2.start("desk")
        await keep(jr2, "rare", {"tags": ["a"]})
        for text in "abcde":
            await keep(jr2, text)
        assert (await notes_once_open(first), len(expiries(caplog))) == (["rare", "d", "e", "now"], 3)
        for number in (2, 3):
            await keep(jr2, f"for {number}", {"desk": number})
        assert await notes_once_open(second) == ["d", "e", "now"]


async def test_a_run_takes_each_once_though_more_were_kept_than_it_has_receipts(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECEIPTS", 2)
    async with open_orchestrator({"desk": desk()}, store=tmp_path / "db") as jr2:
        run = await jr2.start("desk")
        for text in "abcde":
            await keep(jr2, text)
        assert await notes_once_open(run) == [*"abcde", "now"]


async def test_a_kept_event_is_no_approval_for_a_rule(tmp_path):
    async with open_orchestrator({"free": desk(), "ruled": desk(has_rule=True)}, store=tmp_path / "db") as jr2:
        free, ruled = await jr2.start("free"), await jr2.start("ruled")
        await keep(jr2, "go", type="release")
        await free.send("closed", Open())
        assert (await free.wait()).status == "done"
        assert await notes_once_open(ruled) == ["now"]
        await ruled.send("listening", Release())
        assert (await ruled.wait()).status == "done"


async def test_the_index_follows_gates_in_child_machines_through_defects_resumes_and_restarts(tmp_path):
    def read(ticket, note):
        assert note.text != "break" or is_mended

    outer = Machine("outer")
    inside, outside = outer.state("inside"), outer.state("outside")
    inside.invoke(desk(), id="desk").on_ok(to=outside)
    outer.gate(id="switch", meta=lambda _: {"switch": 1})
    outer.on(Note, do=read)
    outer.on(Open, to=inside, reenter=True)
    outer.on(Release, to=outside)
    chance, metas = random.Random(1), [{"desk": 1}, {"switch": 1}]
    for _ in range(3):
        async with open_orchestrator({"outer": outer}, store=tmp_path / "db") as jr2:
            for _ in range(3):
                await jr2.start("outer")
            for _ in range(40):
                status, is_mended = chance.choice(await jr2.runs(status=None)), False
                run, event = jr2.run(status.run_id), chance.choice([Open(), Open(), Release(), Note(text="break")])
                if status.status == "error":
                    is_mended = True
                    await run.resume()
                elif chance.random() < 0.05:
                    await run.cancel()
                elif gates := (await run.status()).gates:
                    with suppress(BadRequest):
                        await run.send(chance.choice(gates), event)
                for meta in metas:
                    indexed = set(jr2._orchestrator.events._index.candidates(meta))
                    assert indexed == {gate.run_id for gate in await jr2.gates(meta=meta)}
