"""`simulate` runs a Machine with no model, no git and no clock. The test plays every part."""

from workflows.task import machine

from jr2_trio.machines.task import Approve, Finish, RequestChanges
from jr2_trio.outcomes import Pushed
from jr2_trio.testing import simulate


def test_the_branch_is_pushed_only_after_approval() -> None:
    run = simulate(machine, {"repo": "https://github.com/you/app", "prompt": "Fix it.", "branch": "fix"})
    run.send(Finish(summary="Fixed."))
    run.send(RequestChanges(notes="Add a test."))
    assert run.input_of("coder")["prompt"] == "Add a test."

    run.send(Finish(summary="Fixed, with a test."))
    assert not run.running("publish")

    run.send(Approve())
    run.settle("publish", Pushed(published="a" * 40, source="a" * 40, new_commits=2))
    assert run.output == {"branch": "fix", "summary": "Fixed, with a test.", "commit": "a" * 40}
