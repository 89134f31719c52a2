"""One look at a pull request, and what it calls for.

Nothing here goes by time. A comment or a failed check is news until its id is among those that the run has seen,
so one that came while the coder was busy, or the Orchestrator was down, is found at the next look.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from jr2_trio.forges import CheckRun, Comment, ForgeError, HostedRepo, Review
from jr2_trio.machines.coding import quoted

from .events import Ended, Hindered, Mergeable, NeedsWork
from .marks import key_in

LONGEST_QUOTE = 8000
_MOST_COMMENTS = 50
_MOST_CHECKS = 10
"""In one round. The rest stay unseen, and so come in the next."""
_LOG_NOISE = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;?]*[A-Za-z]", re.MULTILINE)


class MergeTerms(BaseModel):
    needs_forge_approval: bool
    required_checks: list[str] | None
    """None stands for at least one, of any name."""


class Branched(BaseModel):
    branch: str
    pushed_to: str | None = None
    """The branch of the last push. In a fork, that may be its original's."""

    @property
    def left_by_fork(self) -> str | None:
        """Why the pull request that it knows of is not its own, if it is not."""
        if self.pushed_to in (None, self.branch):
            return None
        return (
            f"This run is a fork, and what was pushed to {self.pushed_to} is its original's. "
            f"Try again to push {self.branch}, and open a pull request of its own."
        )


class Following(Branched):
    """What a run knows of its pull request."""

    repo: str
    number: int
    commit: str
    """The last that was approved and pushed."""
    seen: list[str]
    terms: MergeTerms | None
    """None if people do the merging."""
    refused: str | None
    """The `standing` at which the forge last refused to merge."""


async def survey(repo: HostedRepo, known: Following) -> NeedsWork | Mergeable | Ended | Hindered | None:
    if known.left_by_fork:
        return Hindered(reason=known.left_by_fork)
    # The tip is read first, so that a branch that was deleted by its merge is not taken for one deleted by hand.
    tip = await repo.tip(known.branch)
    pull = await repo.pull(known.number)
    if pull.merged:
        return Ended(merged=True, commit=pull.head)
    if tip is None:
        return Hindered(
            reason=f"The branch {known.branch} was deleted, and {pull.url} is not merged. "
            "Restore the branch and reopen the pull request, or give up."
        )
    if pull.state == "closed":
        return Ended(merged=False, commit=pull.head)
    if pull.head != tip:
        return None  # The forge has yet to catch up with a push, so what it says is about an older commit.

    reviews = await repo.reviews(pull.number)
    checks = await repo.checks(tip)
    mergeability = await repo.mergeability(pull)
    news = await _comments(repo, pull.number, reviews, set(known.seen)) | await _failures(repo, checks, set(known.seen))
    needs_base = mergeability == "conflict" or (known.terms is not None and mergeability == "behind")
    is_unapproved = known.terms is not None and tip != known.commit
    if news or needs_base or is_unapproved:
        return NeedsWork(feedback=(*news.values(),), seen=(*news,), merge_base=pull.base if needs_base else None)

    if known.terms is None or mergeability != "clean" or not _have_passed(checks, known.terms.required_checks):
        return None
    verdicts = await _verdicts(repo, reviews)
    if any(review.verdict == "changes requested" for review in verdicts):
        return None
    if known.terms.needs_forge_approval and not any(r.verdict == "approved" and r.commit == tip for r in verdicts):
        return None
    facts = (tip, [(review.id, review.verdict) for review in reviews], sorted(check.id for check in checks))
    standing = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    return None if standing == known.refused else Mergeable(standing=standing)


async def is_for_coder(repo: HostedRepo, words: Comment | Review) -> bool:
    return bool(words.body.strip()) and key_in(words.body) is None and await repo.can_write(words.author)


def attributed(words: Comment | Review) -> str:
    where = ""
    if isinstance(words, Comment) and words.path:
        where = f" on {words.path}" + (f", line {words.line}" if words.line else "")
    cut = "\n[the rest is cut]" if len(words.body) > LONGEST_QUOTE else ""
    return f"{words.author} wrote{_one_line(where)}:\n{quoted(words.body[:LONGEST_QUOTE] + cut)}"


async def _comments(repo: HostedRepo, number: int, reviews: list[Review], seen: set[str]) -> dict[str, str]:
    written: dict[str, Comment | Review] = {f"comment {each.id}": each for each in await repo.comments(number)}
    # The words of an approval ask for nothing, and a round for each "looks good" would undo that approval.
    written |= {f"review {each.id}": each for each in reviews if each.verdict in (None, "changes requested")}
    written |= {f"line {each.id}": each for each in await repo.line_comments(number, reviews)}
    news: dict[str, str] = {}
    for id, words in written.items():
        if id not in seen and len(news) < _MOST_COMMENTS and await is_for_coder(repo, words):
            news[id] = attributed(words)
    return news


async def _failures(repo: HostedRepo, checks: list[CheckRun], seen: set[str]) -> dict[str, str]:
    news = {}
    for check in [check for check in checks if check.state == "failed" and check.id not in seen][:_MOST_CHECKS]:
        log = ""
        if check.job:
            with suppress(ForgeError):  # A log may have expired, or be closed to this token.
                log = _LOG_NOISE.sub("", await repo.log(check.job)).strip()
        told = f"The end of its log:\n{quoted(log[-LONGEST_QUOTE:])}" if log else quoted(check.detail[-LONGEST_QUOTE:])
        news[check.id] = f'The check "{_one_line(check.name)}" failed on the pull request.\n{told}'.rstrip()
    return news


def _have_passed(checks: list[CheckRun], required: Sequence[str] | None) -> bool:
    """Just after a push there are no checks yet, and that is no pass."""
    names = {check.name for check in checks}
    are_there = bool(checks) if required is None else names.issuperset(required)
    return are_there and all(check.state == "passed" for check in checks)


async def _verdicts(repo: HostedRepo, reviews: list[Review]) -> list[Review]:
    """The last verdict of each person who can write to the repository."""
    latest = {review.author: review for review in reviews if review.verdict}
    return [review for review in latest.values() if await repo.can_write(review.author)]


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
