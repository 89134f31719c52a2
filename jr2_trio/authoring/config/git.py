"""Which credential opens which Repos."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from .section import FileName, Section, Variable

_Line = Annotated[str, Field(pattern=r"^[^<>\n\x00]*[^<>\s\x00][^<>\n\x00]*$")]


class GitIdentity(Section):
    """Who commits."""

    name: _Line
    """The committer's name."""
    email: _Line
    """The committer's address."""


class GitSigning(GitIdentity):
    """Who signs, with a private key that has no passphrase: an ssh key, or an exported GPG key."""

    ssh_key: FileName | None = None
    """The path of a private key."""
    gpg_key: FileName | None = None
    """The path of a secret key, exported with `--armor`."""

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if (self.ssh_key is None) == (self.gpg_key is None):
            raise ValueError("give either ssh_key or gpg_key")
        return self


class GitPush(Section):
    """A credential for pushing alone, so that the one for cloning can be read-only."""

    token: Variable | None = None
    """The variable that holds a token, for https."""
    ssh_key: FileName | None = None
    """The path of a private key, for ssh."""

    @model_validator(mode="after")
    def _has_a_credential(self) -> Self:
        if self.token is None and self.ssh_key is None:
            raise ValueError("give token or ssh_key")
        return self


class GitCredential(Section):
    """Admits the Repos at or under `match`: `github.com/acme`, `/srv/git`, or `*` for every remote one."""

    match: str
    """A host and path, with no scheme. It matches whole segments, and the longest match wins."""
    token: Variable | None = None
    """For https: the variable that holds a token. If it is unset, the clone is anonymous."""
    username: str = "x-access-token"
    """Sent with the token."""
    ssh_key: FileName | None = None
    """For ssh: the path of a private key with no passphrase."""
    known_hosts: FileName | None = None
    """The ssh host keys to trust; `~/.ssh/known_hosts` if not given."""
    push: GitPush | None = None
    """Used for pushes, in place of `token` and `ssh_key`."""
    sign: GitSigning | None = None
    """Needed by `Push(sign=True)`."""
    committer: GitIdentity | None = None
    """Commits an unsigned squash. It defaults to `sign`'s name and email."""

    @field_validator("match")
    @classmethod
    def _as_identity(cls, match: str) -> str:
        host, slash, path = match.partition("/")
        _, colon, port = host.rpartition("]")[2].partition(":")
        if (match != "*" and (not match or "*" in match or "@" in host or host.startswith((".", "~")))) or (
            colon and not port.isdecimal()
        ):
            raise ValueError(
                'give a host and path with no scheme, user or wildcard, such as "github.com/acme"; '
                'an absolute path; or "*"'
            )
        return f"{host.lower()}{slash}{path}".rstrip("/").removesuffix(".git").rstrip("/") or "/"

    @model_validator(mode="after")
    def _token_has_a_host(self) -> Self:
        if self.match == "*" and (self.token or self.push_token):
            raise ValueError(
                'with match="*", any run could have this token sent to a host of its choice. '
                'Name the host, such as match="github.com"'
            )
        return self

    @property
    def push_token(self) -> str | None:
        return self.push.token if self.push else self.token

    @property
    def push_ssh_key(self) -> FileName | None:
        return self.push.ssh_key if self.push else self.ssh_key

    def admits(self, identity: str) -> bool:
        if self.match == "*":
            return not identity.startswith("/")
        return f"{identity}/".startswith(f"{self.match.rstrip('/')}/")


class Git(Section):
    """Which credential opens which Repos."""

    credentials: Sequence[GitCredential] = ()
    """A Repo that a run's input names must match one of these."""

    def credential_for(self, identity: str) -> GitCredential | None:
        """The entry that matches the most whole segments of a Repo's identity; the first of equals."""
        admitting = (entry for entry in self.credentials if entry.admits(identity))
        return max(admitting, key=lambda entry: len(entry.match.strip("*")), default=None)
