"""Work that outlives the request that starts it, so that a restarted Orchestrator can find it again.

The Harness keeps its commands this way, and the Effector its Effects. Both have these routes:

    POST   /jobs/{id}           202 started; 200 the id is known, so nothing is started; 503 stopping
    GET    /jobs/{id}?after=N   200 a `JobProgress`, once there is news or after `LONG_POLL`; 404 unknown id
    DELETE /jobs/{id}           200 stop if you can, nobody is waiting; 404 the id was unknown, and now can never start

An id starts at most once in a process's life. Nothing is kept on disk: an id that a new process does not know
may have run in the old one, and it is the caller who decides what follows from that.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

LONG_POLL = 25.0
CANNOT_START = 127


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class JobProgress(Message):
    """`text` is what is still kept of the output from the asked offset to `offset`."""

    text: str = ""
    offset: int = 0
    pinned: str | None = None
    """The commit that the job has settled on. A re-send must use this one."""
    outcome: dict[str, Any] | None = None


class ExecOrder(Message):
    argv: tuple[str, ...] = Field(min_length=1)
    own_script: bool = False
    """`argv[0]` names a file of `jr2_harness.scripts`, to run with the Harness's own interpreter."""
    cwd: str | None = None
    timeout: float
    tail: int
