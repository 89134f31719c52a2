"""`advance`, and the table of what each message does."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from jr2_trio.records import Cause, Transcript
from jr2_trio.statechart.signals import Deliver, Done, Fault, Fire, Settle
from jr2_trio.wire import limits
from jr2_trio.wire.errors import RequestError
from jr2_trio.wire.runs import ResumeReport
from jr2_trio.wire.steering import SteeringReceipt

from . import attribution, gates, meta_sends, openings, picks, steering
from . import messages as m
from .commit import Commit, close
from .draft import Draft, latest, without
from .state import RunState

log = logging.getLogger("jr2.runs")


def advance(state: RunState, messages: Sequence[m.Message], now: float, *, starts_work: bool = True) -> Commit:
    """Take the messages in order. This changes nothing, so a dry run is a result that is not committed.

    A message that raises is rolled back alone: a request is then refused, and a report ends the run `error`.
    """
    try:
        return _advance(state, messages, now, starts_work, is_careful=False)
    except (Exception, SystemExit):  # a value that cannot be saved, or a fault of jr2's own
        return _advance(state, messages, now, starts_work, is_careful=True)


def _advance(
    state: RunState, messages: Sequence[m.Message], now: float, starts_work: bool, *, is_careful: bool
) -> Commit:
    """To be careful is to try closing the draft after each message, which finds the one that cannot be saved."""
    draft = Draft(state, now)
    replies: list[Any] = []
    for index, message in enumerate(messages):
        is_request = isinstance(message, m.Request)
        before = draft.copy() if index and (is_request or is_careful) else None
        try:
            reply = _HANDLERS[type(message)](draft, message)
            if is_careful:
                close(draft.copy(), [], starts_work=starts_work)
        except (Exception, SystemExit) as error:
            is_refusal = is_request and isinstance(error, RequestError)
            if not is_refusal and not is_careful:
                raise
            draft = before or Draft(state, now)
            reply = error if is_refusal else _blame(draft, message, error)
        if is_request:
            replies.append(reply)
    return close(draft, replies, starts_work=starts_work)


def _blame(draft: Draft, message: m.Message, error: BaseException) -> RequestError | None:
    what = f"{type(error).__name__}: {error}"
    if isinstance(message, m.Request):
        log.error("run %s refused a request that raised", draft.row.id, exc_info=error)
        return RequestError(f"run {draft.row.id} did not take this, and is as it was. It raised {what}")
    if draft.row.status == "active":
        draft.fail(Fault(f"its step could not be saved: {what}", error))
    return None


# Reports


def _actor_ended(draft: Draft, message: m.ActorEnded) -> None:
    if isinstance(message.result, Done):
        actor = draft.snapshot.root.find(message.path) if draft.snapshot else None
        if draft.ended_by or actor is None or message.serial not in actor.invocations:
            draft.abort(message.serial, draft.ended_by or Cause.EXIT)  # it was stopped first, so its duty is due
        draft.settle(message, message.result.output)
    draft.step(Settle(message.path, message.serial, message.result))


def _timer_due(draft: Draft, message: m.TimerDue) -> None:
    draft.step(Fire(message.path, message.serial))


def _recorded(draft: Draft, message: m.Recorded) -> None:
    if not draft.is_running(message.path, message.owner):
        return
    if (intent := draft.intent(message.serial)) is not None:
        draft.status_changed |= message.row.get("waiting") != (intent.row or {}).get("waiting")
        draft.ledger[message.serial] = intent._replace(row=message.row, duty=message.duty or intent.duty)
    if message.transcript is not None:
        draft.add_transcript(message.transcript, message.serial)


def _remembered(draft: Draft, message: m.Remembered) -> None:
    notes = {**draft.memory.notes, message.key: message.value}
    draft.memory = draft.memory._replace(notes=without(notes, lambda key: notes[key] is None))


def _shown(draft: Draft, message: m.Shown) -> None:
    draft.show(message.name, message.data)


def _actor_sent(draft: Draft, message: m.ActorSent) -> None:
    if draft.intent(message.serial) and (draft.is_running(message.path, message.serial) or draft.row.status == "error"):
        draft.step(Deliver(message.to, message.name, message.payload))


def _dispatch_made(draft: Draft, message: m.DispatchMade) -> None:
    dispatched = latest({**draft.memory.dispatched, message.effect: message.dispatched}, limits.DISPATCHES)
    draft.memory = draft.memory._replace(dispatched=dispatched)


def _conversation_moved(draft: Draft, message: m.ConversationMoved) -> None:
    notices = {**draft.memory.notices, message.base: message.notices}
    draft.memory = draft.memory._replace(
        continued={**draft.memory.continued, message.base: message.continued},
        notices=without(notices, lambda base: not notices[base]),
    )


def _duty_done(draft: Draft, message: m.DutyDone) -> None:
    draft.duties = {**draft.duties, message.serial: None}
    if (duty := draft.base.duties.get(message.serial)) is not None and duty.kind == "agent":
        _checkpointed(draft, m.Checkpointed("turn-end", duty.data["agent"]))
    if isinstance(message.result, Transcript):
        draft.add_transcript(message.result, message.serial)
    elif message.result is not None and draft.root is not None:
        draft.show(*message.result)
    elif message.result is not None:
        log.info("run %s has ended; %s", draft.row.id, message.result[1].get("text"))


def _checkpointed(draft: Draft, message: m.Checkpointed) -> None:
    draft.checkpoints = [*draft.checkpoints, (message.reason, message.about)]


def _intent_missing(draft: Draft, message: m.IntentMissing) -> None:
    draft.missing = [*draft.missing, message]


def _intents_withdrawn(draft: Draft, message: m.IntentsWithdrawn) -> None:
    draft.ledger |= {serial: None for serial in message.serials if draft.intent(serial)}


def _refitted(draft: Draft, message: m.Refitted) -> None:
    draft.restart(message.code, message.snapshot)


def _set_aside(draft: Draft, message: m.SetAside) -> None:
    draft.end(message.status, None, problem=message.problem)


# Requests


def _start(draft: Draft, message: m.StartRun) -> None:
    draft.is_new = True
    if (fork := message.fork) is not None:
        assert fork.memory.fork is not None
        draft.memory, draft.writes = fork.memory, [row._replace(run=draft.row.run) for row in fork.rows]
        source = {"run": fork.memory.fork.run, "step": fork.memory.fork.step}
        attribution.record_start(draft, message.caller, message.labels, "fork", **source)
        draft.note("jr2.fork", source, caller=message.caller)
    else:
        how = {"dispatched": True} if draft.row.dispatched_by else {}
        attribution.record_start(draft, message.caller, message.labels, "start", **how)
    if message.limit_keys:
        draft.memory = draft.memory._replace(limit_keys=message.limit_keys)
    if draft.row.is_queued:
        draft.note("jr2.queued", caller=message.caller)
    elif fork is not None:
        draft.take_up(message.code.chart, fork.first_step)
    else:
        draft.begin(message.code.chart, message.input)


def _admit(draft: Draft, message: m.Admit) -> None:
    if not draft.row.is_queued:
        return
    if isinstance(message.code, m.SetAside):
        _set_aside(draft, message.code)
    else:
        draft.restart(message.code, None)


def _steer(draft: Draft, message: m.SteerAgent) -> SteeringReceipt:
    intents = {intent.serial: intent for intent in draft.intents()}
    state = draft.base._replace(row=draft.row, snapshot=draft.snapshot, intents=intents, memory=draft.memory)
    draft.memory, receipt = steering.take(state, message, draft.moment)
    if draft.memory is not state.memory:
        order = message.order.model_dump(exclude_defaults=True) | {"agent": receipt.agent}
        draft.note("jr2.steer", order, caller=message.caller)
        attribution.record(draft, message.caller, "steer", **{name: order[name] for name in order.keys() - {"text"}})
    return receipt


def _cancel(draft: Draft, message: m.CancelRun) -> None:
    if draft.row.status in ("active", "drifted"):
        draft.note("jr2.cancel", caller=message.caller)
        draft.memory = draft.memory._replace(cancelled_by=message.caller)
        attribution.record(draft, message.caller, "cancel")
        if draft.snapshot is not None or draft.row.pending is None:  # or it never took a step
            _checkpointed(draft, m.Checkpointed("cancel", ""))
        draft.end("cancelled", Cause.CANCEL_KEEP if message.keep else Cause.CANCEL)


def _resume(draft: Draft, message: m.ResumeRun) -> ResumeReport | None:
    base = draft.base
    if base.progress != message.basis or draft.row is not base.row or draft.snapshot is not base.snapshot:
        return None
    moved = {"assembly": message.code.assembly} if message.upgrade else {}
    draft.note("jr2.resume", moved or None, caller=message.caller)
    attribution.record(draft, message.caller, "resume", **moved)
    draft.restart(message.code, message.snapshot)
    return ResumeReport(
        run_id=base.row.id,
        dry_run=False,
        was=base.row.status,
        status=draft.row.status,
        value=draft.snapshot and draft.snapshot.root.active.value,
        assembly=message.code.assembly,
        changes=message.changes,
    )


_HANDLERS: dict[type, Callable[[Draft, Any], object]] = {
    m.ActorEnded: _actor_ended,
    m.ToolEnded: picks.end_tool,
    m.TimerDue: _timer_due,
    m.Recorded: _recorded,
    m.Remembered: _remembered,
    m.Shown: _shown,
    m.ActorSent: _actor_sent,
    m.DispatchMade: _dispatch_made,
    m.ConversationMoved: _conversation_moved,
    m.DutyDone: _duty_done,
    m.Checkpointed: _checkpointed,
    m.Captured: openings.captured,
    m.WorkspaceReplaced: openings.workspace_replaced,
    m.WorkspaceInherited: openings.workspace_inherited,
    m.IntentMissing: _intent_missing,
    m.IntentsWithdrawn: _intents_withdrawn,
    m.Refitted: _refitted,
    m.SetAside: _set_aside,
    m.KeptOffered: meta_sends.take_kept,
    m.StartRun: _start,
    m.Admit: _admit,
    m.SendToGate: gates.send,
    m.SendByMeta: meta_sends.send,
    m.SteerAgent: _steer,
    m.CancelRun: _cancel,
    m.ResumeRun: _resume,
    m.Pick: picks.pick,
    m.CallTool: picks.call_tool,
}
