"""`labelled_issues`: a standing Workflow that starts a run for each issue that has a label."""

from typing import Any

from pydantic import BaseModel

from jr2_trio import Dispatch, Duration, LoadError, Machine, Source, current_effect, effect, pool
from jr2_trio.forges import Forge, ForgeError, HostedRepo

from .events import GiveUp, TryAgain
from .forge_effects import patient, reason_of
from .marks import comment_once, first_key, lock_for, marked

_TAKEN, _DECLINED = "taken", "declined"
_DECLINING = (
    "jr2 has not taken this issue, since its author cannot write to the repository. "
    "Somebody who has read it can start a run with its URL."
)


class Labelled(BaseModel):
    url: str
    number: int | None = None
    """None stands for the repository, when its issues cannot be read."""
    reason: str | None = None


def labelled_issues(
    workflow: str, *, forge: Forge, repo: str, label: str = "jr2", cap: int = 3, poll_every: Duration = "1m"
) -> Machine[Any, Any, Any]:
    """Start the `pull_request` Workflow named `workflow` for each open issue of `repo` that has `label`.

    At most `cap` of those runs are live at once, each with its own budget and history. A comment on the issue
    records that it was taken, so it is taken once, even by another run of this Machine.
    """
    try:
        forge.locate(repo)
    except ValueError as error:
        raise LoadError(f"labelled_issues(): repo: {error}.") from None

    @effect(idempotent=True, timeout="5m", secrets=[forge.token])
    async def next_issue(poll: Source.Poll) -> Labelled | None:
        try:
            async with forge.open_repo(repo) as hosted:
                return await _first_untaken(hosted, label, passed_over={*poll.active, *poll.finished})
        except ForgeError as error:
            # A pool only retries a poll that fails. This needs a person, so a worker takes it to a Gate.
            return Labelled(url=repo, reason=str(error))

    async def take(number: int) -> bool:
        """Whether this run has the issue. Of several that want it, the one whose comment is first has."""
        ours = f"{_TAKEN}/{current_effect().run_id}"
        async with forge.open_repo(repo) as hosted, lock_for(hosted, number):
            if not await first_key(hosted, number, _TAKEN):
                await hosted.comment(number, marked("jr2 is working on this issue.", ours))
            return await first_key(hosted, number, _TAKEN) in (ours, None)

    worker = Machine("issue", context=Labelled, input=Labelled)
    choosing, unreadable = worker.state("choosing"), worker.state("unreadable")
    taking, running = worker.state("taking"), worker.state("running")
    untaken, unstarted = worker.state("untaken"), worker.state("unstarted")
    done = worker.final("done")

    choosing.always(to=taking, when=lambda issue: issue.number)
    choosing.always(to=unreadable)
    unreadable.gate(meta=lambda issue: {"reason": issue.reason})
    unreadable.on(TryAgain, to=done)

    taken = taking.invoke(patient(forge, "take", take), input=lambda issue: issue.number)
    taken.on_ok(to=running, when=lambda issue, is_ours: is_ours)
    taken.on_ok(to=done)
    taken.on_outcome(to=untaken).keep(lambda issue: issue.reason, reason_of)

    start = Dispatch("start", workflow=workflow, wait=True, timeout="3650d")
    started = running.invoke(start, input=lambda issue: {"issue": issue.url})
    started.on_outcome(to=done, when=lambda issue, outcome: outcome.outcome == "settled")
    started.on_outcome(to=unstarted).keep(lambda issue: issue.reason, str)

    for stuck, step in ((untaken, taking), (unstarted, running)):
        stuck.gate(meta=lambda issue: {"issue": issue.url, "reason": issue.reason})
        stuck.on(TryAgain, to=step)
        stuck.on(GiveUp, to=done)

    source = Source(next_issue, poll_every=poll_every)
    return pool(worker, source=source, item_id=_id_of, cap=cap, on_drained="wait", id="issues")


def _id_of(issue: Labelled) -> str:
    return str(issue.number or "forge")


async def _first_untaken(repo: HostedRepo, label: str, passed_over: set[str]) -> Labelled | None:
    for issue in await repo.labelled(label):
        if str(issue.number) in passed_over or await first_key(repo, issue.number, _TAKEN):
            continue
        # A label is no sign that anybody has read the issue: a template can add it, and the text can change.
        if await repo.can_write(issue.author):
            return Labelled(url=issue.url, number=issue.number)
        await comment_once(repo, issue.number, _DECLINING, _DECLINED)
    return None
