"""The actor of a Command. It runs in the Harness; with secrets, in the Sandbox's Effector."""

import shlex

from pydantic import BaseModel, JsonValue

from jr2_harness.protocol.effects import CommandOrder, SecretVariable
from jr2_harness.protocol.jobs import CANNOT_START, ExecOrder
from jr2_trio.authoring.effects.command import Command
from jr2_trio.outcomes import Exited
from jr2_trio.sandbox.names import commands_key
from jr2_trio.sandbox.port import SandboxError

from .approvals import making_own_commits
from .frames import effect_frame, output_streamer, show
from .host import Cause, Defect, Duty, Host, Row, Services
from .remote import OutOfReach, Place, open_job, oversize, see_through
from .workspace import Workspace, enclosing_workspace


async def run(host: Host, slot: Command) -> JsonValue:
    workspace = enclosing_workspace(host)
    if workspace is None:
        raise Defect(f"{slot.name}: a Command runs in a Workspace. Wrap this Machine in workspace(...).")
    order = await _order(host, slot, workspace)
    if reason := oversize(order):
        return Exited(code=CANNOT_START, tail=f"not started: {reason}").wire()
    place = Place("Effector" if slot.env else "Harness", workspace.sandbox)

    def again(pinned: str | None) -> BaseModel | None:
        if not slot.idempotent:
            return None
        if isinstance(order, ExecOrder) or order.sha is not None:
            return order
        return None if pinned is None else order.model_copy(update={"sha": pinned})

    # A state that is entered again must not find its earlier command still dying in the same Worktree.
    key = commands_key(workspace.sandbox)
    stop = Duty(key, {"program": place.program, "sandbox": place.sandbox, "id": host.id, "slot": slot.name})
    if not host.row.get("sent"):
        await host.wait_duties(key)
        show(host, slot.name, "started", " ".join(order.argv))
    host.waits_on(f"the command {shlex.join(order.argv)[:200]}")
    on_output = None if slot.env else output_streamer(host, slot.name)
    async with making_own_commits(host, workspace.sandbox):
        return await see_through(host, place, order, again=again, on_exit=stop, on_output=on_output)


async def end(services: Services, data: Row, cause: Cause) -> tuple[str, Row] | None:
    """Stop the command, and wait until it is dead."""
    place = Place(data["program"], data["sandbox"])
    try:
        async with open_job(services, place, data["id"], start=False) as job:
            outcome = await job.outcome() if await job.stop() else None
    except SandboxError:
        return None
    except OutOfReach as error:
        report = f"it may run until its timeout: {error}"
    else:
        if outcome is None:
            return None
        report = "stopped: " + " ".join(str(outcome[key]) for key in ("outcome", "signal", "code") if key in outcome)
    return "effect", effect_frame(data["slot"], data["id"], "aborted", report)


async def _order(host: Host, slot: Command, workspace: Workspace) -> ExecOrder | CommandOrder:
    repo_slot = workspace.slot(slot.slot)
    worktree = workspace.worktrees[repo_slot]
    if not slot.env:
        return ExecOrder(argv=host.input["argv"], cwd=worktree, timeout=slot.timeout, tail=slot.tail)
    _, attached = await host.services.sandboxes.attachment(workspace.sandbox) or (None, None)
    contents = attached.contents.get(repo_slot) if attached else None
    return CommandOrder(
        cache=workspace.bindings[repo_slot].key,
        members=contents.members if contents else (),
        argv=host.input["argv"],
        env={name: SecretVariable(secret=str(ref.name), as_path=ref.as_path) for name, ref in slot.env.items()},
        worktree=worktree,
        branch=workspace.branch,
        sha=host.input.get("sha"),
        timeout=slot.timeout,
        tail=slot.tail,
    )
