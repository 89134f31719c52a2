"""What is asked of the script that makes and reads Worktrees."""

from typing import TypedDict


class SlotRequest(TypedDict):
    slot: str
    cache: str
    fetch_url: str
    push_url: str
    ref: str | None


class AttachRequest(TypedDict):
    work: str
    branch: str
    review_sha: str | None
    slots: list[SlotRequest]


class DiffRequest(TypedDict):
    work: str
    slot: str
    branch: str
    base: str | None
