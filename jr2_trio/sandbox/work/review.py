"""A Worktree's diff, made from a checkpoint's objects. Nothing here reads the Sandbox, and everything blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.wire.closing import closing_words_in
from jr2_trio.wire.errors import Conflict, NotFound
from jr2_trio.wire.work import CommitView, DiffChoice, FileChange, LeftBehind, SideBranch, WorktreeDiff

from .objects import ObjectStore
from .patches import changed_files, visible, visible_line
from .records import CommitRange, SlotRecord, WorkspaceRecord, WorktreeState

_NEW_OID = re.compile(r"^\+oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_LATEST_DATE = 253_402_300_799  # 9999-12-31
_LONGEST_MESSAGE = 16_384
_MOST_CLOSING_WORDS = 100


@dataclass(frozen=True, slots=True)
class _Commit:
    view: CommitView
    paths: list[bytes]


@dataclass(frozen=True, slots=True)
class _Submodule:
    """Its part of its Repo's diff, with paths from the Worktree."""

    commits: list[CommitView]
    files: list[FileChange]
    left: LeftBehind
    problem: str | None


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
        views, files = _views(commits, record.slots[slot]), _with_large_files(store, state, files)
        for path, submodule in record.submodules_of(slot).items():
            inner = _of_submodule(store, visible_line(path.encode()), submodule, choice)
            views, files, problem = views + inner.commits, files + inner.files, problem or inner.problem
            left = LeftBehind(files=left.files + inner.left.files, branches=left.branches + inner.left.branches)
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
        commits=views,
        files=files,
        left_behind=left,
        patch="".join(file.patch for file in files),
        uncommitted="".join(file.patch for file in behind),
        truncated=any(file.truncated for file in (*files, *behind)),
        problem=problem,
    )


def slips_in(diff: WorktreeDiff) -> dict[str, object]:
    """The conflict markers and closing words of the commits that are not pushed yet."""
    new = [commit for commit in diff.commits if not commit.pushed]
    touched = {path for commit in new for path in commit.paths}
    marked = (file.path for file in diff.files if file.conflict_markers and file.status != "history")
    return {
        "conflict_markers": [path for path in marked if path in touched],
        "closing_words": {commit.id: commit.closing_words for commit in new if commit.closing_words},
    }


def _of_submodule(store: ObjectStore, path: str, record: SlotRecord, choice: DiffChoice) -> _Submodule:
    """All of its new commits, whatever part of its parent's was asked for: a push would send them all."""
    state, prefix = record.state, f"{path}/"
    if state.stored == "nothing":
        raise Conflict(f"the submodule {path} cannot be shown, since {record.problem}. Read it with `jr2 ssh`.")
    if choice.path is not None and not choice.path.startswith(prefix):
        return _Submodule([], [], LeftBehind(), record.problem)
    only = choice.path and choice.path.removeprefix(prefix)
    commits = _commits(store, state.branch) if state.branch else []
    sent = _with_history(store, state.branch, commits, only) if state.branch and commits else []
    left = _left_behind(store, state, only) if state.stored == "all" else LeftBehind()

    def moved(files: Sequence[FileChange]) -> list[FileChange]:
        return [below(prefix, file) for file in files]

    views = [it.model_copy(update={"paths": [prefix + name for name in it.paths]}) for it in _views(commits, record)]
    branches = [
        each.model_copy(update={"name": f"{path}: {each.name}", "files": moved(each.files)}) for each in left.branches
    ]
    left = LeftBehind(files=moved(left.files), branches=branches)
    return _Submodule(views, moved(_with_large_files(store, state, sent)), left, record.problem)


def _views(commits: Sequence[_Commit], record: SlotRecord) -> list[CommitView]:
    """With those that the Repo has marked."""
    pushed = {*record.state.pushed_edge, *record.pushed}
    for commit in reversed(commits):
        if commit.view.id in pushed:
            pushed.update(commit.view.parents)
    return [commit.view.model_copy(update={"pushed": commit.view.id in pushed}) for commit in commits]


def below(prefix: str, file: FileChange) -> FileChange:
    head, hunks, rest = file.patch.partition("\n@@")
    for side, name in (("a", file.old_path or file.path), ("b", file.path)):
        head = head.replace(f" {side}/{name}", f" {side}/{prefix}{name}")
    old_path = file.old_path and prefix + file.old_path
    return file.model_copy(update={"path": prefix + file.path, "old_path": old_path, "patch": head + hunks + rest})


def _with_large_files(store: ObjectStore, state: WorktreeState, files: list[FileChange]) -> list[FileChange]:
    """Follow each new LFS pointer with its content, or a program could be put out of sight by tracking it."""
    oids = [_NEW_OID.search(file.patch) for file in files]
    if state.large_files is None or state.stored != "all" or not any(oids):
        return files
    only = oids[0][1] if len(oids) == 1 and oids[0] else None
    contents = {each.path: each for each in changed_files(store, None, state.large_files, only=only)}
    shown = []
    for file, oid in zip(files, oids, strict=True):
        if (content := contents.get(oid[1]) if oid else None) and not content.binary:
            patch = f"{file.patch}\\ The content, in Git LFS\n{''.join(content.patch.partition('@@')[1:])}"
            marks = {"escaped": file.escaped or content.escaped, "truncated": file.truncated or content.truncated}
            shown.append(file.model_copy(update={"patch": patch, "additions": content.additions, **marks}))
        else:
            shown.append(file)
    return shown


def _sent(
    store: ObjectStore, branch: CommitRange, commits: Sequence[_Commit], choice: DiffChoice
) -> tuple[str | None, list[FileChange]]:
    if choice.commit is not None:
        one = next((commit.view for commit in commits if commit.view.id.startswith(choice.commit)), None)
        if one is None:
            raise NotFound(f"{choice.commit} is not one of the commits that are shown for {branch.name}.")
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


def commit_views(store: ObjectStore, among: CommitRange | None) -> list[CommitView]:
    return [commit.view for commit in _commits(store, among)] if among else []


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
    closing = closing_words_in(message.decode(errors="replace"))
    return CommitView(
        id=id,
        parents=[value.decode() for name, value in _leading(headers[1:], b"parent")],
        author=visible_line(author[:500]) + ">",
        at=datetime.fromtimestamp(min(int(seconds[:20]), _LATEST_DATE) if seconds.isdigit() else 0, UTC),
        message=visible(message[:_LONGEST_MESSAGE]).rstrip("\n") + cut,
        paths=[visible_line(path) for path in paths],
        closing_words=[visible_line(words.encode()) for words in closing[:_MOST_CLOSING_WORDS]],
    )


def _leading(headers: Sequence[tuple[bytes, bytes]], name: bytes) -> Sequence[tuple[bytes, bytes]]:
    """git reads a commit's parents only straight after its tree."""
    return headers[: next((index for index, header in enumerate(headers) if header[0] != name), len(headers))]
