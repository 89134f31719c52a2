from pydantic import BaseModel

from jr2_trio import Event, Machine


class Leave(Event):
    pass


def running(slot, input=None, *, id="one"):
    """A Machine that runs one Effect and has its outcome as output. `Leave` exits its state."""

    class Result(BaseModel):
        outcome: dict = {}

    machine = Machine(id, context=Result)
    calling = machine.state("calling")
    done = machine.final("done", output=lambda result: result.outcome)
    calling.gate(id="leave")
    calling.on(Leave, to=done)
    call = calling.invoke(slot, input=input)
    call.on_outcome(to=done, do=lambda result, outcome: result.outcome.update(outcome.wire()))
    return machine
