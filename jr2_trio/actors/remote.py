"""Starting an Effect in a Harness or an Effector, and following it to its outcome.

- The row says `sent` before the start leaves, so a resumed Effect without that mark has not begun.
- A start is repeated only when it provably never arrived. In any doubt the id is looked up.
- When the program does not know the id of something that was sent, it may have run. Only `again` can allow a
  second start; otherwise the outcome is `unknown`.
- An answer that is not signed proves nothing, so it never leads to a second start.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import httpx
import trio
from pydantic import BaseModel, ValidationError

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.jobs import LONG_POLL, JobProgress
from jr2_harness.serving.client import NEVER_SENT, error_of
from jr2_harness.serving.routes import MAX_BODY
from jr2_harness.serving.signing import Signer
from jr2_trio.outcomes import Unknown
from jr2_trio.sandbox.port import Connection, SandboxError, SandboxGone

from .conversations import turns_key
from .host import Cause, Defect, Duty, Host, Row, Services

PATIENCE = 60.0
"""How long a program may fail to answer before its work is given up."""
_MOST_STARTS = 5
_LOSS_NOTICE = 10.0
_BETWEEN_FRAMES = 0.05

Again = Callable[[str | None], BaseModel | None]
"""Given the commit that a lost job pinned, the order to send in its place; None if there must be none."""


@dataclass(frozen=True, slots=True)
class Place:
    program: Literal["Harness", "Effector"]
    sandbox: str | None
    """None for the Instance's own."""


class OutOfReach(Exception):
    """The program gave no answer that can be trusted."""


class RemoteJob:
    """One id in one program."""

    def __init__(self, connection: Connection, place: Place, id: str) -> None:
        self._http = connection.http
        self._auth = Signer(connection.key) if place.program == "Effector" else None
        self._program = place.program
        self._path = f"/jobs/{id}"

    async def start(self, order: BaseModel) -> None:
        """Return once the start has arrived, or may have. Raises `Defect` if it did not."""
        for pause in pauses(patience=PATIENCE):
            try:
                answer = await self._send("POST", content=order.model_dump_json())
            except NEVER_SENT as error:
                cause = str(error)
            except httpx.TransportError:
                return
            else:
                if answer.is_client_error:
                    raise Defect(f"the {self._program} refused the Effect: {error_of(answer)}")
                if answer.status_code != 503:
                    return
                cause = error_of(answer)
            await trio.sleep(pause)
        raise Defect(f"the {self._program} could not be reached, so nothing was sent: {cause}")

    async def progress(self, after: int | None = None) -> JobProgress | None:
        """The next news; None if the id is not known there. Raises `OutOfReach`."""
        answer = await self._insist("GET", params={} if after is None else {"after": after})
        try:
            return None if answer.status_code == 404 else JobProgress.model_validate_json(answer.content)
        except ValidationError:
            raise Defect(f"the {self._program}'s answer is malformed; is it of another release?") from None

    async def outcome(self) -> dict[str, Any] | None:
        while (progress := await self.progress()) is not None:
            if progress.outcome is not None:
                return progress.outcome
        return None

    async def stop(self) -> bool:
        """Whether there was anything to stop. Raises `OutOfReach`."""
        return (await self._insist("DELETE")).status_code != 404

    async def _insist(self, method: str, **options: Any) -> httpx.Response:
        for pause in pauses(patience=PATIENCE):
            try:
                answer = await self._send(method, **options)
            except httpx.TransportError as error:
                cause = str(error)
            else:
                if answer.status_code in (200, 404):
                    return answer
                cause = error_of(answer)
            await trio.sleep(pause)
        raise OutOfReach(f"the {self._program} stopped answering: {cause}")

    async def _send(self, method: str, **options: Any) -> httpx.Response:
        if self._auth is not None:
            options["auth"] = self._auth
            # Any request waits for a dead Effector's successor, which would refuse one signed before its birth.
            with suppress(httpx.TransportError):
                await self._http.get("/healthz", timeout=LONG_POLL)
        return await self._http.request(method, self._path, timeout=LONG_POLL + 10, **options)


@asynccontextmanager
async def open_job(services: Services, place: Place, id: str, *, start: bool = True) -> AsyncIterator[RemoteJob]:
    """Raises `SandboxError`. Without `start`, a program that is not running is not started."""
    sandboxes = services.sandboxes
    open_program = sandboxes.open_harness if place.program == "Harness" else sandboxes.open_effector
    async with open_program(place.sandbox, start=start) as connection:
        yield RemoteJob(connection, place, id)


def _letting_go(host: Host, place: Place) -> Duty:
    """For work that goes on when its state exits. Untold, the Effector would stay up to hand over its outcome."""
    return Duty(f"job/{host.id}", {"sandbox": place.sandbox, "id": host.id})


async def end(services: Services, data: Row, cause: Cause) -> None:
    """Tell the Effector that nobody is waiting for a job."""
    with suppress(SandboxError, OutOfReach):
        async with open_job(services, Place("Effector", data["sandbox"]), data["id"], start=False) as job:
            await job.stop()


def oversize(order: BaseModel) -> str | None:
    """Why this order cannot be sent, if it is too large."""
    size = len(order.model_dump_json().encode())
    return f"it takes {size} bytes to send, and the limit is {MAX_BODY}" if size > MAX_BODY else None


async def see_through(
    host: Host,
    place: Place,
    order: BaseModel,
    *,
    id: str | None = None,
    again: Again = lambda pinned: None,
    on_exit: Duty | None = None,
    on_output: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Start `order` under `id` or the invocation's, or find it again after a restart, and return its outcome.

    It adds `sent` and `pinned` to the row, and keeps the row's other fields. Without `on_exit` the duty is
    to let go, so the actor's module must offer this module's `end`.
    """
    if place.sandbox is not None and not host.row.get("sent"):
        await host.wait_duties(turns_key(place.sandbox))
    try:
        async with open_job(host.services, place, id or host.id) as job:
            after = -1 if host.row.get("sent") else 0
            if not host.row.get("sent"):
                await _begin(host, job, order, on_exit or _letting_go(host, place))
            elif on_output:
                on_output("\n[output is missing here: the Orchestrator restarted]\n")
            for _ in range(_MOST_STARTS):
                if (outcome := await _follow(host, job, after, on_output)) is not None:
                    return outcome
                if (repeat := again(host.row.get("pinned"))) is None:
                    break
                await job.start(repeat)
                after = 0
        reason = f"the {place.program} has no record of it, after a restart of one side or the other"
    except SandboxGone as error:
        # The Machine is about to hear that its Workspace is lost, which says more than an outcome would.
        await trio.sleep(_LOSS_NOTICE)
        reason = str(error)
    except SandboxError as error:
        if not host.row.get("sent"):
            raise Defect(str(error)) from None
        reason = str(error)
    except OutOfReach as error:
        reason = str(error)
    return Unknown(reason=reason).wire()


async def _begin(host: Host, job: RemoteJob, order: BaseModel, on_exit: Duty) -> None:
    with host.uninterrupted():  # A shutdown between the row and the start would leave it unknown.
        await host.record({**host.row, "sent": True}, on_exit=on_exit)
        try:
            await job.start(order)
        except (Defect, SandboxError):
            await host.record({**host.row, "sent": False})  # It never arrived, so a resumed run may send it.
            raise


async def _follow(
    host: Host, job: RemoteJob, after: int, on_output: Callable[[str], None] | None
) -> dict[str, Any] | None:
    while (progress := await job.progress(after if on_output else None)) is not None:
        after = progress.offset
        if progress.text and on_output:
            on_output(progress.text)
        if progress.outcome is not None:
            return progress.outcome
        if progress.pinned not in (None, host.row.get("pinned")):
            await host.record({**host.row, "pinned": progress.pinned})
        if progress.text:
            await trio.sleep(_BETWEEN_FRAMES)
    return None
