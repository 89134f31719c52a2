"""All that `pull_request` asks of the forge. These run in the Orchestrator, so no Agent is near the token.

Each looks before it writes, which makes it idempotent: after a crash or a lost answer it is simply called again.
"""

from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel

from jr2_trio import EffectSlot, Retry, closing_nothing, current_effect, effect
from jr2_trio.forges import Forge, ForgeBusy, ForgeError, HostedRepo, MergeMethod, Pull
from jr2_trio.machines.coding import quoted
from jr2_trio.outcomes import FunctionOutcome, Outcome, Raised

from .events import Ended, Hindered, Mergeable, NeedsWork
from .marks import comment_once, key_in, lock_for, marked
from .survey import Branched, Following, attributed, is_for_coder, survey

T = TypeVar("T")

_LONGEST_TITLE = 200
_MOST_COMMENTS = 50


class TaskOrder(BaseModel):
    repo: str
    issue: str | None
    prompt: str
    base: str | None
    branch: str
    allows_rival: bool = False


class Rival(BaseModel):
    """Another run's open pull request for the same issue."""

    rival: str


class Assignment(BaseModel):
    repo_name: str
    base: str
    title: str
    text: str
    """The task, in the words that Agents get."""
    issue_number: int | None


class Announcement(Branched):
    repo: str
    assignment: Assignment
    number: int | None
    """Of the pull request, once it is known."""
    summary: str | None
    turn: int
    """How many Turns the coder has had. Each summary is posted once."""
    allows_rival: bool = False


class MergeAnswer(BaseModel):
    asked: bool
    refusal: str | None = None


def patient(forge: Forge, name: str, call: Callable[[Any], Coroutine[Any, Any, T]]) -> EffectSlot[T, FunctionOutcome]:
    """An Effect that waits about half an hour for a forge that is down, and for as long as a rate limit asks."""
    retry = Retry(attempts=12, delay=2, max_delay="10m", on=ForgeBusy)
    return effect(name=name, idempotent=True, timeout="5m", retry=retry, secrets=[forge.token])(call)


class ForgeEffects:
    def __init__(self, forge: Forge, method: MergeMethod = "merge") -> None:
        self._forge, self._method = forge, method
        self.read = patient(forge, "read", self._read)
        self.announce = patient(forge, "announce", self._announce)
        self.merge = patient(forge, "merge", self._merge)
        self.look = effect(name="look", idempotent=True, timeout="5m", secrets=[forge.token])(self._look)

    async def _read(self, request: TaskOrder) -> Assignment | Rival:
        async with self._forge.open_repo(request.repo) as repo:
            details = await repo.details()
            base = request.base or details.default_branch
            if request.branch in (base, details.default_branch):
                raise ForgeError(f"The work would be pushed straight to {request.branch}. Start with another branch.")
            if await repo.tip(base) is None:
                raise ForgeError(f"{details.full_name} has no branch {base} for a pull request to go into.")
            title, parts, number = request.prompt.strip().partition("\n")[0], [request.prompt], None
            if request.issue and (number := self._forge.locate(request.issue)[1]):
                issue = await repo.issue(number)
                if issue.pull_request or issue.state != "open":
                    raise ForgeError(f"{issue.url} is {'a pull request' if issue.pull_request else 'closed'}.")
                if not issue.url.lower().endswith(f"/{details.full_name}/issues/{number}".lower()):
                    raise ForgeError(f"The issue has moved to {issue.url}. Start a run with that.")
                if not request.allows_rival and (rival := await _find_rival(repo, number, request.branch)):
                    return rival
                comments = [attributed(each) for each in await repo.comments(number) if await is_for_coder(repo, each)]
                words = quoted(f"{issue.title}\n\n{issue.body}".strip())
                title = issue.title
                parts = [f"Resolve the issue {issue.url}.\n{words}", *comments[-_MOST_COMMENTS:], request.prompt]
        text = "\n\n".join(filter(None, parts))
        return Assignment(
            repo_name=details.full_name, base=base, title=title[:_LONGEST_TITLE], text=text, issue_number=number
        )

    async def _announce(self, what: Announcement) -> Pull | Rival:
        """Open the pull request; or, if there is one, say on it what has changed."""
        if what.left_by_fork:
            raise ForgeError(what.left_by_fork)
        task, run = what.assignment, current_effect().run_id
        key = f"{run}/{what.turn}"
        async with self._forge.open_repo(what.repo) as repo:
            if what.number is not None:
                pull = await repo.pull(what.number)
            else:
                found = await repo.find_pull(branch=what.branch, base=task.base)
                if found is None or (found.state == "closed" and key_in(found.body) != key):
                    return await _open_pull(repo, what, key)
                pull = found
            if what.summary and pull.state == "open" and key_in(pull.body) != key:
                await comment_once(repo, pull.number, closing_nothing(what.summary), key)
            return pull

    async def _look(self, known: Following) -> NeedsWork | Mergeable | Ended | Hindered | timedelta | None:
        try:
            async with self._forge.open_repo(known.repo) as repo:
                return await survey(repo, known)
        except ForgeError as error:
            return Hindered(reason=str(error))
        except ForgeBusy as busy:
            if not busy.retry_after:
                raise
            return timedelta(seconds=busy.retry_after)

    async def _merge(self, known: Following) -> MergeAnswer:
        """It looks once more, since the last look may be from before a crash or a long pause."""
        async with self._forge.open_repo(known.repo) as repo:
            if not isinstance(await survey(repo, known), Mergeable):
                return MergeAnswer(asked=False)
            try:
                await repo.merge(known.number, commit=known.commit, method=self._method)
            except ForgeError as error:
                if error.status not in (405, 409):
                    raise
                return MergeAnswer(asked=True, refusal=f"The forge will not merge it yet. {error}")
        return MergeAnswer(asked=True)


def _link(issue: int) -> str:
    return f"Closes #{issue}"


async def _find_rival(repo: HostedRepo, issue: int, branch: str) -> Rival | None:
    for pull in await repo.pulls():
        is_for_issue = key_in(pull.body) and pull.body.splitlines()[0] == _link(issue)
        if is_for_issue and pull.branch != branch and await repo.can_write(pull.author):
            return Rival(rival=pull.url)
    return None


async def _open_pull(repo: HostedRepo, what: Announcement, key: str) -> Pull | Rival:
    task, issue = what.assignment, what.assignment.issue_number
    # The link comes first, since a summary that leaves a code fence open would hide it.
    parts = (_link(issue) if issue else None, closing_nothing(what.summary or ""))
    body = marked("\n\n".join(filter(None, parts)), key)
    async with lock_for(repo, issue or 0):
        if issue and not what.allows_rival and (rival := await _find_rival(repo, issue, what.branch)):
            return rival
        return await repo.open_pull(branch=what.branch, base=task.base, title=closing_nothing(task.title), body=body)


def reason_of(outcome: Outcome) -> str:
    """Why one of these did not succeed, for the person at the Gate."""
    if isinstance(outcome, Raised) and outcome.error in (ForgeError.__name__, ForgeBusy.__name__):
        return outcome.message
    return f"The request to the forge {outcome}"
