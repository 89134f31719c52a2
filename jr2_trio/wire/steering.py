"""Steering: telling a run's Agent something while it works."""

from typing import Literal

from pydantic import ConfigDict, StrictBool, StrictStr

from .base import Instant, Maybe, Wire


class AgentSlot(Wire):
    """One Agent of one live Machine, named as `root/coder` or `body/coder`. It is `open` while it has a Turn."""

    agent: str
    open: bool
    steerable: bool


class Steer(Wire):
    """A message for an Agent. `agent` may be a bare name if that is enough, and left out if the run has one Agent.

    `interrupt` cuts the running command or model request, so that the text is heard now. `stop` ends the Turn with an
    `AgentFault`; the text is then optional, and waits for the Agent's next Turn.
    """

    model_config = ConfigDict(extra="forbid")

    agent: Maybe[StrictStr] = None
    text: StrictStr = ""
    interrupt: StrictBool = False
    stop: StrictBool = False


class SteeringReceipt(Wire):
    """The message is saved. Unless the Agent's Turn is `open`, its next Turn hears it."""

    id: str
    agent: str
    open: bool


class SteeringAuthor(Wire):
    """A `caller` of the API, the `workflow` itself, or a `source` whose words the Workflow passes on."""

    kind: Literal["caller", "workflow", "source"]
    name: Maybe[str] = None


class SteeringMessage(Wire):
    """A message, and what became of it. It is `not-delivered` if its Agent's Machine ended first."""

    id: str
    agent: str
    author: SteeringAuthor
    text: str
    at: Instant
    outcome: Literal["held", "heard", "not-delivered"]
    interrupt: Maybe[Literal[True]] = None
    stop: Maybe[Literal[True]] = None
