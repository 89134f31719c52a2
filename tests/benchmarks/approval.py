"""A run that parks at a Gate with a timer. This file is also the Workflow of the benchmarks' Instance."""

from pydantic import BaseModel

from jr2_trio import Event, Machine


class Case(BaseModel):
    title: str = "Ship it?"
    notes: list[str] = []
    reminders: int = 0


class Approve(Event): ...


class Remind(Event): ...


machine = Machine("approval", context=Case, input=Case)
waiting = machine.state("waiting")
waiting.gate(meta=lambda case: {"title": case.title})
waiting.on(Approve, to=machine.final("approved", output="approved"))
waiting.after("1h", to=machine.failure("expired", reason="nobody decided"))


@waiting.on(Remind)
def count(case: Case, _: Remind) -> None:
    case.reminders += 1
