"""An Agent's Menu and the answers to its picks, as the Harness reads them."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Instant, Json, Maybe, Wire
from .runs import Sender


class SurfaceEvent(Wire):
    """One pick on a Menu. `briefing` marks a pick that takes a Chart, and says how a Chart runs."""

    name: str
    description: Maybe[str] = None
    input: Json
    semantics: Literal["ack", "poll"] = "ack"
    briefing: Maybe[str] = None


class SurfaceMessage(Wire):
    """A Steering message that is held for the Agent, in the words that its model gets."""

    id: str
    message: str
    interrupts: bool = False


class AgentSurfaceView(Wire):
    """An Agent's Menu, which is fixed for a conversation, and the picks that this Turn may make now."""

    instance_id: str
    run_id: str
    sandbox: Maybe[str] = None
    menu: list[SurfaceEvent]
    allowed: list[str]
    steering: Maybe[list[SurfaceMessage]] = None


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


class ToolAttachment(Wire):
    """An image or a PDF in a tool's result. `data` is base64."""

    media_type: str
    name: str
    data: str


class ToolResult(Wire):
    """How one of the user's Effects settled when an Agent called it as a tool, in words for the model."""

    ok: bool
    text: str
    attachments: list[ToolAttachment] = Field(default_factory=list)


class ConversationEntry(Wire):
    """One thing that an Agent was told, said or did. `number` grows over the run's conversations."""

    number: int
    at: Instant
    agent: str
    machine: Maybe[str] = None
    """The actor path of the Agent's Machine, joined by `/`, or `root`."""
    type: str
    """`prompt`, `steering`, `thinking`, `text`, `call`, `result`, `pick`, `answer` or `note`."""
    text: Maybe[str] = None
    name: Maybe[str] = None
    arguments: Maybe[Json] = None
    error: Maybe[Literal[True]] = None
    """The `result` or the `answer` told the model of a failure."""
