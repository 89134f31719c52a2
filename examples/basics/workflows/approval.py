"""A Gate with timers. People may comment while it is open; half-way to the deadline the run emits a reminder."""

from datetime import timedelta

from pydantic import BaseModel

from jr2_trio import Event, Machine, emit


class Proposal(BaseModel):
    title: str
    open_for: timedelta = timedelta(hours=1)


class Discussion(Proposal):
    notes: list[str] = []


class Comment(Event):
    """Say something about the proposal, without deciding."""

    text: str


class Approve(Event):
    """Accept the proposal."""


class Reminder(Event):
    title: str


machine = Machine("approval", context=Discussion, input=Proposal)

waiting = machine.state("waiting")
waiting.gate(meta=lambda talk: {"title": talk.title})
waiting.on(Approve, to=machine.final("approved", output=lambda talk: {"notes": talk.notes}))
waiting.on(Comment, when=lambda _, said: bool(said.text.strip()), do=lambda talk, said: talk.notes.append(said.text))

# A transition with no `to` stays in the state, so neither a comment nor the reminder restarts the deadline.
waiting.after(lambda talk: talk.open_for / 2, do=lambda talk: emit(Reminder(title=talk.title)))
waiting.after(lambda talk: talk.open_for, to=machine.failure("expired", reason=lambda talk: f"{talk.title}: no answer"))
