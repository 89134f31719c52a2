"""Breaks on its first event, for as long as a file is missing."""

from pathlib import Path

from pydantic import BaseModel

from jr2_trio import Event, Machine


class Needs(BaseModel):
    path: str


class Go(Event):
    """Go on."""


machine = Machine("fragile", context=Needs, input=Needs)

before, after = machine.state("before"), machine.state("after")
before.gate()
after.gate()
after.on(Go, to=machine.final("done"))


@before.on(Go, to=after)
def check_file(needs: Needs, go: Go) -> None:
    if not Path(needs.path).exists():
        raise RuntimeError(f"there is no {needs.path}")
