"""An Agent fixes a repository and a person approves, while the Orchestrator is killed at each stage."""

import pytest

from jr2_trio.testing.model import Hold, Reply

from .instances import git
from .orchestrators import PATIENCE

# The test command keeps a tally of its runs, says when it has begun, and lasts until it is let go.
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": """\
        import os
        import time
        import unittest

        from calc import add


        class Add(unittest.TestCase):
            def test_add(self):
                with open("times-tested", "a") as tally:
                    tally.write("tested\\n")
                print("the tests have begun", flush=True)
                while not os.path.exists("go"):
                    time.sleep(0.05)
                self.assertEqual(add(2, 3), 5)
    """,
}
FIX = "sed -i 's/a - b/a + b/' calc.py && git commit --quiet --all --message 'Add, do not subtract'"


@pytest.mark.kills
def test_a_fix_reaches_the_origin_through_a_kill_in_the_turn_in_the_tests_and_at_the_gate(jr2, model, make_origin):
    origin, url = make_origin(PROJECT)
    asked_before = len(model.requests)
    model.add(Reply.call("bash", command=FIX), finish := Hold(Reply.pick("finish", summary="It adds now.")))
    run = jr2.start_run("fix", {"repo": url, "prompt": "Make the tests pass."})

    assert finish.reached.wait(PATIENCE), jr2.status(run)
    jr2.kill()
    finish.release()
    jr2.start()

    with jr2.feed(f"/runs/{run}/events", last_event_id="0") as frames:
        assert any("the tests have begun" in frame.data for frame in frames), jr2.status(run)
        jr2.kill()
    jr2.start()
    assert jr2.status(run)["children"][0]["value"] == "testing"
    let_go = jr2.cli("ssh", run, "--", "sh", "-c", 'cd "$(dirname "$(find /work -name times-tested)")" && touch go')
    assert let_go.returncode == 0, let_go.stderr

    gate = jr2.wait_gate(run)
    jr2.restart()
    assert jr2.wait_gate(run) == gate
    changes = jr2.http.get(f"/runs/{run}/diff").json()
    assert "+    return a + b" in changes["patch"]
    assert changes["uncommitted"].count("+tested\n") == 1

    assert jr2.send(run, gate["gate"], "approve").status_code == 200
    ended = jr2.wait_ended(run)
    assert ended["status"] == "done", ended
    assert "a + b" in git(origin, "show", f"{ended['output']['branch']}:calc.py")
    assert [request.prompts for request in model.requests[asked_before:]] == [("Make the tests pass.",)] * 2


def test_an_agent_with_only_a_menu_sorts_a_ticket_and_its_conversation_is_kept(jr2, model):
    model.add(Reply(text="This is \x1b[31ma defect.") + Reply.pick("classify", label="bug"))
    done = jr2.cli("run", "triage", "--input", '{"text": "It crashes on start."}')
    assert (done.returncode, '"label": "bug"' in done.stdout) == (0, True), done.stderr
    assert "sorter picks classify" in done.stderr

    [run] = jr2.http.get("/runs", params={"workflow": "triage", "status": "done", "limit": 1}).json()
    assert run["usage"]["requests"] == 1
    said = jr2.cli("logs", run["runId"][:8], "--conversation").stdout
    assert said.index("It crashes on start.") < said.index("This is \\u001b[31ma defect.") < said.index("label: bug")
