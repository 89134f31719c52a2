"""Which commits an Agent's project instructions and skills are read from."""

from pathlib import PurePosixPath
from posixpath import normpath

from jr2_harness.protocol.turns import ProjectSource

from .workspace import Workspace


def project_sources(workspace: Workspace, cwd: str) -> tuple[ProjectSource, ...]:
    """The base of the Repo Slot that `cwd` is in, or of each slot if it is above them all."""
    here, sources = PurePosixPath(normpath(cwd)), []
    for slot, base in workspace.bases.items():
        worktree = PurePosixPath(workspace.worktrees[slot])
        if here.parent.is_relative_to(worktree.parent):  # in one of the slot's Worktrees, maybe that of a review
            name, *below = here.relative_to(worktree.parent).parts
            root, folder = worktree.with_name(name), "/".join(below)
        elif worktree.is_relative_to(here):
            root, folder = worktree, ""
        else:
            continue
        sources.append(ProjectSource(repo=workspace.bindings[slot].key, commit=base, worktree=str(root), folder=folder))
    return tuple(sources)
