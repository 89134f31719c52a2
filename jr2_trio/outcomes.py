"""What can come of an Effect. Each outcome has `outcome`, `ok`, and a `str()` fit for a person or a model."""

from typing import Any, Generic, Literal, TypeAlias

from pydantic import JsonValue
from typing_extensions import TypeVar

from jr2_harness.protocol.outcomes import (
    Diverged,
    Exited,
    Killed,
    Outcome,
    Pushed,
    Refused,
    Rejected,
    Response,
    TimedOut,
    Unknown,
    Unreachable,
)

__all__ = [
    "CeilingHit",
    "ChartDone",
    "ChartOutcome",
    "ChartRefused",
    "CommandOutcome",
    "DispatchOutcome",
    "DispatchRefused",
    "Diverged",
    "Exited",
    "FunctionOutcome",
    "HttpOutcome",
    "Killed",
    "Outcome",
    "PushOutcome",
    "Pushed",
    "Raised",
    "Refused",
    "Rejected",
    "Response",
    "Returned",
    "Settled",
    "Started",
    "TimedOut",
    "Unknown",
    "Unreachable",
]

ValueT = TypeVar("ValueT", default=Any)
CeilingName: TypeAlias = Literal["turns", "wallClock", "transitions", "fanOut", "size"]


class Started(Outcome):
    """The dispatched run has started."""

    outcome: Literal["started"] = "started"
    run: str

    @property
    def ok(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"started run {self.run}"


class Settled(Outcome):
    """The dispatched run has ended, or is still `live` at the timeout."""

    outcome: Literal["settled"] = "settled"
    run: str
    status: Literal["done", "failed", "error", "cancelled", "lost", "drifted", "live"]
    output: Any = None

    @property
    def ok(self) -> bool:
        return self.status == "done"

    def __str__(self) -> str:
        if self.status == "live":
            return f"run {self.run} was still live at the timeout"
        return f"run {self.run} ended {self.status}"


class DispatchRefused(Outcome):
    """No run was started. `status` is the HTTP status, or 0 if jr2 would not send the request."""

    outcome: Literal["refused"] = "refused"
    status: int
    report: list[str]

    def __str__(self) -> str:
        return f"refused with status {self.status}, so no run started: {'; '.join(self.report)}"


class Returned(Outcome, Generic[ValueT]):
    """The function returned."""

    outcome: Literal["returned"] = "returned"
    value: ValueT

    @property
    def ok(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"returned {self.value!r}"


class Raised(Outcome):
    """The function raised an exception of the class named `error`. It is logged, with a traceback if unforeseen."""

    outcome: Literal["raised"] = "raised"
    error: str
    message: str = ""

    def __str__(self) -> str:
        return f"raised {self.error}: {self.message}" if self.message else f"raised {self.error}"


class ChartDone(Outcome):
    """The Chart reached a final state."""

    outcome: Literal["done"] = "done"
    output: JsonValue = None

    @property
    def ok(self) -> bool:
        return True

    def __str__(self) -> str:
        return "the Chart is done"


class ChartRefused(Outcome):
    """The Chart was not admitted, or referred to something absent. `report` has one line for each fault."""

    outcome: Literal["refused"] = "refused"
    report: list[str]

    def __str__(self) -> str:
        return "\n".join(["the Chart was refused:", *self.report])


class CeilingHit(Outcome):
    """The Chart was stopped at one of its ceilings."""

    outcome: Literal["ceiling"] = "ceiling"
    ceiling: CeilingName
    detail: str

    def __str__(self) -> str:
        return f"the Chart hit its {self.ceiling} ceiling: {self.detail}"


ChartOutcome: TypeAlias = ChartDone | ChartRefused | CeilingHit
CommandOutcome: TypeAlias = Exited | TimedOut | Killed | Unknown
HttpOutcome: TypeAlias = Response | Unreachable | Refused | Unknown
PushOutcome: TypeAlias = Pushed | Rejected | Diverged | Unknown
DispatchOutcome: TypeAlias = Started | Settled | DispatchRefused | Unreachable | Unknown
FunctionOutcome: TypeAlias = Returned | Raised | TimedOut | Unknown
