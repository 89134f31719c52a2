"""One Submission, from its admission to its `Settled` record, whatever drives it."""

import logging
from collections.abc import Iterable

import trio

from jr2_harness.protocol.picks import SteeringNote
from jr2_harness.protocol.turns import Admission, SubmissionFault

from .asking import Failed
from .conversation import Conversation, Outcome
from .model_loop import ModelLoop
from .seat import AgentSeat, Surroundings

log = logging.getLogger("jr2.harness")


class Submission:
    def __init__(self, around: Surroundings, conversation: Conversation, admission: Admission) -> None:
        self.id = admission.submission_id
        self.settled = trio.Event()
        self._seat = AgentSeat(around, conversation, admission)

    def abort(self) -> None:
        self._seat.abort()

    def steer(self, notes: Iterable[SteeringNote]) -> None:
        self._seat.inbox.offer(notes)

    def drain(self) -> None:
        self._seat.drain()

    async def run(self) -> None:
        try:
            outcome, fault = await self._outcome()
            self._seat.conversation.settle(self.id, outcome, fault)
            self._seat.report.print(outcome, fault.message if fault else self.id)
        finally:
            self.settled.set()

    async def _outcome(self) -> tuple[Outcome, SubmissionFault | None]:
        fault = None
        try:
            with self._seat.scope:
                await trio.lowlevel.checkpoint()
                async with trio.open_nursery() as nursery:
                    try:
                        await self._drive(nursery)
                    except Failed as failure:
                        fault = failure.fault
                    nursery.cancel_scope.cancel()
        except Exception as error:
            log.exception("a Submission failed")
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            fault = Failed("submission_failed", f"the Harness failed with {cause!r}; see its log").fault
        return ("failed", fault) if fault else (self._seat.ending or "aborted", None)

    async def _drive(self, nursery: trio.Nursery) -> None:
        seat, program = self._seat, self._seat.definition.program
        if not await seat.open(nursery):
            return
        if program is None:
            await ModelLoop(seat, nursery).run()
        else:
            from .acp.driver import ProgramDriver  # so that other Harnesses start sooner

            await ProgramDriver(seat, program).run()
