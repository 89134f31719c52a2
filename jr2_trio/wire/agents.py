"""What an Agent's tools gave it, and its conversation."""

from typing import Literal

from pydantic import Field

from .base import Instant, Json, Maybe, Wire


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
