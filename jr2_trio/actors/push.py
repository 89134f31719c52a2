"""The actor of a Push. It runs in the Sandbox's Effector; the sync back runs in its Harness.

If an approval stands, the Effector is told its commit, and sends that or nothing.

For each Repo Slot the run remembers the copies that it has published, and the newest one's commits until the
Agent's branch is on them.
"""

import uuid
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from jr2_harness.protocol.jobs import ExecOrder
from jr2_harness.protocol.push import PushOrder
from jr2_trio.authoring.effects.push import Push
from jr2_trio.authoring.repo_urls import identity_of
from jr2_trio.outcomes import Rejected
from jr2_trio.sandbox.port import SandboxError
from jr2_trio.sandbox.pushing import member_urls, push_refusal

from .approvals import making_own_commits
from .frames import show
from .host import Defect, Host
from .remote import OutOfReach, Place, end, open_job, oversize, see_through
from .workspace import Workspace, enclosing_workspace

__all__ = ["end", "run"]

_MOST_PAIRS = 20
_LONGEST_ARGUMENT = 100_000
_SYNC_LIMIT = 60
_NONE_SHOWN = "the Gate that was answered showed no commit of this branch. Review it again"
_FINISHED = ("synced", "already")


@dataclass(frozen=True, slots=True)
class _Branch:
    """The Workspace's branch in one Repo Slot."""

    workspace: Workspace
    slot: str

    @property
    def worktree(self) -> str:
        return self.workspace.worktrees[self.slot]

    def key(self, what: str) -> str:
        return f"push/{self.workspace.sandbox}/{self.slot}/{what}"


async def run(host: Host, slot: Push) -> JsonValue:
    workspace = enclosing_workspace(host)
    if workspace is None:
        raise Defect(f"{slot.name}: a Push runs in a Workspace. Wrap this Machine in workspace(...).")
    branch = _Branch(workspace, workspace.slot(slot.slot))
    url = workspace.bindings[branch.slot].url
    work = host.services.work
    if not host.row.get("sent"):
        if unfinished := host.recall(branch.key("unfinished")):
            async with making_own_commits(host, workspace.sandbox):
                await _sync(host, branch, unfinished)
        if slot.force:  # to know every commit that the branch has had
            await work.capture(workspace.sandbox)
    order = await _with_members(host, branch, _order(host, slot, branch))
    if not host.row.get("sent"):
        if work.approved(host.run_id, workspace.sandbox) is not None and order.approved is None:
            return Rejected(stage="start", reason=_NONE_SHOWN).wire()
        if reason := push_refusal(slot, url, host.services.config()) or oversize(order):
            return Rejected(stage="start", reason=reason).wire()
        show(host, slot.name, "started", f"push {workspace.branch} to {url}")

    def again(pinned: str | None) -> PushOrder | None:
        sha = order.sha or pinned or order.approved
        return order.model_copy(update={"sha": sha}) if sha else None

    host.waits_on(f"the push to {url}")
    outcome = await see_through(host, Place("Effector", workspace.sandbox), order, again=again)
    if commits := outcome.pop("commits", None):
        pair = {"published": outcome["published"], "source": outcome["source"]}
        earlier = [each for each in host.recall(branch.key("pairs")) or () if each != pair]
        host.remember(branch.key("pairs"), [*earlier, pair][-_MOST_PAIRS:])
        await host.record({**host.row, "pinned": outcome["source"]})
        outcome |= await _sync(host, branch, pair | {"commits": commits})
    if outcome["outcome"] == "pushed":
        await work.capture(workspace.sandbox, pushed=(branch.slot, outcome["source"], outcome["published"]))
    return outcome


def _order(host: Host, slot: Push, branch: _Branch) -> PushOrder:
    binding = branch.workspace.bindings[branch.slot]
    entry = host.services.config().git.credential_for(binding.identity)
    work, sandbox = host.services.work, branch.workspace.sandbox
    known = record.slots[branch.slot] if (record := work.record_of(host.run_id, sandbox)) else None
    # The Repo may have all of a fork's commits already, on its original's branch.
    is_forked_work = bool(host.lineage and known and known.state.tip != branch.workspace.bases.get(branch.slot))
    return PushOrder(
        url=binding.url,
        credential=entry.match if entry else binding.identity,
        cache=binding.key,
        worktree=branch.worktree,
        branch=branch.workspace.branch,
        sha=host.input.get("sha"),
        approved=(work.approved(host.run_id, sandbox) or {}).get(branch.slot),
        had=(*known.pushed, *known.state.had) if known else (),
        even_if_empty=slot.pin or is_forked_work,
        force=slot.force,
        sign=slot.sign,
        squash=host.input.get("message"),
        pairs=host.recall(branch.key("pairs")) or (),
        timeout=slot.timeout,
    )


async def _with_members(host: Host, branch: _Branch, order: PushOrder) -> PushOrder:
    """Add the Repo's submodules and LFS servers, as they were found before any Agent ran."""
    _, attached = await host.services.sandboxes.attachment(branch.workspace.sandbox) or (None, None)
    if attached is None or branch.slot not in attached.contents:
        return order
    git = host.services.config().git
    entries = {url: git.credential_for(identity_of(repo)) for url, repo in member_urls(attached, branch.slot).items()}
    matches = {url: entry.match for url, entry in entries.items() if entry}
    return order.model_copy(update={"members": attached.contents[branch.slot].members, "member_credentials": matches})


async def _sync(host: Host, branch: _Branch, copy: dict[str, Any]) -> dict[str, str]:
    """Move the Agent's branch onto a published copy. Returns the outcome's fields about that."""
    host.waits_on("the branch to be moved onto the published commit")
    try:
        said = await _run_sync(host, branch, copy)
    except (SandboxError, OutOfReach, Defect) as error:
        said = f"not-synced {error}"
    sync, _, reason = said.strip().partition(" ")
    if sync not in (*_FINISHED, "busy", "not-synced"):
        sync, reason = "not-synced", said.strip() or "it did not finish"
    host.remember(branch.key("unfinished"), None if sync in _FINISHED else copy)
    return {"sync": sync} | ({"syncReason": reason} if reason else {})


async def _run_sync(host: Host, branch: _Branch, copy: dict[str, Any]) -> str:
    pack = copy["commits"]
    pieces = (pack[at : at + _LONGEST_ARGUMENT] for at in range(0, len(pack), _LONGEST_ARGUMENT))
    argv = ("push_sync.py", branch.workspace.branch, copy["source"], copy["published"], *pieces)
    order = ExecOrder(argv=argv, own_script=True, cwd=branch.worktree, timeout=_SYNC_LIMIT, tail=1000)
    async with open_job(host.services, Place("Harness", branch.workspace.sandbox), str(uuid.uuid4())) as job:
        await job.start(order)
        return str((await job.outcome() or {}).get("tail", ""))
