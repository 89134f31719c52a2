"""What goes into a step, and how a Machine can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from jr2_trio.wire.runs import Usage

from .chart import EventSender

Path = tuple[str, ...]
"""The ids of the child Machines that lead from the root to a Machine."""


@dataclass(frozen=True, slots=True)
class Failure:
    """A Machine gave up on purpose, by entering a failure state."""

    reason: str
    detail: JsonValue = None

    def __str__(self) -> str:
        return self.reason

    def as_output(self) -> JsonValue:
        return {"reason": self.reason} if self.detail is None else {"reason": self.reason, "detail": self.detail}


@dataclass(frozen=True, slots=True)
class Fault:
    """A defect: something that no Workflow does on purpose."""

    message: str
    cause: BaseException | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Done:
    output: JsonValue


class Defective(Exception):
    """No route caught a defect, so the step has no result."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


@dataclass(slots=True)
class Deliver:
    """An event for the Machine at `path`."""

    path: Path
    name: str
    data: Mapping[str, Any]
    sender: EventSender | None = None
    payload: object = None
    """`data` as that Machine's vocabulary parses it, if the caller has done so."""


@dataclass(slots=True)
class Settle:
    """An invocation, or a child Machine, has ended."""

    path: Path
    serial: int
    result: Done | Failure | Fault
    child: str | None = None


@dataclass(slots=True)
class Fire:
    """A timer is due."""

    path: Path
    serial: int


Signal = Deliver | Settle | Fire


@dataclass(slots=True)
class Moment:
    """All that a step may know of the world."""

    run_id: str
    instance_id: str
    now: float
    usage: Usage = field(default_factory=Usage)
    started_by: str | None = None
