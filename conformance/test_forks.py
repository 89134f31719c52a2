"""A fork has one moment's files and conversation, a branch of its own, and none of its original's approvals."""

import contextlib
import json
import random
import threading
import time

import httpx
import pytest

from jr2_trio.testing.model import Hold
from tests.needs import ROOT

from .instances import git
from .orchestrators import PATIENCE, eventually
from .test_review import FINISH, answer, bash, commit, fix_by_hand, reopened, start

__all__ = ["start"]
pytestmark = pytest.mark.long

LOOK = bash("git branch --show-current; git log --format=%s; git status --porcelain; cat draft")


def steps_of(jr2, run, reason):
    return [each["step"] for each in jr2.http.get(f"/runs/{run}/checkpoints").json() if each["reason"] == reason]


def start_over(model):
    """Returns a function that gives the requests from now on."""
    model.clear()
    seen = len(model.requests)
    return lambda: model.requests[seen:]


def forked(jr2, run, *flags):
    done = jr2.cli("fork", run, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["runId"]


def messages(request):
    """Without the marks for the provider's cache, which move along as a conversation grows."""
    return json.loads(
        json.dumps(request.body["messages"]),
        object_hook=lambda part: {k: part[k] for k in part if k != "cache_control"},
    )


def blocks(request):
    return [(message["role"], block) for message in messages(request) for block in message["content"]]


@pytest.mark.kills
@pytest.mark.lengthy
def test_a_task_cancelled_after_three_rounds_is_forked_at_round_two_through_a_kill_and_ends_pushed(jr2, model, start):
    asked = start_over(model)
    one = bash(f"{commit('one')} && echo first > draft")
    origin, run = start(one, FINISH, FINISH, bash(f"echo second > draft && {commit('two')}"), FINISH)
    model.add(bash(commit("three")), FINISH)
    gate = jr2.wait_gate(run)
    for notes in ("Do two.", "Do three."):
        answer(jr2, run, gate, "request_changes", notes=notes).raise_for_status()
        gate = reopened(jr2, run, gate)
    jr2.cancel(run).raise_for_status()
    eventually(lambda: run not in jr2.cli("ls", "--json").stdout)
    [round_two] = [each for each in asked() if each.prompt == "Do two." and not each.results]
    step = steps_of(jr2, run, "turn-start")[2]
    assert "* checkpoint: coder begins a Turn" in jr2.cli("history", run).stdout
    before = jr2.status(run)

    asked = start_over(model)
    model.add(LOOK, bash(f"rm draft && {commit('better')}"), FINISH)
    order = {"json": {"at": step, "say": "Make it better."}, "headers": {"idempotency-key": run}}

    def ask():
        with contextlib.suppress(httpx.TransportError), jr2.client(jr2.token) as http:
            http.post(f"/runs/{run}/forks", **order)

    (asking := threading.Thread(target=ask)).start()
    time.sleep(random.uniform(0, 0.1))  # Any moment must do: before the save, or while the Workspace is made.
    jr2.restart()
    asking.join()
    fork = jr2.http.post(f"/runs/{run}/forks", **order).json()["runId"]
    gate = jr2.wait_gate(fork)

    first, second = asked()[:2]
    *earlier, (_, prompt) = blocks(first)
    assert earlier == blocks(round_two)[:-1]
    branch = f"work-fork-{fork[:8]}"
    assert all(part in prompt["text"] for part in ("Do two.", "Make it better.", branch))
    assert second.results[0].split() == [branch, "one", "Begin", "??", "draft", "first"]
    answer(jr2, fork, gate, "approve").raise_for_status()
    ended = jr2.wait_ended(fork)
    assert (ended["output"]["branch"], ended["usage"]["requests"]) == (branch, 3)
    assert git(origin, "branch", "--format=%(refname:short)").split() == ["main", branch]
    assert git(origin, "log", "--format=%s", branch).split() == ["better", "one", "Begin"]
    assert ended["forkedFrom"] == {"run": run, "step": step}
    assert jr2.status(run) == before | {"forks": [{"run": fork, "step": step}]}

    compared = jr2.cli("diff", run, fork)
    assert compared.returncode == 0, compared.stderr
    assert all(part in compared.stdout for part in (f"{run[:8]} at {step}", "+better\n", "-three\n", "-second\n"))
    assert "+one\n" not in compared.stdout


@pytest.mark.lengthy
def test_with_no_step_a_fork_undoes_a_cancel_in_mid_turn_and_can_take_another_model(jr2, model, start):
    _, run = start(bash(f"{commit('one')} && echo first > draft"), held := Hold(FINISH))
    assert held.reached.wait(PATIENCE)
    cut = model.requests[-1]
    jr2.cancel(run).raise_for_status()
    asked = start_over(model)
    model.add(LOOK, FINISH, FINISH)
    jr2.wait_gate(fork := forked(jr2, run, "--same-branch", "--model", "anthropic/other"))
    first, second = asked()[:2]
    assert (blocks(first)[:-1], first.model) == (blocks(cut), "other")
    assert second.results[0].split() == ["work", "one", "Begin", "??", "draft", "first"]
    jr2.cancel(fork)


def test_a_fork_undoes_a_lost_workspace_and_a_fork_of_it_has_the_same_work(jr2, model, start):
    _, run = start(bash(f"{commit('one')} && echo first > draft"), FINISH, FINISH)
    jr2.wait_gate(run)
    jr2.http.get(f"/runs/{run}/diff").raise_for_status()
    [sandbox] = [each["name"] for each in json.loads(jr2.cli("ls", "--json").stdout) if run in each.values()]
    assert jr2.cli("rm", sandbox).returncode == 0
    assert jr2.wait_ended(run)["status"] == "failed"

    jr2.cancel(between := forked(jr2, run))
    gate = jr2.wait_gate(fork := forked(jr2, between))
    asked = start_over(model)
    model.add(LOOK, FINISH)
    answer(jr2, fork, gate, "request_changes", notes="Look.").raise_for_status()
    reopened(jr2, fork, gate)
    first, second = asked()
    assert (len(first.prompts), first.prompt) == (3, "Look.")
    assert second.results[0].split() == [f"work-fork-{fork[:8]}", "one", "Begin", "??", "draft", "first"]
    jr2.cancel(fork)


@pytest.mark.lengthy
def test_effects_that_may_run_again_are_asked_about_and_no_approval_carries_over(jr2, make_origin):
    origin, url = make_origin({"README": "hello\n"})
    run = jr2.start_run("ship", {"repo": url})
    gate = jr2.wait_gate(run)
    fix_by_hand(jr2, run, "printf '#!/bin/sh\\nsleep 600' > ../default/.git/hooks/pre-commit")
    fix_by_hand(jr2, run, "chmod +x ../default/.git/hooks/pre-commit")
    answer(jr2, run, gate, "ship").raise_for_status()
    jr2.cancel(run).raise_for_status()

    asked = jr2.cli("fork", run)
    assert asked.returncode == 1
    assert all(part in asked.stderr for part in ("version was in flight", "may run again", "add --yes"))
    assert "forks" not in jr2.status(run)
    gate = jr2.wait_gate(fork := forked(jr2, run, "--yes"))
    assert "Review it again" in gate["meta"]["outcomes"][0]
    assert git(origin, "branch", "--format=%(refname:short)").split() == ["main"]
    answer(jr2, fork, gate, "ship").raise_for_status()
    assert jr2.wait_ended(fork)["status"] == "done"
    assert git(origin, "log", "--format=%s", f"work-fork-{fork[:8]}").split() == ["version", "work", "Begin"]


@pytest.mark.lengthy
def test_a_fork_of_work_that_was_pushed_asks_again_and_gets_a_branch_of_its_own(jr2, start):
    origin, run = start(bash(commit("one")), FINISH)
    answer(jr2, run, jr2.wait_gate(run), "approve").raise_for_status()
    assert jr2.wait_ended(run)["status"] == "done"
    for flags, is_said in (((), False), (("--same-branch",), True)):
        assert ("stays on the remote branch" in jr2.cli("fork", run, "--dry-run", *flags).stderr) is is_said
    gate = jr2.wait_gate(fork := forked(jr2, run, "--yes"))
    answer(jr2, fork, gate, "approve").raise_for_status()
    assert jr2.wait_ended(fork)["status"] == "done"
    assert git(origin, "rev-parse", f"work-fork-{fork[:8]}") == git(origin, "rev-parse", "work")


@pytest.mark.lengthy
def test_a_program_cannot_rewind_so_it_is_forked_only_to_be_told_what_it_did(jr2, model, make_origin):
    _, url = make_origin({"acp_agent.py": ROOT / "tests" / "acp_agent.py"})
    model.clear()
    model.add(FINISH, FINISH)
    jr2.wait_gate(run := jr2.start_run("delegated", {"repo": url, "prompt": "Paint the shed."}))
    refused = jr2.http.post(f"/runs/{run}/forks", json={})
    assert (refused.status_code, "Fork it with retell" in refused.json()["error"]) == (409, True)
    gate = jr2.wait_gate(fork := forked(jr2, run, "--retell"))
    answer(jr2, fork, gate, "request_changes", notes="In blue.").raise_for_status()
    reopened(jr2, fork, gate)
    assert all(part in str(model.requests[-1].body) for part in ("<jr2-earlier>", "Paint the shed.", "In blue."))
    jr2.cancel(run), jr2.cancel(fork)
