"""What a push is asked, and what it needs the Effector to hold."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from .contents import Member
from .jobs import Message


class Pair(Message):
    """An earlier push: `published` is the signed or squashed copy of `source`."""

    published: str
    source: str


class PushOrder(Message):
    """Push `sha`, or without one the tip of `branch`, to `branch` at `url`."""

    kind: Literal["push"] = "push"
    url: str
    credential: str
    """The `match` of its entry."""
    cache: str
    """The Repo's key."""
    worktree: str
    branch: str
    sha: str | None = None
    approved: str | None = None
    """If set, the tip must be this commit, and `sha` must be this or one of its ancestors."""
    had: tuple[str, ...] = ()
    """Commits that the branch has been at. Only these and their ancestors may be erased from the remote."""
    even_if_empty: bool = False
    """Make the remote branch even for a commit that the remote has already."""
    force: bool = False
    sign: bool = False
    squash: str | None = None
    """The message of the one commit."""
    pairs: tuple[Pair, ...] = ()
    members: tuple[Member, ...] = ()
    """The Repo and its submodules, if it has any or uses Git LFS."""
    member_credentials: dict[str, str] = Field(default_factory=dict)
    """The `match` for each of their urls."""
    timeout: float


class PushCredential(BaseModel):
    """One entry of `git.credentials`, with its values."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    username: str = "x-access-token"
    token: str | None = Field(default=None, repr=False)
    ssh_key: str | None = Field(default=None, repr=False)
    known_hosts: str = ""
    signing_key: str | None = Field(default=None, repr=False)
    signing_format: Literal["ssh", "openpgp"] = "ssh"
    signer: tuple[str, str] | None = None
    """Name and email."""
    committer: tuple[str, str] | None = None
    proxy: dict[str, str] = Field(default_factory=dict, repr=False)
    """The variables that lead git out of this network."""
    problem: str | None = None
    """Why a value could not be read. It refuses the pushes of this entry, and no other work."""

    def secrets(self) -> Iterator[tuple[str, str]]:
        named = {"git-token": self.token, "git-ssh-key": self.ssh_key, "git-signing-key": self.signing_key}
        return ((name, value) for name, value in named.items() if value)
