"""`released-task.json` has the saved Machines of a `task` of release 0.1.0, at each place where it can wait."""

import json
from pathlib import Path

import pytest

from jr2_trio.analysis.fingerprint import fingerprint
from jr2_trio.machines.task import Approve, Finish, RequestChanges, task
from jr2_trio.outcomes import Pushed
from jr2_trio.statechart.saved import restore
from jr2_trio.testing import simulate

SAVED = json.loads((Path(__file__).parent / "released-task.json").read_text())
SHA = "a" * 40


@pytest.mark.parametrize("state", SAVED)
def test_it_restores_and_finishes(state):
    run = simulate(task(repos={"app": "https://git.test/app"}, model="anthropic/some", push=True), {"prompt": "New."})
    chart, saved = run._run.snapshot.root.chart, SAVED[state]
    assert fingerprint(chart) == saved["fingerprint"] or any(each.version > 1 for each in chart.family())
    machines = {
        tuple(filter(None, path.split("/"))): tuple(json.dumps(text).encode() for text in texts)
        for path, texts in saved["machines"].items()
    }
    run._run.snapshot = restore(chart, machines, saved["serial"], run._run.moment)
    run.restart()
    assert run.child("body").value == state
    if state == "review":
        run.send(RequestChanges(notes="Add a test."))
        assert run.input_of("coder")["prompt"] == "Add a test."
    if state != "pushing":
        run.send(Finish(summary="Done."))
        run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=1))
    assert run.output == {"branch": "fix", "summary": "Done.", "commit": SHA}
