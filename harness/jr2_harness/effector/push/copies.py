"""Signed and squashed copies of an Agent's commits.

A copy always has the tree of its source. That is what lets the Agent's branch be moved onto it without
touching a file, and lets a copy be recognised when the record of its push was lost.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from jr2_harness.protocol.push import Pair, PushOrder

from .repository import Repository
from .signer import CommitSigner

Via = Literal["ancestry", "pair", "cherry"]


class NoCommonPoint(Exception):
    """The local branch does not go on from the published one. The message says how."""


@dataclass(frozen=True, slots=True)
class CommitToCopy:
    id: str
    tree: str
    parents: tuple[str, ...]
    author: tuple[str, str, str]
    """Name, email and date."""
    message: str


@dataclass(frozen=True, slots=True)
class CopyPlan:
    new: list[CommitToCopy]
    """What has no published copy yet, oldest first."""
    copies: dict[str, str]
    """The published copy of each source that has one."""
    via: Via | None


async def plan(repository: Repository, order: PushOrder, source: str, previous: str | None) -> CopyPlan:
    """Find where the published branch, at `previous`, leaves off. Raises `NoCommonPoint`."""
    via: Via | None = None
    copies = {p.source: p.published for p in order.pairs if previous and await _is_copy(repository, p, previous)}
    if previous is None:
        published = []
    elif await repository.is_ancestor(previous, source):
        via, published = "ancestry", [previous]
    else:
        via, twin = "pair", await _paired(repository, copies, source, previous)
        if twin is None:
            via, twin = "cherry", await _alike(repository, source, previous, by_message=order.squash is None)
        copies[twin] = previous
        published = [previous]
    ids = await repository.unpublished(source, *published, *copies)
    return CopyPlan(await _read(repository, ids), copies, via)


async def _is_copy(repository: Repository, pair: Pair, previous: str) -> bool:
    return await repository.has(pair.source) and await repository.is_ancestor(pair.published, previous)


async def _paired(repository: Repository, copies: Mapping[str, str], source: str, previous: str) -> str | None:
    for twin, copy in reversed(list(copies.items())):
        if copy == previous and await repository.is_ancestor(twin, source):
            return twin
    return None


async def _alike(repository: Repository, source: str, previous: str, *, by_message: bool) -> str:
    [tip] = await _read(repository, [previous])
    for commit in reversed(await _read(repository, await repository.unpublished(source, previous))):
        if (commit.tree, commit.author) == (tip.tree, tip.author) and (commit.message == tip.message or not by_message):
            return commit.id
    raise NoCommonPoint(
        f"the remote branch is at {previous[:12]}, which is no copy of a local commit. Either somebody else "
        "pushed, or a pushed commit was amended or rebased. Fetch, and put the new work on top of it"
    )


async def copy_each(repository: Repository, plan: CopyPlan, signer: CommitSigner) -> str:
    copies = dict(plan.copies)
    for commit in plan.new:
        parents = tuple(copies.get(parent, parent) for parent in commit.parents)
        copies[commit.id] = await _write(repository, replace(commit, parents=parents), signer)
    return copies[plan.new[-1].id]


async def squash(repository: Repository, plan: CopyPlan, signer: CommitSigner, message: str) -> str:
    """One commit in place of all. It is a merge if they took in another branch that is published."""
    inside = {commit.id for commit in plan.new}
    outside = [plan.copies.get(p, p) for commit in plan.new for p in commit.parents if p not in inside]
    needed = (await repository.git("merge-base", "--independent", *outside)).split() if outside else []
    parents = tuple(parent for parent in dict.fromkeys(outside) if parent in needed)
    return await _write(repository, replace(plan.new[-1], parents=parents, message=f"{message.strip()}\n"), signer)


async def _read(repository: Repository, ids: Sequence[str]) -> list[CommitToCopy]:
    if not ids:
        return []
    shape = "--format=" + "%x00".join(("%H", "%T", "%P", "%an", "%ae", "%ad", "%B"))
    listing = await repository.git(
        "log",
        "-z",
        "--no-walk=unsorted",
        "--date=raw",
        shape,
        "--stdin",
        stdin="\n".join(ids).encode() + b"\n",
    )
    fields = iter(listing.split("\0")[:-1])
    return [
        CommitToCopy(id, tree, tuple(parents.split()), (name, email, date), message)
        for id, tree, parents, name, email, date, message in zip(*[fields] * 7, strict=True)
    ]


async def _write(repository: Repository, commit: CommitToCopy, signer: CommitSigner) -> str:
    name, email, date = commit.author
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
    parents = [word for parent in commit.parents for word in ("-p", parent)]
    message = commit.message.encode(errors="surrogateescape")
    return await repository.git(*signer.options, *parents, commit.tree, env={**signer.env, **author}, stdin=message)
