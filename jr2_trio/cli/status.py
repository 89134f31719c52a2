"""`jr2 status`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from jr2_trio.client import Client
from jr2_trio.wire.repos import RepoNodeState, Repos
from jr2_trio.wire.runs import RunDetail, TaskNode

from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import UsageError, one_line, result, say, show, table
from .wording import caller_lines, ending_of, gate_lines, place_of, refused_lines, short_id, unpublished_lines, usage_of


async def status(
    run: str | None = None, /, *, tree: bool = False, json: bool = False, target: Target = ANYWHERE
) -> None:
    """Show one run, or the Instance's Repos.

    A run's status goes to stdout as JSON, and what it waits for to stderr. With no run, a table of the Repos
    goes to stdout.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    tree
        Print the run's live tasks instead, with what each waits on.
    json
        Print the Repos, or the tree, as JSON. Print a run with its attachments' data, and not only their sizes.
    """
    if tree and run is None:
        raise UsageError("--tree needs a run: jr2 status RUN --tree")
    async with open_target(target) as client:
        if run is None:
            await _show_repos(client, as_json=json)
            return
        run_id = await full_run_id(client, run)
        if tree:
            root = await client.read(TaskNode, f"/runs/{run_id}/tree")
            result(root) if json else show("\n".join(_tree_lines(root)))
            return
        detail = await client.status(run_id)
    result(detail, whole=json)
    say("\n".join(_summary(detail, flags_of(target))))


def _summary(run: RunDetail, flags: Sequence[str]) -> Iterator[str]:
    if place := place_of(run):
        yield f"state {place}"
    yield from caller_lines(run)
    if run.forked_from:
        yield f"forked from run {short_id(run.forked_from.run)} at step {run.forked_from.step}"
    for fork in run.forks or ():
        yield f"forked at step {fork.step} as run {short_id(fork.run)}"
    if run.usage and run.usage.requests:
        yield usage_of(run.usage)
    for wait in run.waiting:
        yield f"a Workspace waits for room ({wait.on}) since {_clock(wait.since)}: {one_line(wait.message)}"
    for held in run.held:
        yield f"{held.agent}'s pick {held.pick} has been outstanding since {_clock(held.since)}"
    for message in run.steering or ():
        if message.outcome != "heard":
            fate = "waits for" if message.outcome == "held" else "never reached"
            yield f"a message {fate} {one_line(message.agent)}: {one_line(message.text, 160)}"
    yield from refused_lines(run)
    for gate in run.gates:
        yield from gate_lines(run.run_id, gate, flags)
    if run.status != "active":
        yield from ending_of(run, flags)
    else:
        if run.reason:
            yield one_line(run.reason, 2000)
        yield from unpublished_lines(run.run_id, run.unpublished or (), flags)


def _tree_lines(task: TaskNode, first: str = "", rest: str = "") -> Iterator[str]:
    yield f"{first}{one_line(task.name)}: {one_line(task.waits_on)}"
    for child in task.children:
        branch, trunk = ("└─ ", "   ") if child is task.children[-1] else ("├─ ", "│  ")
        yield from _tree_lines(child, rest + branch, rest + trunk)


async def _show_repos(client: Client, *, as_json: bool) -> None:
    found = await client.read(Repos, "/repos")
    if as_json:
        result(found)
    elif not found.repos:
        show("The Orchestrator is up, and has no Repos. `jr2 runs` lists its runs.")
    else:
        rows = [("REPO", "BOUND", "NODE", "CACHE")]
        for repo in found.repos:
            nodes = [(node.node, _cache_state(node)) for node in repo.nodes] or [("-", "not fetched yet")]
            rows += [(repo.url, "yes" if repo.bound else "no", *node) for node in nodes]
        show(table(rows))


def _cache_state(node: RepoNodeState) -> str:
    if node.last_error:
        return f"{(node.attempted or 'sync').lower()} failed: {node.last_error}"
    if node.last_fetched:
        return f"fetched {_clock(node.last_fetched)}"
    return "reachable, not cloned yet" if node.synced else "not fetched yet"


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
