"""The steps of a Workspace's life, and how other actors find the Workspace that they are in.

The Lease lasts as long as the wrapper, and its duty captures and deletes the Sandbox however the wrapper ends. A
Workspace that takes the same name again waits for that deletion, and so starts clean. In a fork, the Lease also
does again the steps that the wrapper was already past.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import trio
from pydantic import JsonValue

from jr2_trio.authoring.wrappers.workspace import (
    BODY,
    AttachedSandbox,
    FindCommit,
    WorkspaceContext,
    WorkspaceHandles,
    WorkspaceStep,
    WorktreeQuestion,
)
from jr2_trio.sandbox.checks import problems_of
from jr2_trio.sandbox.port import Attached, Binding, SandboxError, SandboxSpec, Wait
from jr2_trio.sandbox.pushing import push_refusals, pushes_of
from jr2_trio.sandbox.specs import binding, check_fence, sandbox_name, sandbox_spec
from jr2_trio.sandbox.work.records import WorkspaceRecord
from jr2_trio.sandbox.work.review import slips_in
from jr2_trio.statechart.chart import WORKSPACE_LOST
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import Conflict
from jr2_trio.wire.runs import RunWaiting

from .forks import stem_of
from .host import Cause, Defect, Duty, Host, Row, Services
from .rehearsal import rehearse
from .setup import set_up


@dataclass(frozen=True, slots=True)
class Workspace:
    """An attached Workspace. `sandbox` is the name that the Sandbox port takes."""

    sandbox: str
    branch: str
    bindings: Mapping[str, Binding]
    worktrees: Mapping[str, str]
    """By slot, in declared order, as the Sandbox's programs see them."""
    bases: Mapping[str, str]
    """By slot, the commit that the branch was cut from."""

    def slot(self, name: str | None) -> str:
        """The Repo Slot that was named, or the only one. Raises `Defect`."""
        slots = ", ".join(self.worktrees)
        if name is None and len(self.worktrees) > 1:
            raise Defect(f"the Workspace has several Repo Slots, so one must be named: {slots}")
        if name is not None and name not in self.worktrees:
            raise Defect(f"the Workspace has no Repo Slot {name!r}; it has {slots}")
        return name or next(iter(self.worktrees))


def enclosing_workspace(host: Host) -> Workspace | None:
    """The nearest Workspace around this invocation, if there is one."""
    for machine in host.machines():
        context = machine.context
        if isinstance(context, WorkspaceContext) and context.attachment is not None:
            handles = context.attachment.handles
            bindings = {slot: binding(slot, repo) for slot, repo in context.plan.repos.items()}
            return Workspace(
                context.attachment.sandbox, handles.branch, bindings, handles.repos, context.attachment.bases
            )
    return None


async def run(host: Host, slot: WorkspaceStep | WorktreeQuestion) -> JsonValue:
    if isinstance(slot, WorktreeQuestion):
        return await _answer(host, slot)
    name, sandboxes = sandbox_name(host.run_id, host.path), host.services.sandboxes
    host.waits_on(f"Sandbox {name}: {slot.step}")
    try:
        match slot.step:
            case "lease":
                if not host.row:
                    await host.record({"sandbox": name}, on_exit=Duty(name, {"sandbox": name, "keepable": True}))
                await _hold_lease(host, slot, name)
            case "place":
                await _place(host, slot)
            case "provision":
                await sandboxes.provision(name)
            case "attach":
                return _attachment(_spec(host, slot), await _attach(host, slot))
            case "setup":
                await set_up(host, Duty(name, {"sandbox": name, "keepable": True}))
            case "watch":
                await _watch(host, name)
            case "delete":
                await host.services.work.release(name)
    except SandboxError as error:
        raise Defect(str(error)) from None
    return None


async def end(services: Services, data: Row, cause: Cause) -> None:
    """The duty of a Lease; or that of a Gate that has opened in a Workspace, whose commit is to be read."""
    if "opened_in" in data:
        await services.work.capture(data["opened_in"])
    else:
        await services.work.release(data["sandbox"], keep=cause is Cause.CANCEL_KEEP and "keepable" in data)


async def _checkpoint(host: Host, name: str) -> bool:
    """Whether the Worktrees were captured as fully as they ever can be."""
    record = await host.services.work.capture(name)
    return record is not None and not any(slot.may_pass for slot in record.worktrees.values())


async def _answer(host: Host, slot: WorktreeQuestion) -> JsonValue:
    if (workspace := enclosing_workspace(host)) is None:
        raise Defect(f"{slot.name}: {type(slot).__name__} runs in a Workspace. Wrap this Machine in workspace(...).")
    name = workspace.slot(slot.slot or next(iter(workspace.worktrees)))
    host.waits_on("the Worktree to be read")
    record = await host.services.work.capture(workspace.sandbox)
    if isinstance(slot, FindCommit):
        return record.tips().get(name) if record else None
    return await _loose_ends(host, record, name) if record else {}


async def _loose_ends(host: Host, record: WorkspaceRecord, slot: str) -> JsonValue:
    found: dict[str, Any] = {"left_behind": record.left_behind(slot)}
    with suppress(Conflict):  # The diff tells the reviewer why it cannot be shown.
        found |= slips_in(await host.services.work.review(host.run_id, record, slot))
    return {name: value for name, value in found.items() if value}


async def _hold_lease(host: Host, slot: WorkspaceStep, name: str) -> None:
    hold = partial(host.services.sandboxes.hold_lease, name, lambda: _checkpoint(host, name))
    if host.inheritance is None:
        await hold()
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hold, name=f"lease {name}")
            await _inherit(host, slot, name, host.inheritance.state)
    except* SandboxError as errors:
        raise Defect(str(errors.exceptions[0])) from None


async def _inherit(host: Host, slot: WorkspaceStep, name: str, state: str) -> None:
    """Each step is safe to repeat. The set-up runs before the files come, as it did in the original."""
    sandboxes, duty = host.services.sandboxes, Duty(name, {"sandbox": name, "keepable": True})
    await host.record({**host.row, "sandbox": name})  # so that no way is made for it, which would drop its record
    await _place(host, slot)
    await host.record(host.row, on_exit=duty)
    attached = None
    if state != "provisioning":
        await sandboxes.provision(name)
    if state in ("setting_up", "running"):
        attached = await _attach(host, slot)
    if state == "running" and not host.row.get("set_up"):
        await set_up(host, duty)
        await host.record({"sandbox": name, "set_up": True})
    await host.services.work.inherit(host.run_id, name, attached)
    host.waits_on(f"Sandbox {name}: lease")


def _spec(host: Host, slot: WorkspaceStep) -> SandboxSpec:
    context: WorkspaceContext = next(host.machines()).context
    spec = sandbox_spec(
        slot.options,
        context.plan,
        host.services.config(),
        run_id=host.run_id,
        workflow=host.workflow,
        path=host.path,
        route=tuple(machine.chart.id for machine in host.machines())[::-1],
    )
    if host.lineage is None:
        return spec
    if (old := context.attachment) is not None:
        # The conversation knows the Worktrees by their paths, which are named after the first run's branch.
        folder = PurePosixPath(next(iter(old.handles.repos.values()), "")).name
        return spec.model_copy(update={"branch": old.handles.branch, "forked_branch": folder, "bases": old.bases})
    if context.plan.branch is None:
        return spec
    branches = {"branch": host.lineage.branch_for(spec.branch), "forked_branch": stem_of(spec.branch)}
    return spec.model_copy(update=branches)


async def _place(host: Host, slot: WorkspaceStep) -> None:
    spec, config, sandboxes = _spec(host, slot), host.services.config(), host.services.sandboxes
    check_fence(spec.repos, config)
    for problem in problems_of(slot.options, config):
        raise Defect(problem)
    for problem in push_refusals(slot.options, {repo.slot: repo.url for repo in spec.repos}, config):
        raise Defect(problem)
    await host.wait_duties(spec.name)
    if "sandbox" not in host.row:
        await host.services.work.make_way(host.run_id, spec.name)
    # A Sandbox that never had room holds nothing worth keeping.
    await host.record({**host.row, "sandbox": spec.name}, on_exit=Duty(spec.name, {"sandbox": spec.name}))
    try:
        await sandboxes.place(spec, lambda wait: _report(host, wait))
    except SandboxError:
        await sandboxes.delete(spec.name)
        raise
    await _report(host, None)


async def _report(host: Host, wait: Wait | None) -> None:
    """Keep the row's `waiting` true. The row makes one wait give two frames, across restarts too."""
    row, now = dict(host.row), instant(host.services.now())
    before, child = row.pop("waiting", None), "/".join(host.path)
    if wait is not None:
        since = datetime.fromisoformat(before["since"]) if before else now
        waiting = RunWaiting(child=child, on=wait.on, message=wait.message, since=since)
        row["waiting"] = waiting.model_dump(mode="json")
        if not before:
            host.show("placing", row["waiting"])
    elif before:
        waited = (now - datetime.fromisoformat(before["since"])).total_seconds()
        host.show("placed", {"child": child, "since": before["since"], "after": max(0, round(waited * 1000))})
    if row != host.row:
        await host.record(row)


async def _attach(host: Host, slot: WorkspaceStep) -> Attached:
    spec = _spec(host, slot)
    attached = await host.services.sandboxes.attach(spec)
    for push in pushes_of(slot.options):
        if push.name not in host.services.swaps:
            await rehearse(host, push, spec, attached)
    return attached


def _attachment(spec: SandboxSpec, attached: Attached) -> JsonValue:
    handles = WorkspaceHandles(repos=attached.repos, branch=spec.branch, review=attached.review)
    return AttachedSandbox(sandbox=spec.name, handles=handles, bases=attached.bases).model_dump(mode="json")


async def _watch(host: Host, name: str) -> None:
    if not host.row.get("lost"):
        loss = await host.services.sandboxes.wait_lost(name, lambda wait: _report(host, wait))
        await _report(host, None)
        host.send(WORKSPACE_LOST, {"reason": loss.reason, "message": loss.message}, to=(BODY,))
        await host.record({"lost": True})
    await trio.sleep_forever()
