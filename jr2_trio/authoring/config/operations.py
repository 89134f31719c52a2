"""What starts runs without a caller, and how many may be live."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, StrictInt, field_validator

from .deliveries import Delivery
from .secrets import secret_in, signing_key_in
from .section import Section, Variable

_Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")]


class RunLimit(Section):
    """The most runs of a Workflow that may be live at once. The rest wait, in the order of their starts.

    A run has its place while it is active, even if it only waits at a Gate, and until its Turns, commands and
    Workspaces have stopped. One that is `error` or `drifted` has none, and cannot be resumed while there is no room.
    Places are counted from the saved runs, so a kill leaks none.

    A queued run begins under the code that was current at its start. One whose `per` value has no room does not hold
    up those behind it. A run that waits for a `Dispatch` of its own Workflow needs room for both.

    Lowering a limit stops no run. A run that started before a limit with `per` was added does not count under it.
    """

    workflow: str
    """A wrapper's limit covers its named Charts too."""
    live: Annotated[StrictInt, Field(ge=1)]
    """How many."""
    per: str | None = None
    """A field of the input. Each value of it has the limit to itself."""


class Schedule(Section):
    """Starts one run at each time that `cron` names.

    Daylight saving is treated as Debian's cron does. A fixed time that the change skips fires when the clocks change,
    and one that comes twice fires the first time. If the minute or the hour starts with `*`, or there is a field for
    seconds, it fires whenever the wall clock matches. A clock that is set back repeats no firing. Under Trio's
    `autojump_clock`, it fires in virtual time.
    """

    name: _Name
    """Its place in time is saved under this name."""
    cron: str
    """Minute, hour, day, month and weekday, as in Debian's cron. A sixth field, in front, is the second."""
    workflow: str
    """What to start."""
    input: Mapping[str, Any] | Callable[[datetime], object] = {}  # noqa: RUF012
    """The run's input, or a function that makes it from the firing's time. The function must not block. If it raises,
    or the start is refused, that firing is logged and passed over."""
    timezone: str = "UTC"
    """An IANA name, such as `Europe/Paris`."""
    overlap: Literal["skip", "allow", "cancel"] = "skip"
    """If a run of it is still active or queued: start none, start another, or cancel that one first."""
    missed: Literal["latest", "skip", "all"] = "latest"
    """Which firings to make up for, of those over 60 s old, as after a stop or a laptop's sleep: the latest, unless a
    later one is on time; none; or the latest 100 in order, with `overlap` applied to each. A schedule that is new,
    renamed, or has a new `cron` or `timezone` has missed nothing."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            next(CronSim(cron, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            problem = str(error).lower() or "it never fires"
            raise ValueError(f'{problem}. Give minute, hour, day, month and weekday, as in "30 9 * * MON"') from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (LookupError, ValueError, OSError):
            raise ValueError(f'there is no time zone {name!r}. Give an IANA name, such as "Europe/Paris"') from None
        return name

    def firings(self, after: float) -> Iterator[float]:
        """Each wall time after that one at which it fires."""
        from cronsim import CronSim

        times = (each.timestamp() for each in CronSim(self.cron, self.local(after)))
        # From within an hour that comes twice, cronsim can give a time in the first of them.
        return (time for time in times if time > after)

    def local(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, ZoneInfo(self.timezone))


class Webhook(Section):
    """Takes signed deliveries at `POST /webhooks/<name>`, which needs no token.

    | Answer | Means |
    |---|---|
    | 200 | All is saved. The body lists the runs `started` and `answered`, and says if it is `repeated`. |
    | 400, 413 | The body is not a JSON object, or is over 4 MiB. |
    | 401 | The signature is missing, wrong or stale. |
    | 409 | GitHub sent an earlier body under a new delivery id. Nothing was done, and the log says so. |
    | 422 | A start or a send was refused, and `report` says why. The others were done. |
    | 429, 503 | The queue is full, the secret is not set, or the Orchestrator cannot save now. Deliver it again. |
    | 500 | `handle` failed. The traceback is in the log. |

    A second press of GitHub's "Run workflow" gets that 409, since it cannot be told from a replay. Give such a workflow
    an input that differs.
    """

    name: _Name
    """The end of its URL."""
    scheme: Literal["github", "standard"]
    """How deliveries are signed. "github" checks `X-Hub-Signature-256`, and knows a redelivery by its body, since the
    delivery's id is not signed. "standard" checks a `v1` signature of Standard Webhooks with a `whsec_` secret, and
    that `webhook-timestamp` is within 5 minutes; it knows a redelivery by `webhook-id`."""
    secret: Variable
    """The variable that holds the signing secret."""
    handle: Callable[[Delivery], None]
    """Says what a delivery does, by calling its `start` and `send`. It has 5 s, and may ask for 100 things."""

    @field_validator("handle")
    @classmethod
    def _is_plain(cls, handle: Callable[[Delivery], None]) -> Callable[[Delivery], None]:
        if inspect.iscoroutinefunction(handle):
            raise ValueError("give a plain function, not an async one. Slow work belongs in the run that it starts")
        return handle

    def read(self) -> str:
        """The secret, from this process's environment. Raises a `LoadError` that never shows it."""
        return secret_in(f"Webhook {self.name}", self.secret)

    def key(self) -> bytes:
        """What deliveries are signed with. Raises as `read` does."""
        if self.scheme == "github":
            return os.fsencode(self.read())
        return signing_key_in(f"Webhook {self.name}", self.secret)
