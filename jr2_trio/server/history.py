"""The route that reads a run's journal."""

from typing import Annotated

import pydantic

from jr2_trio.wire.base import Wire
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import NotFound
from jr2_trio.wire.runs import HistoryStep

from .calls import Call
from .routes import Band, Field, Routes

routes = Routes(Band.READ)

_Step = Annotated[int, pydantic.Field(ge=0)]


class _Wanted(Wire):
    after: _Step = 0


@routes.add(
    "GET /runs/{runId}/history",
    query=[Field("after", "Only the steps after this one.", _Step)],
    answers={200: list[HistoryStep]},
    refusals=[NotFound],
)
async def read_history(call: Call, run_id: str) -> list[HistoryStep]:
    """The steps that a run's journal still holds, oldest first."""
    wanted = read_model(_Wanted, call.query(), "the query")
    return await call.orchestrator.history(run_id, after=wanted.after)
