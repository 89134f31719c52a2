"""Routes that read a run's work from its checkpoints."""

import tempfile
from collections.abc import Awaitable, Callable
from typing import IO, Annotated

import pydantic
import trio

from jr2_trio.wire import limits
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import Conflict, NotFound, Unavailable
from jr2_trio.wire.work import CheckpointView, DiffChoice, WorktreeChoice, WorktreeDiff, WorktreeRefs

from .calls import Call
from .responses import StreamedResponse
from .routes import Band, Field, RawBody, Routes

routes = Routes(Band.READ)

_WORKTREE = [
    Field("workspace", "The Workspace's actor path, joined by `/`."),
    Field("slot", "The Repo Slot."),
    Field("at", "As of the last checkpoint up to this step.", Annotated[int, pydantic.Field(ge=1)]),
]


@routes.add(
    "GET /runs/{runId}/diff",
    query=[
        *_WORKTREE,
        Field("against", "Another run's id: what differs from that run's work, committed or not."),
        Field("since", "Only what changed after this commit, such as one of a Gate's `previous.commits`."),
        Field("commit", "Only what this commit changed."),
        Field("path", f"Only this file, up to {limits.ONE_PATCH_BYTES // limits.MIB} MiB of patch."),
    ],
    answers={200: WorktreeDiff},
    refusals=[NotFound, Conflict, Unavailable],
)
async def read_diff(call: Call, run_id: str) -> WorktreeDiff:
    """What a push of one Worktree would send, and leave behind. If the run has several, the query must name one."""
    choice = read_model(DiffChoice, call.query(), "the query")
    if choice.against is not None:
        await call.require(choice.against, "read")
    return await call.orchestrator.diff(run_id, choice)


@routes.add("GET /runs/{runId}/worktrees", query=_WORKTREE, answers={200: list[WorktreeRefs]}, refusals=[NotFound])
async def list_worktrees(call: Call, run_id: str) -> list[WorktreeRefs]:
    """The Worktrees that a run has or had, as of its last checkpoint."""
    return await call.orchestrator.worktrees(run_id, read_model(WorktreeChoice, call.query(), "the query"))


@routes.add(
    "GET /runs/{runId}/export",
    query=_WORKTREE,
    answers={200: RawBody("application/octet-stream", "One line of JSON with the refs, then a git pack")},
    refusals=[NotFound, Conflict, Unavailable],
)
async def export_worktree(call: Call, run_id: str) -> StreamedResponse:
    """What `jr2 export` makes a clone of one Worktree from."""
    choice = read_model(WorktreeChoice, call.query(), "the query")
    file = call.exchange.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    await call.orchestrator.write_export(run_id, choice, file)
    return _Download(file)


@routes.add("GET /runs/{runId}/checkpoints", answers={200: list[CheckpointView]}, refusals=[NotFound])
async def list_checkpoints(call: Call, run_id: str) -> list[CheckpointView]:
    """The moments that a run has recorded, oldest first."""
    return await call.orchestrator.checkpoints(run_id)


class _Download(StreamedResponse):
    def __init__(self, file: IO[bytes]) -> None:
        length = str(file.tell())
        self.headers = {
            "content-type": "application/octet-stream",
            "content-length": length,
            "cache-control": "no-store",
        }
        self._file = file

    async def pour(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._file.seek(0)
        while piece := await trio.to_thread.run_sync(self._file.read, limits.MIB):
            await write(piece)
