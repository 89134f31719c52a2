"""What is asked of the scripts that make and read Worktrees."""

from typing import Any, Literal, TypedDict

CaptureVerb = Literal["survey", "pack", "restore"]


class SlotRequest(TypedDict):
    slot: str
    cache: str
    fetch_url: str
    push_url: str
    ref: str | None
    base: str | None
    """The commit to cut the branch from, whatever the Repo has now."""


class AttachRequest(TypedDict):
    work: str
    branch: str
    forked_branch: str | None
    review_sha: str | None
    slots: list[SlotRequest]


class FillRequest(TypedDict):
    worktree: str
    branch: str
    cache: str
    listing: str
    identity: str
    upload_pack: list[str]
    custodian: str


class CaptureSubmodule(TypedDict):
    """Where a submodule is. `parent` names the slot or submodule that holds it, which is surveyed before it."""

    folder: str
    git_dir: str
    parent: str
    path_in_parent: str


class CaptureSlot(TypedDict):
    """One Repo Slot or submodule. `stamp` and `branch` are from the last survey whose objects the Orchestrator has."""

    slot: str
    key: str
    ref: str | None
    base: str | None
    pushed: list[str]
    stamp: str | None
    branch: dict[str, Any] | None
    submodule: CaptureSubmodule | None


class CaptureOrder(TypedDict):
    branch: str
    forked_branch: str | None
    most_bytes: int
    slots: list[CaptureSlot]


class CaptureRequest(CaptureOrder):
    """With the back end's folders. With no `scratch`, one under `TMPDIR` is used."""

    work: str
    repos: str
    scratch: str | None


class WantedRefs(TypedDict):
    branches: dict[str, str]
    stashes: list[str]
    head: str | None
    checked_out: str | None
    files: str | None
    large_files: str | None


class RestoreOrder(TypedDict):
    """A piece of a pack, from `offset`, follows it. Only the last has `refs`."""

    worktree: str
    offset: int
    refs: WantedRefs | None


class RestoreRequest(RestoreOrder):
    work: str


WorkOrder = CaptureOrder | RestoreOrder
