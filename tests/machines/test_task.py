import subprocess

import pytest

from jr2_trio import AgentFault, LoadError, Push, WorkspaceLost, customize, pool
from jr2_trio.machines.task import Approve, Finish, RequestChanges, task
from jr2_trio.outcomes import Exited, Pushed, Rejected, TimedOut
from jr2_trio.testing import simulate
from jr2_trio.wire.errors import BadRequest

REPOS = {"app": "https://git.test/app", "lib": "https://git.test/lib"}
SHA = "a" * 40


def start(input=None, **options):
    return simulate(task(repos=REPOS, model="anthropic/some", **options), {"prompt": "Fix it.", **(input or {})})


def prompt(run):
    return run.input_of("coder")["prompt"]


def meta(run):
    [meta] = run.gates.values()
    return meta


def test_the_first_prompt_has_the_whole_task_and_later_ones_only_the_notes():
    run = start({"branch": "fix"})
    assert (
        prompt(run) == "Fix it.\n\nWork in /work/app/fix, on the branch fix.\n\nAlso checked out:\n- lib: /work/lib/fix"
    )
    run.send(Finish(summary="Done."))
    assert meta(run) == {"summary": "Done.", "branch": "fix", "worktree": "/work/app/fix"}
    run.send(RequestChanges(notes="Add a test."))
    run.restart()
    assert prompt(run) == "Add a test."
    run.send(Finish(summary="Added."))
    run.send(Approve())
    assert run.output == {"branch": "fix", "summary": "Added.", "commit": None}


@pytest.mark.parametrize(("reason", "told"), [("memory limit (peak 2Gi)\nmore", True), ("provider limit", False)])
def test_a_fault_goes_to_review_and_the_whole_task_is_sent_again(reason, told):
    run = start()
    first = prompt(run)
    run.send(AgentFault(reason=reason))
    assert (meta(run)["reason"], "summary" in meta(run)) == (reason, False)
    run.send(RequestChanges(notes="Try again."))
    assert prompt(run).startswith(first)
    assert prompt(run).endswith("- Try again.")
    assert (reason.splitlines()[0] in prompt(run), "more" in prompt(run)) == (told, False)


def test_the_input_turns_the_dials_and_a_blank_prompt_is_refused():
    turn = start({"model": "openai/other", "thinkingLevel": "high"}).input_of("coder")
    assert {"openai/other", "high"} <= set(map(str, turn.values()))
    with pytest.raises(BadRequest, match="prompt"):
        start({"prompt": " "})


def test_each_task_has_a_branch_of_its_own():
    assert start().child("body").context.workspace.branch.startswith("jr2/task-")
    worker = task(repos=REPOS, model="anthropic/some")
    tasks = pool(
        worker, items=lambda input: [{"prompt": "a"}, {"prompt": "b"}], item_id=lambda item: item["prompt"], cap=2
    )
    assert simulate(tasks).child("a").context.plan.branch is None


def test_a_lost_workspace_fails_the_task():
    run = start()
    run.send(WorkspaceLost(reason="Deleted", message="gone"))
    assert (run.status, "the Workspace was lost. `jr2 fork`" in run.output["reason"]) == ("failed", True)


def test_a_refused_push_goes_back_to_review():
    run = start(push=Push("publish", slot="app", squash=True))
    run.send(Finish(summary="Done."))
    run.send(Approve())
    assert run.input_of("publish") == {"message": "Done."}
    run.settle("publish", Rejected(stage="push", reason="protected"))
    assert "protected" in meta(run)["reason"]
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=0, unchanged=True, previous=SHA))
    assert run.output["commit"] == SHA


def test_its_open_parts_are_bound_by_customize():
    with pytest.raises(LoadError, match="customize"):
        simulate(task(), {"prompt": "Fix it."})
    bound = customize(task(), repos=REPOS, agents={"coder": {"model": "anthropic/some"}})
    assert simulate(bound, {"prompt": "Fix it."}).running("coder")


def test_a_failed_check_goes_back_to_the_coder_a_bounded_number_of_times_and_the_gate_shows_the_last():
    run = start(setup=["npm ci"], check="npm test", check_retries=1)
    assert run.context.plan.setup == {"app": ["npm ci"]}
    run.send(Finish(summary="Done."))
    run.settle("check", Exited(code=1, tail="2 failed\nAll is well."))
    assert "`npm test` failed" in prompt(run)
    assert prompt(run).endswith("> 2 failed\n> All is well.")
    run.send(Finish(summary="Mended."))
    run.settle("check", TimedOut(tail="still going"))
    assert meta(run)["check"] == "timed out\nstill going"

    run.send(RequestChanges(notes="It hangs in the teardown."))
    assert prompt(run).endswith("> still going\n\nIt hangs in the teardown.")
    run.send(Finish(summary="Mended again."))
    run.settle("check", Exited(code=1))
    run.send(Finish(summary="At last."))
    run.settle("check", Exited(code=0))
    assert meta(run)["check"] == "passed"

    run.send(RequestChanges(notes="One more thing."))
    run.send(AgentFault(reason="timeout"))
    assert "check" not in meta(run)


@pytest.mark.parametrize(
    ("check", "says", "code"),
    [(["echo a # and so", ["echo", "b; c"]], "a\nb; c\n", 0), (["echo a; exit 3", "echo b"], "a\n", 3)],
)
def test_a_check_of_several_commands_stops_at_the_first_that_fails(check, says, code):
    run = start(check=check)
    run.send(Finish(summary="Done."))
    done = subprocess.run(run.input_of("check")["argv"], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (says, code)


@pytest.mark.parametrize("check", ["", [], ["pytest", "-q"], True, [3]])
def test_a_check_that_is_no_command_is_refused(check):
    with pytest.raises(LoadError, match="check is a shell line"):
        start(check=check)
