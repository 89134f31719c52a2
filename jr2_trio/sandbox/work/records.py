"""What a checkpoint says of a Workspace's files. The git objects that it names are in the run's `ObjectStore`."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict

from jr2_trio.wire.work import ObjectId, Unpublished, WorktreeRefs

_NAMED = 10


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class CommitRange(_Record):
    """The ancestors of `tip` but for those of `edge`. Their diff runs from `base`, or from nothing."""

    name: str
    tip: ObjectId
    base: ObjectId | None
    edge: tuple[ObjectId, ...]
    commits: int


class WorktreeState(_Record):
    stamp: str | None = None
    """Equal stamps mean that nothing has changed."""
    format: Literal["sha1", "sha256"] = "sha1"
    branch: CommitRange | None = None
    """The Workspace's own, from its merge base. None if it has no commit at all."""
    unpushed: int = 0
    had: tuple[ObjectId, ...] = ()
    """The latest commits that the branch has been at, and the first."""
    others: tuple[CommitRange, ...] = ()
    """Each branch, stash or detached HEAD with commits that neither the Repo nor the Workspace's branch has."""
    branches: dict[str, ObjectId] = {}
    stashes: tuple[ObjectId, ...] = ()
    head: ObjectId | None = None
    checked_out: str | None = None
    files: ObjectId | None = None
    changed: int = 0
    changed_paths: tuple[str, ...] = ()
    """A few of the uncommitted files."""
    stored: Literal["all", "branch", "nothing"] = "all"
    """Whose objects are in the store."""
    problem: str | None = None

    @property
    def tip(self) -> str | None:
        return self.branch.tip if self.branch else None


class SlotRecord(_Record):
    url: str
    key: str
    state: WorktreeState = WorktreeState()
    pushed: tuple[str, ...] = ()
    """The latest commits that a Push sent, and its copies of them."""
    failure: str | None = None
    """Why the last capture failed, which leaves `state` as it was."""

    @property
    def problem(self) -> str | None:
        return self.failure or self.state.problem

    @property
    def unpushed(self) -> int:
        return 0 if self.state.tip in self.pushed else self.state.unpushed


class WorkspaceRecord(_Record):
    sandbox: str
    path: tuple[str, ...]
    name: str
    """Its path, joined by `/`. A Workspace whose state was entered again has `~1`, `~2` and so on added."""
    branch: str
    slots: dict[str, SlotRecord]
    phase: Literal["live", "kept", "deleted"] = "live"
    """`kept` is one that was due to be deleted, and has work that no checkpoint holds."""

    @property
    def problem(self) -> str | None:
        return next(filter(None, (slot.problem for slot in self.slots.values())), None)

    def tips(self) -> dict[str, str | None]:
        """Where each slot's branch is, leaving out those that could not be read."""
        return {name: slot.state.tip for name, slot in self.slots.items() if slot.failure is None}

    def with_slot(self, name: str, **changes: object) -> "WorkspaceRecord":
        return self.model_copy(update={"slots": {**self.slots, name: self.slots[name].model_copy(update=changes)}})

    def unpublished(self) -> Iterator[Unpublished]:
        for name, slot in self.slots.items():
            state = slot.state
            if slot.unpushed or state.changed or state.others or slot.problem:
                yield Unpublished(
                    workspace=self.name,
                    slot=name,
                    branch=self.branch,
                    commits=slot.unpushed,
                    files=state.changed,
                    branches=[other.name for other in state.others],
                    problem=slot.problem,
                    kept=self.sandbox if self.phase == "kept" else None,
                )

    def left_behind(self, slot: str) -> str | None:
        """In words, what a push of this slot would not send."""
        state, parts = self.slots[slot].state, []
        if state.changed:
            more = state.changed - len(named := state.changed_paths[:_NAMED])
            parts.append(f"uncommitted changes to {', '.join(named)}" + (f" and {more} more" if more else ""))
        if state.others:
            parts.append(f"commits on {', '.join(other.name for other in state.others[:_NAMED])}")
        return "; ".join(parts) or None

    def refs(self, slot: str) -> WorktreeRefs:
        """Only those whose objects are stored."""
        record = self.slots[slot]
        state = record.state
        if state.stored != "all":
            tip = state.tip if state.stored == "branch" else None
            state = WorktreeState(branches={self.branch: tip} if tip else {}, head=tip, checked_out=self.branch)
        return WorktreeRefs(
            workspace=self.name,
            slot=slot,
            url=record.url,
            format=record.state.format,
            branches=state.branches,
            stashes=list(state.stashes),
            head=state.head,
            checked_out=state.checked_out,
            files=state.files,
            problem=record.problem,
        )
