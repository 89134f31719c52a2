"""The bodies, headers and queries that jr2 itself defines, and its smallest answers."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictBool, StrictInt

from .base import Maybe, Wire
from .work import Unpublished

Text = Annotated[str, Field(min_length=1, max_length=1024)]


class EventBody(Wire):
    """An event: its name in `type`, and its payload in the other fields."""

    model_config = ConfigDict(extra="allow")

    type: str


class Cancel(Wire):
    """Ends a run. Its Workspaces are deleted unless `keep` is true."""

    type: Literal["CANCEL"]
    keep: StrictBool = False


class Resume(Wire):
    """`upgrade` moves the run to the current code. `dryRun` only reports what would happen."""

    model_config = ConfigDict(extra="forbid")

    upgrade: StrictBool = False
    dry_run: StrictBool = False


class ResumeAll(Wire):
    """`dryRun` only reports what is held."""

    model_config = ConfigDict(extra="forbid")

    dry_run: StrictBool = False


class FetchedFile(Wire):
    """A Git LFS object. `cache` is empty, or names the cache of a submodule."""

    cache: str
    oid: str = Field(pattern="^[0-9a-f]{64}$")
    size: int = Field(ge=0)


class Fetch(Wire):
    """The Repo to fetch, and perhaps one of its large files."""

    identity: Text
    file: FetchedFile | None = None


class DispatchHeader(Wire):
    """The `jr2-dispatched-by` header of a start that comes from another Orchestrator."""

    run: Text
    slot: Text
    effect: Text
    depth: Annotated[StrictInt, Field(ge=1, lt=2**31)]
    instance: Text


class Ok(Wire):
    """It is done, and saved."""

    ok: Literal[True] = True


class Cancelled(Ok):
    """The run has ended. `unpublished` is the work that its Repos lack, which an export gets back."""

    unpublished: Maybe[list[Unpublished]] = None


class Health(Wire):
    """The Orchestrator's version and, in a cluster, the content hash of its image."""

    ok: Literal[True] = True
    version: str
    hash: Maybe[str] = None


class Ready(Wire):
    """The Orchestrator takes requests."""

    ready: Literal[True] = True


class Refusal(Wire):
    """Why a request was refused. Some routes add fields."""

    model_config = ConfigDict(extra="allow")

    error: str
