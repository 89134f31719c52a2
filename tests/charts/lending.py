"""An Open body that lends one part of every kind, and a Chart that uses some of them."""

import copy

from pydantic import BaseModel

from jr2_trio import Agent, Command, Event, Machine, OpenBody, arg, effect, emit

MODEL = "anthropic/claude-haiku-4-5"

ALARM = {
    "id": "alarm",
    "events": {
        "diagnosed": {"input": {"type": "object", "properties": {"cause": {"type": "string"}}, "required": ["cause"]}},
        "escalate": {"audience": "external", "input": {"type": "object", "properties": {}}},
    },
    "initial": "look",
    "states": {
        "look": {
            "invoke": {"src": "analyst", "input": {"prompt": "Why is {{input.service}} alarming?"}},
            "on": {
                "diagnosed": {
                    "target": "ask",
                    "actions": [{"type": "set", "path": "cause", "from": {"$ref": "event.cause"}}],
                }
            },
        },
        "ask": {
            "invoke": {"src": "gate", "input": {"meta": {"cause": "{{context.cause}}"}}},
            "on": {"escalate": "wake"},
            "after": {"600000": "ignored"},
        },
        "wake": {"invoke": {"src": "page", "input": {"text": "Alarm: {{context.cause}}"}, "onDone": "closed"}},
        "ignored": {"invoke": {"src": "fail", "input": {"reason": "nobody answered"}}},
        "closed": {"type": "final"},
    },
    "output": {"cause": "{{context.cause}}"},
}

analyst = Agent("analyst", model=MODEL, instructions="Find the cause.", workspace="none")
search = Command("search", ["grep", "-r", arg("word")])


@effect
async def page(text: str) -> str:
    """Wake whoever is on call."""
    return f"paged: {text}"


class Noted(Event):
    text: str


def at_least(value: int, limit: int = 3) -> bool:
    return value >= limit


def note(text: str, context: dict) -> None:
    context["noted"] = True
    emit(Noted(text=text))


class Number(BaseModel):
    n: int


def doubler():
    machine = Machine("double", context=Number, input=Number)
    machine.final("done", output=lambda number: number.n * 2)
    return machine


def open_body(name="plan", **changes):
    lent = {
        "agents": [analyst],
        "effects": [page, search],
        "machines": [doubler()],
        "guards": [at_least],
        "actions": [note],
        "delays": {"soon": "5s"},
        "gate": True,
        "fail": True,
        "models": [MODEL],
        "workspace": "read",
    }
    ceilings = {"turns": 5, "wall_clock": "1h", "transitions": 50, "fan_out": 3, "size": 100_000}
    return OpenBody(name, **(lent | ceilings | changes))


GONE = object()


def alarm(changes):
    """ALARM with the value at each dotted path replaced, or removed if it is GONE."""
    text = copy.deepcopy(ALARM)
    for path, value in changes.items():
        *above, last = path.split(".")
        holder = text
        for key in above:
            holder = holder.setdefault(key, {})
        if value is GONE:
            del holder[last]
        else:
            holder[last] = value
    return text
