"""`jr2 history`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from cyclopts import Parameter, validators

from jr2_trio.wire import limits
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.runs import HistoryStep
from jr2_trio.wire.work import CheckpointView

from .target import ANYWHERE, Target, full_run_id, open_target
from .terminal import one_line, result, say, show
from .wording import brief

_MOMENTS = {
    "turn-start": "{} begins a Turn",
    "turn-end": "{} has ended a Turn",
    "gate": "the Gate {} opens",
    "workspace-end": "a Workspace ends",
    "cancel": "the run is cancelled",
    "fork": "the run is forked from {:.8}",
}


async def history(
    run: str,
    /,
    *,
    json: bool = False,
    at: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    target: Target = ANYWHERE,
) -> None:
    """Show each step that a run took: its time, event, sender and payload, and the states left and entered.

    A `*` marks each checkpoint, from which `jr2 fork --at STEP` can start a new run.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    json
        Print the steps as JSON, whole.
    at
        Print instead, as JSON, the context after this step, of the Machine that took it.
    """
    async with open_target(target) as client:
        path = f"/runs/{await full_run_id(client, run)}"
        steps = await client.read_list(HistoryStep, f"{path}/history")
        checkpoints = {each.step: each for each in await client.read_list(CheckpointView, f"{path}/checkpoints")}
    if at is not None:
        result(_context_after(steps, at), whole=json)
        return
    if steps and steps[0].step > 1:
        say(f"Steps before {steps[0].step} are no longer kept.")
    if json:
        result(steps, whole=True)
    else:
        show("\n".join(line for step in steps for line in _lines(step, checkpoints.get(step.step))))


def _context_after(steps: Sequence[HistoryStep], number: int) -> object:
    """A step has a context only if it changed it."""
    taken = next((step for step in steps if step.step == number), None)
    if taken is None:
        kept = f"steps {steps[0].step} to {steps[-1].step}" if steps else "no steps"
        raise Jr2Error(f"there is no step {number}; the run's journal holds {kept}")
    for step in reversed(steps):
        if step.step <= number and step.actor == taken.actor and step.context is not None:
            if step.context == {"omitted": f"over {limits.JOURNAL_VALUE_BYTES} bytes"}:
                raise Jr2Error(f"that context was over {limits.JOURNAL_VALUE_BYTES:,} bytes, so it was not journalled")
            say(f"The context of {one_line(taken.actor) or 'the root Machine'} after step {number}:")
            return step.context
    raise Jr2Error(f"the journal holds no context for step {number}; `jr2 status` shows the present one")


def _lines(step: HistoryStep, checkpoint: CheckpointView | None) -> Iterator[str]:
    where = f"{step.actor}: " if step.actor else ""
    sender = f" from {step.sender.party} {step.sender.id}" if step.sender else ""
    move = f"{', '.join(step.left)} -> {', '.join(step.entered)}" if step.left or step.entered else ""
    what = one_line(f"{where}{step.event}{sender}" + (f" by {step.caller}" if step.caller else ""))
    yield f"{step.step:>4}  {step.at.astimezone():%Y-%m-%d %H:%M:%S}  {what}  {one_line(move)}".rstrip()
    for data in (step.payload, step.outcome):
        if data not in (None, {}):
            yield f"      {brief(data)}"
    if checkpoint is not None:
        yield f"    * checkpoint: {one_line(_MOMENTS[checkpoint.reason].format(checkpoint.about))}"
