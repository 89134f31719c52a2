import pytest

from jr2_trio import AgentFault, LoadError, Push, WorkspaceLost, customize, pool
from jr2_trio.machines.task import Approve, Finish, RequestChanges, task
from jr2_trio.outcomes import Pushed, Rejected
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
    assert run.output == {"branch": "fix"}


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
    assert (run.status, run.output["reason"]) == ("failed", "the Workspace was lost")


@pytest.mark.parametrize(
    ("outcome", "says"),
    [
        (Rejected(stage="push", reason="protected"), "protected"),
        (Pushed(published=SHA, source=SHA, new_commits=0), "no new commits"),
    ],
)
def test_a_push_that_saved_no_work_keeps_the_workspace_for_another_review(outcome, says):
    run = start(push=Push("publish", slot="app", squash=True))
    run.send(Finish(summary="Done."))
    run.send(Approve())
    assert run.input_of("publish") == {"message": "Done."}
    run.settle("publish", outcome)
    assert says in meta(run)["reason"]
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=0, unchanged=True))
    assert run.status == "done"


def test_its_open_parts_are_bound_by_customize():
    with pytest.raises(LoadError, match="customize"):
        simulate(task(), {"prompt": "Fix it."})
    bound = customize(task(), repos=REPOS, agents={"coder": {"model": "anthropic/some"}})
    assert simulate(bound, {"prompt": "Fix it."}).running("coder")
