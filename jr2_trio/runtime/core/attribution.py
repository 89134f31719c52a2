"""Who did what to a run, its labels, and what it spent. The audit's rows and usage's outlast the run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pydantic_core import to_json

from jr2_trio.records import STARTER_KEY, AuditRow, Delete, LabelRow, UsageRow, Write
from jr2_trio.statechart.parties import Party
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.callers import Act, Answer, Identity, why_not_answer

from .draft import Draft, latest
from .state import Memory


def record(draft: Draft, caller: Identity, action: Act, **detail: object) -> None:
    """Put a request in the audit, in the same save as what it did."""
    row, more = draft.row, to_json(detail) if detail else None
    draft.writes = [*draft.writes, AuditRow(draft.moment.now, action, to_json(caller), row.workflow, row.id, more)]


def record_start(
    draft: Draft, caller: Identity, labels: Mapping[str, str], action: Act = "start", **detail: object
) -> None:
    """Call this before a new run's first step."""
    draft.memory = draft.memory._replace(started_by=caller, labels=labels)
    draft.moment = replace(draft.moment, started_by=caller.id)
    record(draft, caller, action, **detail)


def record_answer(draft: Draft, caller: Identity, gate: Party, opening: int, event: str) -> None:
    """Call this before the step."""
    answer = Answer(gate=gate.gate, opening=opening, type=event, at=instant(draft.moment.now), answered_by=caller)
    answers = draft.memory.answers
    draft.memory = draft.memory._replace(
        answers=latest({**answers, max(answers, default=0) + 1: answer}, limits.ANSWERS)
    )
    record(draft, caller, "answer", gate=answer.gate, opening=opening, type=event)


def refusal_of(gate: Party, memory: Memory, caller: Identity) -> str | None:
    """Why this Gate takes no answer from that Caller."""
    policy = gate.invocation.invoke.policy
    starters = (memory.started_by, *(memory.fork.starters if memory.fork else ())) if policy.not_starter else (None,)
    return next(filter(None, (why_not_answer(caller, by=policy.by, starter=each) for each in starters)), None)


def label_writes(draft: Draft) -> Iterator[Write]:
    """A new run writes all that it has, wherever its memory came from."""
    run, after = draft.row.run, draft.memory.labels
    before = {} if draft.is_new else draft.base.memory.labels
    if draft.is_new and (starter := draft.memory.started_by) is not None:
        yield LabelRow(run, STARTER_KEY, starter.id)
    if before is not after:
        yield from (Delete(LabelRow, (run, key)) for key in before if key not in after)
        yield from (LabelRow(run, key, value) for key, value in after.items() if before.get(key) != value)


def usage_rows(draft: Draft) -> Iterator[UsageRow]:
    row, starter = draft.row, draft.memory.started_by
    for request in draft.used:
        used = request.usage
        whose = (draft.moment.now, row.id, row.workflow, request.model, starter.id if starter else None)
        tokens = (used.input, used.output, used.cache_read, used.cache_write)
        yield UsageRow(*whose, *tokens, cost=used.usd or 0.0, requests=1, unpriced=used.usd is None)
