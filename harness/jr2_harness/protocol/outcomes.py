"""Outcomes of the Effects that run outside the Orchestrator. Users import these from `jr2_trio.outcomes`."""

from typing import Any, Generic, Literal, cast

from pydantic import JsonValue
from typing_extensions import TypeVar

from .api import Wire

ParsedT = TypeVar("ParsedT", default=Any)


class Outcome(Wire):
    """How an Effect ended. `str()` of it is fit to show a person or a model."""

    @property
    def ok(self) -> bool:
        """Whether this outcome takes `on_ok`."""
        return False

    def wire(self) -> dict[str, JsonValue]:
        """The form that is saved and sent."""
        return {name: value for name, value in self.model_dump(mode="json").items() if value is not None}


def _followed_by(headline: str, detail: str | None) -> str:
    return f"{headline}\n{detail.rstrip()}" if detail and detail.strip() else headline


class Unknown(Outcome):
    """The Effect may or may not have acted. It is not run again."""

    outcome: Literal["unknown"] = "unknown"
    reason: str

    def __str__(self) -> str:
        return f"unknown, so it may have acted: {self.reason}"


class _WithOutput(Outcome):
    tail: str = ""
    """The end of a command's stdout and stderr, merged."""
    truncated: bool | None = None
    """True if there was more output before the tail."""
    dirty: bool | None = None
    """For a command with secrets: the Worktree had changes that its checkout left out."""

    def _told(self, headline: str) -> str:
        return _followed_by(f"{headline}\n[earlier output cut]" if self.truncated else headline, self.tail)


class Exited(_WithOutput):
    """The command ended by itself. Code 127 also stands for a program that could not be started."""

    outcome: Literal["exited"] = "exited"
    code: int

    @property
    def ok(self) -> bool:
        return self.code == 0

    def __str__(self) -> str:
        return self._told(f"exited with code {self.code}")


class TimedOut(_WithOutput):
    """The command or function was stopped at its timeout. It may have acted before that."""

    outcome: Literal["timeout"] = "timeout"

    def __str__(self) -> str:
        return self._told("timed out")


class Killed(_WithOutput):
    """A signal ended the command."""

    outcome: Literal["killed"] = "killed"
    signal: str

    def __str__(self) -> str:
        return self._told(f"killed by {self.signal}")


class Response(Outcome, Generic[ParsedT]):
    """The server answered, with any status. It is `ok` if it is a whole 2xx answer that fits `response=`."""

    outcome: Literal["response"] = "response"
    status: int
    headers: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    content_type: str = ""
    size: int = 0
    body: str | None = None
    """Present only for text."""
    truncated: bool | None = None
    parsed: ParsedT = cast(Any, None)
    """The body as the slot's `response=` type. It is set whenever the response is `ok`."""
    mismatch: str | None = None
    """Why a 2xx body does not fit `response=`."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300 and not self.truncated and self.mismatch is None

    def __str__(self) -> str:
        headline = f"HTTP {self.status}"
        if self.truncated:
            headline += ", with the body cut short"
        if self.mismatch:
            headline += f", but {self.mismatch}"
        return _followed_by(headline, self.body)


class Unreachable(Outcome):
    """No connection could be made, so nothing was sent."""

    outcome: Literal["unreachable"] = "unreachable"
    reason: str

    def __str__(self) -> str:
        return f"unreachable, so nothing was sent: {self.reason}"


class Refused(Outcome):
    """jr2 would not make this request, so nothing was sent."""

    outcome: Literal["refused"] = "refused"
    reason: str

    def __str__(self) -> str:
        return f"refused, so nothing was sent: {self.reason}"


class Pushed(Outcome):
    """The remote has `published`, which is `source` or a signed or squashed copy of it.

    If it is `unchanged` and has no `previous`, there was no commit to push, and the branch was not made.
    """

    outcome: Literal["pushed"] = "pushed"
    published: str
    source: str
    previous: str | None = None
    via: Literal["ancestry", "pair", "cherry"] | None = None
    unchanged: bool | None = None
    new_commits: int | None = None
    squashed: Literal["signed", "unsigned"] | None = None
    sync: Literal["synced", "already", "skipped", "busy", "not-synced"] = "skipped"
    sync_reason: str | None = None

    @property
    def ok(self) -> bool:
        return True

    def __str__(self) -> str:
        commit = self.published[:12]
        sentences = [f"the remote already had {commit}" if self.unchanged else f"pushed {commit}"]
        if self.unchanged and self.previous is None:
            sentences = ["nothing was pushed"]
        if self.new_commits == 0:
            sentences.append("There were no new commits; work that is not committed did not go out")
        if self.sync == "synced":
            sentences.append(f"The local branch was moved from {self.source[:12]} onto it")
        elif self.sync in ("busy", "not-synced"):
            sentences.append(f"The local branch is not on it yet: {self.sync_reason or self.sync}")
        return ". ".join(sentences)


class Rejected(Outcome):
    """The push stopped at `stage`, and the remote is as it was."""

    outcome: Literal["rejected"] = "rejected"
    stage: Literal["start", "fetch", "import", "sign", "push"]
    reason: str
    detail: str | None = None

    def __str__(self) -> str:
        return _followed_by(f"rejected at {self.stage}: {self.reason}", self.detail)


class Diverged(Outcome):
    """The remote branch has commits that match none of the local ones, so nothing was pushed."""

    outcome: Literal["diverged"] = "diverged"
    reason: str
    published: str
    source: str

    def __str__(self) -> str:
        return f"diverged, so nothing was pushed: {self.reason}"
