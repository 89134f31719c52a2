"""What an Agent has for one Submission, whatever drives it: its Menu, its tools, its Briefing and its limits.

Once `ending` is set nothing more runs or is asked: the conversation may already be the next Turn's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.custodian.refusals import RefusedHosts
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol import briefing
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.picks import AgentDeliveryReceipt, MenuEntry
from jr2_harness.protocol.schemas import flat, unquoted
from jr2_harness.protocol.turns import Admission, JsonObject, LimitPassed, ToolSpec
from jr2_harness.serving.calling import ProgramClient

from .asking import Asker, Failed
from .control import Control, Declined, TurnOver
from .conversation import RESTARTED, Conversation, Outcome
from .project import Project
from .providers.adapters import Adapters
from .providers.messages import ModelCall, UserMessage
from .reporter import Reporter
from .runaway import RunawayWatch
from .steering import Inbox
from .toolbox import gather_tools
from .tools.shell import Premises, Shell
from .tools.tool import LONGEST_RESULT, Output, Tool, clipped

_RECEIPT_GRACE = 3
"""A pick that ends the Turn causes an abort, which can overtake its receipt. The model should have that receipt."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What all Submissions of a Harness share. In `settings`, `proxy` is a URL."""

    settings: Settings
    custodian: ProgramClient
    adapters: Adapters
    memory: SizeGuard
    refused: RefusedHosts

    @property
    def overlays(self) -> Path:
        return self.settings.state_dir / "overlays"


class AgentSeat:
    def __init__(self, around: Surroundings, conversation: Conversation, admission: Admission) -> None:
        self.around = around
        self.conversation = conversation
        self.admission = admission
        self.definition = admission.definition
        self.provider = around.settings.providers[self.definition.model.partition("/")[0]]
        self.report = Reporter(conversation, self.definition.name, admission.submission_id, admission.record_results)
        self.inbox = Inbox(conversation, self.report)
        self.asker = Asker(around.adapters, around.settings.providers, admission, self.report)
        self.runaway = RunawayWatch(self.definition.max_steps)
        self._control = Control(around.custodian, conversation.iid)

        self.cwd: str | None = None
        self.shell: Shell | None = None
        self.specs: tuple[ToolSpec, ...] = ()
        """Every tool, and then every pick."""
        self.picks: dict[str, str] = {}
        """Each pick's event, by the name of its tool."""
        self.picked = False
        """Whether the model's latest answer has had its one pick."""
        self.refreshes = 0
        """How often an answered pick has made a reader's view of the Worktrees out of date."""
        self.ending: Outcome | None = None
        self._project = ""
        self._menu: Sequence[MenuEntry] = ()
        self._tools: dict[str, Tool] = {}
        self._allowed: Sequence[str] = ()
        """As the model last saw it."""

        self.scope = trio.CancelScope()
        """All of the Submission's work is inside it."""
        self.aborted = False
        self._picking = False
        self._drain = trio.CancelScope()
        self._draining = False

    def abort(self) -> None:
        self.aborted = True
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + _RECEIPT_GRACE * self._picking)

    def drain(self) -> None:
        """Finish, but do not wait for a pick's answer, which may take days. A notice brings it later."""
        self._draining = True
        self._drain.cancel()

    # Getting ready

    async def open(self, nursery: trio.Nursery) -> bool:
        """False if the Turn is over already. Tools stay usable until `nursery` is cancelled."""
        try:
            surface = self.admission.surface or await self._control.surface()
        except TurnOver:
            return False
        except Declined as refusal:
            raise Failed("submission_failed", f"the Menu could not be read: {refusal}") from None
        self._menu, self._allowed = surface.menu, surface.allowed
        self.inbox.offer(surface.steering or ())
        await self._take_up_tools(nursery)
        self.asker.check_prices()
        return True

    async def _take_up_tools(self, nursery: trio.Nursery) -> None:
        settings, access = self.around.settings, self.definition.workspace
        tools: list[Tool] = []
        if access != "none" and settings.confinement:
            premises = Premises(settings.confinement, self.around.memory, self.around.refused, self.around.overlays)
            self.shell = Shell(premises, access, self.admission.cwd or settings.confinement.work, self.report, nursery)
            await self.shell.open()
            project = Project(self.shell)
            await project.read(self.admission.projects, self.report)
            self.cwd, self._project, tools = self.shell.own_cwd, project.prompt(), project.tools()
        tools += await gather_tools(
            nursery, self.definition, self.conversation, self._control, self.shell, settings.proxy
        )
        self._tools = {tool.spec.name: tool for tool in tools}
        self.picks = {briefing.pick_tool(entry.name): entry.name for entry in self._menu}
        specs = [tool.spec for tool in self._tools.values()]
        specs += [
            ToolSpec(name=briefing.pick_tool(entry.name), description=entry.description or "", input=entry.input)
            for entry in self._menu
        ]
        self.specs = tuple(spec.model_copy(update={"input": flat(spec.input)}) for spec in specs)

    # What the model is told

    def system_prompt(self) -> str:
        definition, settings = self.definition, self.around.settings
        return briefing.system_prompt(
            definition.instructions, definition.workspace, settings.cpus, settings.memory_bytes, self._project
        )

    def add_prompt(self) -> UserMessage:
        """Puts the prompt and its notices in the conversation. They then count as delivered."""
        kills = self.around.memory.take_untold() if self.cwd else []
        notices = [*self.admission.notices, *(LimitPassed(reason=kill.reason, advice=kill.advice) for kill in kills)]
        block = briefing.turn_block(
            self._menu, self._allowed, cwd=self.cwd, notices=notices, steering=self.inbox.waiting
        )
        prompt = UserMessage(text=f"{self.admission.message}\n\n{block}", attachments=self.admission.attachments)
        self.inbox.deliver(prompt, prompt=self.admission.message)
        return prompt

    def turn_block(self) -> str:
        return briefing.turn_block(self._menu, self._allowed, cwd=self.cwd)

    def glance_ahead(self, nursery: trio.Nursery) -> None:
        """Start reading the surface while an answer's calls run, so that `add_news` need not wait after quick ones."""
        self._control.glance_ahead(nursery)

    async def add_news(self, *, only_if_steered: bool = False) -> list[UserMessage]:
        """Between two requests, puts in the conversation what the model must now be told. Raises `TurnOver`."""
        surface, allowed = await self._control.glance(), self._allowed
        if surface is not None:
            self.inbox.offer(surface.steering or ())
            allowed = surface.allowed
        if steering := self.inbox.waiting:
            self.runaway.progressed()
        elif only_if_steered or set(allowed) == set(self._allowed):
            return []
        self._allowed = allowed
        self.inbox.deliver(news := UserMessage(text=briefing.turn_block(self._menu, allowed, steering=steering)))
        return [news]

    # Calls

    async def run_call(self, call: ModelCall, step: int) -> Output:
        """Runs a tool or makes a pick. No two calls of a Submission have the same `step`."""
        if call.refused:
            return Output(f"Not run: {call.refused}", error=True)
        if call.name not in self.picks and call.name not in self._tools:
            names = ", ".join(spec.name for spec in self.specs)
            return Output(f"There is no tool {call.name}. The tools are: {names}.", error=True)
        try:
            arguments = call.parsed()
        except ValueError as error:
            return Output(f"Not run: the arguments must be one JSON object, but {error}.", error=True)
        arguments = unquoted(arguments, next(spec.input for spec in self.specs if spec.name == call.name))
        if self.inbox.is_urgent:
            return Output(briefing.BEFORE_A_MESSAGE, error=True)
        key = f"{self.admission.submission_id}.{step}"
        try:
            if call.name in self.picks:
                return await self._pick(self.picks[call.name], arguments, key)
            return await self._run_tool(self._tools[call.name], arguments, key)
        except TurnOver:
            self.ending = "aborted"
            return Output(briefing.TURN_IS_OVER)

    async def _run_tool(self, tool: Tool, arguments: JsonObject, key: str) -> Output:
        with self.inbox.interruptible():
            return await tool.run(arguments, key)
        return Output(self.cut_short(tool.spec.name, briefing.CUT_FOR_A_MESSAGE), error=True)

    def cut_short(self, tool: str, why: str) -> str:
        """The result of a call that was cancelled, with what its command had printed."""
        printed = self.shell.unfinished if self.shell and tool == "bash" else ""
        return f"{printed.rstrip()}\n{why}".lstrip("\n")

    async def _pick(self, event: str, payload: JsonObject, key: str) -> Output:
        if self.picked:
            return Output(briefing.AFTER_A_PICK, error=True)
        try:
            with self._receipt_awaited():
                receipt = await self._answered(await self._control.pick(event, payload, key))
        except Declined as refusal:
            self._allowed = self._allowed if refusal.allowed is None else refusal.allowed
            return Output(f"{refusal}\n{briefing.allowed_now(self._allowed)}", error=True)
        self.picked = True
        self._allowed = receipt.allowed
        if receipt.answered and not receipt.straight_back:
            self.runaway.progressed()
            if self.shell and not receipt.turn_complete:
                self.refreshes += self.shell.access == "read"
                await self.shell.refresh()
        if receipt.turn_complete:
            self.ending = "ended"
        return Output(clipped(briefing.receipt_text(event, receipt), LONGEST_RESULT))

    async def _answered(self, receipt: AgentDeliveryReceipt) -> AgentDeliveryReceipt:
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
            if self.aborted:
                self.scope.cancel()
