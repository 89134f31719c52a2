"""Turns that a program drives. The program is `tests/acp_agent.py`, or a few lines that misbehave."""

import json
import shlex
import sys
import threading
from pathlib import Path

import pytest
import trio

from jr2_trio.testing.model import Hold, Reply
from tests.harness.agent.rig import Harness, Talk, receipt, until
from tests.needs import ROOT

FINISH = Reply.pick("finish", summary="Done.")
NOTE = {"id": "m1", "message": "Use tabs."}
# What the code that a program runs can do with the token in its environment.
CALL_THE_PORT = """\
import json, os, sys, urllib.error, urllib.request

def post(path, body, url=os.environ["ANTHROPIC_BASE_URL"], token=os.environ["ANTHROPIC_API_KEY"]):
    request = urllib.request.Request(url + path, json.dumps(body).encode(), {"x-api-key": token})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code

ASK = {"model": "claude-opus-4-1", "stream": True, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
PICK = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "finish", "arguments": {}}}
"""


def agent(*flags, **options):
    return {"kind": "acp", "command": [sys.executable, "-IS", str(ROOT / "tests/acp_agent.py"), *flags], **options}


def shell(script, **options):
    return {"kind": "acp", "command": ["sh", "-c", script], **options}


def bash(command):
    return Reply.call("bash", command=command)


def code(lines):
    return bash(f"{sys.executable} -IS - <<'END'\n{CALL_THE_PORT}{lines}\nEND")


def is_gone(pid_file):
    return not Path("/proc", pid_file.read_text().strip()).exists()


@pytest.mark.parametrize("flags", [(), ("--no-http",)])
def test_a_program_works_calls_a_tool_and_picks(talk, model, flags):
    talk.seat.answers = [{"ok": True, "text": "It is 42."}]
    look_up = {"name": "look_up", "input": {"type": "object"}}
    model.add(Reply(text="Looking.") + bash("echo made > file"), Reply.call("look_up", key="k"), FINISH)
    assert talk.run(program=agent(*flags), tools=[look_up]).outcome == "ended"

    assert (talk.cwd / "file").read_text() == "made\n"
    assert talk.seat.calls == [
        ("tools/look_up", {"key": "k"}, "s1.1"),
        ("events", {"type": "finish", "summary": "Done."}, "s1.2"),
    ]
    assert [(call.name, call.pick) for call in talk.of("call")] == [
        ("bash", False),
        ("look_up", False),
        ("finish", True),
    ]
    assert [said.text for said in talk.of("text")] == ["Looking."]
    assert len(talk.of("usage")) == len(model.requests) == 3
    last = model.requests[-1]
    assert (last.model, last.allowed, last.results[-1]) == ("claude-sonnet-4-5", ("finish", "check"), "It is 42.")
    assert last.system.startswith("Be brief.")


def test_the_next_prompt_goes_on_in_the_same_session_with_the_last_picks_answer(talk, model):
    model.add(FINISH, "Nothing more to do.")
    talk.run("First.", program=agent())
    assert talk.run("Second.", program=agent()).outcome == "completed"
    assert model.requests[-1].prompts == ("First.", "Second.")
    assert "Your Turn is over" in json.dumps(model.requests[-1].body)


def test_a_program_that_keeps_no_session_is_told_its_instructions_and_the_conversation_so_far(talk, model):
    model.add(Reply(text="I chose tabs.") + FINISH, FINISH)
    for prompt in ("First.", "Second."):
        talk.run(prompt, program=agent("--no-resume", "--no-system-prompt"))
    [told] = model.requests[-1].prompts
    order = ["Be brief.", "First.", "I chose tabs.", "Second."]
    assert sorted(order, key=json.dumps(model.requests[-1].body).index) == order
    assert told.startswith("Be brief.")


def test_a_pick_beside_other_calls_is_not_made(talk, model):
    model.add(bash("true") + FINISH, FINISH)
    assert talk.run(program=agent()).outcome == "ended"
    assert "a pick must be the only call" in model.requests[-1].results[-1]
    assert len(talk.seat.calls) == 1


def test_the_answer_to_a_pick_that_the_program_gave_up_on_is_its_next_prompt(talk, model):
    async def slowly():
        await trio.sleep(1.5)
        return receipt(answered=True, answer={"kind": "answer", "value": "Go ahead."})

    talk.seat.answers = [receipt(outstanding=True), slowly]
    model.add(Reply.pick("check"), FINISH)
    assert talk.run(program=agent("--impatient")).outcome == "ended"
    assert len(model.requests) == 2
    assert "The answer to your pick: Go ahead." in model.requests[-1].prompt


def test_a_change_in_the_allowed_picks_is_told_before_the_next_request(talk, model):
    def narrow(request):
        talk.seat.allowed = ["finish"]
        return bash("echo ran")

    model.add(narrow, FINISH)
    assert talk.run(program=agent()).outcome == "ended"
    assert (model.requests[-1].allowed, model.requests[-1].results) == (("finish",), ("ran\n",))


def test_a_steering_message_is_heard_once_when_the_running_command_has_finished(talk, model):
    def steer(request):
        talk.seat.steering.append(NOTE)
        return bash("sleep 300 >/dev/null 2>&1 & echo $! > server; echo finished")

    model.add(steer, bash("kill $(cat server) && echo it ran on"), FINISH)
    assert talk.run(program=agent()).outcome == "ended"
    assert [str(request.body).count("Use tabs.") for request in model.requests] == [0, 1, 1]
    assert model.requests[-1].results == ("finished\n", "it ran on\n")
    assert [record.id for record in talk.of("steered")] == ["m1"]


@pytest.mark.parametrize("busy_with", ["a command", "a request"])
def test_an_interrupt_is_heard_now(talk, model, busy_with):
    held, pid = Hold("Never sent."), talk.cwd / "pid"
    model.add(held if busy_with == "a request" else bash("echo $$ > pid.new; mv pid.new pid; sleep 300"))
    model.add(bash("test -e pid && kill -0 $(cat pid) 2>/dev/null || echo nothing runs"), FINISH)
    talk.admit(program=agent())
    until(lambda: held.reached.is_set() or pid.exists())
    talk.harness.http.post(f"{talk.path}/interrupt", json={"steering": [NOTE | {"interrupts": True}]})
    assert talk.settled().outcome == "ended"
    assert [str(request.body).count("Use tabs.") for request in model.requests] == [0, 1, 1]
    assert model.requests[-1].results[-1] == "nothing runs\n"


def test_a_commands_output_is_streamed_and_its_result_is_kept_if_asked(talk, model):
    model.add(bash("echo printed"), held := Hold(FINISH))
    talk.admit(program=agent(), fields={"record_results": True})
    assert held.reached.wait(60)
    page = talk.harness.http.get(talk.path, params={"streamed": 0}).json()
    held.release()
    talk.settled()
    assert [piece["text"] for piece in page["streamed"] if piece["kind"] == "output"] == ["printed\n"]
    assert [(result.name, result.text) for result in talk.of("result")] == [("bash", "printed\n")]


def test_an_abort_ends_the_program_and_all_that_it_started(talk, model):
    model.add(bash("setsid sleep 300 >/dev/null 2>&1 & echo $! > daemon; echo $PPID > program; sleep 300"))
    talk.admit(program=agent())
    until(lambda: (talk.cwd / "program").exists() and (talk.cwd / "program").read_text())
    assert talk.abort()
    assert talk.settled().outcome == "aborted"
    assert is_gone(talk.cwd / "daemon")
    assert is_gone(talk.cwd / "program")


def test_a_conversation_outlives_a_killed_harness(tmp_path, beside, model):
    with Harness(tmp_path, *beside) as harness:
        talk = Talk(harness)
        model.add(bash("echo remembered"), held := Hold("Never sent."), FINISH)
        talk.admit("First.", program=agent())
        assert held.reached.wait(60)
        harness.kill()
        harness.start()
        assert talk.settled().error.type == "harness_restarted"
        assert talk.run("Second.", program=agent()).outcome == "ended"
    assert model.requests[-1].prompts == ("First.", "Second.")
    assert "remembered" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize(
    ("lines", "options", "kind", "says"),
    [
        ([bash("true")] * 4, {}, "runaway", "the same call 4 times"),
        ([bash("echo 1"), bash("touch too-far")], {"max_steps": 1}, "runaway", "max_steps"),
        ([Reply.error(402, "no credit")], {}, "provider_limit", "no credit"),
        ([Reply.error(400, "a bad field")], {}, "provider_failed", "a bad field"),
    ],
)
def test_limits_and_a_providers_failures_are_the_faults_of_any_turn(talk, model, lines, options, kind, says):
    model.add(*lines)
    fault = talk.run(program=agent(), **options).error
    assert (fault.type, says in fault.message) == (kind, True), fault
    assert not (talk.cwd / "too-far").exists()


def test_a_cut_reply_is_asked_for_again_and_the_program_never_sees_it(talk, model):
    model.add(bash("touch half") + Reply(cut=True), FINISH)
    assert talk.run(program=agent()).outcome == "ended"
    assert len(talk.of("usage")) == 2
    assert not (talk.cwd / "half").exists()


HELLO = """read line; echo '{"jsonrpc": "2.0", "id": 1, "result": %s}'; sleep 300"""


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("echo it broke >&2; exit 3", "ended with exit code 3. Its last words: it broke"),
        ("echo Welcome; sleep 300", "wrote something that is not ACP: 'Welcome'"),
        ("sleep 300", "hangs"),
        (HELLO % "[1]", "its answer to initialize is malformed"),
        (HELLO % '{"protocolVersion": 7}', "speaks version 7 of ACP"),
    ],
)
def test_a_program_that_misbehaves_is_a_fault_that_says_how_and_leaves_no_process(talk, script, says):
    script = f"setsid sleep 300 >/dev/null 2>&1 & echo $! > daemon; {script}"
    fault = talk.run(program=shell(script, idle_timeout=1 if says == "hangs" else 60)).error
    assert (fault.type, says in fault.message) == ("program_failed", True), fault
    assert is_gone(talk.cwd / "daemon")


def test_a_long_command_is_no_hang_and_a_crash_in_it_is_a_fault(talk, model):
    model.add(bash("sleep 3; kill -9 $PPID"))
    chatty = shell(f"echo starting up >&2; exec {shlex.join(agent()['command'])}", idle_timeout=2)
    fault = talk.run(program=chatty).error
    assert "was killed by signal 9" in fault.message or "exit code 137" in fault.message
    assert "starting up" not in fault.message


def test_a_missing_program_is_a_fault_with_the_line_that_installs_it(talk):
    fault = talk.run(program={"kind": "claude-code", "command": ["no-such-adapter"]}).error
    assert "npm install --global @agentclientprotocol/claude-agent-acp@" in fault.message


def test_a_reader_cannot_change_the_worktree_and_sees_the_work_that_its_pick_started(talk, model):
    async def rewrite():
        (talk.cwd / "other").write_text("rewritten")
        return receipt(answered=True)

    (talk.cwd / "file").write_text("as it was, ")
    talk.seat.answers = [rewrite]
    model.add(bash(f"echo changed | tee file {talk.cwd}/file"), Reply.pick("check"), bash("cat file other"), FINISH)
    assert talk.run(program=agent(), workspace="read").outcome == "ended"
    assert model.requests[-1].results[-1] == "as it was, rewritten"


# The code that a program runs is one principal with it, and no more than that.


def test_its_code_can_pick_as_it(talk, model):
    model.add(code("post('/mcp/jr2', PICK); import time; time.sleep(0.5)"))
    assert talk.run(program=agent()).outcome == "ended"


def test_its_code_finds_no_key_and_its_token_opens_nothing_else(talk, model, harness):
    model.add(
        bash(f"env; cat {harness.private}/settings.json; grep -r . $JR2_STATE"),
        code("print([post(path, {}) for path in ('/runs/r/gates/g/events', '/agents/a/events', '/v1/files')])"),
        FINISH,
    )
    talk.run(program=agent())
    looked, asked = model.requests[-1].results
    assert "settings.json: Permission denied" in looked
    assert model.key not in looked
    assert "control-secret" not in looked
    assert asked == "[404, 404, 404]\n"


def test_its_code_cannot_send_an_event_that_is_not_on_its_menu(talk, model):
    model.add(code("post('/mcp/jr2', PICK | {'params': {'name': 'approve', 'arguments': {}}})"), FINISH)
    assert talk.run(program=agent()).outcome == "ended"
    assert [body["type"] for _, body, _ in talk.seat.calls] == ["finish"]


def test_its_code_spends_from_its_budget_on_its_model_and_cannot_pass_it(talk, model):
    cost = Reply(input_tokens=400, output_tokens=0)
    model.add(code("while True: post('/v1/messages', ASK)") + cost, *[Reply(text="Hello.") + cost] * 9)
    fault = talk.run(program=agent(), fields={"allowance": {"tokens": 1000}}).error
    assert (fault.type, fault.message) == ("allowance_spent", "1200 tokens were used, where 1000 were left")
    assert [request.model for request in model.requests] == ["claude-sonnet-4-5"] * 3


def test_its_code_cannot_pick_as_another_agent_or_read_its_history(talk, model, harness):
    other, ready = Talk(harness), threading.Event()
    where = other.cwd / "where"
    tell = f"echo $ANTHROPIC_BASE_URL $JR2_STATE $PPID > {where}"
    model.add(bash(tell), lambda request: ready.set() or Hold("Never sent."))
    other.admit(program=agent())
    assert ready.wait(60)
    url, state, pid = where.read_text().split()
    model.add(
        code(f"print(post('/mcp/jr2', PICK, url={url!r}))"),
        bash(f"cat {state}/* /proc/{pid}/environ; ls {state}"),
        "I give up.",
    )
    talk.run(program=agent())
    other.abort()
    picked, read = model.requests[-1].results
    assert (picked, other.seat.calls) == ("401\n", [])
    assert "environ: Permission denied" in read
    assert "Do it." not in read
