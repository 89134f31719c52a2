"""How one run's work differs from another's, made from their checkpoints' objects. Everything here blocks."""

from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.wire.errors import Conflict, NotFound
from jr2_trio.wire.work import FileChange, LeftBehind, WorktreeDiff

from .objects import ObjectStore
from .patches import changed_files, visible_line
from .records import SlotRecord, WorkspaceRecord
from .review import below, commit_views

Side = tuple[WorkspaceRecord, str]
"""A record, and one of its Repo Slots."""


def compare(store: ObjectStore, old: Side, new: Side, only: str | None) -> WorktreeDiff:
    """`store` must read both runs' objects. Files that are not committed count as work."""
    (record, slot), theirs, ours = new, old[0].slots[old[1]], new[0].slots[new[1]]
    store.create()
    try:
        files = _between(store, old[0].branch, theirs, record.branch, ours, only)
        inner = old[0].submodules_of(old[1])
        for path, submodule in record.submodules_of(slot).items():
            prefix = f"{visible_line(path.encode())}/"
            if path in inner and (only is None or only.startswith(prefix)):
                within = only and only.removeprefix(prefix)
                found = _between(store, old[0].branch, inner[path], record.branch, submodule, within)
                files += [below(prefix, file) for file in found]
        shared = {commit.id for commit in commit_views(store, theirs.state.branch)}
        commits = [commit for commit in commit_views(store, ours.state.branch) if commit.id not in shared]
    except CacheGitFailed as error:
        raise Conflict(
            f"the runs start from different commits, and their checkpoints lack what lies between ({error}). "
            "Export both, and compare the clones."
        ) from None
    if only is not None and not files:
        raise NotFound(f"the runs do not differ at {only!r:.200}.")
    return WorktreeDiff(
        workspace=record.name,
        slot=slot,
        branch=record.branch,
        base=theirs.state.tip,
        commit=ours.state.tip,
        commits=commits,
        files=files,
        left_behind=LeftBehind(),
        patch="".join(file.patch for file in files),
        uncommitted="",
        truncated=any(file.truncated for file in files),
        problem=ours.problem or theirs.problem,
    )


def _between(
    store: ObjectStore, old_branch: str, old: SlotRecord, new_branch: str, new: SlotRecord, only: str | None
) -> list[FileChange]:
    before, after = _work_of(old, old_branch), _work_of(new, new_branch)
    return [] if before == after else changed_files(store, before, after or store.empty_tree, only=only)


def _work_of(slot: SlotRecord, branch: str) -> str | None:
    """The branch's commit, or its files if it is checked out and they differ."""
    state = slot.state
    if state.stored == "nothing":
        raise Conflict(f"the branch {branch} cannot be shown, since {slot.problem}.")
    return (state.files if state.stored == "all" and state.checked_out == branch else None) or state.tip
