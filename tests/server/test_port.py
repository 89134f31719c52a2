"""What the port gives a caller with no token, and what it does when there are too many."""

import contextlib
import os
import subprocess
import sys
from functools import partial

import httpx
import pytest
import trio
from pydantic import BaseModel

from jr2_harness.serving import addresses
from jr2_trio import Config, Event, Machine, WorkspaceLost, open_orchestrator, pool, workspace
from jr2_trio.server import capacity
from jr2_trio.server.listening import listen_unix

TOKEN = "a-token-of-some-length"
SIGNED = {"authorization": f"Bearer {TOKEN}"}


class Go(Event):
    pass


class Options(BaseModel):
    depth: int = 0


class Job(BaseModel):
    options: list[Options] = []
    lines: list[str] = []
    repo: str = ""
    model: str | None = None


def waiter():
    machine = Machine("waiter")
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Go, to=machine.final("done"))
    machine.on(WorkspaceLost, to=machine.failure("lost", reason="lost"))
    return machine


@pytest.fixture
async def http(tmp_path, nursery):
    workflows = {
        "lines": pool(waiter(), input=Job, items=lambda job: job.lines, item_input=lambda line, job: {}, cap=2),
        "clone": workspace(waiter(), input=Job, repos={"app": lambda job: job.repo}),
    }
    config = Config(name="test", allowed_hosts=["JR2.example"])
    async with open_orchestrator(workflows, store=tmp_path / "db", config=config) as jr2:
        url = await nursery.start(partial(jr2.serve, token=TOKEN, port=0))
        async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False) as client:
            yield client


async def start(http, workflow, **input):
    return await http.post(f"/workflows/{workflow}/runs", json=input, headers=SIGNED)


async def first_frame(http, path):
    async with await trio.open_tcp_stream(http.base_url.host, http.base_url.port) as stream:
        await stream.send_all(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
        seen = b""
        while b"\n\n" not in seen.partition(b"data:")[2]:
            seen += await stream.receive_some() or pytest.fail(seen.decode())
        return seen.decode()


async def test_a_loopback_port_answers_only_to_its_own_names(http):
    names = ["other.example", "localhost.other.example:4000", "127.0.0.1.other.example"]
    names += ["localhost:4000", "app.localhost", "[::1]:4000", "jr2.example:443"]
    answers = [await http.get("/workflows", headers={"host": name}) for name in names]
    assert [answer.status_code for answer in answers] == [403] * 3 + [200] * 4
    assert "allowed_hosts" in answers[0].json()["error"]


async def test_a_pools_items_show_only_to_a_caller_with_the_token(http):
    run = (await start(http, "lines", lines=["canary one", "canary two"])).json()["runId"]
    [seen] = (await http.get("/workflows/lines/runs")).json()
    assert [child["value"] for child in seen["children"]] == ["waiting", "waiting"]
    assert len({child["id"] for child in seen["children"]}) == 2
    feeds = [await first_frame(http, f"/workflows/lines/{path}") for path in ("events", f"runs/{run}/events")]
    for text in (str(seen), *feeds):
        assert seen["children"][0]["id"] in text
        assert "canary" not in text
    assert "canary one" in (await http.get("/workflows/lines/runs", headers=SIGNED)).text


async def test_the_caller_is_told_of_each_field_that_nothing_reads(http):
    answer = await start(http, "lines", modle="a/b", model="a/b", options=[{"depth": 1}, {"dept": 2}])
    assert (answer.status_code, sorted(answer.json()["unread"])) == (201, ["modle", "options.1.dept"])
    assert "unread" not in (await start(http, "lines", model="a/b")).json()


@pytest.mark.parametrize(
    "url",
    ["https://me:canary@git.test/app", "https://glpat-canary@git.test/app", "https://git.test/app.git?token=canary"],
)
async def test_a_repo_url_that_holds_a_token_is_refused_before_it_is_stored(http, url):
    answer = await start(http, "clone", repo=url)
    assert (answer.status_code, "canary" in answer.text) == (400, False)
    assert (await http.get("/runs?status=all", headers=SIGNED)).json() == []


async def test_feeds_and_silent_connections_leave_room_for_a_cancel(http, monkeypatch):
    monkeypatch.setattr(capacity, "_descriptors", lambda: 16)
    run = (await start(http, "lines", lines=["a"])).json()["runId"]
    async with contextlib.AsyncExitStack() as held:
        feed = partial(http.stream, "GET", "/workflows/lines/events")
        codes = [(await held.enter_async_context(feed())).status_code for _ in range(5)]
        codes += [(await held.enter_async_context(feed(headers=SIGNED))).status_code for _ in range(5)]
        assert codes == ([200] * 4 + [429]) * 2
        silent = [await trio.open_tcp_stream(http.base_url.host, http.base_url.port) for _ in range(12)]
        for stream in silent:
            held.push_async_callback(stream.aclose)
        assert await silent[0].receive_some() == b""
        assert (await http.post(f"/runs/{run}/events", json={"type": "CANCEL"}, headers=SIGNED)).is_success


async def test_a_socket_with_a_long_path_needs_no_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(addresses, "_DESCRIPTORS", str(tmp_path / "absent"))
    path = tmp_path / ("long" * 40) / "agents.sock"
    with listen_unix(path) as listener:
        async with await addresses.connect(f"unix:{path}"):
            listener.accept()[0].close()


def test_the_command_prints_any_script_in_any_locale():
    program = "import sys; from jr2_trio.cli import main, terminal; main.main(); terminal.result('Zo\\u00eb')"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, check=True)
    assert done.stdout.endswith('"Zoë"\n'.encode())
