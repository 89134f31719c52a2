"""The orders that an Effector takes. They name secrets and never hold them.

The routes are those of `jr2_harness.processes.jobs`, under the signatures of `signing`.
"""

from typing import Annotated, Literal

from pydantic import Field, RootModel

from .contents import Member
from .jobs import Message
from .push import PushOrder


class Upload(Message):
    worktree: str
    path: str
    """Below the Worktree."""


class HttpOrder(Message):
    """Only `url`, `headers` and `basic` are searched for placeholders. The run's data is in none of them."""

    kind: Literal["http"] = "http"
    method: str
    url: str
    path: tuple[str, ...] = ()
    query: tuple[tuple[str, str], ...] = ()
    headers: dict[str, str] = Field(default_factory=dict)
    plain_headers: dict[str, str] = Field(default_factory=dict)
    """Sent as they are, unless `headers` has the same name."""
    basic: tuple[str, str] | None = None
    text: str | None = None
    upload: Upload | None = None
    timeout: float
    max_body: int


class SecretVariable(Message):
    secret: str
    as_path: bool = False


class CommandOrder(Message):
    """Run in a fresh checkout of `sha`; without one, of the tip of `branch`."""

    kind: Literal["command"] = "command"
    argv: tuple[str, ...] = Field(min_length=1)
    env: dict[str, SecretVariable]
    worktree: str
    branch: str
    sha: str | None = None
    cache: str = ""
    """The Repo's key."""
    members: tuple[Member, ...] = ()
    """The Repo and its submodules, if it has any or uses Git LFS."""
    timeout: float
    tail: int


class RehearsalOrder(Message):
    """Find whether `push` could succeed, and change nothing."""

    kind: Literal["rehearsal"] = "rehearsal"
    push: PushOrder


class Order(RootModel[Annotated[HttpOrder | CommandOrder | PushOrder | RehearsalOrder, Field(discriminator="kind")]]):
    """The body of a start."""
