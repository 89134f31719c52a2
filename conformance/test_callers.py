"""Two Callers share an Orchestrator, through the `jr2` command: one starts a run, and the other answers it."""

import json
import uuid

import pytest

from jr2_trio.testing.model import Reply

pytestmark = pytest.mark.long


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_caller_does_only_their_part_and_each_act_is_found_and_counted(jr2, model):
    ci, lead = ({"JR2_TOKEN": jr2.cli("caller", "rotate", name).stdout.strip()} for name in ("ci", "lead"))
    ticket = f"ticket={uuid.uuid4().hex}"
    assert printed(jr2.cli("whoami", env=ci))["may"] == {"start": ["advise"]}

    model.add(Reply(input_tokens=700) + Reply.pick("ask"), Reply(input_tokens=300) + Reply.pick("ask"))
    before = sum(each["input"] for each in jr2.http.get("/usage?by=caller").json() if each.get("caller") == "token/ci")
    run = printed(jr2.cli("run", "advise", "--detach", "--label", ticket, env=ci))["runId"]
    gate = jr2.wait_gate(run)
    assert run in [each["runId"] for each in printed(jr2.cli("gates", env=lead))]
    tell = ["send", run[:8], "--gate", gate["gate"], "--event", "tell", "--input", '{"text": "Go."}']
    assert "it needs the scope answer" in jr2.cli(*tell, env=ci).stderr
    assert jr2.cli(*tell, env=lead).returncode == 0
    jr2.wait(run, lambda status: [each for each in status["gates"] if each["opening"] != gate["opening"]])

    assert "would cancel 1 run" in jr2.cli("cancel", "--label", ticket, env=lead).stderr
    assert printed(jr2.cli("cancel", "--label", ticket, "--yes", env=lead)) == [run]
    (found,) = printed(jr2.cli("runs", "--label", ticket, env=lead))
    assert (found["startedBy"]["name"], found["cancelledBy"]["name"]) == ("ci", "lead")
    assert "by token/lead" in jr2.cli("history", run).stdout
    entries = map(json.loads, jr2.cli("audit", run[:8]).stdout.splitlines())
    acts = [(entry["action"], entry["caller"]["name"]) for entry in entries]
    assert acts == [("start", "ci"), ("answer", "lead"), ("cancel", "lead")]
    totals = printed(jr2.cli("usage", "--since", "7d", "--by", "caller,model", env=lead))
    (total,) = [each for each in totals if each.get("caller") == "token/ci"]
    assert (total["model"], total["input"] - before) == ("anthropic/claude-haiku-4-5", found["usage"]["input"])
    assert found["usage"]["input"] >= 700

    assert jr2.cli("caller", "revoke", "ci").returncode == 0
    assert "does not know this token" in jr2.cli("whoami", env=ci).stderr
