import sys
from typing import Annotated

import pytest
import trio
from pydantic import AfterValidator, BaseModel

from jr2_trio import Event, Machine, RequestError, effect, open_orchestrator

from .machines import Close, Note, Notes, notebook


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


def fragile(breaks):
    machine = Machine("fragile", context=Notes)
    state = machine.state("open")
    state.gate()

    @state.on(Note)
    def keep(book, note):
        book.notes.append(note.text)
        if note.text == "bad":
            breaks(book)

    return machine


def raises(book):
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("breaks", "named"),
    [
        (raises, "KeyError: 'oops'"),
        (lambda book: sys.exit(3), "SystemExit"),
        (lambda book: book.notes.append(None), "notes.2"),
        (lambda book: book.notes.append("\ud800"), "notes"),
    ],
)
async def test_a_defect_ends_only_its_own_run_and_keeps_its_last_saved_state(
    store, autojump_clock, caplog, breaks, named
):
    async with open_orchestrator({"fragile": fragile(breaks), "other": notebook()}, store=store) as jr2:
        run, other = await jr2.start("fragile", {}), await jr2.start("other", {})
        await run.send("open", Note(text="good"))
        await run.send("open", Note(text="bad"))
        status = await run.wait()
        await other.send("open", Close())
        assert (await other.wait()).status == "done"
    assert (status.status, status.context) == ("error", {"notes": ["good"]})
    assert named in status.fault
    assert '"open"' in status.fault
    assert "Traceback" in caplog.text


async def test_a_resume_under_mended_code_takes_the_event_that_broke_the_run(store, autojump_clock):
    async with open_orchestrator({"w": fragile(raises)}, store=store) as jr2:
        run = await jr2.start("w", {})
        await run.send("open", Note(text="bad"))
        with pytest.raises(RequestError, match="would end in error again"):
            await run.resume(dry_run=True)
    async with open_orchestrator({"w": fragile(lambda book: None)}, store=store) as jr2:
        run = jr2.run(run.id)
        assert (await run.resume(dry_run=True)).status == "active"
        assert (await run.status()).status == "error"
        await run.resume()
        await run.send("open", Note(text="next"))
        status = await run.status()
    assert (status.status, status.fault, status.ended_at) == ("active", None, None)
    assert status.context == {"notes": ["bad", "next"]}


async def test_a_run_whose_first_step_broke_starts_when_it_is_resumed(store, autojump_clock):
    broken = [True]
    machine = notebook()
    machine.on_entry(lambda book: broken[0] and raises(book))
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        run = await jr2.start("w", {"notes": ["given"]})
        assert (await run.wait()).status == "error"
        broken[0] = False
        await run.resume()
        await run.send("open", Close())
        assert (await run.wait()).output == ["given"]


async def test_a_resume_repeats_no_effect_and_loses_no_outcome(store, autojump_clock):
    calls, broken = [], [True]

    @effect
    async def call(name: str) -> str:
        calls.append(name)
        await trio.sleep(1)
        return name

    machine = Machine("pair", context=Notes, parallel=True)
    for name in ("a", "b"):
        region = machine.state(name)
        invocation = region.state("calling").invoke(call, input=name)

        @invocation.on_ok(to=region.final("called"))
        def keep(book, value):
            if broken[0]:
                raises(book)
            book.notes.append(value)

    async with open_orchestrator({"w": machine}, store=store) as jr2:
        run = await jr2.start("w", {})
        assert (await run.wait()).status == "error"
    broken[0] = False
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        await jr2.run(run.id).resume()
        status = await jr2.run(run.id).wait()
    assert (status.status, sorted(status.context["notes"]), sorted(calls)) == ("done", ["a", "b"], ["a", "b"])


async def test_an_effect_that_exits_the_process_ends_only_its_run(store, autojump_clock):
    @effect
    async def leave() -> None:
        sys.exit(1)

    machine = Machine("leaver")
    machine.state("leaving").invoke(leave).on_outcome(to=machine.final("left"))
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        status = await (await jr2.start("w", {})).wait()
    assert status.status == "error"
    assert "SystemExit" in status.fault


async def test_an_input_validator_that_breaks_refuses_the_start_and_stores_nothing(store, autojump_clock):
    class Touchy(BaseModel):
        def model_post_init(self, context):
            raise KeyError("oops")

    machine = Machine("touchy", input=Touchy)
    machine.final("done")
    async with open_orchestrator({"w": machine}, store=store) as jr2:
        with pytest.raises(RequestError, match="oops"):
            await jr2.start("w", {})
        assert await jr2.runs(status=None) == []


async def test_a_run_that_is_done_cannot_be_resumed(store, autojump_clock):
    async with open_orchestrator({"w": notebook()}, store=store) as jr2:
        run = await jr2.start("w", {})
        await run.send("open", Close())
        with pytest.raises(RequestError, match="is done"):
            await run.resume()


@pytest.mark.parametrize("breaks", [raises, lambda text: sys.exit(3)])
async def test_an_events_validator_that_breaks_refuses_the_event_and_ends_nothing(store, breaks):
    class Odd(Event):
        text: Annotated[str, AfterValidator(breaks)]

    machine = notebook()
    machine.on(Odd, do=lambda book, odd: book.notes.append(odd.text))
    async with open_orchestrator({"notebook": machine}, store=store) as jr2:
        run = await jr2.start("notebook", {})
        with pytest.raises(RequestError, match=r"a validator of Odd raised (KeyError|SystemExit)"):
            await run.send("open", {"type": "odd", "text": "x"})
        await run.send("open", Close())
        assert (await run.wait()).status == "done"
