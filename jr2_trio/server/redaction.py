"""What is left out of a run for a Caller whose scopes do not reach all of it."""

from typing import Any, TypeVar

from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import RunDetail, RunStatus

from .grants import Grant

Shown = TypeVar("Shown", bound=RunStatus)

_LINKS = ("dispatchedBy", "dispatched")


def status_for(grant: Grant, run: Shown) -> Shown:
    return run if grant.sees_dispatches else run.model_copy(update={"dispatched_by": None, "dispatched": None})


def detail_for(grant: Grant, run: RunDetail) -> RunDetail:
    """Without `read`, each field that is shown is named here, so a new one is private."""
    answers = grant.allows(run.workflow, "answer")
    if grant.allows(run.workflow, "read"):
        if not answers:
            refusal = {"refusal": "it needs the scope answer"}
            run = run.model_copy(update={"gates": [gate.model_copy(update=refusal) for gate in run.gates]})
        return status_for(grant, run)
    return RunDetail(
        partial=True,
        run_id=run.run_id,
        workflow=run.workflow,
        instance_id=run.instance_id,
        status=run.status,
        value=run.value,
        context=None,
        children=run.children if answers else [],
        waiting=[],
        held=[],
        started_at=run.started_at,
        ended_at=run.ended_at,
        queued=run.queued,
        started_by=run.started_by,
        answers=run.answers if answers else None,
        gates=run.gates if answers else [],
    )


def frame_for(grant: Grant, frame: Frame) -> Frame:
    if grant.sees_dispatches or frame.event not in ("status", "runs"):
        return frame
    return Frame(
        frame.event, list(map(_unlinked, frame.data)) if frame.event == "runs" else _unlinked(frame.data), frame.id
    )


def _unlinked(run: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in run.items() if name not in _LINKS}
