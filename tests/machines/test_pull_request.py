"""The states of `pull_request`, with the test playing the forge. `tests/forge` has the forges themselves."""

import pytest
import trio

from jr2_trio import AgentFault, Delivery, FindLooseEnds, LoadError, Push
from jr2_trio.analysis.checks import check_chart
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.forges import Pull
from jr2_trio.machines.pull_request import (
    Accept,
    Approve,
    Finish,
    Gitea,
    GitHub,
    GiveUp,
    Propose,
    RequestChanges,
    SendBack,
    TryAgain,
    labelled_issues,
    pull_request,
    wake_on_webhook,
)
from jr2_trio.machines.pull_request.events import Ended, Hindered, Mergeable, NeedsWork
from jr2_trio.machines.pull_request.forge_effects import Assignment, MergeAnswer, Rival
from jr2_trio.machines.pull_request.survey import Following, survey
from jr2_trio.outcomes import Diverged, Exited, Pushed, Raised, Rejected
from jr2_trio.testing import simulate
from jr2_trio.wire.errors import BadRequest

REPO = "https://github.com/acme/app"
SHA = "a" * 40
TASK = Assignment(repo_name="acme/app", base="main", title="Fix", text="Fix it.", issue_number=7)
PULL = Pull(number=8, url=f"{REPO}/pull/8", state="open", head=SHA, base="main")
COMMENT = NeedsWork(feedback=("ada wrote:\n> Why?",), seen=("comment 1",))


def start(input=None, **options):
    run = simulate(pull_request(model="anthropic/some", **options), input or {"issue": f"{REPO}/issues/7"})
    run.settle("read", TASK)
    return run


def state(run):
    return run.child("body").value


def meta(run):
    [meta] = run.gates.values()
    return meta


def publish(run, pull=PULL):
    run.send(Finish(summary="Done."))
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=1))
    run.settle("announce", pull)
    return run


def come_back(run, news=COMMENT):
    run.settle("look", news)
    run.settle("sync", Exited(code=0))


@pytest.mark.parametrize(
    "machine",
    [
        lambda: pull_request(model="a/b"),
        lambda: pull_request(model="a/b", check="make", plan=True, reviewer="a/c", merge="squash", budget_usd=None),
        lambda: pull_request(model="a/b", check="make", approve=False, merge="merge", budget_usd=None),
        lambda: labelled_issues("pull-request", forge=GitHub(), repo=REPO),
    ],
)
def test_it_loads_with_no_warning(machine):
    found = check_chart(compiled(machine()))
    assert (found.refusals, found.warnings) == ([], [])


@pytest.mark.parametrize(
    "input",
    [
        {"issue": f"{REPO}/issues/7#issuecomment-1"},
        {"issue": "https://GitHub.com/acme/app/issues/7/", "repo": f"{REPO}.git"},
        {"repo": f"{REPO}/", "prompt": "Fix it."},
    ],
)
def test_a_url_is_taken_as_people_copy_it(input):
    assert start(input).context.plan.repos["app"].url == REPO


@pytest.mark.parametrize(
    ("input", "says"),
    [
        ({"repo": REPO}, "both repo and prompt"),
        ({"issue": REPO}, "issue takes a URL such as"),
        ({"issue": f"{REPO}/pull/8"}, "give a URL such as"),
        ({"issue": "https://github.com.example/acme/app/issues/7"}, "give a URL such as https://github.com/acme"),
        ({"issue": "https://github.com/acme/../issues/7"}, "give a URL such as"),
        ({"issue": f"{REPO}/issues/7", "repo": "https://github.com/acme/other"}, "belongs to acme/app"),
    ],
)
def test_input_that_names_no_work_on_the_forge_is_refused_at_the_door(input, says):
    with pytest.raises(BadRequest, match=says):
        start(input)


@pytest.mark.parametrize(
    "options", [{"merge": True}, {"required_checks": ["a"]}, {"max_rounds": 0}, {"forge": "gitea"}, {"approve": "no"}]
)
def test_an_option_that_cannot_work_is_refused(options):
    with pytest.raises(LoadError, match=next(iter(options))):
        pull_request(**options)


def test_a_forge_needs_an_encrypted_address():
    with pytest.raises(LoadError, match="https"):
        Gitea("http://git.example")


def test_each_round_needs_its_own_approval_and_rounds_end_at_a_gate():
    run = publish(start(max_rounds=1))
    come_back(run)
    assert run.input_of("coder")["prompt"].endswith("> Why?")
    run.send(Finish(summary="Because."))
    assert (state(run), meta(run)["pull_request"]) == ("review", PULL.url)
    publish(run)
    run.settle("look", NeedsWork(feedback=("more",), seen=("comment 2",)))
    assert "after 1 rounds" in meta(run)["reason"]
    run.send(TryAgain())
    assert run.input_of("look")["seen"] == ["comment 1"]
    run.settle("look", Ended(merged=True, commit=SHA))
    assert (run.output["outcome"], run.output["url"]) == ("merged", PULL.url)


def test_feedback_outlasts_a_fault_of_the_turn_that_was_to_deal_with_it():
    run = publish(start())
    come_back(run)
    run.send(AgentFault(reason="budget: the run has cost $20"))
    assert "budget" in meta(run)["reason"]
    run.send(RequestChanges(notes="Go on."))
    assert all(part in run.input_of("coder")["prompt"] for part in ("Fix it.", "> Why?", "Go on."))


@pytest.mark.parametrize("trouble", [AgentFault(reason="timeout"), Exited(code=1), Rejected(stage="push", reason="no")])
def test_with_no_approval_only_trouble_opens_the_gate(trouble):
    run = start(approve=False, check="make", check_retries=0)
    if isinstance(trouble, AgentFault):
        run.send(trouble)
    else:
        run.send(Finish(summary="Done."))
        run.settle("check", trouble if isinstance(trouble, Exited) else Exited(code=0))
        if run.running("publish"):
            run.settle("publish", trouble)
    assert state(run) == "review"


@pytest.mark.parametrize("approve", [True, False])
def test_markers_and_words_that_close_another_issue_go_back_once_and_then_to_a_person(approve, monkeypatch):
    own = ["Fixes #7", "closes: Acme/app#7", f"resolved {REPO}/issues/7"]
    found = {"conflict_markers": ["a.py"], "closing_words": {SHA: [*own, "fixes #77", "fix acme/lib#7", "reopens #7"]}}
    monkeypatch.setattr(FindLooseEnds, "simulated", lambda slot, input: found)
    others = ", ".join(f'"{words}" in {SHA[:12]}' for words in ("fixes #77", "fix acme/lib#7", "reopens #7"))
    run = start(approve=approve)
    run.send(Finish(summary="Done."))
    assert all(part in run.input_of("coder")["prompt"] for part in ("markers in a.py.", f"issue: {others}."))
    run.send(Finish(summary="Done."))
    assert (meta(run)["conflictMarkers"], meta(run)["closesOtherIssues"]) == ("a.py", others)
    found = {"closing_words": {SHA: own}}
    run.send(RequestChanges(notes="Mend them."))
    run.send(Finish(summary="Mended."))
    assert state(run) == ("review" if approve else "pushing")
    assert not any("closesOtherIssues" in each for each in run.gates.values())


def test_a_squashed_commit_closes_no_issue():
    run = start(approve=False, push=Push("publish", squash=True))
    run.send(Finish(summary="This also fixes #3."))
    assert run.input_of("publish") == {"message": "This also fixes issue #3."}


@pytest.mark.parametrize(("previous", "then"), [(None, "review"), (SHA, "announcing")])
def test_an_empty_branch_gets_no_pull_request_but_a_push_that_was_sent_twice_does(previous, then):
    run = start()
    run.send(Finish(summary="Done."))
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, previous=previous, new_commits=0, unchanged=True))
    assert state(run) == then


def test_a_branch_that_keeps_diverging_ends_at_the_gate():
    run = start(approve=False, max_rounds=2)
    run.send(Finish(summary="Done."))
    for _ in range(2):
        run.settle("publish", Diverged(reason="theirs", published=SHA, source=SHA))
        run.settle("sync", Exited(code=0))
    run.settle("publish", Diverged(reason="theirs", published=SHA, source=SHA))
    assert "theirs" in meta(run)["reason"]


def test_a_plan_can_be_sent_back_and_two_agents_that_disagree_go_to_a_person():
    run = start(plan=True, reviewer="anthropic/other")
    run.send(Propose(plan="Rewrite it."))
    run.send(RequestChanges(notes="Less."))
    assert run.input_of("planner")["prompt"].endswith("> Rewrite it.\n\nThe approver's notes so far:\n- Less.")
    run.send(Propose(plan="One line."))
    run.send(Approve())
    assert "This plan was approved:\n> One line." in run.input_of("coder")["prompt"]
    for _ in range(3):
        run.send(Finish(summary="Done."))
        run.send(SendBack(notes="No test."))
    assert meta(run)["reason"] == "The reviewing Agent still objects: No test."
    run.send(RequestChanges(notes="Add it."))
    run.send(Finish(summary="Added."))
    run.send(Accept())
    assert (state(run), "reason" in meta(run)) == ("review", False)


def test_trouble_on_the_forge_waits_at_a_gate_and_goes_on_where_it_was():
    run = start(merge="merge")
    run.send(Finish(summary="Done."))
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=1))
    run.settle("announce", Raised(error="ForgeError", message="The token was revoked."))
    assert meta(run)["reason"] == "The token was revoked."
    run.send(TryAgain())
    run.settle("announce", PULL)
    assert set(run.allowed()) == {"give_up", "wake"}

    run.settle("look", Mergeable(standing="s1"))
    run.settle("merge", MergeAnswer(asked=True, refusal="It needs two approvals."))
    assert (meta(run)["reason"], run.input_of("look")["refused"]) == ("It needs two approvals.", "s1")
    run.send(TryAgain())
    assert run.input_of("look")["refused"] is None

    run.settle("look", Hindered(reason="The branch was deleted."))
    run.send(GiveUp())
    assert (run.output["outcome"], run.output["commit"]) == ("given up", SHA)


@pytest.mark.parametrize("effect", ["read", "announce"])
def test_a_second_pull_request_for_an_issue_waits_for_a_person(effect):
    run = simulate(pull_request(model="anthropic/some"), {"issue": f"{REPO}/issues/7"})
    if effect == "read":
        run.settle("read", Rival(rival=PULL.url))
    else:
        run.settle("read", Raised(error="ForgeError", message="The token was revoked."))
        run.send(TryAgain())
        assert not run.input_of("read")["allows_rival"]
        run.settle("read", TASK)
        publish(run, Rival(rival=PULL.url))
    assert meta(run)["reason"].startswith(f"Another run opened {PULL.url}")
    run.send(TryAgain())
    assert run.input_of(effect)["allows_rival"]


def test_a_merge_that_came_before_the_last_push_is_not_passed_over():
    run = publish(start())
    come_back(run)
    publish(run, PULL.model_copy(update={"state": "closed", "merged": True, "head": "b" * 40}))
    assert "was merged without the last push" in meta(run)["reason"]


def test_a_fork_leaves_its_originals_pull_request_alone_and_opens_its_own():
    run = publish(start())
    body = run._run.snapshot.root.children["body"]
    body.context = body.context.replace(b'"branch":"jr2/', b'"branch":"forked/')
    come_back(run)
    run.send(Finish(summary="Done."))
    assert (meta(run).get("pull_request"), meta(run)["original_pull_request"]) == (None, PULL.url)
    run.send(Approve())
    run.settle("publish", Pushed(published=SHA, source=SHA, new_commits=0))
    assert (run.input_of("announce")["number"], run.input_of("announce")["allows_rival"]) == (None, True)

    run.settle("announce", PULL)
    known = Following.model_validate({**run.input_of("look"), "branch": "again/x"})
    body = run._run.snapshot.root.children["body"]
    body.context = body.context.replace(b'"branch":"forked/', b'"branch":"again/')
    run.settle("look", trio.run(survey, None, known))
    assert "open a pull request of its own" in meta(run)["reason"]
    run.send(TryAgain())
    assert state(run) == "review"


def test_a_webhook_wakes_the_runs_of_its_repository():
    wake_on_webhook(delivery := Delivery("status", {"repository": {"full_name": "acme/app"}}))
    [send], run = delivery.acts, publish(start())
    assert send.meta.items() <= meta(run).items()
    assert send.event["type"] in run.allowed()
