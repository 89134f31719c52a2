"""A Workspace's set-up: the commands that prepare its Worktrees, run as one job in its Harness."""

import shlex
from collections.abc import Iterator

from pydantic import TypeAdapter

from jr2_harness.protocol.jobs import ExecOrder
from jr2_trio.authoring.wrappers.workspace import WorkspaceContext, WorkspaceHandles
from jr2_trio.outcomes import CommandOutcome

from .frames import output_streamer, show
from .host import Defect, Duty, Host
from .remote import Place, see_through

_NAME = "setup"
_TIME_LIMIT = 3600
_TAIL = 4096


async def set_up(host: Host, on_exit: Duty) -> None:
    """Raises `Defect`, with the output, unless every command succeeds."""
    context: WorkspaceContext = next(host.machines()).context
    assert context.attachment is not None
    if not (setup := context.plan.setup):
        return
    script = "\n".join(_script(setup, context.attachment.handles))
    order = ExecOrder(argv=("sh", "-c", script), timeout=_TIME_LIMIT, tail=_TAIL)
    attempt = host.row.get("attempt", 1)
    if not host.row.get("sent"):
        show(host, _NAME, "started", "; ".join(line for lines in setup.values() for line in lines))
    answer = await see_through(
        host,
        Place("Harness", context.attachment.sandbox),
        order,
        id=f"{host.id}-{attempt}",
        again=lambda pinned: order,
        on_exit=on_exit,
        on_output=output_streamer(host, _NAME),
    )
    outcome: CommandOutcome = TypeAdapter(CommandOutcome).validate_python(answer)
    if not outcome.ok:
        # The Harness remembers this job's outcome, so a resumed run needs a job of another id.
        await host.record({"attempt": attempt + 1})
        raise Defect(f"the set-up failed: {outcome}")


def _script(setup: dict[str, list[str]], handles: WorkspaceHandles) -> Iterator[str]:
    """A failed command is named again at the end, where no length of output can push it out of the tail."""
    yield 'run() { printf "$ %s\\n" "$1"; sh -ec "$1" || { code=$?; printf "\\nfailed: %s\\n" "$1"; exit $code; }; }'
    for slot, lines in setup.items():
        for folder in filter(None, (handles.repos[slot], handles.review.get(slot))):
            yield f"cd {shlex.quote(folder)} || exit"
            yield from (f"run {shlex.quote(line)}" for line in lines)
