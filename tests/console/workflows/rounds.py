"""A Gate that opens again each time that it is approved, and takes no answer from whoever started the run."""

from pydantic import BaseModel

from jr2_trio import Event, Machine


class Tally(BaseModel):
    approvals: int = 0


class Approve(Event):
    """Count it."""


machine = Machine("rounds", context=Tally)
waiting, counting = machine.state("waiting"), machine.state("counting")
waiting.gate(meta=lambda tally: {"approvals": tally.approvals}, not_starter=True)
counting.always(to=waiting)


@waiting.on(Approve, to=counting)
def count(tally: Tally, approve: Approve) -> None:
    tally.approvals += 1
