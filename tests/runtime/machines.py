"""Small Machines that several tests of the run host share."""

from pydantic import BaseModel

from jr2_trio import Event, Machine


class Notes(BaseModel):
    notes: list[str] = []


class Note(Event):
    text: str


class Close(Event):
    pass


def notebook(id="notebook"):
    """Takes notes at the Gate `open` until it is closed."""
    machine = Machine(id, context=Notes)
    state = machine.state("open")
    state.gate()
    state.on(Note, do=lambda book, note: book.notes.append(note.text))
    state.on(Close, to=machine.final("closed", output=lambda book: book.notes))
    return machine
