"""A person watches, steers, interrupts and stops an Agent, while the Orchestrator is killed."""

import json

import pytest

from jr2_trio.testing.model import Hold, Reply

from .orchestrators import PATIENCE

pytestmark = pytest.mark.long


def bash(command):
    return Reply.call("bash", command=command)


def times(request, text):
    return json.dumps(request.body["messages"]).count(text)


def steer(jr2, run, *words):
    done = jr2.cli("steer", run[:8], *words)
    assert done.returncode == 0, done.stderr


def wait_printed(jr2, run, text):
    printed = ""
    with jr2.feed(f"/runs/{run}/events") as frames:
        for frame in frames:
            if frame.event == "stream" and frame.json()["type"] == "output":
                assert frame.json()["machine"] == "body"
                if text in (printed := printed + frame.json()["text"]):
                    return
    pytest.fail(f"{text!r} was never streamed")


@pytest.mark.kills
def test_each_message_is_heard_once_and_a_stop_keeps_files_and_conversation_across_kills(jr2, model, make_origin):
    asked_before = len(model.requests)
    first = Hold(bash("echo draft > kept; echo one"))
    model.add(first, bash("printf building; sleep 600"), bash("printf again; sleep 600"))
    run = jr2.start_run("scribe", {"repo": make_origin({"a": "a"})[1]})
    assert first.reached.wait(PATIENCE), jr2.status(run)

    steer(jr2, run, "Use tabs.")
    jr2.restart()
    assert [message["outcome"] for message in jr2.status(run)["steering"]] == ["held"]
    first.release()
    wait_printed(jr2, run, "building")

    interrupt = {"agent": "body/coder", "text": "Skip the build.", "interrupt": True}
    for _ in range(2):
        receipt = jr2.http.post(f"/runs/{run}/steering", json=interrupt, headers={"idempotency-key": "once"})
        assert (receipt.status_code, receipt.json()["open"]) == (202, True)
        jr2.restart()
    wait_printed(jr2, run, "again")

    assert jr2.http.post(f"/runs/{run}/steering", json={"stop": True, "text": "Wrong way."}).status_code == 202
    jr2.restart()
    gate = jr2.wait_gate(run)
    assert gate["meta"]["fault"] == "stopped by a person: Wrong way."
    assert json.loads(jr2.cli("steer", run).stdout) == [{"agent": "body/coder", "open": False, "steerable": True}]

    model.add(bash("cat kept; cat /proc/[0-9]*/comm | grep -c sleep"), Reply.pick("finish"))
    jr2.send(run, gate["gate"], "again")
    jr2.wait(run, lambda run: run["gates"] and len(model.requests) == asked_before + 5)
    requests = model.requests[asked_before:]
    heard = [[times(request, text) for text in ("Use tabs.", "Skip the build.", "Wrong way.")] for request in requests]
    assert heard == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]
    assert times(requests[2], "building\\n[Stopped here") == 1
    assert requests[-1].results[-1].split()[:2] == ["draft", "0"]

    steer(jr2, run, "coder", "Too late.")
    jr2.send(run, gate["gate"], "close")
    outcomes = [message["outcome"] for message in jr2.wait_ended(run)["steering"]]
    assert outcomes == ["heard", "heard", "heard", "not-delivered"]
    entries = jr2.http.get(f"/runs/{run}/conversation").json()
    steered = [entry["text"] for entry in entries if entry["type"] == "steering"]
    assert steered == ["Use tabs.", "Skip the build.", "Wrong way."]
    assert jr2.http.post(f"/runs/{run}/steering", json={"text": "Hello?"}).status_code == 409
    assert jr2.http.get(f"/runs/{run}/agents").json() == []


def test_logs_shows_text_and_output_while_a_command_runs_and_status_names_a_refused_host(jr2, model, make_origin):
    fetch = "git ls-remote https://index.example/x 2> /dev/null; true"
    first = Hold(bash(fetch))
    model.add(first, Reply("I will \x1b[2Jbuild.\nNow.") + bash("echo compiling; printf 50%%; sleep 600"))
    run = jr2.start_run("scribe", {"repo": make_origin({"a": "a"})[1]})
    assert first.reached.wait(PATIENCE), jr2.status(run)
    with jr2.spawn_cli("logs", "-f", run) as logs:
        try:
            assert any(line.startswith("state ") for line in logs.stderr)
            first.release()
            lines = []
            while "coder | compiling\n" not in lines:
                lines.append(logs.stderr.readline())
                assert lines[-1], lines
            assert logs.stderr.read(len("coder | 50%")) == "coder | 50%"
            steer(jr2, run, "--stop")
            assert jr2.wait_gate(run)["meta"]["fault"] == "stopped by a person"
        finally:
            jr2.cancel(run)
            logs.communicate(timeout=PATIENCE)
    assert {"coder: I will \\u001b[2Jbuild.\n", "coder: Now.\n", f"coder > bash {fetch}\n"} <= set(lines)
    assert jr2.status(run)["refusedHosts"] == ["index.example"]
    assert "an Agent was refused index.example" in jr2.cli("status", run).stderr
