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
    """The most runs of a Workflow that may be live at once. The rest wait, in the order of their starts."""

    workflow: str
    """A wrapper's limit covers its named Charts too."""
    live: Annotated[StrictInt, Field(ge=1)]
    """How many."""
    per: str | None = None
    """A field of the input. Each value of it has the limit to itself."""


class Schedule(Section):
    """Starts one run at each time that `cron` names."""

    name: _Name
    """Its place in time is saved under this name."""
    cron: str
    """Minute, hour, day, month and weekday, as in Debian's cron. A sixth field, in front, is the second."""
    workflow: str
    """What to start."""
    input: Mapping[str, Any] | Callable[[datetime], object] = {}  # noqa: RUF012
    """The run's input, or a function that makes it from the firing's time."""
    timezone: str = "UTC"
    """An IANA name, such as `Europe/Paris`."""
    overlap: Literal["skip", "allow", "cancel"] = "skip"
    """If a run of it is still active: start none, start another, or cancel that one first."""
    missed: Literal["latest", "skip", "all"] = "latest"
    """Which firings to make up for, of those that passed while the Orchestrator was away."""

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
    """Takes signed deliveries at `POST /webhooks/<name>`."""

    name: _Name
    """The end of its URL."""
    scheme: Literal["github", "standard"]
    """How deliveries are signed: as GitHub does, or by Standard Webhooks."""
    secret: Variable
    """The variable that holds the signing secret."""
    handle: Callable[[Delivery], None]
    """Says what a delivery does, by calling its `start` and `send`."""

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
