"""Parallel regions, a history state, a timer, and transitions that cross a state's border."""

from pydantic import BaseModel

from jr2_trio import Event, Machine, effect


class Release(BaseModel):
    version: str = "1.0"


class Sign(Event):
    """The notes are right."""


class Accept(Event):
    """The build is sound."""


class Veto(Event):
    """Put the release on hold."""


class Proceed(Event):
    """Go on from where it was held."""


class Ship(Event):
    """Publish it."""


@effect
async def compile_all() -> int:
    return 14


machine = Machine("release", context=Release, input=Release)

preparing = machine.parallel("preparing")
ready = machine.state("ready")
held = machine.state("held")
expired = machine.failure("expired", reason="nobody shipped it")

artifacts = preparing.state("artifacts")
building, checking = artifacts.state("building"), artifacts.state("checking")
build = building.invoke(compile_all)
build.on_ok(to=checking)
build.on_outcome(to=held)
checking.gate()
checking.on(Accept, to=artifacts.final("built"))

notes = preparing.state("notes")
reading = notes.state("reading")
reading.gate(meta=lambda release: {"version": release.version})
reading.on(Sign, to=notes.final("signed"))
reading.on(Veto, to=held)

preparing.on_done(to=ready)
held.gate()
held.on(Proceed, to=preparing.history("before", deep=True))
ready.gate()
ready.on(Ship, to=machine.final("shipped"))
ready.after("2d", to=expired)
