"""What a receiver of notices is sent, in the shape that Standard Webhooks suggests."""

from typing import Literal

from .base import Instant, Json, Maybe, Wire
from .callers import Identity
from .runs import Status


class NoticeData(Wire):
    """`url` opens the run in the Console. `gate`, `by` and `meta` go with a Gate, and `reason` with a failure."""

    instance: str
    workflow: str
    run_id: str
    status: Status
    url: str
    labels: dict[str, str]
    started_by: Maybe[Identity] = None
    gate: Maybe[str] = None
    by: Maybe[list[str]] = None
    meta: Maybe[dict[str, Json]] = None
    reason: Maybe[str] = None


class Notice(Wire):
    type: Literal["gate.opened", "run.failed"]
    timestamp: Instant
    data: NoticeData

    @property
    def kind(self) -> Literal["gate", "failure"]:
        """As `Notify.on` names it."""
        return "gate" if self.type == "gate.opened" else "failure"
