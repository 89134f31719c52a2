"""An Agent's Menu and the receipts of its picks. The HTTP API serves these, and the Harness reads them."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .api import Instant, Json, Maybe, Wire


class MenuEntry(Wire):
    """One pick on a Menu. `briefing` marks a pick that takes a Chart, and says how a Chart runs."""

    name: str
    description: Maybe[str] = None
    input: Json
    semantics: Literal["ack", "poll"] = "ack"
    briefing: Maybe[str] = None


class SteeringNote(Wire):
    """A Steering message that is held for the Agent, in the words that its model gets."""

    id: str
    message: str
    interrupts: bool = False


class AgentSurfaceView(Wire):
    """An Agent's Menu, which is fixed for a conversation, and the picks that this Turn may make now."""

    instance_id: str
    run_id: str
    sandbox: Maybe[str] = None
    menu: list[MenuEntry]
    allowed: list[str]
    steering: Maybe[list[SteeringNote]] = None


class Sender(Wire):
    """The party that sent an event: an Agent by its slot, or a Gate by its invoke id."""

    party: Literal["agent", "gate"]
    id: str


class EventAnswer(Wire):
    """A Gate or a nested Agent replied to the pick."""

    kind: Literal["event"] = "event"
    event: str
    sender: Maybe[Sender] = None
    payload: dict[str, Json]


class OutputAnswer(Wire):
    """A child Machine or an Effect that the pick started has finished."""

    kind: Literal["output"] = "output"
    actor: str
    output: Json


class ValueAnswer(Wire):
    """The Machine called `answer(value)`."""

    kind: Literal["answer"] = "answer"
    value: Json


PickAnswer: TypeAlias = Annotated[EventAnswer | OutputAnswer | ValueAnswer, Field(discriminator="kind")]


class AgentDeliveryReceipt(Wire):
    """What became of a pick. While it is `outstanding`, its answer is polled by `delivery_id`."""

    delivered: Literal[True] = True
    delivery_id: str
    event: str
    moved: bool
    turn_complete: bool
    allowed: list[str]
    outstanding: Maybe[Literal[True]] = None
    since: Maybe[Instant] = None
    answered: Maybe[Literal[True]] = None
    straight_back: Maybe[Literal[True]] = None
    stopped: Maybe[Literal[True]] = None
    answer: Maybe[PickAnswer] = None
