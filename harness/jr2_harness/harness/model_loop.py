"""jr2's own way to drive a Turn: prompt the model, run its calls, and go round until it stops or a pick ends it.

- The tools and the system prompt do not change, and messages are only appended, but for a compaction
  or the withdrawal of what a model could not take.
- The calls of one answer run one at a time and in order, so a pick cannot overtake the work that it reports.
"""

from collections.abc import Sequence

import trio

from jr2_harness.protocol import briefing, prices

from . import compaction
from .asking import Failed, ModelRefused, Overflow
from .control import TurnOver
from .providers.messages import (
    AssistantMessage,
    EncodedHistory,
    ModelCall,
    PartialReply,
    ProviderRequest,
    ToolMessage,
    UserMessage,
    attachments_of,
    well_formed,
)
from .seat import AgentSeat
from .streaming import DraftSampler
from .tools.tool import Output


class ModelLoop:
    def __init__(self, seat: AgentSeat, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._seat = seat
        self._conversation = seat.conversation
        self._report = seat.report
        self._asker = seat.asker
        self._encoded = EncodedHistory()
        self._has_had_answer = False

    async def run(self) -> None:
        seat = self._seat
        seat.add_prompt()
        while not seat.aborted:
            has_stopped = await self._step()
            if seat.ending:
                return
            try:
                news = await seat.add_news(only_if_steered=has_stopped)
            except TurnOver:  # no abort comes for a run that ended in error, and the model must not spend on
                return
            if has_stopped and not news:
                seat.ending = "completed"
                return

    async def _step(self) -> bool:
        """One answer and its calls. True if it had none."""
        with self._seat.inbox.interruptible() as asking:
            draft = await self._ask()
        if asking.cancelled_caught:
            return False
        self._has_had_answer = True
        self._seat.inbox.unanswered.clear()
        self._warn_of_unknown_window()
        message = draft.message(self._asker.model)
        self._report.said("thinking", well_formed(draft.thinking))
        self._report.said("text", message.text)
        if message.calls or message.text.strip():  # providers refuse a history with an empty reply
            self._conversation.add(message)
        if message.calls and not any(call.name in self._seat.picks for call in message.calls):
            self._seat.glance_ahead(self._nursery)
        await self._run_calls(message.calls, last_is_cut=draft.stop == "length")
        return not message.calls

    def _window(self) -> int | None:
        """The table is slow to load, so this is not asked before a conversation's first request."""
        return prices.context_window(self._asker.model, self._asker.provider)

    def _warn_of_unknown_window(self) -> None:
        if len(self._conversation.messages) == 1 and self._window() is None:
            self._report.noted(
                f"The context window of {self._asker.model} is unknown, so this conversation is compacted only if "
                "the server says that it is too long. State its Provider's context_window in Config.",
                label="warning",
            )

    def _request(self) -> ProviderRequest:
        seat = self._seat
        messages, level = tuple(self._conversation.messages), seat.definition.thinking_level
        model, provider = self._asker.model, self._asker.provider
        return ProviderRequest(
            model, provider, seat.system_prompt(), messages, seat.specs, level, encoded=self._encoded
        )

    async def _ask(self) -> PartialReply:
        try:
            if (size := self._conversation.context_tokens()) and (window := self._window()):
                fits = compaction.room(window, self._request())
                if size > fits:
                    await self._compact(fits)
            try:
                return await self._ask_once()
            except Overflow:
                # The window is smaller than was thought. Half of what was refused is the next guess.
                if not await self._compact(self._request().estimated_tokens() // 2):
                    raise
            return await self._ask_once()
        except Overflow as overflow:
            raise self._not_taken(
                f"the conversation does not fit the context window of {self._asker.model} ({overflow}). "
                "Shorten the prompt, or use a model with a larger window.",
                why="it was too long",
                kept=self._seat.inbox.unanswered,
            ) from None
        except ModelRefused as refusal:
            raise self._not_taken(refusal.fault.message, why="the model refused it") from None

    def _not_taken(self, message: str, *, why: str, kept: Sequence[str] = ()) -> Failed:
        """What came last is the likely cause. With that withdrawn, the next Turn can go on with all the rest.

        `kept` is the steering that went with it, if no model has read that.
        """
        note = briefing.WITHDRAWN.format(why)
        if self._conversation.withdraw_unanswered(note, with_results=self._has_had_answer):
            for text in kept:
                self._conversation.add(UserMessage(text=text))
            return Failed("provider_failed", message)
        return Failed("submission_failed", message)

    async def _ask_once(self) -> PartialReply:
        try:
            with DraftSampler(lambda: self._asker.draft, self._report.streamed).sampling(self._nursery):
                return await self._asker.ask(self._request())
        except trio.Cancelled:
            if (text := well_formed(self._asker.draft.text)).strip():
                self._conversation.add(AssistantMessage(model=self._asker.model, text=text))
                self._report.said("text", text)
            raise

    async def _compact(self, fits: int) -> bool:
        seat = self._seat
        cut = await compaction.compact(seat.asker, self._request(), seat.admission.message, fits)
        if cut is not None:
            self._conversation.append(cut)
            kept = [each for message in self._conversation.messages for each in attachments_of(message)]
            lost = tuple(each for each in seat.admission.attachments if each not in kept)
            self._conversation.add(UserMessage(text=seat.turn_block(), attachments=lost))
            self._report.noted(f"Compacted: a summary replaces {cut.count} older messages.", label="compacted")
        return cut is not None

    async def _run_calls(self, calls: tuple[ModelCall, ...], *, last_is_cut: bool) -> None:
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
                try:
                    output = await seat.run_call(call, seat.runaway.steps)
                except trio.Cancelled:
                    if pick is None:
                        self._report.returned(call.name, seat.cut_short(call.name, briefing.INTERRUPTED), error=True)
                    raise
            text = output.text if output.text.strip() else "[No output.]"
            self._conversation.add(ToolMessage(call_id=call.id, text=text, error=output.error, images=output.images))
            seat.runaway.answered(call, output)
            if pick is not None:
                self._report.answered(pick, text, error=output.error)
            else:
                self._report.returned(call.name, text, error=output.error)
