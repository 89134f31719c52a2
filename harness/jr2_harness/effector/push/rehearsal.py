"""All of a push that changes nothing, tried before any work is done for it.

It goes through the push's own steps, with a commit of its own: import, sign, then ask the remote for leave to write.
What only a server's hooks decide, such as a protected branch, cannot be asked in advance.
"""

import os
import re

import trio

from jr2_harness.protocol.outcomes import Exited, Outcome, Rejected, Unreachable
from jr2_harness.protocol.push import PushCredential, PushOrder

from ..checkout import GitFailed
from ..vault import Vault
from .destination import Destination, hint_for
from .repository import Repository
from .signer import open_signer

_TIME_LIMIT = 60
_LONGEST_DETAIL = 2048
_PASSING = re.compile(
    r"Could not resolve (host|proxy)|Failed to connect|Connection (refused|reset|closed|timed out)|timed out"
    r"|Network is unreachable|No route to host|Empty reply|returned error: (5..|429)"
    r"|Resource temporarily unavailable|Too many open files|No space left",
    re.IGNORECASE,
)
_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "jr2"), ("EMAIL", "jr2@jr2.invalid"))
}


class _Never(Exception):
    """The message says why no such push can succeed."""


async def rehearse(vault: Vault, order: PushOrder) -> Outcome:
    """`Rejected` if the push can never succeed, `Unreachable` if that cannot be told now, and otherwise `ok`.

    `order.sha` is the commit that the branch was cut from; an empty Repo has none.
    """
    credential = vault.values.pushes.get(order.credential)
    if credential is None or credential.problem:
        absent = f"the Workspace began before git.credentials had an entry for {order.credential}"
        return Rejected(stage="start", reason=(credential and credential.problem) or absent)
    async with vault.scratch() as folder, vault.scratch() as private:
        repository, doing = Repository(folder), "its commits cannot be read"
        destination = Destination.of(vault, order.url, credential, private)
        with trio.move_on_after(_TIME_LIMIT):
            try:
                await repository.create(vault.settings.repos / order.cache)
                parents = ["-p", await repository.import_history(vault, order.worktree, order.sha)] if order.sha else []
                doing = "its commits cannot be signed"
                commit = await _commit(vault, repository, order, credential, parents)
                doing = "the remote refuses"
                await _ask(repository, destination, order.branch, commit)
            except _Never as error:
                return Rejected(stage="push", reason=str(error))
            except GitFailed as error:
                words = vault.scrubber.text(str(error))
                if _PASSING.search(words) and not hint_for(words):
                    return Unreachable(reason=words[-_LONGEST_DETAIL:])
                return Rejected(stage="push", reason=doing + hint_for(words), detail=words[-_LONGEST_DETAIL:])
            return Exited(code=0)
    return Unreachable(reason=f"the remote did not answer within {_TIME_LIMIT} s")


async def _commit(
    vault: Vault, repository: Repository, order: PushOrder, credential: PushCredential, parents: list[str]
) -> str:
    tree = await repository.git("mktree")
    if not order.sign:
        return await repository.git("commit-tree", *parents, tree, env=_NOBODY)
    async with vault.scratch() as private, open_signer(vault, repository, credential, private, sign=True) as signer:
        return await repository.git(*signer.options, *parents, tree, env={**_NOBODY, **signer.env})


async def _ask(repository: Repository, destination: Destination, branch: str, commit: str) -> None:
    listing = await repository.git("ls-remote", "--heads", "--", destination.url, env=destination.env)
    for other in (line.partition("\trefs/heads/")[2] for line in listing.splitlines()):
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise _Never(f"the remote has the branch {other}, and git cannot keep {branch} beside it. Name another")
    refspec = f"+{commit}:refs/heads/{branch}"
    await repository.git("push", "--dry-run", "--", destination.url, refspec, env=destination.env)
    if destination.url.startswith(("/", "file://")):
        await _check_folder(repository, destination.url.removeprefix("file://"), branch)


async def _check_folder(repository: Repository, path: str, branch: str) -> None:
    """A Repo on this machine refuses these only when the objects have arrived."""
    there = ("-c", "safe.directory=*", "-C", path if os.path.isdir(path) else f"{path}.git")  # noqa: ASYNC240
    folder = await repository.git(*there, "rev-parse", "--path-format=absolute", "--git-common-dir")
    if not all(os.access(f"{folder}/{part}", os.W_OK) for part in ("objects", "refs")):
        raise _Never("its folder cannot be written")
    policy = await repository.git(*there, "config", "--default=refuse", "receive.denyCurrentBranch")
    worktrees = await repository.git(*there, "worktree", "list", "--porcelain")
    if policy.lower() in ("refuse", "true") and f"branch refs/heads/{branch}" in worktrees.splitlines():
        raise _Never(f"it has {branch} checked out, and git takes no push to such a branch. Name another")
