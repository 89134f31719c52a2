"""Mistakes in writing a Machine are refused with the author's file and line."""

import re

import pytest

from jr2_trio import Agent, Command, Event, LoadError, Machine
from jr2_trio.testing import simulate


class Go(Event): ...


class Other(Event, name="go"): ...


async def waits(context): ...


MISTAKES = {
    "cannot be a state's key": lambda m, a: m.state("a.b"),
    'has a state "a" already': lambda m, a: m.state("a"),
    "both say initial=True": lambda m, a: [m.state(key, initial=True) for key in "xy"],
    "a target is a state object": lambda m, a: a.on(Go, to="a"),
    "takes a subclass of Event": lambda m, a: a.on("go"),
    "Decorate it with @effect": lambda m, a: a.on_entry(waits),
    "a guard runs inside a step": lambda m, a: a.always(when=waits),
    "wrap it in a lambda": lambda m, a: a.on(Go, do=None),
    "is not a duration": lambda m, a: a.after("soon"),
    "is a final state": lambda m, a: m.final("end").on(Go),
    "is a failure state": lambda m, a: m.failure("end", reason="no").gate(),
    "is a state of another Machine": lambda m, a: a.on(Go, to=Machine("n").state("b")),
    "cannot both be active": lambda m, a: a.on(Go, to=[a, m.state("b")]),
    "needs at least one child state": lambda m, a: m.parallel("p"),
    "nothing reads its output": lambda m, a: a.final("end", output=1),
    "on_done can never fire": lambda m, a: a.on_done(),
    "must be a state inside its parent": lambda m, a: (a.state("b"), a.history("h", default=m.state("c"))),
    "Say reenter=True": lambda m, a: a.after(1, to=a),
    "two event classes are named": lambda m, a: (a.on(Go), m.on(Other)),
    "two different slots are named": lambda m, a: [s.invoke(Command("c", ["x"])) for s in (a, m)],
    "can run at once": lambda m, a: [a.invoke(child) for child in [Machine("n")] * 2],
    "which no state handles": lambda m, a: a.gate(accepts=[Go]),
    "accepts takes a list": lambda m, a: a.gate(accepts=Go),
    "An Agent uses turn()": lambda m, a: a.invoke(Agent("x", model="a/b", instructions="")),
    "Decorate a function with @effect": lambda m, a: a.invoke(waits),
    "turn() takes an Agent": lambda m, a: a.turn(Command("c", ["x"]), prompt=""),
    "subclass of pydantic's BaseModel": lambda m, a: Machine("n", context=dict),
    "Raise version= above 1": lambda m, a: m.migration(from_version=1),
    "is already in use": lambda m, a: (simulate(m), a.on(Go)),
    "takes (context, event)": lambda m, a: a.on(Go, do=lambda context: None),
    "takes (context)": lambda m, a: a.after(1, when=lambda context, event: True),
}


@pytest.mark.parametrize("problem", MISTAKES)
def test_a_mistake_is_refused_at_its_line(problem):
    machine, mistake = Machine("m"), MISTAKES[problem]

    def load():
        mistake(machine, machine.state("a"))
        simulate(machine)

    line = mistake.__code__.co_firstlineno
    with pytest.raises(LoadError, match=rf"{re.escape(problem)}.*test_refusals.py:{line}\)"):
        load()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"name": "a.b"}, "cannot name an event"),
        ({"audience": "people"}, "audience is"),
        ({"annotations": {"sender": str}}, 'every event has "sender"'),
        ({"annotations": {"type": str}}, 'every event has "type"'),
    ],
)
def test_a_bad_event_class_is_refused(options, problem):
    body = {"__module__": __name__, "__annotations__": options.get("annotations", {})}
    keywords = {key: value for key, value in options.items() if key != "annotations"}
    with pytest.raises(LoadError, match=problem):
        type(Event)("Bad", (Event,), body, **keywords)
