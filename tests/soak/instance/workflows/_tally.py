"""What the soak's Workflows share. Every Effect has a label that is never used again, whatever its outcome."""

import os

from pydantic import BaseModel

from jr2_trio import Event, effect

URL = os.environ["SOAK_URL"]


class Order(BaseModel):
    name: str
    repo: str = ""


class Tally(Order):
    effects: int = 0
    outcomes: dict[str, str] = {}
    notes: list[int] = []

    def label(self, kind):
        return f"{kind}/{self.name}/{self.effects}"


class Note(Event):
    number: int


class Finish(Event):
    pass


def keep_note(tally, note):
    tally.notes.append(note.number)


def count(invocation, kind, *, to):
    """Go on to `to` whatever comes of it, and keep what did."""

    def keep(tally, result):
        tally.outcomes[tally.label(kind)] = result
        tally.effects += 1

    invocation.on_outcome(to=to, do=lambda tally, outcome: keep(tally, "ok" if outcome.ok else outcome.outcome))
    invocation.on_error(to=to, do=lambda tally, error: keep(tally, f"defect: {error}"))


@effect(timeout="2m")
def call(label: str) -> None:
    from urllib.request import ProxyHandler, build_opener

    build_opener(ProxyHandler({})).open(f"{URL}/call", label.encode()).close()
