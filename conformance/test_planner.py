"""An Agent that writes a Chart."""

import json

from jsonschema import Draft202012Validator

from jr2_trio.testing.model import Reply


def plan(src):
    keep = {"type": "set", "path": "heard", "from": {"$ref": "event.output"}}
    invoke = {"src": src, "input": {"text": "{{input.goal}}"}, "onDone": {"target": "end", "actions": [keep]}}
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
