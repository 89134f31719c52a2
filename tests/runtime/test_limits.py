"""docs/limits.md is true, and past each limit of a run there is a refusal that names it, in little memory."""

import re
import resource
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import httpx
import pytest
import trio
from pydantic import BaseModel

from jr2_harness.protocol import turns
from jr2_harness.worker import files, search
from jr2_trio import Event, Machine, RequestError, effect, open_orchestrator, spawn
from jr2_trio.actors import frames, function
from jr2_trio.authoring.effects.command import MAX_TAIL
from jr2_trio.authoring.effects.http import MAX_BODY
from jr2_trio.statechart import macrostep, step
from jr2_trio.wire import limits
from tests.needs import ROOT, missing

UNITS = {"KiB": limits.KIB, "MiB": limits.MIB, "h": 3600}
ROOM = 400 * limits.MIB
TOKEN = "a-token-of-this-test-that-is-long-enough"

# In the order of the page's rows. A name is one of `limits`.
STATED = [
    *("JSON_BODY_BYTES", "SMALL_BODY_BYTES", "JSON_DEPTH", "BODY_SECONDS", "KEY_LENGTH", "RUNS_PER_PAGE"),
    *("PREFIX_LENGTH", "PREFIX_MATCHES"),
    *("QUEUED_EVENTS", "CONTEXT_BYTES", "VALUE_BYTES", "VALUE_DEPTH", "CHILDREN"),
    *(step.MOST_DEPTH, macrostep.MOST_MICROSTEPS, step.MOST_MACROSTEPS),
    *("QUEUED_RUNS", "MISSED_FIRINGS", "WEBHOOK_SECONDS", "WEBHOOK_ACTS"),
    *("KEPT_EVENT_HOURS", "KEPT_EVENTS", "KEPT_EVENTS_ALIKE", "KEPT_EVENT_BYTES", "WEBHOOK_MEMORY_DAYS"),
    *(function.THREADS, MAX_TAIL, frames.MOST_STREAMED, MAX_BODY),
    *("TOOL_RESULT_LENGTH", "KEPT_RESULT_LENGTH", "ATTACHMENT_BYTES"),
    *(files.MOST_LINES, files.MOST_BYTES, search.MOST_MATCHES, "STEERING_BYTES", "STEERING_HELD", "STEERING_KEPT"),
    *("FILE_PATCH_BYTES", "PATCH_BYTES", "ONE_PATCH_BYTES", "CHECKPOINT_BYTES", "REFUSED_HOSTS"),
    turns.LARGEST_HISTORY,
    *("OPEN_FEEDS", "FEED_PING_SECONDS", "FEED_LAG_FRAMES", "STALLED_READER_SECONDS", "UNPACED_MACHINES"),
    *("JOURNAL_BYTES", "JOURNAL_VALUE_BYTES", "RECEIPTS", "DISPATCHES", "FAULT_LENGTH"),
    *("ASSEMBLY_BYTES", "ASSEMBLY_ENTRIES", "ASSEMBLY_PATH_BYTES", "ARCHIVE_BYTES", "IMPORT_SECONDS"),
    *("CHART_BYTES", "CHART_VALUES", "CHART_STATES", "CHART_LEVELS", "CHART_TRANSITIONS", "CHART_EVENTS"),
    *("CHART_INVOKES", "CHART_PARTIES", "STATE_PARTIES", "CHART_PATH_SEGMENTS", "CHART_DATA_BYTES", "CHART_STEP_BYTES"),
    *("LABELS", "LABEL_LENGTH", "ANSWERS", "AUDIT_PER_PAGE", "LINK_SECONDS", "UNUSED_LINKS"),
    *("SESSION_SECONDS", "NOTICE_SECONDS", "NOTICE_META_BYTES"),
]


def test_the_page_states_every_limit_with_its_value():
    unlisted = {name for name in vars(limits) if name.isupper()} - {"KIB", "MIB", *STATED}
    assert not unlisted, "give each a row in docs/limits.md, and its place in STATED"
    rows = re.findall(r"\| ([^|]+) \| ([\d,]+) ?(\w*) \|", (ROOT / "docs" / "limits.md").read_text())
    for (what, number, unit), value in zip(rows, STATED, strict=True):
        assert int(number.replace(",", "")) * UNITS.get(unit, 1) == vars(limits).get(value, value), what


class Pile(BaseModel):
    text: str = ""
    count: int = 0


class Count(Event): ...


class Grow(Event):
    size: int


class Spawn(Grow): ...


class Fetch(Grow): ...


class Finish(Grow): ...


@effect
async def fetch(size: int) -> str:
    return "x" * size


def greedy():
    child = Machine("child")
    child.state("idle")
    machine = Machine("greedy", context=Pile)
    machine.spawns(child)
    waiting, fetching = machine.state("waiting"), machine.state("fetching")
    end = machine.final("end", output=lambda pile: "x" * pile.count)

    def keep_size(pile, event):
        pile.count = event.size

    waiting.gate()
    waiting.on(Count, do=lambda pile, _: setattr(pile, "count", pile.count + 1))
    waiting.on(Grow, do=lambda pile, grow: setattr(pile, "text", "x" * grow.size))
    waiting.on(Spawn, do=lambda _, many: [spawn(child, id=str(number)) for number in range(many.size)])
    waiting.on(Fetch, to=fetching, do=keep_size)
    waiting.on(Finish, to=end, do=keep_size)
    fetching.invoke(fetch, input=lambda pile: pile.count).on_outcome(to=waiting)
    return machine


@pytest.fixture
def little_memory():
    """An allocation that would take this process more than `ROOM` past its present size fails."""
    status = Path("/proc/self/status")
    if not status.exists():
        missing("needs Linux, to cap its memory")
    size = int(re.search(r"VmData:\s*(\d+)", status.read_text())[1]) * limits.KIB
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (size + ROOM, hard))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@pytest.fixture
async def jr2(tmp_path, little_memory):
    async with open_orchestrator({"greedy": greedy()}, store=tmp_path / "runs.db") as opened:
        yield opened


@pytest.fixture
async def http(jr2, nursery):
    url = await nursery.start(partial(jr2.serve, token=TOKEN, port=0))
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=120, trust_env=False, verify=False) as client:
        yield client


async def test_a_body_larger_than_the_memory_is_a_413_before_it_is_sent(http):
    async with await trio.open_tcp_stream("127.0.0.1", http.base_url.port) as stream:
        head = f"POST /workflows/greedy/runs HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n"
        await stream.send_all(f"{head}content-length: {10 * ROOM}\r\n\r\n".encode())
        answer = b""
        while b"}" not in answer:
            answer += await stream.receive_some() or pytest.fail(f"the answer ended at {answer}")
    assert answer.startswith(b"HTTP/1.1 413")
    assert f"limit of {limits.JSON_BODY_BYTES:,} bytes".encode() in answer


async def test_a_body_of_two_million_levels_is_a_400(http):
    answer = await http.post("/workflows/greedy/runs", content=b'{"a":' + b"[" * 2_000_000 + b"]" * 2_000_000 + b"}")
    assert answer.status_code == 400
    assert f"{limits.JSON_DEPTH} levels" in answer.json()["error"]


@pytest.mark.parametrize(
    ("event", "limit", "what"),
    [
        ("grow", limits.CONTEXT_BYTES, "context"),
        ("spawn", limits.CHILDREN, "children"),
        ("finish", limits.VALUE_BYTES, 'in state "end"'),
    ],
)
async def test_an_event_that_would_take_a_run_past_a_limit_is_a_413_and_changes_nothing(jr2, http, event, limit, what):
    run = await jr2.start("greedy")
    before, path = await run.status(), f"/runs/{run.id}/gates/waiting/events"
    answer = await http.post(path, json={"type": event, "size": limit + 1}, headers={"idempotency-key": "again"})
    assert answer.status_code == 413
    assert what in answer.json()["error"]
    assert str(limit) in answer.json()["error"]
    assert await run.status() == before
    await run.send("waiting", Finish(size=3), key="again")
    assert (await run.wait()).output == "xxx"


async def test_a_run_that_passes_a_limit_by_itself_ends_with_a_fault_that_names_it_and_others_go_on(jr2):
    run, other = await jr2.start("greedy"), await jr2.start("greedy")
    await run.send("waiting", Fetch(size=limits.VALUE_BYTES + 1))
    ended = await run.wait()
    assert ended.status == "error"
    assert "its result" in ended.fault
    assert str(limits.VALUE_BYTES) in ended.fault
    await other.send("waiting", Finish(size=3))
    assert (await other.wait()).output == "xxx"


async def test_a_timer_that_takes_a_context_past_its_limit_is_a_defect(tmp_path, autojump_clock):
    machine = Machine("swelling", context=Pile)
    machine.state("waiting").after(1, do=lambda pile: setattr(pile, "text", "x" * limits.CONTEXT_BYTES))
    async with open_orchestrator({"swelling": machine}, store=tmp_path / "runs.db") as jr2:
        ended = await (await jr2.start("swelling")).wait()
    assert (ended.status, ended.context["text"]) == ("error", "")
    assert f"past the limit of {limits.CONTEXT_BYTES}" in ended.fault


async def test_an_event_past_a_full_queue_is_a_429_and_each_one_before_it_is_taken(jr2):
    run, refusals, sent = await jr2.start("greedy"), [], limits.QUEUED_EVENTS + 500

    async def send():
        try:
            await run.send("waiting", Count())
        except RequestError as refusal:
            refusals.append((refusal.status, f"{limits.QUEUED_EVENTS} events queued" in str(refusal)))

    async with trio.open_nursery() as nursery:
        for _ in range(sent):
            nursery.start_soon(send)
    assert set(refusals) == {(429, True)}
    assert (await run.status()).context["count"] == sent - len(refusals) >= limits.QUEUED_EVENTS


async def test_a_feed_past_the_last_is_a_429_until_one_is_closed(jr2, http):
    run = await jr2.start("greedy")
    async with AsyncExitStack() as feeds:
        for _ in range(limits.OPEN_FEEDS - 1):
            await feeds.enter_async_context(run.watch())
        async with run.watch():
            answer = await http.get(f"/runs/{run.id}/events")
        assert answer.status_code == 429
        assert f"{limits.OPEN_FEEDS} feeds" in answer.json()["error"]
        async with http.stream("GET", f"/runs/{run.id}/events") as answer:
            assert answer.status_code == 200
