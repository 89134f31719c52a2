"""A Worktree's diff, made from a checkpoint's objects. Nothing here reads the Sandbox, and everything blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.wire.errors import Conflict, NotFound
from jr2_trio.wire.work import CommitView, DiffChoice, FileChange, LeftBehind, SideBranch, WorktreeDiff

from .objects import ObjectStore
from .patches import changed_files, visible, visible_line
from .records import CommitRange, WorkspaceRecord, WorktreeState

_LATEST_DATE = 253_402_300_799  # 9999-12-31
_LONGEST_MESSAGE = 16_384


@dataclass(frozen=True, slots=True)
class _Commit:
    view: CommitView
    paths: list[bytes]


def review(store: ObjectStore, record: WorkspaceRecord, slot: str, choice: DiffChoice) -> WorktreeDiff:
    """Raises `Conflict` if the checkpoint lacks the objects, and `NotFound` for a commit that is not on the branch."""
    state, problem = record.slots[slot].state, record.slots[slot].problem
    if state.stored == "nothing":
        raise Conflict(f"the branch {record.branch} cannot be shown, since {problem}. Read it with `jr2 ssh`.")
    store.create()
    try:
        commits = _commits(store, state.branch) if state.branch else []
        base, files = _sent(store, state.branch, commits, choice) if state.branch else (None, [])
        left = _left_behind(store, state, choice.path) if state.stored == "all" else LeftBehind()
    except CacheGitFailed as error:
        raise Conflict(f"the checkpoint lacks an object that this diff needs: {error}") from None
    behind = [*left.files, *(file for branch in left.branches for file in branch.files)]
    if choice.path is not None and not files and not behind:
        raise NotFound(f"the diff has no path {choice.path!r:.200}.")
    return WorktreeDiff(
        workspace=record.name,
        slot=slot,
        branch=record.branch,
        base=base,
        commit=state.tip,
        commits=[commit.view for commit in commits],
        files=files,
        left_behind=left,
        patch="".join(file.patch for file in files),
        uncommitted="".join(file.patch for file in behind),
        truncated=any(file.truncated for file in (*files, *behind)),
        problem=problem,
    )


def _sent(
    store: ObjectStore, branch: CommitRange, commits: Sequence[_Commit], choice: DiffChoice
) -> tuple[str | None, list[FileChange]]:
    if choice.commit is not None:
        one = next((commit.view for commit in commits if commit.view.id.startswith(choice.commit)), None)
        if one is None:
            raise NotFound(f"{choice.commit} is not one of the new commits of {branch.name}.")
        parent = next(iter(one.parents), None)
        return parent, changed_files(store, parent, one.id, only=choice.path)
    if choice.since is not None:
        return choice.since, changed_files(store, choice.since, branch.tip, only=choice.path)
    if not commits:
        return branch.base, []
    return branch.base, _with_history(store, branch, commits, choice.path)


def _with_history(
    store: ObjectStore, branch: CommitRange, commits: Sequence[_Commit], only: str | None
) -> list[FileChange]:
    """The files that differ in the end; then each other path of any commit, as the first such commit changed it."""
    files = changed_files(store, branch.base, branch.tip, only=only)
    named = {path for file in files for path in (file.path, file.old_path)}
    for commit in commits:
        shown = {visible_line(path): path for path in commit.paths}
        if paths := [path for name, path in shown.items() if name not in named and only in (None, name)]:
            named.update(shown)
            parent = next(iter(commit.view.parents), None)
            note = f"\\ Only in the history, as of {commit.view.id[:12]}\n"
            files += [
                file.model_copy(update={"status": "history", "patch": file.patch + note})
                for file in changed_files(store, parent, commit.view.id, only=only, among=paths)
            ]
    return files


def _left_behind(store: ObjectStore, state: WorktreeState, only: str | None) -> LeftBehind:
    branches = []
    for other in state.others:
        commits = _commits(store, other)
        files = changed_files(store, other.base, other.tip, only=only)
        if other.tip in state.stashes:  # A stash's third parent has its untracked files.
            for untracked in commits[-1].view.parents[2:]:
                files += changed_files(store, None, untracked, only=only)
        name = visible_line(other.name.encode())
        branches.append(SideBranch(name=name, commit=other.tip, commits=[each.view for each in commits], files=files))
    files = changed_files(store, state.head, state.files, only=only) if state.files else []
    return LeftBehind(files=files, branches=branches)


def _commits(store: ObjectStore, among: CommitRange) -> list[_Commit]:
    """Oldest first."""
    if among.edge == (among.tip,):
        return []
    ids = store.git("rev-list", "--topo-order", "--reverse", among.tip, "--not", *among.edge).decode().split()
    paths: dict[bytes, list[bytes]] = {}
    options = ("--stdin", "--always", "--root", "-r", "-c", "-z", "--raw", "--no-renames")
    fields = iter(store.git("diff-tree", *options, stdin=ids).split(b"\0")[:-1])
    current: list[bytes] = []
    for entry in fields:
        if entry.startswith(b":"):
            current.append(next(fields))
        else:
            current = paths.setdefault(entry, [])
    commits = []
    with store.streaming("cat-file", "--batch", stdin=ids) as output:
        for id in ids:
            text = output.read(int(output.readline().split()[2]) + 1)[:-1]
            commits.append(_Commit(_view(id, text, paths[id.encode()]), paths[id.encode()]))
    return commits


def _view(id: str, text: bytes, paths: Sequence[bytes]) -> CommitView:
    head, _, message = text.partition(b"\n\n")
    headers = [line.partition(b" ")[::2] for line in head.split(b"\n")]
    author, _, when = next((value for name, value in headers if name == b"author"), b"").rpartition(b"> ")
    seconds = when.partition(b" ")[0]
    cut = f"\n[cut: the message has {len(message)} bytes]" if len(message) > _LONGEST_MESSAGE else ""
    return CommitView(
        id=id,
        parents=[value.decode() for name, value in _leading(headers[1:], b"parent")],
        author=visible_line(author[:500]) + ">",
        at=datetime.fromtimestamp(min(int(seconds[:20]), _LATEST_DATE) if seconds.isdigit() else 0, UTC),
        message=visible(message[:_LONGEST_MESSAGE]).rstrip("\n") + cut,
        paths=[visible_line(path) for path in paths],
    )


def _leading(headers: Sequence[tuple[bytes, bytes]], name: bytes) -> Sequence[tuple[bytes, bytes]]:
    """git reads a commit's parents only straight after its tree."""
    return headers[: next((index for index, header in enumerate(headers) if header[0] != name), len(headers))]
