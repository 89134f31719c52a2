"""The states of `pull_request`.

    reading -> [planning -> plan] -> working -> inspecting -> [checking] -> [reviewing] -> review -> pushing
                                        ^                         ^                                     |
                                        +--------------------- syncing <--- following <--- announcing <-+
                                                                             |     ^
                                                                     done <--+--> [merging]

`plan`, `review`, `following` and `stuck` are Gates. Whatever a person must put right on the forge leads to `stuck`.
History is never rewritten: `syncing` merges in what others have pushed, so no push needs force.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from jr2_trio import (
    OPEN,
    Acp,
    Agent,
    AgentFault,
    Command,
    Duration,
    Invocation,
    LoadError,
    Look,
    Machine,
    Open,
    Push,
    Setup,
    State,
    WorkspaceLost,
    arg,
    closing_nothing,
    workspace,
)
from jr2_trio.forges import Forge, GitHub, MergeMethod, Pull
from jr2_trio.machines.coding import (
    Approve,
    Check,
    CodingInput,
    RequestChanges,
    Work,
    add_check,
    add_coder,
    add_reminder,
    add_review,
    check_command,
    keep_notes,
    quoted,
)
from jr2_trio.outcomes import CommandOutcome, Diverged, Pushed

from . import prompts
from .events import Accept, Ended, GiveUp, Hindered, Mergeable, NeedsWork, Propose, SendBack, TryAgain, Wake
from .forge_effects import Announcement, Assignment, ForgeEffects, MergeAnswer, Rival, TaskOrder, reason_of
from .survey import Following, MergeTerms

_MOST_SEND_BACKS = 2
"""How often the second Agent may send one round's work back, before a person decides between the two."""

_SYNC = 'git fetch --quiet origin && for name in $0 $1; do git merge --no-edit --ff "origin/$name" || exit; done'
"""Merges the remote's copy of the branch, and then the base if one is given. No branch's name has a space or a `*`."""


class _Subject(BaseModel):
    issue: str | None = Field(default=None, description="The URL of the issue to resolve.")
    repo: str | None = Field(default=None, description="With no issue, the URL of the repository.")
    prompt: str = Field(default="", description="What to do. With an issue, anything to add to it.")
    base: str | None = Field(default=None, description="The branch to merge into, if not the default one.")


class PullRequestInput(CodingInput, _Subject):  # in this order, so that forms ask for the issue first
    pass


class PullRequestOutput(BaseModel):
    outcome: Literal["merged", "closed", "given up"]
    url: str | None
    """Of the pull request, if one was opened."""
    branch: str
    commit: str | None
    """Its last head."""
    summary: str | None


class Change(Work):
    repo: str
    issue: str | None = None
    base: str | None = None
    assignment: Assignment | None = None
    plan: str | None = None
    plan_notes: list[str] = Field(default_factory=list)
    turns: int = 0
    """How many the coder has had."""
    send_backs: int = 0
    rounds: int = 0
    """How often the forge has sent the work back since a person last said to go on."""
    pushed_to: str | None = None
    number: int | None = None
    url: str | None = None
    seen: list[str] = Field(default_factory=list)
    merge_base: str | None = None
    standing: str | None = None
    refused: str | None = None
    stuck_in: str | None = None
    has_rival: bool = False
    allows_rival: bool = False
    """It may open a pull request although the issue has one: a person said so, or forked the run that has it."""
    outcome: Literal["merged", "closed", "given up"] = "given up"

    @property
    def task(self) -> Assignment:
        assert self.assignment is not None
        return self.assignment


Body = Machine[Change, Any, PullRequestOutput]


def pull_request(
    *,
    forge: Forge | None = None,
    model: str | Open = OPEN,
    program: Acp | None = None,
    setup: Setup | Callable[[PullRequestInput], Setup] = (),
    check: Check = None,
    check_retries: int = 3,
    plan: bool = False,
    reviewer: str | None = None,
    approve: bool = True,
    push: Push | None = None,
    merge: MergeMethod | None = None,
    required_checks: Sequence[str] | None = None,
    max_rounds: int = 10,
    budget_usd: float | None = 20,
    poll_every: Duration = "1m",
) -> Machine[Any, PullRequestInput, PullRequestOutput]:
    """An Agent resolves an issue or a prompt, and its pull request is followed until it is merged or closed.

    - `forge`: `GitHub()` unless given. Its `token` names the secret, which is `GITHUB_TOKEN` or `GITEA_TOKEN` by
      default.
    - `model`, `program`, `setup`, `check`, `check_retries`: as for `task`.
    - `plan`: the Agent `planner` proposes a plan, and a person approves it first.
    - `reviewer`: the model of the Agent `reviewer`, which can send each round back twice before a person decides.
    - `approve`: with `False`, pushes need no approval, and review on the forge takes its place. Your CI then runs code
      that no person has read.
    - `push`: a `Push`, to sign or squash.
    - `merge`: `"merge"`, `"squash"` or `"rebase"`. Without it, people do the merging.
    - `required_checks`: the names of the checks that must be there before a merge. By default any one will do, so name
      them if some start late. Give `[]` if the repository has none.
    - `max_rounds`: how often the forge may send the work back before a Gate opens.
    - `budget_usd`: what a run may spend before a Gate opens. Give None for a model with no known price.
    - `poll_every`: how often it looks at the pull request.
    """
    if not isinstance(forge := forge or GitHub(), Forge):
        raise LoadError(f'pull_request(): forge is GitHub() or Gitea("https://..."); got {forge!r}.')
    if merge not in (None, *get_args(MergeMethod)):
        raise LoadError(f'pull_request(): merge is "merge", "squash", "rebase" or None; got {merge!r}.')
    if isinstance(required_checks, str) or (required_checks is not None and merge is None):
        raise LoadError("pull_request(): required_checks is a list of the names of checks, and goes with merge=.")
    if not isinstance(push := push or Push("publish"), Push) or push.pin:
        raise LoadError("pull_request(): push is a Push without pin.")
    if type(max_rounds) is not int or max_rounds < 1:
        raise LoadError(f"pull_request(): max_rounds is a whole number from 1; got {max_rounds!r}.")
    if type(approve) is not bool:
        raise LoadError(f"pull_request(): approve is True or False; got {approve!r}.")

    body: Body = Machine("pull_request", context=Change, output=PullRequestOutput, budget_usd=budget_usd)
    reading = body.state("reading", description="Reading the issue")
    working = body.state("working")
    review = body.state("review", description="A person approves the push")
    pushing = body.state("pushing")
    announcing = body.state("announcing", description="Opening the pull request, or saying what has changed")
    following = body.state("following", description="Waiting for checks, comments or the merge")
    syncing = body.state("syncing", description="Merging in what others have pushed")
    stuck = body.state("stuck", description="A person must put something right")
    done = body.final("done", output=_output)
    body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost. `jr2 fork` goes on with its work"))
    effects = ForgeEffects(forge, merge or "merge")

    def is_unpushed_fork(change: Change, event: object) -> bool:
        return change.pushed_to not in (None, change.workspace.branch)

    stuck.on(TryAgain, to=review if approve else pushing, when=is_unpushed_fork, do=_forget_trouble)

    def or_stuck(call: Invocation[Change, Any, Any], step: State[Change], name: str) -> None:
        call.on_outcome(to=stuck, do=lambda change, outcome: _stick(change, name, reason_of(outcome)))
        stuck.on(
            TryAgain, to=step, when=lambda change, event: change.stuck_in == name, do=(_allow_rival, _forget_trouble)
        )

    def unless_rival(call: Invocation[Change, Any, Any], name: str) -> Invocation[Change, Any, Any]:
        call.on_ok(
            to=stuck,
            when=lambda change, found: isinstance(found, Rival),
            do=lambda change, found: _keep_rival(change, name, found),
        )
        return call

    def has_rounds(change: Change, cause: object) -> bool:
        return change.rounds < max_rounds

    # From the issue to the push

    read = unless_rival(reading.invoke(effects.read, input=_request), "reading")
    read.on_ok(to=_add_planning(body, model, program, working, done) if plan else working, do=_keep_assignment)
    or_stuck(read, reading, "reading")

    ready = review if approve else _add_screening(body, pushing=pushing, review=review)
    if reviewer is not None:
        ready = _add_reviewer(body, reviewer, accepted=ready, working=working, review=review)
    ready = add_check(body, check_command(check), retries=check_retries, passed=ready, working=working, review=review)
    inspecting = add_reminder(
        body, finished=ready, working=working, may_close=lambda change, words: push.squash or _is_own(change, words)
    )
    add_coder(working, model=model, program=program, finished=inspecting, review=review)
    working.on_entry(_count_turn)
    add_review(review, approved=pushing, working=working, meta=_links)

    if approve:
        body.require(push, after=Approve)
    pushed = pushing.invoke(
        push, input=lambda change: {"message": closing_nothing(change.summary or change.task.title)}
    )
    pushed.on_ok(to=review, when=_is_empty, do=_keep_emptiness)
    pushed.on_ok(to=announcing, do=_keep_push)
    pushed.on_outcome(to=syncing, when=lambda c, outcome: isinstance(outcome, Diverged) and has_rounds(c, outcome))
    pushed.on_outcome(to=review).keep(lambda c: c.reason, lambda outcome: f"The push did not go through: {outcome}")

    announced = unless_rival(announcing.invoke(effects.announce, input=_announcement), "announcing")
    announced.on_ok(to=stuck, when=_missed_the_merge, do=(_keep_pull, _keep_missed_merge))
    announced.on_ok(to=following, do=_keep_pull)
    or_stuck(announced, announcing, "announcing")

    # From the pull request to its end

    names = None if required_checks is None else list(required_checks)
    terms = MergeTerms(needs_forge_approval=not approve, required_checks=names) if merge else None

    def known(change: Change) -> Following:
        return Following.model_validate({**dict(change), "branch": change.workspace.branch, "terms": terms})

    following.gate(
        meta=lambda change: {"repo": change.task.repo_name, "waits_for": _waits_for(terms), **_shown(change)},
        accepts=[Wake, TryAgain, GiveUp],
        look=Look(effects.look, input=known, every=poll_every, wake=Wake),
        quiet=True,
    )
    following.on(NeedsWork, to=syncing, when=has_rounds, do=_keep_news)
    following.on(NeedsWork, to=stuck, do=lambda change, news: _stick(change, "following", _out_of_rounds(change)))
    following.on(Hindered, to=stuck, do=lambda change, hindered: _stick(change, "following", hindered.reason))
    following.on(Ended, to=done, do=_keep_ending)
    following.on(TryAgain, to=following, reenter=True, when=lambda change, event: change.refused, do=_forget_trouble)

    if merge:
        merging = body.state("merging")
        following.on(Mergeable, to=merging).keep(lambda change: change.standing)
        merged = merging.invoke(effects.merge, input=known)
        merged.on_ok(to=following, do=_keep_merge_answer)
        or_stuck(merged, merging, "merging")

    syncing.on_entry(_count_round)
    sync = Command("sync", ["sh", "-c", _SYNC, arg("branch"), arg("base")], idempotent=True)
    synced = syncing.invoke(sync, input=lambda c: {"branch": c.workspace.branch, "base": c.merge_base or ""})
    synced.on_ok(to=working, when=lambda change, exited: change.feedback)
    synced.on_ok(to=ready).keep(lambda change: change.reason, lambda exited: prompts.SYNCED)
    synced.on_outcome(to=working, do=_keep_conflict)

    stuck.gate(meta=_shown)
    stuck.on(TryAgain, to=following, do=_forget_trouble)
    stuck.on(RequestChanges, to=working, when=lambda change, request: change.commit, do=keep_notes)
    for gate in (review, following, stuck):
        gate.on(GiveUp, to=done)

    return workspace(
        body,
        input=_input_for(forge),
        repos={"app": lambda input: {"url": input.repo or "", "ref": input.base}},
        branch=lambda input: _branch(forge, input),
        setup=setup,
    )


def _add_planning(
    body: Body, model: str | Open, program: Acp | None, working: State[Change], done: State[Change]
) -> State[Change]:
    planning, plan = body.state("planning"), body.state("plan", description="A person approves the plan")
    planning.turn(
        Agent("planner", model=model, program=program, instructions=prompts.PLANNER, workspace="read"),
        prompt=lambda change: prompts.for_planner(change.task, change.plan, change.plan_notes),
        cwd=lambda change: change.worktree,
        model=lambda change: change.model,
        thinking_level=lambda change: change.thinking_level,
    )
    planning.on(Propose, to=plan, do=_forget_trouble).keep(lambda change: change.plan)
    planning.on(AgentFault, to=plan).keep(lambda change: change.reason)

    plan.gate(meta=lambda change: _shown(change) | ({"plan": change.plan} if change.plan else {}))
    plan.on(Approve, to=working, do=(_forget_trouble, _adopt_plan))
    plan.on(RequestChanges, to=planning, do=lambda change, request: change.plan_notes.append(request.notes))
    plan.on(GiveUp, to=done)
    return planning


def _add_screening(body: Body, *, pushing: State[Change], review: State[Change]) -> State[Change]:
    """A pushed commit is never rewritten, so a person sees these first, even if pushes need no approval."""
    screening = body.state("screening")
    screening.always(to=review, when=lambda change: change.loose_ends.keys() - {"leftBehind"})
    screening.always(to=pushing)
    return screening


def _add_reviewer(
    body: Body, model: str, *, accepted: State[Change], working: State[Change], review: State[Change]
) -> State[Change]:
    reviewing = body.state("reviewing", description="A second Agent reviews the change")
    reviewing.turn(
        Agent("reviewer", model=model, instructions=prompts.REVIEWER, workspace="read"),
        prompt=lambda change: prompts.for_reviewer(change.task, change.plan, change.summary),
        cwd=lambda change: change.worktree,
    )
    reviewing.on(Accept, to=accepted)
    reviewing.on(SendBack, to=working, when=lambda change, pick: change.send_backs < _MOST_SEND_BACKS, do=_send_back)
    objected = reviewing.on(SendBack, to=review, do=_send_back)
    objected.keep(lambda change: change.reason, lambda pick: f"The reviewing Agent still objects: {pick.notes}")
    faulted = reviewing.on(AgentFault, to=review)
    faulted.keep(lambda change: change.reason, lambda fault: f"The reviewing Agent gave no verdict: {fault.reason}")
    return reviewing


# The input and the output


def _input_for(forge: Forge) -> type[PullRequestInput]:
    class Input(PullRequestInput):
        model_config = {"title": PullRequestInput.__name__}

        @model_validator(mode="after")
        def _names_work_on_this_forge(self) -> Self:
            if not (self.issue or (self.repo and self.prompt.strip())):
                raise ValueError("give an issue's URL in issue, or else both repo and prompt")
            name, number = forge.locate(self.issue or self.repo or "")
            if bool(self.issue) != bool(number):
                raise ValueError(f"issue takes a URL such as {forge.url}/{name}/issues/7, and repo {forge.url}/{name}")
            if self.repo and forge.locate(self.repo)[0].lower() != name.lower():
                raise ValueError(f"the issue belongs to {name}, so leave repo out")
            self.repo = f"{forge.url}/{name}"
            return self

    return Input


def _branch(forge: Forge, input: PullRequestInput) -> str | None:
    """It is new for each run, so that a pull request from it can only be this run's."""
    stem = f"issue-{forge.locate(input.issue)[1]}" if input.issue else "change"
    return input.branch or (input.instance_id and f"jr2/{stem}-{input.instance_id[:8]}")


def _output(change: Change) -> PullRequestOutput:
    return PullRequestOutput.model_validate({**dict(change), "branch": change.workspace.branch})


def _request(change: Change) -> TaskOrder:
    return TaskOrder.model_validate({**dict(change), "branch": change.workspace.branch})


def _announcement(change: Change) -> Announcement:
    return Announcement.model_validate({**dict(change), "branch": change.workspace.branch, "turn": change.turns})


# What the Gates show


def _links(change: Change) -> dict[str, str]:
    pull = "pull_request" if change.pushed_to == change.workspace.branch else "original_pull_request"
    return {name: url for name, url in {"issue": change.issue, pull: change.url}.items() if url}


def _shown(change: Change) -> dict[str, str]:
    return ({"reason": change.reason} if change.reason else {}) | _links(change)


def _waits_for(terms: MergeTerms | None) -> str:
    if terms is None:
        return "feedback, or a person to merge it"
    required = terms.required_checks
    among = ", of which there must be one" if required is None else "".join(f', "{name}" too' for name in required)
    return ("an approval on the forge, and " if terms.needs_forge_approval else "") + f"every check to pass{among}"


def _out_of_rounds(change: Change) -> str:
    return f"The pull request needs more work after {change.rounds} rounds. Try again to allow as many more."


# Guards and actions


def _is_empty(change: Change, pushed: Pushed) -> bool:
    """A push that is sent again after a crash has no new commits either, but it finds the branch."""
    return bool(pushed.unchanged) and pushed.previous is None


def _is_own(change: Change, closing_words: str) -> bool:
    """Whether they name the issue that this run resolves."""
    name, number = change.task.repo_name, change.task.issue_number
    own = ("#", "GH-", f"{name}#", f"{change.repo}/issues/")
    verb = re.match(r"(?i)(?:close|fix|resolve)(?:e?[sd])?:? ?", closing_words)
    return verb is not None and closing_words[verb.end() :].lower() in [f"{each}{number}".lower() for each in own]


def _missed_the_merge(change: Change, pull: Pull) -> bool:
    return pull.merged and pull.head != change.commit


def _keep_assignment(change: Change, assignment: Assignment) -> None:
    change.assignment, change.prompt = assignment, prompts.for_coder(assignment)


def _adopt_plan(change: Change, approval: Approve) -> None:
    if change.plan:
        change.prompt += f"\n\nThis plan was approved:\n{quoted(change.plan)}"


def _count_turn(change: Change) -> None:
    change.turns += 1


def _count_round(change: Change) -> None:
    change.rounds += 1


def _send_back(change: Change, pick: SendBack) -> None:
    change.send_backs += 1
    change.feedback.append(f"A reviewing Agent sent the change back:\n{quoted(pick.notes)}")


def _keep_emptiness(change: Change, pushed: Pushed) -> None:
    change.reason = "The branch has no new commits, so there is nothing to open a pull request for."


def _keep_push(change: Change, pushed: Pushed) -> None:
    if change.pushed_to not in (None, change.workspace.branch):  # a fork opens a pull request of its own
        change.number, change.url, change.seen, change.allows_rival = None, None, [], True
    change.pushed_to = change.workspace.branch
    change.commit, change.reason, change.merge_base = pushed.published, None, None
    change.feedback, change.send_backs, change.check_failures = [], 0, 0
    change.loose_ends = {name: words for name, words in change.loose_ends.items() if name == "leftBehind"}


def _keep_pull(change: Change, pull: Pull) -> None:
    change.number, change.url = pull.number, pull.url


def _keep_rival(change: Change, step: str, found: Rival) -> None:
    change.has_rival = True
    _stick(change, step, f"Another run opened {found.rival} for this issue. Give up, or try again to open a second.")


def _allow_rival(change: Change, event: object) -> None:
    change.allows_rival |= change.has_rival


def _keep_missed_merge(change: Change, pull: Pull) -> None:
    reason = f"{pull.url} was merged without the last push, which is kept on the branch {change.workspace.branch}."
    _stick(change, "following", f"{reason} Try again to end the run.")


def _keep_news(change: Change, news: NeedsWork) -> None:
    change.seen += news.seen
    change.merge_base = news.merge_base
    if news.feedback:
        change.feedback += [prompts.FEEDBACK, *news.feedback]


def _keep_conflict(change: Change, outcome: CommandOutcome) -> None:
    change.feedback.insert(0, prompts.for_conflict(change.workspace.branch, change.merge_base, outcome))


def _keep_merge_answer(change: Change, answer: MergeAnswer) -> None:
    if answer.asked:
        change.refused, change.reason = change.standing, answer.refusal


def _keep_ending(change: Change, ended: Ended) -> None:
    change.outcome, change.commit = "merged" if ended.merged else "closed", ended.commit


def _stick(change: Change, step: str, reason: str) -> None:
    change.stuck_in, change.reason = step, reason


def _forget_trouble(change: Change, event: object) -> None:
    change.stuck_in, change.reason, change.refused, change.rounds = None, None, None, 0
