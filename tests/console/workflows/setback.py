"""A Gate that says why it has opened, after its summary."""

from jr2_trio import Event, Machine


class Retry(Event):
    """Try again."""


machine = Machine("setback")
waiting = machine.state("waiting")
waiting.gate(meta=lambda _: {"summary": "All done.", "reason": "The push was refused."})
waiting.on(Retry, to=machine.final("done"))
