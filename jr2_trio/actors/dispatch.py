"""The actor of a Dispatch. The Effect's id is the start's idempotency key, so a start in doubt is sent again.

The row holds `run` once the callee is known, and `sent` before a start first leaves for another
Orchestrator. Each request to that one is an http job of the Instance's Effector, which holds the token.
"""

import json
import math
import uuid
from typing import Any, Protocol

import trio
from pydantic import JsonValue, ValidationError

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.effector_settings import origin_of
from jr2_harness.protocol.effects import HttpOrder
from jr2_trio.authoring.effects.dispatch import Dispatch, DispatchTarget
from jr2_trio.authoring.effects.http import MAX_BODY
from jr2_trio.outcomes import DispatchOutcome, DispatchRefused, Settled, Started, Unknown, Unreachable
from jr2_trio.sandbox.port import SandboxError
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import RequestError, StoreError, Unavailable
from jr2_trio.wire.runs import Dispatched, DispatchedBy

from .frames import show
from .host import Defect, Host
from .remote import OutOfReach, Place, open_job, oversize

POLL_EVERY = 5.0
_UNAVAILABLE_PAUSE = 0.5
_AFTER_THE_KEY = (400, 404, 409, 422)
"""Refusals that come only if the key has started no run. A 401, say, tells nothing of an earlier send."""
_SHORTEST_REQUEST, _LONGEST_REQUEST = 5.0, 30.0


class _Callee(Protocol):
    async def start(self, by: DispatchedBy) -> DispatchOutcome: ...
    async def wait_ended(self, run: str) -> DispatchOutcome: ...


async def run(host: Host, slot: Dispatch[Any]) -> JsonValue:
    # Counted from the first intent row, so that a restart does not give it more time.
    deadline = trio.current_time() + host.began + slot.timeout - host.services.now()
    callee: _Callee = (
        _Foreign(host, slot.workflow, slot.target, deadline)
        if isinstance(slot.target, dict)
        else _Local(host, slot.workflow, deadline)
    )
    if "run" not in host.row:
        show(host, slot.name, "started", slot.workflow)
        host.waits_on(f"a start of {slot.workflow}")
        by = DispatchedBy(run=host.run_id, slot=slot.name, effect=host.key, depth=host.depth + 1)
        started = await callee.start(by)
        if not isinstance(started, Started):
            return started.wire()
        host.note_dispatched(Dispatched(slot=slot.name, run=started.run, at=instant(host.services.now())))
        show(host, slot.name, "output", started.run)
        if not slot.wait:
            return started.wire()
        await host.record({"run": started.run})
    host.waits_on(f"the end of run {host.row['run']}")
    return (await callee.wait_ended(host.row["run"])).wire()


class _Local:
    def __init__(self, host: Host, workflow: str, deadline: float) -> None:
        self._host = host
        self._workflow = workflow
        self._deadline = deadline

    async def start(self, by: DispatchedBy) -> DispatchOutcome:
        """The deadline does not end this. Only a stop or a failing store delays it, and the caller shares both."""
        while True:
            try:
                started = await self._host.services.runs.start(self._workflow, self._host.input, dispatched_by=by)
            except (Unavailable, StoreError):
                await trio.sleep(_UNAVAILABLE_PAUSE)
            except RequestError as error:
                return _refused(error.status, {"error": str(error), **error.details})
            else:
                return Started(run=started.run_id)

    async def wait_ended(self, run: str) -> DispatchOutcome:
        # After a long outage the deadline has passed, but the callee may well have ended: give it one look.
        with trio.move_on_at(max(self._deadline, trio.current_time() + (1 if self._host.resumed else 0))):
            while True:
                try:
                    ended = await self._host.services.runs.wait_ended(run)
                except (Unavailable, StoreError):  # If the Orchestrator is stopping, the next one takes up the wait.
                    await trio.sleep(_UNAVAILABLE_PAUSE)
                except RequestError as error:
                    return Unknown(reason=f"run {run} was started, but its end cannot be read: {error}")
                else:
                    return _settled(run, ended.status, ended.output)
        return Settled(run=run, status="live")


class _Foreign:
    def __init__(self, host: Host, workflow: str, target: DispatchTarget, deadline: float) -> None:
        self._host = host
        self._workflow = workflow
        self._origin = origin_of(target["url"])
        self._token = target["token"]
        self._deadline = deadline

    async def start(self, by: DispatchedBy) -> DispatchOutcome:
        host = self._host
        by = by.model_copy(update={"instance": host.services.config().name})
        order = self._order("POST", "workflows", self._workflow, "runs").model_copy(
            update={
                "text": json.dumps(host.input),
                "plain_headers": {
                    "content-type": "application/json",
                    "jr2-dispatched-by": json.dumps(by.model_dump(mode="json")),
                },
            }
        )
        if reason := oversize(order):
            return DispatchRefused(status=413, report=[reason])
        in_doubt = bool(host.row.get("sent"))
        await host.record({"sent": True})
        backoff = pauses(0.5, 5)
        while True:
            answer = await self._ask(order)
            status, body = answer.get("status", math.inf), _json_object(answer)
            if answer["outcome"] == "refused" and not in_doubt:
                return DispatchRefused(status=0, report=[answer["reason"]])
            if answer["outcome"] == "unreachable" and not in_doubt:
                return Unreachable(reason=answer["reason"])
            if status < 300 and isinstance(body.get("runId"), str):
                return Started(run=body["runId"])
            if 300 <= status < 500 and (not in_doubt or status in _AFTER_THE_KEY):
                return _refused(status, body)
            if trio.current_time() >= self._deadline:
                return Unknown(reason=f"{self._origin} did not confirm the start: {_gist(answer)}")
            await trio.sleep_until(min(trio.current_time() + next(backoff), self._deadline))
            in_doubt = True

    async def wait_ended(self, run: str) -> DispatchOutcome:
        while True:
            last = trio.current_time() >= self._deadline
            answer = await self._ask(self._order("GET", "runs", run))
            status, body = answer.get("status"), _json_object(answer)
            if status == 200 and body.get("partial"):
                return Unknown(reason=f"run {run} was started, but its end cannot be read without the scope read")
            if status == 200 and body.get("status") != "active":
                return _settled(run, body.get("status"), body.get("output"))
            if status == 200 and last:
                return Settled(run=run, status="live")
            passing = answer["outcome"] != "refused" and (status is None or status == 200 or status >= 500)
            if last or not passing:
                return Unknown(reason=f"run {run} was started, but its end cannot be read: {_gist(answer)}")
            await trio.sleep_until(min(trio.current_time() + POLL_EVERY, self._deadline))

    def _order(self, method: str, *path: str) -> HttpOrder:
        left = self._deadline - trio.current_time()
        return HttpOrder(
            method=method,
            url=self._origin,
            path=path,
            headers={"authorization": f"Bearer {self._token}"},
            timeout=min(max(left, _SHORTEST_REQUEST), _LONGEST_REQUEST),
            max_body=MAX_BODY,
        )

    async def _ask(self, order: HttpOrder) -> dict[str, Any]:
        try:
            async with open_job(self._host.services, Place("Effector", None), str(uuid.uuid4())) as job:
                await job.start(order)
                await job.stop()  # It goes on, but nobody will come back for it if this task is cancelled.
                return await job.outcome() or Unknown(reason="the Effector restarted").wire()
        except OutOfReach as error:
            return Unknown(reason=str(error)).wire()
        except SandboxError as error:
            raise Defect(str(error)) from None


def _json_object(answer: dict[str, Any]) -> dict[str, Any]:
    try:
        body = json.loads(answer.get("body", ""))
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def _gist(answer: dict[str, Any]) -> str:
    return str(answer.get("reason") or _json_object(answer).get("error") or f"HTTP {answer['status']}")


def _refused(status: int, body: dict[str, Any]) -> DispatchRefused:
    report = body.get("report")
    lines = report if isinstance(report, list | tuple) and report else [body.get("error", f"HTTP {status}")]
    return DispatchRefused(status=status, report=[str(line) for line in lines])


def _settled(run: str, status: object, output: object) -> Settled | Unknown:
    try:
        return Settled.model_validate({"run": run, "status": status, "output": output})
    except ValidationError:
        return Unknown(reason=f"run {run} was started, but the answer about its end is not understood")
