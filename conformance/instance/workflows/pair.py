"""Two Gates at once: one in a child Machine, and one whose id comes from the input."""

from pydantic import BaseModel

from jr2_trio import Event, Machine

from .review import machine as review


class Pair(BaseModel):
    gate: str = "second"
    title: str = "untitled"


class Sign(Event):
    """Sign it."""


machine = Machine("pair", context=Pair, input=Pair)

both = machine.parallel("both")
both.on_done(to=machine.final("done"))

first = both.state("first")
reviewing = first.state("reviewing")
reviewing.invoke(review, id="child", input=lambda pair: {"title": pair.title}).on_ok(to=first.final("reviewed"))

second = both.state("second")
signing = second.state("signing")
signing.gate(id=lambda pair: pair.gate)
signing.on(Sign, to=second.final("signed"))
