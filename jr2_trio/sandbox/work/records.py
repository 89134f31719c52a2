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
    pushed_edge: tuple[ObjectId, ...] = ()
    """The newest commits of the branch that the Repo has."""
    had: tuple[ObjectId, ...] = ()
    """The latest commits that the branch has been at, and the first."""
    others: tuple[CommitRange, ...] = ()
    """Each branch, stash or detached HEAD with commits that neither the Repo nor the Workspace's branch has."""
    branches: dict[str, ObjectId] = {}
    stashes: tuple[ObjectId, ...] = ()
    head: ObjectId | None = None
    checked_out: str | None = None
    files: ObjectId | None = None
    large_files: ObjectId | None = None
    """A tree of the Git LFS objects that only this Worktree has, each under its oid."""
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
    """Names its objects' store, which a submodule shares with its Repo."""
    cache: str = ""
    """A submodule's, below its Repo's."""
    state: WorktreeState = WorktreeState()
    pushed: tuple[str, ...] = ()
    """The latest commits that a Push sent, and its copies of them."""
    failure: str | None = None
    """Why the last capture failed, which leaves `state` as it was."""

    @property
    def problem(self) -> str | None:
        return self.failure or self.state.problem

    @property
    def may_pass(self) -> bool:
        """Whether its problem is one that another try might not have."""
        return self.failure is not None or (self.state.problem is not None and self.state.stamp is None)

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
    submodules: dict[str, SlotRecord] = {}
    """By `<slot>/<path>`."""
    phase: Literal["live", "kept", "deleted"] = "live"
    """`kept` is one that was due to be deleted, and has work that no checkpoint holds."""

    @property
    def problem(self) -> str | None:
        return next(filter(None, (slot.problem for slot in self.worktrees.values())), None)

    @property
    def worktrees(self) -> dict[str, SlotRecord]:
        return self.slots | self.submodules

    def submodules_of(self, slot: str) -> dict[str, SlotRecord]:
        """By path."""
        prefix = f"{slot}/"
        return {name.removeprefix(prefix): each for name, each in self.submodules.items() if name.startswith(prefix)}

    def exported(self, slot: str) -> list[str]:
        """The names, for `refs`, of the slot and of each of its submodules that has work of its own."""
        inner = {path: each.state for path, each in self.submodules_of(slot).items()}
        return [slot, *(f"{slot}/{path}" for path, it in inner.items() if it.unpushed or it.changed or it.others)]

    def tips(self) -> dict[str, str | None]:
        """Where each slot's branch is, leaving out those that could not be read."""
        return {name: slot.state.tip for name, slot in self.slots.items() if slot.failure is None}

    def with_slot(self, name: str, **changes: object) -> "WorkspaceRecord":
        field, records = ("slots", self.slots) if name in self.slots else ("submodules", self.submodules)
        return self.model_copy(update={field: {**records, name: records[name].model_copy(update=changes)}})

    def forked(self, sandbox: str, branch: str) -> "WorkspaceRecord":
        """The same work in another Sandbox, with `branch` in the place of its own."""

        def moved(slot: SlotRecord) -> SlotRecord:
            state, is_same = slot.state, branch == self.branch
            changes = {
                "stamp": None,
                "branch": state.branch and state.branch.model_copy(update={"name": branch}),
                "branches": {branch if name == self.branch else name: tip for name, tip in state.branches.items()},
                "checked_out": branch if state.checked_out == self.branch else state.checked_out,
            }
            pushed = slot.pushed if is_same else ()
            return slot.model_copy(update={"state": state.model_copy(update=changes), "pushed": pushed})

        slots, submodules = ({name: moved(it) for name, it in each.items()} for each in (self.slots, self.submodules))
        changes = {"sandbox": sandbox, "branch": branch, "phase": "live", "slots": slots, "submodules": submodules}
        return self.model_copy(update=changes)

    def unpublished(self) -> Iterator[Unpublished]:
        for name, slot in self.worktrees.items():
            # A submodule's commits go out with the commit that links to them.
            state, unpushed = slot.state, self.slots[name.partition("/")[0]].unpushed and slot.unpushed
            if unpushed or state.changed or state.others or slot.problem:
                yield Unpublished(
                    workspace=self.name,
                    slot=name,
                    branch=self.branch,
                    commits=unpushed,
                    files=state.changed,
                    branches=[other.name for other in state.others],
                    problem=slot.problem,
                    kept=self.sandbox if self.phase == "kept" else None,
                )

    def left_behind(self, slot: str) -> str | None:
        """In words, what a push of this slot would not send."""
        state, parts = self.worktrees[slot].state, []
        if state.changed:
            more = state.changed - len(named := state.changed_paths[:_NAMED])
            parts.append(f"uncommitted changes to {', '.join(named)}" + (f" and {more} more" if more else ""))
        if state.others:
            parts.append(f"commits on {', '.join(other.name for other in state.others[:_NAMED])}")
        for path in self.submodules_of(slot) if slot in self.slots else ():
            if inner := self.left_behind(f"{slot}/{path}"):
                parts.append(f"in the submodule {path}, {inner}")
        return "; ".join(parts) or None

    def refs(self, slot: str) -> WorktreeRefs:
        """Only those whose objects are stored."""
        record = self.worktrees[slot]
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
            large_files=state.large_files,
            problem=record.problem,
        )
