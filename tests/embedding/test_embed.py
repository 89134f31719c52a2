"""`open_orchestrator` and `connect`: one interface, so most of these run on both."""

import subprocess
import sys
import textwrap
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import trio
from pydantic import BaseModel

from conformance.instance.workflows import echo, pair, review
from conformance.instance.workflows.review import Approve, Comment, Reject
from jr2_trio import LoadError, Machine, connect, current_effect, effect, open_orchestrator
from jr2_trio.wire import limits
from jr2_trio.wire.errors import BadRequest, Conflict, DriftError, NotFound, StoreError, TooLarge, Unauthorized

WORKFLOWS = {"echo": echo.machine, "pair": pair.machine, "review": review.machine}
TOKEN = "a-token-of-some-length"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["embedded", "connected"])
async def jr2(request, store, nursery):
    async with open_orchestrator(WORKFLOWS, store=store) as embedded:
        if request.param == "embedded":
            yield embedded
        else:
            async with connect(await nursery.start(partial(embedded.serve, port=0, token=TOKEN)), TOKEN) as connected:
                yield connected


async def test_a_run_is_started_answered_and_waited_for(jr2):
    run = await jr2.start("review", review.Request(title="Ship it?"))
    gate = await run.wait_gate()
    await run.send(gate.gate, Comment(text="as an Event"))
    await run.send(gate.gate, {"type": "comment", "text": "as a dict"})
    await run.send(gate.gate, Approve())
    status = await jr2.run(run.id).wait()
    assert gate.meta == {"title": "Ship it?"}
    assert (status.status, status.output) == ("done", {"notes": ["as an Event", "as a dict"]})
    assert status.started_at <= status.ended_at


async def test_a_key_makes_a_start_or_an_answer_happen_once(jr2):
    runs = [await jr2.start("review", key="order-17") for _ in range(2)]
    for run in runs:
        await run.send("waiting", Comment(text="once"), key="note-1")
    assert runs[0].id == runs[1].id
    assert (await runs[0].status()).context["notes"] == ["once"]


async def test_each_refusal_has_its_class_and_details(jr2):
    run = await jr2.start("review")
    with pytest.raises(Conflict) as not_now:
        await run.send("waiting", {"type": "withdraw"})
    assert "approve" in not_now.value.details["acceptsNow"]
    for refusal, cause, call in [
        (NotFound, "nothing", partial(jr2.start, "nothing")),
        (NotFound, "nowhere", partial(run.send, "nowhere", Approve())),
        (NotFound, "no run", jr2.run("..").wait),
        (BadRequest, "text", partial(jr2.start, "echo", {})),
        (BadRequest, "as JSON", partial(jr2.start, "echo", {"text": object()})),
        (BadRequest, "not valid JSON", partial(jr2.start, "echo", {"text": "a", "times": float("nan")})),
        (BadRequest, "JSON object", partial(jr2.start, "echo", ["text"])),
        (BadRequest, "key", partial(jr2.start, "review", key="two\nlines")),
        (BadRequest, "status", partial(jr2.runs, status="live")),
        (BadRequest, "since", partial(jr2.runs, since=datetime(2030, 1, 1))),
        (TooLarge, "limit", partial(jr2.start, "echo", {"text": "x" * limits.JSON_BODY_BYTES})),
    ]:
        with pytest.raises(refusal, match=cause):
            await call()


async def test_waiting_for_a_gate_finds_the_named_one_and_says_why_none_will_open(jr2):
    run = await jr2.start("pair", {"gate": "a/b"})
    assert (await run.wait_gate("a/b")).accepts_now == ["sign"]
    await run.send("child.waiting", Reject(reason="not today"))
    with pytest.raises(Conflict, match=r"ended `failed`.*not today"):
        await run.wait_gate()


async def test_runs_and_gates_are_listed_over_as_many_pages_as_it_takes(jr2, monkeypatch):
    monkeypatch.setattr(limits, "RUNS_PER_PAGE", 2)
    live = [(await jr2.start("review", {"title": title})).id for title in "abc"]
    cancelled = await jr2.start("review")
    await cancelled.cancel()

    async def listed(**which):
        return [run.run_id for run in await jr2.runs(**which)]

    assert await listed() == live[::-1]
    assert await listed(status=None, limit=3) == [cancelled.id, live[2], live[1]]
    assert await listed(status="cancelled", workflow="review") == [cancelled.id]
    assert await listed(since=datetime.now(UTC) + timedelta(hours=1)) == []
    assert [gate.run_id for gate in await jr2.gates(workflow="review", meta={"title": "b"})] == [live[1]]


async def test_a_feed_ends_with_its_run_and_can_be_read_again_from_a_frame(jr2):
    run = await jr2.start("review")
    async with run.watch() as frames:
        await run.send("waiting", Comment(text="a\u2028b", repeats=3))
        await run.cancel()
        seen = [frame async for frame in frames]
    emits = [frame for frame in seen if frame.event == "emit"]
    assert [(frame.data["text"], frame.data["number"]) for frame in emits] == [("a\u2028b", n) for n in range(3)]
    async with run.watch(after=emits[0].id) as frames:
        assert [frame async for frame in frames] == [*emits[1:], seen[-1]]


async def test_a_connected_wait_outlasts_a_restart_and_a_wrong_token_is_refused(store, nursery):
    results = []

    async with trio.open_nursery() as servers, open_orchestrator(WORKFLOWS, store=store) as first:
        url = await servers.start(partial(first.serve, port=0, token=TOKEN))
        run = await first.start("review")
        async with connect(url, "another-token-entirely") as stranger:
            with pytest.raises(Unauthorized):
                await stranger.runs()

        async def watch(task_status):
            async with connect(url, TOKEN) as connected, connected.run(run.id).watch() as frames:
                task_status.started()
                results.extend([frame.data["status"] async for frame in frames])
            watched.set()

        watched = trio.Event()
        await nursery.start(watch)
    async with open_orchestrator(WORKFLOWS, store=store) as second:
        await second.run(run.id).send("waiting", Approve())
        await nursery.start(partial(second.serve, port=int(url.rpartition(":")[2]), token=TOKEN))
        await watched.wait()
    assert results == ["active", "done"]


async def test_an_error_in_the_block_comes_out_as_itself_and_parks_the_runs(store):
    with pytest.raises(KeyError):  # noqa: PT012
        async with open_orchestrator(WORKFLOWS, store=store) as jr2:
            run = await jr2.start("review")
            raise KeyError
    async with open_orchestrator(WORKFLOWS, store=store) as jr2:
        assert (await jr2.run(run.id).wait_gate()).gate == "waiting"


async def test_opening_raises_a_plain_error_for_a_held_store_or_runs_that_no_longer_fit(store):
    async with open_orchestrator(WORKFLOWS, store=store) as jr2:
        run = await jr2.start("review")
        with pytest.raises(StoreError, match="in use"):
            await open_orchestrator(WORKFLOWS, store=store).__aenter__()
    with pytest.raises(DriftError, match=run.id):
        await open_orchestrator({"review": echo.machine}, store=store).__aenter__()
    async with open_orchestrator({"review": echo.machine}, store=store, on_drift="hold") as jr2:
        assert (await jr2.run(run.id).wait()).status == "drifted"
    async with open_orchestrator(WORKFLOWS, store=store) as jr2:
        assert (await jr2.run(run.id).resume()).status == "active"


@pytest.mark.parametrize(
    ("workflows", "options", "cause"),
    [
        (echo.machine, {}, "by name"),
        ({"Echo Two": echo.machine}, {}, "cannot name a Workflow"),
        ({"echo": echo}, {}, "must be a Machine"),
        (WORKFLOWS, {"on_drift": "ignore"}, "on_drift"),
        (WORKFLOWS, {"store": ":memory:"}, "path of a file"),
        (WORKFLOWS, {"effects": {"charge": print}}, "maps an Effect"),
    ],
)
async def test_a_wrong_argument_is_named_before_anything_is_written(workflows, options, cause, store):
    with pytest.raises(LoadError, match=cause):
        await open_orchestrator(workflows, **{"store": store, **options}).__aenter__()
    assert not list(store.parent.iterdir())


class Prices(dict):
    pass


class Quote(BaseModel):
    cents: int = 0


@effect(timeout="5s")
async def look_up() -> int:
    return current_effect().dep(Prices)["tea"]


quoting = Machine("quoting", context=Quote)
quoting.state("looking").invoke(look_up).on_ok(
    to=quoting.final("done"), do=lambda quote, cents: setattr(quote, "cents", cents)
)


async def test_an_effect_gets_its_deps_or_is_swapped_and_a_virtual_clock_works(store, autojump_clock):
    async def slow_fake():
        await trio.sleep(4)
        return 7

    for options, cents in (({"deps": [Prices(tea=250)]}, 250), ({"effects": {look_up: slow_fake}}, 7)):
        async with open_orchestrator({"quoting": quoting}, store=store, **options) as jr2:
            assert (await (await jr2.start("quoting")).wait()).context == {"cents": cents}


def test_a_program_with_only_functions_starts_no_process_and_imports_no_http(store):
    program = """
        import sys, trio
        from jr2_trio import Machine, effect, open_orchestrator

        seen = []
        sys.addaudithook(lambda name, _: name in ("subprocess.Popen", "os.fork", "socket.bind") and seen.append(name))

        @effect(timeout="5s")
        def work() -> int:
            return 1

        machine = Machine("m")
        machine.state("working").invoke(work).on_outcome(to=machine.final("done"))

        async def main():
            async with open_orchestrator({"m": machine}, store=sys.argv[1]) as jr2:
                print((await (await jr2.start("m")).wait()).status)

        trio.run(main)
        print(seen, {"werkzeug", "httpx", "hypercorn"} & sys.modules.keys())
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program), store], capture_output=True, text=True)
    assert done.stdout == "done\n[] set()\n", done.stderr
