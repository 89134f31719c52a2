"""One Submission: prompt the model, run its calls, and go round until it stops or a pick ends the Turn.

- The tools and the system prompt do not change, and messages are only appended, but for a compaction.
- The calls of one answer run one at a time and in order, so a pick cannot overtake the work that it reports.
- Once the Turn is over nothing more runs or is asked: the conversation may already be the next Turn's.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import trio

from jr2_harness.processes.memory import MemoryGuard
from jr2_harness.protocol import briefing, prices
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.schemas import flat
from jr2_harness.protocol.turns import Admission, Fault, JsonObject, MemoryLimit, MenuEntry, Receipt, ToolSpec

from . import compaction
from .asking import Asker, Failed, Overflow
from .control import Control, Declined, TurnOver
from .conversation import RESTARTED, Conversation, Outcome
from .providers.adapters import Adapters
from .providers.messages import AssistantMessage, Call, Draft, Request, ToolResult, UserMessage, well_formed
from .reporter import Reporter
from .runaway import RunawayWatch
from .toolbox import gather_tools
from .tools.shell import Shell
from .tools.tool import LONGEST_RESULT, Output, Tool, clipped

log = logging.getLogger("jr2.harness")

_RECEIPT_GRACE = 3
"""A pick that ends the Turn causes an abort, which can overtake its receipt. The model should have that
receipt.
"""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What all Submissions of a Harness share. In `settings`, `proxy` is a URL."""

    settings: Settings
    custodian: httpx.AsyncClient
    adapters: Adapters
    memory: MemoryGuard


class Submission:
    def __init__(self, around: Surroundings, conversation: Conversation, admission: Admission) -> None:
        self.id = admission.submission_id
        self.settled = trio.Event()
        self._around = around
        self._conversation = conversation
        self._admission = admission
        self._definition = admission.definition
        self._provider = around.settings.providers[self._definition.model.partition("/")[0]]
        self._control = Control(around.custodian, conversation.iid)
        self._report = Reporter(conversation, self._definition.name, self.id)
        self._asker = Asker(around.adapters, admission.allowance, self._report)
        self._runaway = RunawayWatch(self._definition.max_steps)

        self._cwd: str | None = None
        self._menu: tuple[MenuEntry, ...] = ()
        self._picks: dict[str, str] = {}
        self._tools: dict[str, Tool] = {}
        self._specs: tuple[ToolSpec, ...] = ()
        self._window: int | None = None
        self._allowed: tuple[str, ...] = ()
        """As the model last saw it."""
        self._picked = False
        self._ending: Outcome | None = None

        self._scope = trio.CancelScope()
        self._aborted = False
        self._picking = False
        self._drain = trio.CancelScope()
        self._draining = False

    def abort(self) -> None:
        self._aborted = True
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + _RECEIPT_GRACE * self._picking)

    def drain(self) -> None:
        """Finish, but do not wait for a pick's answer, which may take days. A notice brings it later."""
        self._draining = True
        self._drain.cancel()

    async def run(self) -> None:
        try:
            outcome, fault = await self._outcome()
            self._conversation.settle(self.id, outcome, fault)
            self._report.print(outcome, fault.message if fault else self.id)
        finally:
            self.settled.set()

    async def _outcome(self) -> tuple[Outcome, Fault | None]:
        fault = None
        try:
            with self._scope:
                await trio.lowlevel.checkpoint()
                async with trio.open_nursery() as nursery:
                    try:
                        await self._converse(nursery)
                    except Failed as failure:
                        fault = failure.fault
                    nursery.cancel_scope.cancel()
        except Exception as error:
            log.exception("a Submission failed")
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            fault = Failed("submission_failed", f"the Harness failed with {cause!r}; see its log").fault
        return ("failed", fault) if fault else (self._ending or "aborted", None)

    async def _converse(self, nursery: trio.Nursery) -> None:
        if not await self._open(nursery):
            return
        while not self._aborted:
            draft = await self._ask()
            message = draft.message(self._definition.model)
            self._report.said("thinking", well_formed(draft.thinking))
            self._report.said("text", message.text)
            if message.calls or message.text.strip():  # providers refuse a history with an empty reply
                self._conversation.add(message)
            if not message.calls:
                self._ending = "completed"
                return
            await self._run_calls(message.calls, last_is_cut=draft.stop == "length")
            if self._ending:
                return
            try:
                surface = await self._control.glance()
            except TurnOver:  # no abort comes for a run that ended in error, and the model must not spend on
                return
            if surface and set(surface.allowed) != set(self._allowed):
                self._allowed = surface.allowed
                self._conversation.add(UserMessage(text=briefing.turn_block(self._menu, self._allowed)))

    async def _open(self, nursery: trio.Nursery) -> bool:
        """Get ready, and add the prompt. False if the Turn is over already."""
        await self._around.adapters.load(self._provider.api)
        try:
            surface = await self._control.surface()
        except TurnOver:
            return False
        except Declined as refusal:
            raise Failed("submission_failed", f"the Menu could not be read: {refusal}") from None
        self._menu, self._allowed = surface.menu, surface.allowed
        await self._take_up_tools(nursery)
        self._check_model()
        kills = self._around.memory.take_untold() if self._cwd else []
        notices = [
            *self._admission.notices,
            *(MemoryLimit(peak=kill.peak, limit=kill.limit) for kill in kills),
        ]
        block = briefing.turn_block(self._menu, self._allowed, cwd=self._cwd, notices=notices)
        self._conversation.add(UserMessage(text=f"{self._admission.message}\n\n{block}"))
        self._report.said("prompt", self._admission.message)
        return True

    async def _take_up_tools(self, nursery: trio.Nursery) -> None:
        settings, access, shell = self._around.settings, self._definition.workspace, None
        if access != "none" and settings.confinement:
            self._cwd = self._admission.cwd or settings.confinement.work
            shell = Shell(settings.confinement, access, self._cwd, self._around.memory, nursery)
        tools = await gather_tools(nursery, self._definition, self._conversation, self._control, shell, settings.proxy)
        self._tools = {tool.spec.name: tool for tool in tools}
        self._picks = {briefing.pick_tool(entry.name): entry.name for entry in self._menu}
        specs = [tool.spec for tool in self._tools.values()]
        specs += [
            ToolSpec(name=briefing.pick_tool(entry.name), description=entry.description or "", input=entry.input)
            for entry in self._menu
        ]
        self._specs = tuple(spec.model_copy(update={"input": flat(spec.input)}) for spec in specs)

    def _check_model(self) -> None:
        model = self._definition.model
        if self._admission.allowance.usd is not None and not prices.has_price(model, self._provider):
            raise Failed(
                "submission_failed",
                f"there is a cost limit, but no price is known for {model}. State its Provider's prices.",
            )
        self._window = prices.context_window(model, self._provider)
        if self._window is None and not self._conversation.messages:
            self._report.noted(
                f"The context window of {model} is unknown, so this conversation is compacted only if the "
                "server says that it is too long. State its Provider's context_window in Config.",
                label="warning",
            )

    def _request(self) -> Request:
        definition, settings = self._definition, self._around.settings
        system = briefing.system_prompt(
            definition.instructions, definition.workspace, settings.cpus, settings.memory_bytes
        )
        messages = tuple(self._conversation.messages)
        return Request(definition.model, self._provider, system, messages, self._specs, definition.thinking_level)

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
                f"the conversation does not fit the context window of {self._definition.model} ({overflow}). "
                "Shorten the prompt, or use a model with a larger window.",
            ) from None

    async def _ask_once(self) -> Draft:
        try:
            return await self._asker.ask(self._request())
        except trio.Cancelled:
            if (text := well_formed(self._asker.draft.text)).strip():
                self._conversation.add(AssistantMessage(model=self._definition.model, text=text))
                self._report.said("text", text)
            raise

    async def _compact(self, fits: int) -> bool:
        cut = await compaction.compact(self._asker, self._request(), self._admission.message, fits)
        if cut is not None:
            self._conversation.append(cut)
            self._conversation.add(UserMessage(text=briefing.turn_block(self._menu, self._allowed, cwd=self._cwd)))
            self._report.noted(f"Compacted: a summary replaces {cut.count} older messages.", label="compacted")
        return cut is not None

    async def _run_calls(self, calls: tuple[Call, ...], *, last_is_cut: bool) -> None:
        self._picked = False
        for call in calls:
            pick = self._picks.get(call.name)
            self._report.called(pick or call.name, call.sendable(), pick=pick is not None)
            if self._ending:
                output = Output(briefing.AFTER_THE_TURN, error=True)
            elif why := self._runaway.check(call):
                raise Failed("runaway", why)
            elif last_is_cut and call is calls[-1]:
                output = Output(briefing.CUT_AT_THE_LIMIT, error=True)
            else:
                output = await self._run_call(call)
            text = output.text if output.text.strip() else "[No output.]"
            self._conversation.add(ToolResult(call_id=call.id, text=text, error=output.error, images=output.images))
            if pick is not None:
                self._report.answered(pick, text, error=output.error)

    async def _run_call(self, call: Call) -> Output:
        if call.name not in self._picks and call.name not in self._tools:
            names = ", ".join(spec.name for spec in self._specs)
            return Output(f"There is no tool {call.name}. The tools are: {names}.", error=True)
        try:
            arguments = call.parsed()
        except ValueError as error:
            return Output(f"Not run: the arguments must be one JSON object, but {error}.", error=True)
        key = f"{self.id}.{self._runaway.steps}"
        try:
            if call.name in self._picks:
                return await self._pick(self._picks[call.name], arguments, key)
            return await self._tools[call.name].run(arguments, key)
        except TurnOver:
            self._ending = "aborted"
            return Output(briefing.TURN_IS_OVER)

    async def _pick(self, event: str, payload: JsonObject, key: str) -> Output:
        if self._picked:
            return Output(briefing.AFTER_A_PICK, error=True)
        try:
            with self._receipt_awaited():
                receipt = await self._answered(await self._control.pick(event, payload, key))
        except Declined as refusal:
            self._allowed = self._allowed if refusal.allowed is None else refusal.allowed
            return Output(f"{refusal}\n{briefing.allowed_now(self._allowed)}", error=True)
        self._picked = True
        self._allowed = receipt.allowed
        if receipt.answered and not receipt.straight_back:
            self._runaway.progressed()
        if receipt.turn_complete:
            self._ending = "ended"
        return Output(clipped(briefing.receipt_text(event, receipt), LONGEST_RESULT))

    async def _answered(self, receipt: Receipt) -> Receipt:
        if not receipt.outstanding:
            return receipt
        if not self._draining:
            with trio.CancelScope() as self._drain:
                return await self._control.wait_answer(receipt)
        raise Failed(RESTARTED.type, RESTARTED.message)

    @contextmanager
    def _receipt_awaited(self) -> Iterator[None]:
        self._picking = True
        try:
            yield
        finally:
            self._picking = False
            if self._aborted:
                self._scope.cancel()
