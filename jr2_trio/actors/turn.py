"""A Turn: prompt an Agent, follow its Submissions, and recover, until a pick leaves the state or it faults.

- The row names each Submission before it is admitted, and a Harness takes one id once. So after a restart the
  Turn admits the same id again and reads on from the saved offset, and no prompt is ever sent twice.
- Records are counted in the save that moves the offset past them, so usage is neither lost nor counted twice.
  What the Turn has not read when its state is left, its duty reads.
- Picks do not come through here: the run takes them from the Harness directly. A Turn never finishes; it is
  cancelled, or it sends one `agent.fault` and waits to be.
- The Harness is open only while a Submission runs. One whose pick waits long at a Gate is *parked*: it is aborted,
  so that the Sandbox can rest, and the next one is told the answer.
"""

import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, NoReturn

import trio
from pydantic import BaseModel

from jr2_harness.protocol import briefing
from jr2_harness.protocol import turns as wire
from jr2_trio.authoring.agents import Agent
from jr2_trio.records import Continued
from jr2_trio.sandbox.port import REPLACED, Connection, NotRunning, SandboxError, SandboxGone
from jr2_trio.statechart.chart import AGENT_FAULT

from .attendant import Attendant
from .conversations import base_iid, turns_key
from .forks import conversation_name, fault_note, moved_notice
from .harness_link import HarnessRefused, Link, NoConversation
from .host import Cause, Defect, Duty, Row, Services, Transcript, TurnHost
from .parking import LOOK_EVERY, GateWait
from .projects import project_sources
from .transcripts import Transcriber
from .turn_limits import TurnCut, TurnFault, TurnLimits
from .workspace import enclosing_workspace

log = logging.getLogger("jr2.agents")

_MOST_READMISSIONS = 8
_LOSS_NOTICE = 10
_MESSAGES = {"nudge": briefing.NUDGE, "wake": briefing.WAKE, "resume": briefing.RESUME}
_PREFIXES = {"provider_limit": "provider limit: ", "runaway": "runaway: "}


class _Progress(BaseModel):
    """The Turn's ledger row."""

    iid: str
    base: str | None
    """The name of the conversation over all its epochs, if the Turn continues it."""
    sandbox: str | None
    endpoint: str
    cwd: str | None
    kept: bool = False
    notices: list[Any] = []
    submission: int = 0
    says: Literal["prompt", "nudge", "wake", "resume"] = "prompt"
    offset: int | None = None
    """Where to read on; None until the Submission is known to be admitted."""
    prompted: bool = False
    picking: bool = False
    """The model's last call was a pick whose answer it has not been given."""
    parked: bool = False
    settled: wire.SubmissionEnded | None = None
    nudges: int = 0
    readmissions: int = 0
    rerolled: bool = False
    steered: bool = False
    """It has heard a Steering message, which a reroll would lose."""
    tokens: int = 0
    usd: float = 0
    faulted: bool = False


async def run(host: TurnHost, agent: Agent) -> NoReturn:
    if not (host.row.get("faulted") or host.recall(fault_note(host.serial))):
        await _Turn(host, agent).play()
    host.waits_on("its state to be left, after a fault")
    await trio.sleep_forever()


async def end(services: Services, data: Row, cause: Cause) -> Transcript:
    records, _ = await _abort(services, data)
    if data["sandbox"] is not None:
        await services.work.capture(data["sandbox"], ending=True)
    return Transcriber(services.config(), data.get("machine"), data["agent"]).transcript(records, data["iid"])


async def _abort(services: Services, data: Row) -> tuple[list[wire.Record], int]:
    """Stop the Submission, and give its unread records and the offset after them."""
    records: list[wire.Record] = []
    offset = data["offset"] or 0
    with suppress(NotRunning, SandboxGone, NoConversation):
        async with services.sandboxes.open_harness(data["sandbox"], start=False) as harness:
            link = Link(harness.client, data["iid"])
            page = await link.abort(data["submission"], offset=offset) or await link.page(offset, wait=0)
            while page.records:
                records += [record for record in page.records if record.submission_id == data["submission"]]
                offset = page.next
                if records and isinstance(records[-1], wire.SubmissionEnded):
                    break
                page = await link.page(offset, wait=0)
    return records, offset


class _Turn:
    def __init__(self, host: TurnHost, agent: Agent) -> None:
        self.host, self.agent, self.input = host, agent, host.input
        self.at = _Progress.model_validate(host.row) if host.row else self._first_row()
        self.limits = TurnLimits(host, agent)
        self.overspent = False
        self.machine = "/".join(host.path) or "root"
        self.attendant = Attendant(host)
        self.transcriber = Transcriber(host.services.config(), self.machine, agent.name)

    def _first_row(self) -> _Progress:
        host, agent = self.host, self.agent
        sandbox, cwd = None, self.input.get("cwd")
        if agent.workspace != "none":
            workspace = enclosing_workspace(host)
            if workspace is None:
                raise Defect(
                    f'the Agent {agent.name} has "{agent.workspace}" access, and no Workspace is around it. '
                    'Wrap the Machine in workspace(...), or give the Agent workspace="none".'
                )
            if cwd is None and len(workspace.worktrees) > 1:
                slots = ", ".join(workspace.worktrees)
                raise Defect(f"the Workspace has several Repo Slots ({slots}), so the Turn of {agent.name} needs cwd=.")
            sandbox, cwd = workspace.sandbox, cwd or next(iter(workspace.worktrees.values()))
        base = base_iid(host.run_id, host.path, agent.name)
        at = _Progress(
            iid=f"{base}/{secrets.token_hex(4)}", base=None, sandbox=sandbox, endpoint=sandbox or "instance", cwd=cwd
        )
        if self.input.get("continue"):
            continued, at.notices = host.conversation(base)
            at.base, at.iid = base, f"{base}/{continued.epoch}" if continued.epoch else base
            at.kept = continued.iid is not None
            if host.is_taken(at.iid):
                raise Defect(f"two live Turns of {agent.name} continue one conversation. Give one its own Agent.")
        if host.lineage is not None and (conversation := host.lineage.turns.get(host.serial)):
            at.iid, at.says, at.kept, at.prompted = f"{host.run_id}/{conversation}", "resume", True, True
            if at.base is None and sandbox is not None and workspace is not None:
                at.notices = [moved_notice(workspace.branch)]
        return at

    async def play(self) -> None:
        """Returns once the fault is sent."""
        host, agent, at = self.host, self.agent, self.at
        if not host.row:
            host.show("admission", {"agent": agent.name, "endpoint": at.endpoint, "prompt": self.input["prompt"]})
            await self._record()
        left = math.inf if agent.timeout is None else host.began + agent.timeout - host.services.now()
        late = f"time limit: the Turn ran for {agent.timeout or 0:g} s. Raise the Agent's timeout= to allow more."
        fault: Exception = TurnCut(late)

        async def race(until: Callable[[], Awaitable[Exception]]) -> None:
            nonlocal fault
            fault = await until()
            nursery.cancel_scope.cancel()

        try:
            with trio.move_on_after(max(left, 0)):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(race, self.attendant.until_stopped, name="attendant")
                    await race(self._until_fault)
        finally:
            host.catch_up = None
        await self._fault(fault)

    async def _until_fault(self) -> Exception:
        host, at = self.host, self.at
        host.waits_on("an earlier Turn to be aborted")
        await host.wait_duties(self._duty_key)
        try:
            if at.submission == 0 and at.offset is None:
                if host.lineage is not None and host.serial in host.lineage.turns:
                    moved = at.notices
                    await self._wait_answer()
                    at.notices = moved if at.notices is moved else [*moved, *at.notices]
                await host.services.work.begin_turn(host.run_id, at.sandbox, self.agent.name)
            definition = self._definition()
            while True:
                await self._recover(at.settled or await self._submit(definition))
        except NoConversation:
            return TurnFault("conversation lost: the Harness no longer has it.")
        except HarnessRefused as error:
            return TurnFault(f"the Harness did not take the Turn: {error}")
        except SandboxGone as error:
            await trio.sleep(_LOSS_NOTICE)  # the Machine is about to hear that its Workspace is lost
            return TurnFault(f"Turn lost: {error}")
        except (TurnFault, SandboxError) as error:
            return error

    def _definition(self) -> wire.Definition:
        agent = self.agent
        model = (lineage := self.host.lineage) and lineage.model_for(self.host.path, agent.name)
        try:
            definition = agent.definition(
                model=model or self.input.get("model"), thinking_level=self.input.get("thinkingLevel")
            )
        except ValueError as error:
            raise TurnCut(str(error)) from None
        for each in (definition.model, *definition.fallback):
            self.limits.check_price(each)
        return definition

    # One Submission

    @property
    def _submission_id(self) -> str:
        return f"{self.host.id}.{self.at.submission}"

    @property
    def _duty_key(self) -> str:
        sandbox = self.at.sandbox
        return turns_key(sandbox) if sandbox else base_iid(self.host.run_id, self.host.path, self.agent.name)

    def _duty(self) -> Duty:
        at = self.at
        data = {"iid": at.iid, "sandbox": at.sandbox, "offset": at.offset, "submission": self._submission_id}
        return Duty(self._duty_key, {**data, "agent": self.agent.name, "machine": self.machine})

    async def _record(self) -> None:
        await self.host.record(self.at.model_dump(mode="json"), on_exit=self._duty())

    async def _submit(self, definition: wire.Definition) -> wire.SubmissionEnded:
        self.host.waits_on("its Harness")
        async with self.host.services.sandboxes.open_harness(self.at.sandbox) as harness:
            link, admitted = Link(harness.client, self.at.iid), trio.Event()

            async def catch_up() -> None:
                await admitted.wait()  # a quick model's pick can overtake the answer to the admission
                with suppress(HarnessRefused, RuntimeError):  # the link may close under a caller that is not this task
                    if self.at.offset is not None:
                        await self._read(link, 0)

            self.host.catch_up = catch_up
            try:
                if self.at.offset is None:
                    await self._admit(link, definition)
            finally:
                admitted.set()
            self.transcriber.streamed = 0  # a Harness counts anew whenever it loads a conversation
            with self.attendant.following(link):
                return await self._follow(link, harness)

    async def _admit(self, link: Link, definition: wire.Definition) -> None:
        at = self.at
        workspace = enclosing_workspace(self.host) if at.sandbox else None
        admission = wire.Admission(
            submission_id=self._submission_id,
            definition=definition,
            message=_MESSAGES.get(at.says, self.input["prompt"]),
            attachments=self.input.get("attachments", ()) if at.says == "prompt" else (),
            cwd=at.cwd,
            projects=project_sources(workspace, at.cwd) if workspace and at.cwd else (),
            notices=tuple(at.notices),
            kept=at.kept,
            record_results=self.host.services.config().keep_tool_results,
            allowance=self.limits.left(at.tokens, at.usd),
            surface=self.attendant.surface(),
        )
        try:
            at.offset = await link.admit(admission)
        except NoConversation:
            host, name = self.host, conversation_name(at.iid)
            if host.lineage and (history := await host.services.work.inherited_history(host.run_id, name)) is not None:
                await link.inherit(history)
                at.offset = await link.admit(admission)
                return
            if at.says != "prompt" or not at.kept:
                raise
            at.kept, at.notices = False, [_conversation_new("the Harness no longer has it"), *at.notices]
            await self._admit(link, definition)

    async def _follow(self, link: Link, harness: Connection) -> wire.SubmissionEnded:
        at, gate_wait = self.at, GateWait(harness.would_rest) if harness.would_rest else None
        self.host.waits_on(f"the Agent {self.agent.name}")
        while at.settled is None:
            if self.overspent:
                raise self.limits.over_budget()
            if at.parked:
                await link.abort(self._submission_id)
                await self._read(link, wire.MAX_WAIT)
            elif gate_wait is None or not at.picking:
                with self.attendant.polling():
                    await self._read(link, wire.MAX_WAIT)
            elif gate_wait.is_long(self.host.party()):
                at.parked = True
                await self._record()
            else:
                await self._read(link, LOOK_EVERY)
        self.host.catch_up = None
        return at.settled

    async def _read(self, link: Link, wait: float) -> None:
        at = self.at
        assert at.offset is not None
        submission, streamed = at.submission, self.transcriber.streamed if self.host.is_watched else None
        page = await link.page(at.offset, wait=wait, streamed=streamed)
        if submission != at.submission or at.offset is None:
            return
        if self.host.is_watched:
            self.host.stream(self.transcriber.frames(page, at.offset, self._submission_id))
        if page.next > at.offset:
            unread = page.records[max(len(page.records) - (page.next - at.offset), 0) :]
            self._take_records([record for record in unread if record.submission_id == self._submission_id], page.next)

    def _take_records(self, records: Sequence[wire.Record], offset: int) -> None:
        host, at = self.host, self.at
        at.offset = offset
        for record in records:
            match record:
                case wire.Said(type="prompt"):
                    at.prompted, at.kept, at.notices = True, True, []
                    self._note_begun()
                case wire.Called() | wire.Answered():
                    at.picking = isinstance(record, wire.Called) and record.pick
                case wire.Noted(attempt=int(attempt)):
                    self._show_retry(attempt, record.text)
                case wire.Steered():
                    at.steered = True
                case wire.Used():
                    # Turns that run at once are each allowed all that is left, so only the run sees the sum.
                    self.overspent |= self.limits.is_budget_spent()
                    at.tokens, at.usd = at.tokens + record.usage.tokens, at.usd + (record.usage.usd or 0)
                case wire.SubmissionEnded():
                    at.settled = record
        transcript = self.transcriber.transcript(records, at.iid)
        host.note(at.model_dump(mode="json"), on_exit=self._duty(), transcript=transcript)

    def _note_begun(self) -> None:
        host, base = self.host, self.at.base
        if base is not None and (self.at.says == "prompt" or self.at.submission == 0):
            host.move_conversation(base, Continued(host.conversation(base)[0].epoch, self.at.iid), [])

    # Between Submissions

    async def _recover(self, settled: wire.SubmissionEnded) -> None:
        """Line up the next Submission, or raise `TurnFault`."""
        at, error = self.at, settled.error
        if settled.outcome == "completed":
            await self._nudge()
        elif error is None and at.parked:
            await self._wait_answer()
            await self._again("resume", "its Sandbox rested while it waited at a Gate")
        elif error is None:  # its surface was closed for a time, as while the run was in error
            await self._readmit("the run was resumed")
        elif error.type == "runaway" and self._may_reroll:
            at.rerolled, at.iid, at.kept, at.prompted = True, f"{at.iid}-r1", False, False
            await self._again("prompt", "runaway reroll")
        elif error.type == "harness_restarted":
            await self._after_restart()
        elif error.type == "allowance_spent":
            await self._record()  # so that the run's usage has this Submission's
            self.limits.left(at.tokens, at.usd)
            raise TurnCut(f"budget: {error.message}")
        else:
            raise TurnFault(_PREFIXES.get(error.type, "") + error.message)

    @property
    def _may_reroll(self) -> bool:
        at = self.at
        return not (at.rerolled or at.steered or at.base or self.host.last_pick or self.host.resumed)

    async def _nudge(self) -> None:
        host, at = self.host, self.at
        says: Literal["nudge", "wake"] = "nudge" if host.allowed() else "wake"
        host.waits_on("a pick to be allowed")
        while not host.allowed():
            await host.wait_saved()
        if at.nudges >= self.agent.nudges:
            raise TurnFault(
                f"no pick: {self.agent.name} stopped {at.nudges + 1} times without ending its Turn. "
                f"It could have picked: {', '.join(host.allowed())}."
            )
        at.nudges += 1
        await self._again(says, "no-signal nudge" if says == "nudge" else "picks allowed again")

    async def _after_restart(self) -> None:
        """A Turn that had not begun, or was only waiting for a pick's answer, has lost nothing, so it goes on.

        So does one whose pod was replaced, since nothing that the Agent did was the cause.
        """
        host, at = self.host, self.at
        pick = host.last_pick
        if not at.prompted:
            await self._readmit("the Harness restarted")
            return
        if not host.at_rest() or (at.picking and pick and pick.answered):
            await self._wait_answer()
            await self._readmit("the Harness restarted")
            return
        exit = await host.services.sandboxes.harness_exit(at.sandbox)
        if exit == REPLACED:
            await self._readmit("its pod was replaced")
            return
        if exit is not None and exit.reason == "OOMKilled":
            raise TurnFault("memory limit: the Harness was killed for its memory. Give the Workspace a larger Size.")
        raise TurnCut(f"Turn lost (Harness restarted{f': {exit.reason}, exit {exit.code}' if exit else ''})")

    async def _wait_answer(self) -> None:
        """Wait for the answer to a pick whose Submission has ended, and keep it for the next."""
        host, at = self.host, self.at
        host.waits_on("the work that its pick started")
        while not host.at_rest():
            await host.wait_saved()
        if pick := host.last_pick:
            answer = pick.answer and pick.answer.model_dump(mode="json")
            at.notices = [{"kind": "pick-answer", "pick": pick.event, "cut": True, "answer": answer}]

    async def _readmit(self, why: str) -> None:
        at = self.at
        if at.readmissions >= _MOST_READMISSIONS:
            raise TurnFault(f"Turn lost: it was cut {at.readmissions + 1} times; the last time, {why}.")
        at.readmissions += 1
        await self._again("resume" if at.prompted else "prompt", why)

    async def _again(self, says: Literal["prompt", "nudge", "wake", "resume"], reason: str) -> None:
        at = self.at
        at.submission, at.says, at.offset, at.settled = at.submission + 1, says, None, None
        at.picking = at.parked = False
        self._show_retry(at.submission, reason)
        await self._record()

    def _show_retry(self, attempt: int, reason: str) -> None:
        path = self.host.path
        self.host.show("retry", {"child": path[-1] if path else "root", "attempt": attempt, "reason": reason})

    async def _fault(self, fault: Exception) -> None:
        host, at, reason = self.host, self.at, str(fault)
        if at.settled is None:  # the state may stay, so the model is stopped now
            with trio.move_on_after(_LOSS_NOTICE), suppress(HarnessRefused, SandboxError):
                self._take_records(*await _abort(host.services, self._duty().data))
        at.faulted = True
        host.note(at.model_dump(mode="json"))
        host.remember(fault_note(host.serial), True)
        if at.base is not None:  # before the event, whose route may start the next Turn at once
            epoch = host.conversation(at.base)[0].epoch
            error = at.settled and at.settled.error
            by_provider = error is not None and error.type in ("provider_limit", "provider_failed")
            if not (by_provider or isinstance(fault, TurnCut)):
                host.move_conversation(at.base, Continued(epoch + 1), [_conversation_new(reason)])
        # A Machine may route the fault and drop its reason, so that is also said here.
        log.warning("run %s: the Turn of %s faulted: %r", host.run_id, self.agent.name, reason)
        host.show("agent-fault", {"agent": self.agent.name, "reason": reason})
        host.send(AGENT_FAULT, {"instanceId": at.iid, "reason": reason})


def _conversation_new(reason: str) -> dict[str, Any]:
    return {"kind": "conversation-new", "reason": reason}
