"""`jr2 diff` and `jr2 export`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from jr2_trio.client import Client
from jr2_trio.handles import Run
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import NotFound
from jr2_trio.wire.runs import Usage
from jr2_trio.wire.work import CommitView, DiffChoice, FileChange, WorktreeDiff

from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import result, say, show, table
from .wording import gate_lines, place_of, short_id

Step = Annotated[int | None, Parameter(validator=validators.Number(gte=1))]
_REMARKS = {"history": "only in the history", "added": "new", "deleted": "deleted"}


async def diff(
    run: str,
    /,
    *others: str,
    stat: bool = False,
    json: bool = False,
    path: str | None = None,
    commit: str | None = None,
    since: str | None = None,
    at: Step = None,
    workspace: str | None = None,
    slot: str | None = None,
    target: Target = ANYWHERE,
) -> None:
    """Show what a run's push would send, and what it would leave behind. The run may have ended.

    The diff goes to stdout. The lines that answer a Gate for exactly this commit go to stderr.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    others
        Runs to compare with it, such as its forks. A table of them all comes first, then how each one's work differs
        from its own, committed or not.
    stat
        Leave out the patches.
    json
        Print a JSON list, with one diff for each Worktree.
    path
        Show only this file, with a higher limit on its size.
    commit
        Show only what this commit changed.
    since
        Show only what changed after this commit, such as the one that was last reviewed.
    at
        Show the work as of the last checkpoint up to this step.
    workspace
        Only the Workspace at this path.
    slot
        Only this Repo Slot.
    """
    asked = {"workspace": workspace, "slot": slot, "at": at, "path": path, "commit": commit, "since": since}
    choice = read_model(DiffChoice, asked, "the command line")
    async with open_target(target) as client:
        run_id = await full_run_id(client, run)
        if others:
            ids = [run_id, *[await full_run_id(client, other) for other in others]]
            await _compare(client, ids, choice, as_json=json, with_patches=not stat)
            return
        diffs = await read_diffs(client, run_id, choice)
        gates = (await client.status(run_id)).gates
    if json:
        result(diffs)
        return
    show("\n\n".join("\n".join(diff_lines(each, with_patches=not stat)) for each in diffs))
    for gate in gates:
        shown = {each.openings[gate.gate] for each in diffs if gate.gate in each.openings}
        if shown == {gate.opening}:
            say("\n".join(gate_lines(run_id, gate, flags_of(target))))
        elif shown:
            say("The Gate opened again while this was read. Read the diff once more.")


async def _compare(client: Client, ids: list[str], choice: DiffChoice, *, as_json: bool, with_patches: bool) -> None:
    first, *others = ids
    diffs = {other: await read_diffs(client, other, choice.model_copy(update={"against": first})) for other in others}
    if as_json:
        result([each for found in diffs.values() for each in found])
        return
    rows = [("RUN", "FORKED FROM", "STATUS", "STATE", "REQUESTS", "COST")]
    for run in [await client.status(run_id) for run_id in ids]:
        link, usage = run.forked_from, run.usage or Usage()
        source = f"{short_id(link.run)} at {link.step}" if link else "-"
        known = f"${usage.cost:.4f}"
        cost = known if not usage.unpriced else f"over {known}" if usage.cost else "unknown"
        rows.append((short_id(run.run_id), source, run.status, place_of(run), str(usage.requests), cost))
    show(table(rows))
    for other, found in diffs.items():
        for each in found:
            lines = diff_lines(each, with_patches=with_patches)
            show("\n".join([f"\nFrom {short_id(first)} to {short_id(other)}, {next(lines)}", *lines]))


async def read_diffs(client: Client, run_id: str, choice: DiffChoice) -> list[WorktreeDiff]:
    """One for each Worktree that `choice` leaves open, and that has the path or commit that it asks for."""
    diffs, refusal = [], None
    for each in await client.worktrees(run_id, choice):
        if "/" in each.slot:  # A submodule is part of its Repo's diff.
            continue
        try:
            one = choice.model_copy(update={"workspace": each.workspace, "slot": each.slot})
            diffs.append(await client.diff(run_id, one))
        except NotFound as error:
            refusal = error
    if refusal and not diffs:
        raise refusal
    return diffs


async def export(
    run: str,
    folder: Path,
    /,
    *,
    at: Step = None,
    workspace: str | None = None,
    slot: str | None = None,
    target: Target = ANYWHERE,
) -> None:
    """Make a git clone with a run's branches, stashes and uncommitted files. The run may have ended.

    The clone has none of the Agent's git config or hooks. Several Worktrees become folders inside FOLDER.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    folder
        The folder to make. It appears only once it is whole.
    at
        Export the work as of the last checkpoint up to this step.
    workspace
        Only the Workspace at this path.
    slot
        Only this Repo Slot.
    """
    async with open_target(target) as client:
        handle = Run(client, await full_run_id(client, run), may_return=False)
        made = await handle.export(folder, workspace=workspace, slot=slot, at=at)
    for each in made:
        say(f"exported {each.slot} to {each.folder}")
        for note in each.notes:
            say(f"warning: {note}")


def diff_lines(diff: WorktreeDiff, *, with_patches: bool) -> Iterator[str]:
    """Every name and count comes before any patch, so that a long patch cannot push one off the screen."""
    place = f"{diff.workspace}, {diff.slot}" if diff.workspace else diff.slot
    ends = f" ({(diff.base or 'nothing')[:12]}..{diff.commit[:12]})" if diff.commit else ""
    pushed = sum(commit.pushed for commit in diff.commits)
    new = len(diff.commits) - pushed
    older = f", and {pushed} pushed already" if pushed else ""
    yield f"{place}: {diff.branch} has {new} new commit{'s' * (new != 1)}{older}{ends}"
    if diff.problem:
        yield f"warning: this may lack some work, since {diff.problem}"
    yield from _commit_lines(diff.commits)
    yield from _file_lines(diff.files)
    left = [(f"on {branch.name}", branch.commits, branch.files) for branch in diff.left_behind.branches]
    if diff.left_behind.files:
        left.insert(0, ("not committed", [], diff.left_behind.files))
    for where, commits, files in left:
        yield f"\nLeft behind by a push, {where}:"
        yield from _commit_lines(commits)
        yield from _file_lines(files)
    if with_patches:
        yield from ("\n" + file.patch.removesuffix("\n") for file in diff.files)
        for where, _, files in left:
            yield f"\nLeft behind by a push, {where}:"
            yield from ("\n" + file.patch.removesuffix("\n") for file in files)


def _commit_lines(commits: Sequence[CommitView]) -> Iterator[str]:
    for commit in commits:
        yield f"\n  commit {commit.id[:12]}  {commit.author}" + "  (pushed already)" * commit.pushed
        yield from (f"    | {line}".rstrip() for line in commit.message.split("\n"))
        if commit.closing_words:
            yield f"    When this is merged, the forge acts on: {', '.join(commit.closing_words)}"


def _file_lines(files: Sequence[FileChange]) -> Iterator[str]:
    if files:
        yield ""
    for file in files:
        remarks = [
            _REMARKS.get(file.status) or (file.old_path and f"was {file.old_path}"),
            file.old_mode and file.mode and file.mode != file.old_mode and f"mode {file.mode}",
            file.conflict_markers and "has conflict markers",
            file.escaped and "has characters that cannot be seen",
            file.truncated and "cut short; use --path",
        ]
        counts = "binary" if file.binary else f"+{file.additions} -{file.deletions}"
        said = ", ".join(remark for remark in remarks if isinstance(remark, str))
        yield f"  {counts:>12}  {file.path}" + (f"  ({said})" if said else "")
