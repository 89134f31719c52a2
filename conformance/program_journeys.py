"""What every program must get through as the coder of `task`. The model's lines are the same for all of them."""

from jr2_trio.testing.model import Hold, Reply

from .instances import git
from .orchestrators import PATIENCE


def commit(line):
    return Reply.call("bash", command=f"echo {line} >> notes.txt && git add notes.txt && git commit -qm {line}")


def wait_review(jr2, run, **meta):
    def is_open(status):
        return any(meta.items() <= gate["meta"].items() or "reason" in gate["meta"] for gate in status["gates"])

    return jr2.wait(run, is_open)["gates"][0]


def take_a_task_to_a_pushed_branch(jr2, model, workflow, origin, url):
    """Through requested changes, and a kill of the Orchestrator in the second Turn. Returns the model's requests."""
    before = len(model.requests)
    model.add(Reply(text="I will add a line.") + commit("first"), Reply.pick("finish", summary="One line."))
    run = jr2.start_run(workflow, {"repo": url, "prompt": "/notes.txt needs a line."})
    gate = wait_review(jr2, run, summary="One line.")
    assert gate["meta"].get("summary") == "One line.", gate

    model.add(held := Hold(commit("second")), Reply.pick("finish", summary="Two lines."))
    assert jr2.send(run, gate["gate"], "request_changes", notes="Add another.").status_code == 200
    assert held.reached.wait(PATIENCE), jr2.status(run)
    jr2.kill()
    held.release()
    jr2.start()
    gate = wait_review(jr2, run, summary="Two lines.")
    assert gate["meta"].get("summary") == "Two lines.", gate

    assert jr2.send(run, gate["gate"], "approve").status_code == 200
    ended = jr2.wait_ended(run)
    assert ended["status"] == "done", ended
    assert git(origin, "show", f"{ended['output']['branch']}:notes.txt") == "first\nsecond\n"

    requests = model.requests[before:]
    assert len(requests) == ended["usage"]["requests"] == 4
    first, second = requests[2].prompts
    assert "/notes.txt needs a line." in first
    assert second == "Add another."
    assert "Your Turn is over" in str(requests[2].body)
    assert "You are a software engineer" in requests[2].system
    log = [(entry["type"], entry.get("name")) for entry in jr2.http.get(f"/runs/{run}/conversation").json()]
    assert [kind for kind, _ in log if kind != "result"] == [
        *("prompt", "text", "call", "pick", "answer"),
        *("prompt", "call", "pick", "answer"),
    ]
    return requests


def be_stopped_by_a_budget(jr2, model, workflow, url):
    """The Agent's limit is 100,000 tokens. Returns the run, which waits for review."""
    before = len(model.requests)
    model.add(*(commit(f"line-{number}") + Reply(input_tokens=60_000, output_tokens=10) for number in range(3)))
    run = jr2.start_run(workflow, {"repo": url, "prompt": "Go on for ever."})
    gate = jr2.wait_gate(run)
    model.clear()
    assert gate["meta"]["reason"].startswith("token limit: the Turn used 120020 tokens"), gate
    assert len(model.requests) - before == 2
    return run
