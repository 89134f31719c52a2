"""A run's work: what its Worktrees hold, and how that differs from their Repos. An Agent wrote all of its text."""

from typing import Annotated, Literal

from pydantic import Field

from .base import Instant, Maybe, Wire

ObjectId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
_CommitPrefix = Annotated[str, Field(pattern=r"^[0-9a-f]{7,64}$")]


class FileChange(Wire):
    """One changed path. `history` is a file that some commit has, and the result does not.

    What cannot be seen is written out, as `<U+000D>` or, for a byte that is not UTF-8, `<FF>`; that sets `escaped`.
    `truncated` says that `patch` lacks some or all of its lines: ask for that `path` alone.
    `conflictMarkers` says that it adds a line such as `<<<<<<< HEAD`.
    """

    path: str
    status: Literal["added", "deleted", "modified", "renamed", "history"]
    old_path: Maybe[str] = None
    old_mode: Maybe[str] = None
    mode: Maybe[str] = None
    additions: int
    deletions: int
    binary: bool = False
    escaped: bool = False
    truncated: bool = False
    conflict_markers: bool = False
    patch: str


class CommitView(Wire):
    """One commit. For a merge, `paths` has only those that differ from every parent.

    `pushed` says that the Repo has it already. `closingWords` are those of its message, such as "fixes #3", that make
    a forge close or reopen an issue when it is merged.
    """

    id: str
    parents: list[str]
    author: str
    at: Instant
    message: str
    paths: list[str]
    pushed: bool = False
    closing_words: list[str] = Field(default_factory=list)


class SideBranch(Wire):
    """Commits that are neither on the Workspace's branch nor in the Repo: a branch, a stash or a detached `HEAD`."""

    name: str
    commit: str
    commits: list[CommitView]
    files: list[FileChange]


class LeftBehind(Wire):
    """What a push would not send. `files` are those that are not committed."""

    files: list[FileChange] = Field(default_factory=list)
    branches: list[SideBranch] = Field(default_factory=list)


class WorktreeDiff(Wire):
    """What a push would send, from `base`, the merge base, to `commit`; and what it would leave behind.

    `openings` has the opening of each Gate that is open for this commit. `patch` and `uncommitted` join the patches
    of `files` and of `leftBehind`. `problem` says why something is missing, or is not up to date.
    """

    workspace: str
    slot: str
    branch: str
    base: Maybe[str] = None
    commit: Maybe[str] = None
    openings: dict[str, int] = Field(default_factory=dict)
    commits: list[CommitView]
    files: list[FileChange]
    left_behind: LeftBehind
    patch: str
    uncommitted: str
    truncated: bool
    problem: Maybe[str] = None


class WorktreeChoice(Wire):
    """Which Worktree of a run, and when. `at` is a step: the last checkpoint up to it is used."""

    workspace: str | None = None
    slot: str | None = None
    at: int | None = Field(default=None, ge=1, lt=2**62)


class DiffChoice(WorktreeChoice):
    """`since` starts the diff at an earlier commit, `commit` shows one commit, and `path` shows one file whole.

    `against` is another run's id. The diff then goes from that run's latest work to this one's, committed or not.
    """

    against: str | None = Field(default=None, max_length=100)
    since: _CommitPrefix | None = None
    commit: _CommitPrefix | None = None
    path: str | None = None


class Unpublished(Wire):
    """Work in one Worktree that its Repo does not have. `jr2 export` gets it back.

    It counts the `commits` of the Workspace's branch and the uncommitted `files`, and names other `branches` and
    stashes. With a `problem`, the last checkpoint lacks something; `kept` then names a Sandbox that was not deleted.
    """

    workspace: str
    slot: str
    branch: str
    commits: int
    files: int
    branches: list[str]
    problem: Maybe[str] = None
    kept: Maybe[str] = None


class WorktreeRefs(Wire):
    """A Worktree as of a checkpoint. `files` is the tree of its files, if they differ from those of `head`.

    `large_files` is a tree of its new Git LFS objects. A submodule's `slot` is `<slot>/<path>`.
    """

    workspace: str
    slot: str
    url: str
    format: Literal["sha1", "sha256"]
    branches: dict[str, ObjectId]
    stashes: list[ObjectId]
    head: Maybe[ObjectId] = None
    checked_out: Maybe[str] = None
    files: Maybe[ObjectId] = None
    large_files: Maybe[ObjectId] = None
    problem: Maybe[str] = None


class ExportHead(WorktreeRefs):
    """The first line of an export. The history of the commits that it `needs` is to be fetched from the Repo."""

    needs: list[ObjectId] = Field(default_factory=list)
    shallow: list[ObjectId] = Field(default_factory=list)


class Exported(Wire):
    """A clone that an export made. `notes` says what it lacks, or what was changed to make it safe to open."""

    folder: str
    workspace: str
    slot: str
    notes: list[str]


class CheckpointView(Wire):
    """A moment that a run recorded. `step` is the last step before it, and `said` the last conversation entry."""

    step: int
    said: int
    at: Instant
    reason: Literal["turn-start", "turn-end", "gate", "workspace-end", "cancel", "fork"]
    about: str
    """The Agent, the Gate or the Workspace; for a fork's start, its original."""
