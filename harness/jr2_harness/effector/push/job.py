"""One push, stage by stage: import, fetch, sign, push.

The job is a function of its commit, so it may be run again after a crash: what went out the first time is
found on the remote, and is `unchanged`. `rejected` always means that the remote's branch is as it was.
"""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import trio

from jr2_harness.processes.jobs import Job
from jr2_harness.protocol.outcomes import Diverged, Pushed, Rejected, Unknown
from jr2_harness.protocol.push import PushCredential, PushOrder

from ..checkout import GitFailed
from ..vault import Vault
from .contents import ContentsPush, ContentsRefused
from .copies import NoCommonPoint, Via, copy_each, plan, squash
from .destination import Destination, hint_for
from .repository import Repository
from .signer import open_signer

Stage = Literal["import", "fetch", "sign", "push"]

_IMPORT_LIMIT = 120
_LONGEST_DETAIL = 4096
_REASONS: dict[Stage, str] = {
    "import": "the commit could not be read from the Workspace",
    "fetch": "the remote could not be read",
    "sign": "the commits could not be signed or squashed",
    "push": "the remote refused it",
}


async def run_push(vault: Vault, order: PushOrder, job: Job) -> dict[str, Any]:
    """The outcome. If it published copies, `commits` has them as a pack, in base64, for the sync back."""
    credential = vault.values.pushes.get(order.credential)
    if credential is None or credential.problem:
        absent = f"the Workspace began before git.credentials had an entry for {order.credential}"
        return Rejected(stage="start", reason=(credential and credential.problem) or absent).wire()
    async with vault.scratch() as folder, vault.scratch() as private:
        push = _Push(vault, order, credential, Repository(folder), private)
        try:
            with trio.fail_after(order.timeout):
                return await push.run(job)
        except trio.TooSlowError:
            if push.stage == "push":
                return Unknown(reason=f"the push did not finish in {order.timeout:g} s").wire()
            return Rejected(stage=push.stage, reason=f"{_REASONS[push.stage]} in time").wire()
        except ContentsRefused as error:
            return Rejected(stage="push", reason=vault.scrubber.text(str(error))[:_LONGEST_DETAIL]).wire()
        except GitFailed as error:
            # Scrubbed before the cut, which could otherwise leave half of a secret.
            words = vault.scrubber.text(str(error))
            return Rejected(
                stage=push.stage, reason=_REASONS[push.stage] + hint_for(words), detail=words[-_LONGEST_DETAIL:]
            ).wire()


class _Push:
    def __init__(
        self,
        vault: Vault,
        order: PushOrder,
        credential: PushCredential,
        repository: Repository,
        private: Path,
    ) -> None:
        self.stage: Stage = "import"
        self._vault = vault
        self._order = order
        self._credential = credential
        self._repository = repository
        self._private = private
        self._ref = f"refs/heads/{order.branch}"
        destination = Destination.of(vault, order.url, credential, private)
        self._url, self._env = destination.url, destination.env

    async def run(self, job: Job) -> dict[str, Any]:
        source = await self._import()
        if refusal := await self._unapproved(source):
            return Rejected(stage="import", reason=refusal).wire()
        job.pin(source)
        previous = await self._fetch()
        try:
            published, count, via = await self._prepare(source, previous)
            is_empty = previous is None and not count and not self._order.even_if_empty
            unchanged = is_empty or await self._is_there(published, previous)
            if not unchanged and previous and not await self._repository.is_ancestor(previous, published):
                await self._require_had(previous)
        except NoCommonPoint as error:
            return Diverged(reason=str(error), published=previous or "", source=source).wire()
        commits = await self._pack(published, source) if published != source else None
        if not unchanged and (doubt := await self._push(published, previous)):
            return doubt.wire()
        squashed = self._order.squash is not None and published != source
        outcome = Pushed(
            published=published,
            source=source,
            previous=previous,
            via=via,
            unchanged=unchanged or None,
            new_commits=count,
            squashed=("signed" if self._order.sign else "unsigned") if squashed else None,
        )
        return outcome.wire() | ({"commits": commits} if commits else {})

    async def _import(self) -> str:
        with trio.fail_after(_IMPORT_LIMIT):
            await self._repository.create(self._vault.settings.repos / self._order.cache)
            revision = self._order.sha or self._ref
            return await self._repository.import_history(self._vault, self._order.worktree, revision)

    async def _unapproved(self, source: str) -> str | None:
        approved = self._order.approved
        if approved is None or source == approved:
            return None
        if self._order.sha is None:
            return f"{approved[:12]} was approved, and the branch has since moved to {source[:12]}. Review it again"
        if await self._has(approved) and await self._repository.is_ancestor(source, approved):
            return None
        return f"{approved[:12]} was approved, and the pinned commit {source[:12]} is no part of it"

    async def _has(self, commit: str) -> bool:
        """Whether the commit is here, or could be copied from the Workspace."""
        if not await self._repository.has(commit):
            with suppress(GitFailed):
                await self._repository.import_history(self._vault, self._order.worktree, commit)
        return await self._repository.has(commit)

    async def _require_had(self, previous: str) -> None:
        """A commit that was only fetched does not count: nobody need have looked at it."""
        had = (*self._order.had, *(pair.published for pair in self._order.pairs))
        if previous in had:
            return
        for commit in had:
            if await self._has(commit) and await self._repository.is_ancestor(previous, commit):
                return
        raise NoCommonPoint(
            f"the remote branch is at {previous[:12]}, which this Workspace's branch never had. "
            "Fetch, then merge it or rebase onto it"
        )

    async def _fetch(self) -> str | None:
        self.stage = "fetch"
        tip = await self._remote_tip()
        if tip is not None and not await self._repository.has(tip):
            await self._repository.git("fetch", "--quiet", "--no-tags", "--", self._url, self._ref, env=self._env)
            tip = await self._repository.git("rev-parse", "FETCH_HEAD")
        return tip

    async def _remote_tip(self) -> str | None:
        listing = await self._repository.git("ls-remote", "--", self._url, self._ref, env=self._env)
        tips = {ref: tip for tip, _, ref in (line.partition("\t") for line in listing.splitlines())}
        return tips.get(self._ref)

    async def _prepare(self, source: str, previous: str | None) -> tuple[str, int, Via | None]:
        """The commit to publish, how many of the Agent's commits are new, and how that was found."""
        order, repository = self._order, self._repository
        known = [previous] if previous else []
        if (not order.sign and order.squash is None) or (previous and await repository.is_ancestor(source, previous)):
            return source, len(await repository.unpublished(source, *known)), None
        self.stage = "sign"
        try:
            found = await plan(repository, order, source, previous)
        except NoCommonPoint:
            if not order.force or previous is None:
                raise
            await self._require_had(previous)
            found = await plan(repository, order, source, None)
        if not found.new:
            return found.copies.get(source, source), 0, found.via
        async with open_signer(self._vault, repository, self._credential, self._private, sign=order.sign) as signer:
            if order.squash is None:
                published, made = await copy_each(repository, found, signer), len(found.new)
            else:
                published, made = await squash(repository, found, signer, order.squash), 1
        if len(await repository.unpublished(published, *known)) != made:
            raise NoCommonPoint("a merged branch starts from a commit that was published only as a copy. Rebase it")
        return published, len(found.new), found.via

    async def _pack(self, published: str, source: str) -> str:
        # The Agent has every tree already, so the commits alone will do.
        ids = await self._repository.git("rev-list", published, "--not", source)
        pack = await self._repository.output("git", "pack-objects", "--quiet", "--stdout", stdin=f"{ids}\n".encode())
        return base64.b64encode(pack).decode()

    async def _is_there(self, published: str, previous: str | None) -> bool:
        if previous is None or self._order.force:
            return published == previous
        return await self._repository.is_ancestor(published, previous)

    async def _push(self, published: str, previous: str | None) -> Unknown | None:
        self.stage = "push"
        await ContentsPush(self._vault, self._order).publish(self._repository, published, previous)
        lease = [f"--force-with-lease={self._ref}:{previous or ''}"] if self._order.force else []
        refspec = f"{published}:{self._ref}"
        done = await self._repository.run("git", "push", "--porcelain", *lease, "--", self._url, refspec, env=self._env)
        if done.returncode == 0:
            return None
        words = (done.stdout + done.stderr).decode(errors="replace").strip()
        if b"rejected]" in done.stdout or any(f"returned error: {status}" in words for status in (401, 403)):
            raise GitFailed(words)
        # The connection broke, or the server spoke only in prose. Ask it what became of the branch.
        try:
            tip = await self._remote_tip()
        except GitFailed:
            return Unknown(reason=f"the connection broke during the push: {words}")
        if tip == previous:
            raise GitFailed(words)
        return None if tip == published else Unknown(reason=f"the branch moved while the push failed: {words}")
