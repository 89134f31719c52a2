"""The actor of an Http slot. It runs in the Instance's Effector; an upload, in that of its Sandbox."""

from typing import Any

from pydantic import JsonValue

from jr2_harness.protocol.effector_settings import origin_of
from jr2_harness.protocol.effects import HttpOrder, Upload
from jr2_trio.authoring.effects.http import Http
from jr2_trio.outcomes import Refused

from .frames import show
from .host import Defect, Host
from .remote import Place, end, oversize, see_through
from .workspace import enclosing_workspace

__all__ = ["end", "run"]


async def run(host: Host, slot: Http[Any]) -> JsonValue:
    sandbox, upload, content_type = None, None, host.input.get("type")
    if slot.body is not None:
        workspace = enclosing_workspace(host)
        if workspace is None:
            raise Defect(f"{slot.name}: file() reads a Worktree. Wrap this Machine in workspace(...).")
        sandbox = workspace.sandbox
        upload = Upload(worktree=workspace.worktrees[workspace.slot(slot.body.slot)], path=host.input["file"])
        content_type = slot.body.content_type or "application/octet-stream"
    order = HttpOrder(
        method=slot.method,
        url=str(slot.url),
        path=host.input.get("path", ()),
        query=host.input.get("query", ()),
        headers=slot.headers,
        plain_headers={"content-type": content_type} if content_type else {},
        basic=(slot.basic.user, slot.basic.password) if slot.basic else None,
        text=host.input.get("text"),
        upload=upload,
        timeout=slot.timeout,
        max_body=slot.max_body,
    )
    if reason := oversize(order):
        return Refused(reason=reason).wire()
    call = f"{slot.method} {origin_of(order.url)}"
    if not host.row.get("sent"):
        show(host, slot.name, "started", call)
    host.waits_on(call)
    return await see_through(
        host, Place("Effector", sandbox), order, again=lambda pinned: order if slot.idempotent else None
    )
