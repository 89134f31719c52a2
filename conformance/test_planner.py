"""Charts that reach lent Effects: one that an Agent writes, and one inside a Workspace."""

import json

from jsonschema import Draft202012Validator

from jr2_trio.testing.model import Reply


def plan(src, **input):
    keep = {"type": "set", "path": "heard", "from": {"$ref": "event.output"}}
    invoke = {"src": src, "input": input or {"text": "{{input.goal}}"}, "onDone": {"target": "end", "actions": [keep]}}
    states = {"say": {"invoke": invoke}, "end": {"type": "final"}}
    return {"initial": "say", "states": states, "output": {"$ref": "context.heard"}}


def test_a_planner_reads_a_refusal_and_writes_a_chart_that_runs(jr2, model):
    before = len(model.requests)
    model.add(Reply.pick("run_plan", chart=plan("shell")), Reply.pick("run_plan", chart=plan("shout")))
    run = jr2.wait_ended(jr2.start_run("planner", {"goal": "say hello"}))
    assert (run["status"], run["output"]) == ("done", {"outcome": "returned", "value": "SAY HELLO"})

    first, second = model.requests[before : before + 2]
    assert "A Chart is a statechart" in json.dumps(first.body["messages"])
    schema = Draft202012Validator(first.body["tools"][0]["input_schema"])
    assert [schema.is_valid({"chart": plan(src)}) for src in ("shell", "shout")] == [False, True]
    assert "states.say.invoke.src" in second.results[-1]
    assert "It may be: shout" in second.results[-1]


def test_a_chart_runs_a_lent_command_in_its_wrappers_workspace(jr2, make_origin):
    _, url = make_origin({"note.txt": "hello from the Repo"})
    refused = jr2.http.post("/workflows/errand/runs", json={"repo": url, "chart": plan("write", file="note.txt")})
    assert refused.status_code == 422
    run = jr2.wait_ended(jr2.start_run("errand", {"repo": url, "chart": plan("read", file="note.txt")}))
    assert (run["status"], run["output"]["tail"]) == ("done", "hello from the Repo")
