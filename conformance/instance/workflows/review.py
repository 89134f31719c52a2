"""Waits at a Gate, from which each event leads to another way of going on or ending."""

from pydantic import BaseModel

from jr2_trio import Event, Machine, emit


class Request(BaseModel):
    title: str = "untitled"


class Case(Request):
    notes: list[str] = []


class Approve(Event):
    """Let it go ahead."""


class Reject(Event):
    """Fail the run."""

    reason: str


class Comment(Event):
    """Add a note, and tell of it."""

    text: str
    repeats: int = 1


class Withdraw(Event):
    """Take the last note back."""


class Explode(Event):
    """Run an action that raises."""


class Noted(Event):
    text: str
    number: int


machine = Machine("review", context=Case, input=Request)

waiting = machine.state("waiting")
approved = machine.final("approved", output=lambda case: {"notes": case.notes})
rejected = machine.failure("rejected", reason=lambda case: case.notes[-1])

waiting.gate(meta=lambda case: {"title": case.title})
waiting.on(Approve, to=approved)


@waiting.on(Reject, to=rejected)
def keep_reason(case: Case, reject: Reject) -> None:
    case.notes.append(reject.reason)


@waiting.on(Comment)
def keep_note(case: Case, comment: Comment) -> None:
    case.notes.append(comment.text)
    for number in range(comment.repeats):
        emit(Noted(text=comment.text, number=number))


@waiting.on(Withdraw, when=lambda case, withdraw: bool(case.notes))
def drop_note(case: Case, withdraw: Withdraw) -> None:
    case.notes.pop()


@waiting.on(Explode)
def explode(case: Case, event: Explode) -> None:
    raise RuntimeError(f"cannot handle {case.title}")
