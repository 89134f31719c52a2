"""Effects through a real Orchestrator, Effector and Harness, against a server that counts."""

import contextlib
import json
import shutil
import threading
from pathlib import Path

import httpx
import pytest

from tests.counting import CountingServer
from tests.needs import EXAMPLES, need_tool
from tests.soak.processes import processes_of

from .instances import write_origin
from .orchestrators import Local, eventually

pytestmark = pytest.mark.local

CANARY = "canary-" + "5d41402abc4b"


@pytest.fixture(scope="module")
def far_side():
    with CountingServer() as started:
        yield started


@pytest.fixture
def server(far_side):
    far_side.calls.clear()
    far_side.release = threading.Event()
    yield far_side
    far_side.release.set()


@pytest.fixture(scope="module")
def jr2(tmp_path_factory, far_side):
    folder = tmp_path_factory.mktemp("effects")
    root = shutil.copytree(Path(__file__).with_name("effects_instance"), folder / "instance")
    shutil.copy(EXAMPLES["charge"], root / "workflows")
    env = {"SERVER": far_side.url, "REPOS": str(folder), "CANARY": CANARY}
    with contextlib.closing(Local(root, env=env)) as orchestrator:
        orchestrator.start()
        yield orchestrator


class Choice:
    """A run that does one Effect at a time."""

    def __init__(self, jr2, workflow, input=None):
        self.jr2 = jr2
        self.id = jr2.start_run(workflow, input)
        self.gate = jr2.wait_gate(self.id)["gate"]

    def send(self, type, **payload):
        answer = self.jr2.send(self.id, self.gate, type, **payload)
        assert answer.is_success, answer.text

    @contextlib.contextmanager
    def frames(self):
        with self.jr2.feed(f"/runs/{self.id}/events") as frames:
            next(frames)
            yield (frame.json() for frame in frames if frame.event == "effect")

    def do(self, slot, **input):
        with self.frames() as frames:
            self.send("invoke", slot=slot, input=input)
            return next(frame["output"] for frame in frames if frame["stage"] == "settled")

    def context(self):
        return self.jr2.wait(self.id, lambda run: run["context"]["outcome"])["context"]


@pytest.fixture(scope="module")
def commands(jr2):
    need_tool("bwrap")
    origin = write_origin(jr2.root.parent / "origin.git", {"version": "committed"})
    run = Choice(jr2, "commands", {"repo": str(origin)})
    yield run
    run.send("finish")


def kill(jr2, program):
    running = [each for each in processes_of(jr2.root) if each.runs(f"jr2_harness.{program}")]
    assert [each.kill() for each in running]


def answer_when_released(server):
    server.answer = lambda call: server.release.wait() and call.reply_json({"id": 7})


def holds_canary(folder):
    return [file for file in folder.rglob("*") if file.is_file() and CANARY.encode() in file.read_bytes()]


def test_a_charge_cut_by_a_kill_after_the_far_side_acted_is_not_made_again(jr2, server):
    answer_when_released(server)
    run = jr2.start_run("charge", {"url": server.url, "cents": 500})
    eventually(lambda: server.calls)
    jr2.restart()
    jr2.wait_gate(run)
    assert (jr2.status(run)["value"], len(server.calls)) == ("unsure", 1)


def test_a_request_outlives_the_orchestrator_and_its_answer_is_read_into_its_type(jr2, server):
    answer_when_released(server)
    run = Choice(jr2, "calls")
    run.send("invoke", slot="post", input={"text": "hé"})
    eventually(lambda: server.calls)
    jr2.kill()
    server.release.set()
    jr2.start()
    assert run.context()["parsed"] == "Posted(id=7)"
    [call] = server.calls
    assert (json.loads(call.body), call.headers["content-type"]) == ({"text": "hé"}, "application/json")


@pytest.mark.parametrize(("slot", "outcome", "calls"), [("post", "unknown", 1), ("get", "response", 2)])
def test_a_request_lost_with_its_effector_is_sent_again_only_if_idempotent(jr2, server, slot, outcome, calls):
    answer_when_released(server)
    run = Choice(jr2, "calls")
    run.send("invoke", slot=slot, input={"page": 2})
    eventually(lambda: server.calls)
    kill(jr2, "effector")
    server.release.set()
    assert (run.context()["outcome"]["outcome"], len(server.calls)) == (outcome, calls)


def test_a_secret_that_the_server_echoes_is_in_no_outcome_file_or_log(jr2, server):
    server.answer = lambda call: call.reply(call.headers["authorization"], status=401)
    assert Choice(jr2, "calls").do("post")["body"] == "Bearer [secret:CANARY]"
    assert server.calls[0].headers["authorization"] == f"Bearer {CANARY}"
    assert holds_canary(jr2.root.parent) == []


def test_a_foreign_dispatch_whose_first_answer_is_lost_makes_one_run(jr2, server):
    def pass_on(call):
        with httpx.Client(trust_env=False, verify=False, timeout=None) as client:
            answer = client.request(call.method, jr2.url + call.target, headers=call.headers, content=call.body)
        if len(server.calls) > 1:
            call.reply_json(answer.json(), answer.status_code)

    server.answer = pass_on
    run = Choice(jr2, "calls")
    outcome = run.do("foreign", value=21)
    assert (outcome["status"], outcome["output"]) == ("done", 42)
    assert [call.method for call in server.calls] == ["POST", "POST", "GET"]
    [callee] = jr2.http.get("/runs", params={"workflow": "double", "status": "all"}).json()
    assert (callee["dispatchedBy"]["run"], callee["dispatchedBy"]["instance"]) == (run.id, "effects")
    [observed] = [each for each in jr2.http.get("/workflows/calls/runs").json() if each["runId"] == run.id]
    assert observed["dispatched"] == [{"slot": "foreign", "run": callee["runId"]}]
    assert [each["run"] for each in jr2.status(run.id)["dispatched"]] == [callee["runId"]]

    refused = run.do("foreign", value="many")
    assert (refused["outcome"], refused["status"]) == ("refused", 400)


def test_a_command_streams_and_is_killed_when_its_state_exits(commands):
    with commands.frames() as frames:
        commands.send("invoke", slot="plain", input={"script": "cat version; sleep 300"})
        assert [(frame["stage"], frame["text"]) for frame in (next(frames), next(frames))] == [
            ("started", "sh -c cat version; sleep 300"),
            ("output", "committed"),
        ]
        commands.send("leave")
        assert (next(frames)["stage"], next(frames)["text"]) == ("aborted", "stopped: killed SIGKILL")


def test_a_command_lost_with_its_harness_is_unknown_and_has_run_once(jr2, commands):
    with commands.frames() as frames:
        commands.send("invoke", slot="plain", input={"script": "echo ran | tee -a count; sleep 300"})
        next(frame for frame in frames if frame["stage"] == "output")
        kill(jr2, "harness")
        assert next(frames)["output"]["outcome"] == "unknown"
    assert commands.do("plain", script="cat count")["tail"] == "ran\n"


def test_fifty_megabytes_of_output_leave_a_marked_tail_and_a_small_store(jr2, commands):
    outcome = commands.do("plain", script="echo ran >> floods; yes | head -c 50000000")
    assert (outcome["code"], len(outcome["tail"]), outcome["truncated"]) == (0, 4096, True)
    assert commands.do("plain", script="cat floods")["tail"] == "ran\n"
    reserve = 8 << 20  # The room that every store keeps for a cancel on a full disk.
    assert 0 < sum(file.stat().st_size for file in jr2.root.glob(".jr2/*.db*")) < reserve + 10_000_000


def test_a_command_with_a_secret_sees_the_commit_and_the_agents_code_never_sees_the_secret(jr2, commands):
    assert commands.do("plain", script="echo edited > version; env | grep -c canary")["tail"] == "0\n"
    outcome = commands.do("trusted", script='cat version; echo " $KEY ${#KEY}"')
    assert (outcome["tail"], outcome["dirty"]) == (f"committed [secret:CANARY] {len(CANARY)}\n", True)
    assert commands.do("plain", script="git checkout version")["code"] == 0
    assert holds_canary(jr2.root.parent) == []


def test_a_file_of_the_worktree_is_uploaded(commands, server):
    server.answer = lambda call: call.reply("ok")
    commands.do("plain", script="printf built > 'app 1.zip'; ln -s /etc/passwd link")
    assert commands.do("upload", path="app 1.zip")["status"] == 200
    assert commands.do("upload", path="link")["outcome"] == "refused"
    assert [(call.target, call.body) for call in server.calls] == [("/app%201.zip", b"built")]
