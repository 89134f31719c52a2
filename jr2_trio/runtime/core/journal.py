"""A run's journal: its steps, for `jr2 history`, and its frames, for feeds that resume.

One row holds one save. A step is saved as

    [number, time, actor path, event, payload, sender, states left, states entered, context]

where the sender is `[party, id, caller]`, and the context is there only if the step changed it. Large payloads and
contexts are left out, and the oldest rows go once a run's journal passes its limit.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from jr2_harness.protocol.picks import Sender
from jr2_trio.records import Delete, JournalRow, Write
from jr2_trio.statechart.configuration import Microstep
from jr2_trio.statechart.macrostep import Macrostep
from jr2_trio.statechart.signals import Deliver, Done, Fault, Settle
from jr2_trio.wire import limits
from jr2_trio.wire.base import instant
from jr2_trio.wire.runs import HistoryStep

_OMITTED = {"omitted": f"over {limits.JOURNAL_VALUE_BYTES} bytes"}


def step_text(number: int, at: float, macrostep: Macrostep) -> bytes:
    event, payload, sender = _cause(macrostep)
    plans = macrostep.plans if macrostep.ending is None else _completed(macrostep)
    left: list[str] = []
    entered: list[str] = []
    for plan in plans:
        left += plan.left
        entered += plan.entered
    has_news = macrostep.context_changed or macrostep.signal is None
    context = macrostep.actor.context if has_news else b"null"
    text = to_json((number, at, macrostep.path, event, payload, sender, left, entered))
    if len(text) > limits.JOURNAL_VALUE_BYTES and len(to_json(payload)) > limits.JOURNAL_VALUE_BYTES:
        text = to_json((number, at, macrostep.path, event, _OMITTED, sender, left, entered))
    return b"%s,%s]" % (text[:-1], context if len(context) <= limits.JOURNAL_VALUE_BYTES else to_json(_OMITTED))


def _completed(macrostep: Macrostep) -> Sequence[Microstep]:
    """The transitions that happened, of a macrostep that ended its Machine. A ceiling may have cut the last."""
    plans = macrostep.plans
    if isinstance(macrostep.ending, Fault):
        return ()
    return plans[:-1] if plans and plans[-1].after is not macrostep.actor.active else plans


def _cause(macrostep: Macrostep) -> tuple[str, object, object]:
    signal = macrostep.signal
    if isinstance(signal, Deliver):
        return signal.name, signal.data, signal.sender and (signal.sender.party, signal.sender.id, signal.sender.caller)
    if isinstance(signal, Settle):
        name = signal.child or (macrostep.invoke and macrostep.invoke.src)
        if isinstance(signal.result, Done):
            return f"done.{name}", signal.result.output, None
        return f"error.{name}", str(signal.result), None
    if signal is None:
        return "jr2.start", None, None if macrostep.path else (None, None, macrostep.shared.moment.started_by)
    return "jr2.timer", None, None


def note_text(number: int, at: float, event: str, payload: object, caller: str | None = None) -> bytes:
    """A step that the host took, such as a cancel."""
    return to_json((number, at, (), event, payload, caller and (None, None, caller), (), (), None))


def append(
    writes: list[Write], run: int, size: int, last_frame: int, steps: Sequence[bytes], frames: Sequence[object]
) -> int:
    """Add a row to a journal that has had `size` bytes, and return how many it has had then."""
    steps_text = b"[%s]" % b",".join(steps) if steps else b""
    frames_text = to_json(frames) if frames else b""
    upto = size + len(steps_text) + len(frames_text)
    writes.append(JournalRow(run, upto, last_frame, steps_text or None, frames_text or None))
    stride = limits.JOURNAL_BYTES // 16
    if upto > limits.JOURNAL_BYTES and upto // stride != size // stride:
        writes.append(Delete(JournalRow, (run, upto - limits.JOURNAL_BYTES), up_to=True))
    return upto


def history_step(saved: Sequence[Any]) -> HistoryStep:
    number, at, path, event, payload, sender, left, entered, context = saved
    is_outcome = event.startswith(("done.", "error."))
    party, party_id, *caller = sender or (None, "")
    return HistoryStep(
        step=number,
        at=instant(at),
        event=event,
        actor="/".join(path),
        payload=None if is_outcome else payload,
        outcome=payload if is_outcome else None,
        sender=party and Sender(party=party, id=party_id),
        caller=caller[0] if caller else None,
        left=left,
        entered=entered,
        context=context,
    )
