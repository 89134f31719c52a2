"""jr2's own way to drive a Turn: prompt the model, run its calls, and go round until it stops or a pick ends it.

- The tools and the system prompt do not change, and messages are only appended, but for a compaction.
- The calls of one answer run one at a time and in order, so a pick cannot overtake the work that it reports.
"""

import trio

from jr2_harness.protocol import briefing, prices

from . import compaction
from .asking import Failed, Overflow
from .control import TurnOver
from .providers.messages import AssistantMessage, Call, Draft, Request, ToolResult, UserMessage, well_formed
from .seat import AgentSeat
from .tools.tool import Output


class ModelLoop:
    def __init__(self, seat: AgentSeat) -> None:
        self._seat = seat
        self._conversation = seat.conversation
        self._report = seat.report
        self._model = seat.definition.model
        self._window = prices.context_window(self._model, seat.provider)

    async def run(self) -> None:
        seat = self._seat
        if self._window is None and not self._conversation.messages:
            self._report.noted(
                f"The context window of {self._model} is unknown, so this conversation is compacted only if the "
                "server says that it is too long. State its Provider's context_window in Config.",
                label="warning",
            )
        seat.add_prompt()
        while not seat.aborted:
            draft = await self._ask()
            message = draft.message(self._model)
            self._report.said("thinking", well_formed(draft.thinking))
            self._report.said("text", message.text)
            if message.calls or message.text.strip():  # providers refuse a history with an empty reply
                self._conversation.add(message)
            if not message.calls:
                seat.ending = "completed"
                return
            await self._run_calls(message.calls, last_is_cut=draft.stop == "length")
            if seat.ending:
                return
            try:
                await seat.add_news()
            except TurnOver:  # no abort comes for a run that ended in error, and the model must not spend on
                return

    def _request(self) -> Request:
        seat = self._seat
        messages, level = tuple(self._conversation.messages), seat.definition.thinking_level
        return Request(self._model, seat.provider, seat.system_prompt(), messages, seat.specs, level)

    async def _ask(self) -> Draft:
        try:
            if self._window:
                fits = compaction.room(self._window, self._request())
                if (self._conversation.context_tokens() or 0) > fits:
                    await self._compact(fits)
            try:
                return await self._ask_once()
            except Overflow:
                # The window is smaller than was thought. Half of what was refused is the next guess.
                if not await self._compact(self._request().estimated_tokens() // 2):
                    raise
            return await self._ask_once()
        except Overflow as overflow:
            raise Failed(
                "submission_failed",
                f"the conversation does not fit the context window of {self._model} ({overflow}). "
                "Shorten the prompt, or use a model with a larger window.",
            ) from None

    async def _ask_once(self) -> Draft:
        asker = self._seat.asker
        try:
            return await asker.ask(self._request())
        except trio.Cancelled:
            if (text := well_formed(asker.draft.text)).strip():
                self._conversation.add(AssistantMessage(model=self._model, text=text))
                self._report.said("text", text)
            raise

    async def _compact(self, fits: int) -> bool:
        seat = self._seat
        cut = await compaction.compact(seat.asker, self._request(), seat.admission.message, fits)
        if cut is not None:
            self._conversation.append(cut)
            self._conversation.add(UserMessage(text=seat.turn_block()))
            self._report.noted(f"Compacted: a summary replaces {cut.count} older messages.", label="compacted")
        return cut is not None

    async def _run_calls(self, calls: tuple[Call, ...], *, last_is_cut: bool) -> None:
        seat = self._seat
        seat.picked = False
        for call in calls:
            pick = seat.picks.get(call.name)
            self._report.called(pick or call.name, call.sendable(), pick=pick is not None)
            if seat.ending:
                output = Output(briefing.AFTER_THE_TURN, error=True)
            elif why := seat.runaway.check(call):
                raise Failed("runaway", why)
            elif last_is_cut and call is calls[-1]:
                output = Output(briefing.CUT_AT_THE_LIMIT, error=True)
            else:
                output = await seat.run_call(call, seat.runaway.steps)
            text = output.text if output.text.strip() else "[No output.]"
            self._conversation.add(ToolResult(call_id=call.id, text=text, error=output.error, images=output.images))
            if pick is not None:
                self._report.answered(pick, text, error=output.error)
