"""The Harness wire: what the Orchestrator sends to a Harness, and what it reads back.

`:iid` names a conversation and is one percent-encoded segment. Errors are `{error}`. Every call is safe to
repeat.

`POST /conversations/:iid`: Admission -> Admitted, once it is on disk.
    A submission id that is already known gets its first answer again, and nothing runs twice. 400 for a
    definition that this Harness cannot run; 403 for Working tools on the Instance Harness; 404 if `kept` and
    there is no such conversation; 503 while draining. A refusal creates nothing.
`GET /conversations/:iid?offset=&wait=&streamed=`: Page.
    With nothing at `offset`, waits up to `wait` seconds (at most 25) for a record. 404 if it is unknown. With
    `streamed`, the number of the last piece that the reader has, the Page also brings text that is being written.
`POST /conversations/:iid/interrupt`: Interrupt -> {}.
    Hands Steering messages to what is running. Otherwise they are found on the surface, between two requests.
`POST /conversations/:iid/abort`: Abort -> Aborted.
    Answers once what it stopped has settled, so that a Page read afterwards holds the last usage.
`PUT /conversations/:iid`: the `History` texts of another conversation, joined -> {}.
    Makes the conversation with those messages, unless it exists.
`PUT /conversations`: Live -> Freed.
    Deletes each idle conversation that is not listed.

A conversation runs one Submission at a time, in order of admission. Each ends with one `SubmissionEnded` record.

The Harness calls the Orchestrator through its Custodian:

    GET  /agents/:iid/surface                -> AgentSurfaceView; 404 means that the Turn is over.
    POST /agents/:iid/events                 {type, ...payload} -> AgentDeliveryReceipt
    GET  /agents/:iid/deliveries/:id         -> AgentDeliveryReceipt, as a long poll
    POST /agents/:iid/tools/:name            the arguments -> ToolAnswer, once the Effect has settled

Both POSTs carry `Idempotency-Key: <submission id>.<step>`. After a 502, a 503, a 504 or a lost answer, each
call is made again, with the same key.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from .attachments import Media
from .picks import AgentSurfaceView, PickAnswer, SteeringNote

Access = Literal["write", "read", "none"]
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh"]
ProgramKind = Literal["claude-code", "codex", "acp"]
JsonObject = dict[str, JsonValue]

MAX_WAIT = 25.0
LARGEST_HISTORY = 128 * 2**20


class HarnessWire(BaseModel):
    """Unknown fields are ignored, since a Harness may outlive the Orchestrator that started it."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class ToolSpec(HarnessWire):
    """A tool as the model sees it. `input` is the JSON Schema of an object."""

    name: str
    description: str = ""
    input: JsonObject


class McpServer(HarnessWire):
    """An MCP server: a `command` that speaks on stdio, or a `url`."""

    name: str
    command: tuple[str, ...] | None = None
    url: str | None = None
    secret: str | None = None
    tools: tuple[str, ...] | None = None
    timeout: float = 60


class AgentProgram(HarnessWire):
    """A coding agent that drives the Turn over the Agent Client Protocol. `idle_timeout` is in seconds."""

    kind: ProgramKind
    command: tuple[str, ...] = Field(min_length=1)
    env: dict[str, str] = {}
    idle_timeout: float = 300


class Definition(HarnessWire):
    """An Agent, with this Turn's model and thinking level. `tools` are the user's Effects."""

    name: str
    model: str
    fallback: tuple[str, ...] = ()
    instructions: str
    workspace: Access = "write"
    thinking_level: ThinkingLevel = "off"
    tools: tuple[ToolSpec, ...] = ()
    mcp: tuple[McpServer, ...] = ()
    max_steps: int = 256
    program: AgentProgram | None = None


class Allowance(HarnessWire):
    """What one Submission may still spend. Once either is used up, it makes no further model request."""

    tokens: int | None = None
    usd: float | None = None


class ConversationNew(HarnessWire):
    """The Turn asked to continue a conversation that is gone."""

    kind: Literal["conversation-new"] = "conversation-new"
    reason: str


class PickAnswered(HarnessWire):
    """The answer to a pick that the Agent never read. `cut` says that a Harness restart came between."""

    kind: Literal["pick-answer"] = "pick-answer"
    pick: str
    cut: bool = False
    answer: PickAnswer | None = None
    stopped: bool = False


class LimitPassed(HarnessWire):
    """The Sandbox's processes were killed at a limit of its Size."""

    kind: Literal["limit-passed"] = "limit-passed"
    reason: str
    advice: str


class Forked(HarnessWire):
    """This is the Agent's first Turn in a fork. `branch` is its Workspace's, and `say` a person's note."""

    kind: Literal["forked"] = "forked"
    branch: str | None = None
    say: str | None = None


Notice = Annotated[ConversationNew | PickAnswered | LimitPassed | Forked, Field(discriminator="kind")]


class ProjectSource(HarnessWire):
    """Where a Worktree's instructions and skills are read from: a commit in the cache that `repo` names."""

    repo: str
    commit: str
    worktree: str
    folder: str = ""
    """The working directory, below the Worktree."""


class Interrupt(HarnessWire):
    steering: tuple[SteeringNote, ...]


class Admission(HarnessWire):
    """One prompt. With `kept`, the conversation must exist already."""

    submission_id: str = Field(pattern=r"^[!-~]{1,200}$")
    definition: Definition
    message: str
    attachments: tuple[Media, ...] = ()
    cwd: str | None = None
    notices: tuple[Notice, ...] = ()
    kept: bool = False
    projects: tuple[ProjectSource, ...] = ()
    record_results: bool = False
    allowance: Allowance = Allowance()
    surface: AgentSurfaceView | None = None
    """As it is now, so that a Submission that can start at once need not ask."""


class Admitted(HarnessWire):
    """`offset` is at or before the Submission's first record."""

    offset: int


class Abort(HarnessWire):
    """Stops the named Submission, or all that are running or queued.

    A named one that has not been admitted yet is remembered, and settles `aborted` when it comes.
    """

    submission_id: str | None = None
    offset: int | None = Field(default=None, ge=0)
    """If given, the answer has the Page from there on."""


class LiveConversations(HarnessWire):
    live: tuple[str, ...]


class Freed(HarnessWire):
    freed: int


class RequestUsage(HarnessWire):
    """Tokens of one model request. The four counts do not overlap. `usd` is None if the price is unknown."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class History(HarnessWire):
    """Part of a conversation, whole, in a form that only a Harness reads. With `from_start`, none came before it."""

    text: str
    from_start: bool = False


class _Record(HarnessWire):
    submission_id: str
    at: float
    """Seconds since the epoch."""
    history: History | None = Field(default=None, exclude_if=lambda history: history is None)
    """In a Page: what the conversation gained between the record before and this one."""


class Said(_Record):
    """A piece of the conversation. `prompt` is written once the surface is read: its notices are then
    delivered.
    """

    type: Literal["prompt", "thinking", "text"]
    text: str


class Called(_Record):
    """The model called a tool. `name` is bare for a pick. Long strings in `arguments` are cut."""

    type: Literal["call"] = "call"
    name: str
    pick: bool
    arguments: JsonValue


class Answered(_Record):
    """What the model was told of its pick."""

    type: Literal["answer"] = "answer"
    name: str
    text: str
    error: bool = False


class CallReturned(_Record):
    """What the model was told of a call that is no pick, whole and unscrubbed. Only with `record_results`."""

    type: Literal["result"] = "result"
    name: str
    text: str
    error: bool = False


class Steered(_Record):
    """The Steering message is in the conversation. This may be said more than once."""

    type: Literal["steered"] = "steered"
    id: str


class HostRefused(_Record):
    """A command asked for a host that is not in the egress list."""

    type: Literal["refused"] = "refused"
    host: str


class Used(_Record):
    """One model request, written before any of its calls runs."""

    type: Literal["usage"] = "usage"
    model: str
    usage: RequestUsage
    seconds: float = 0
    """How long it took."""


class Noted(_Record):
    """Something that a reader should know: a compaction, a retried request, a warning."""

    type: Literal["note"] = "note"
    text: str
    attempt: int | None = None
    """Set if a request failed and will be tried again: how often it has been tried."""


FaultType = Literal[
    "submission_failed",
    "provider_limit",
    "provider_failed",
    "program_failed",
    "runaway",
    "allowance_spent",
    "harness_restarted",
]


class SubmissionFault(HarnessWire):
    """`message` says what happened and what to do about it, for a person."""

    type: FaultType
    message: str


class SubmissionEnded(_Record):
    """The last record of a Submission.

    `completed`: the model stopped, and as far as the Harness knows the Turn is open. `ended`: a pick ended
    the Turn. `aborted`: by an abort, or because the surface was gone. `failed` comes with `error`.
    """

    type: Literal["settled"] = "settled"
    outcome: Literal["completed", "ended", "aborted", "failed"]
    error: SubmissionFault | None = None


Record = Annotated[
    Said | Called | Answered | CallReturned | Steered | HostRefused | Used | Noted | SubmissionEnded,
    Field(discriminator="type"),
]
StreamKind = Literal["thinking", "text", "output"]


class Streamed(HarnessWire):
    """A piece of a reply, or whole lines of a command's output, that came just before the record at `offset`."""

    number: int
    """Counts from 1. A gap means that the reader was too slow for what lay there."""
    offset: int
    kind: StreamKind
    text: str


class Page(HarnessWire):
    """Records from the offset asked for. `next` is the offset to ask for next; offsets survive restarts."""

    records: tuple[Record, ...]
    next: int
    streamed: tuple[Streamed, ...] = ()


class Aborted(HarnessWire):
    aborted: bool
    page: Page | None = None


class ToolAnswer(HarnessWire):
    """How a user's Effect settled, in words for the model."""

    ok: bool
    text: str
    attachments: tuple[Media, ...] = ()
