"""Driving a Submission with a program, which has its own loop, its own tools and its own history.

    Harness ── ACP on stdio ──▶ program ── one loopback port ──▶ the model relay, and the Menu as an MCP server

- One random token opens that port. It names this Submission alone, and is worth nothing once it has settled.
- The program is not trusted. Usage, steps and the log come from the model's replies, and never from its reports.
- Its model requests and its calls of the Menu are *errands*, which run one at a time and in order.
- A program is spoken to only between prompts. When there is news for it, its next model request is held and the
  prompt is *paused*: it is cancelled, and the news is the next prompt. At that moment its tools have all finished.
- News that cannot wait for them ends the process instead, and is the first prompt of the next.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

import trio

from jr2_harness.harness.asking import Failed, ProviderRejected
from jr2_harness.harness.compaction import written_out
from jr2_harness.harness.control import TurnOver
from jr2_harness.harness.providers.messages import (
    AssistantMessage,
    ModelCall,
    PartialReply,
    ProviderRequest,
    Relayed,
    well_formed,
)
from jr2_harness.harness.seat import AgentSeat
from jr2_harness.harness.streaming import DraftSampler
from jr2_harness.harness.tools.tool import Output, clipped
from jr2_harness.protocol import briefing
from jr2_harness.protocol.agent_programs import model_mismatch, served_apis
from jr2_harness.protocol.turns import AgentProgram, JsonObject
from jr2_harness.serving import ErrorReply, ProgramRequest, ProgramRoutes, serve

from .errands import Errand
from .menu_server import MenuServer
from .relay import LARGEST_REQUEST, MODEL_PATHS, ModelAnswer, ModelRelay
from .requests import results_in
from .session import AcpSession, state_folder
from .setups import Hookup, setup_for

T = TypeVar("T")

_MOST_ERRANDS = 32
_RECEIPT_LIMIT = 5
"""How long a program has to take in the answer to its last pick."""
_LONGEST_RETOLD = 100_000
_LONGEST_CALL = 500


class ProgramDriver:
    def __init__(self, seat: AgentSeat, program: AgentProgram) -> None:
        self._seat, self._program = seat, program
        self._token = secrets.token_urlsafe(32)
        self._menu = MenuServer(seat.specs, self._submit_call)
        self._listening = trio.CancelScope(shield=True)

        self._turn_taking = trio.Lock()
        self._errands = 0
        self._worked_at = trio.current_time()
        self._calls: set[Errand[Output]] = set()
        """Those of the Menu and of jr2's tools that have no result yet."""
        self._call_count = 0
        self._unanswered: list[ModelCall] = []
        """The calls of the model's last answer, until a request brings their results."""
        self._running_tools: set[str] = set()
        self._must_restart = False

        self._paused = trio.Event()
        self._has_asked = False
        """Whether the model has been asked since the last prompt."""
        self._news: list[str] = []
        self._rejection: Failed | None = None
        """Why the last model request got no reply. Some programs report that as a normal stop."""

    async def run(self) -> None:
        seat, failure = self._seat, None
        if problem := model_mismatch(self._program, seat.definition.model, seat.provider.api):
            raise Failed("program_failed", problem)
        try:
            async with trio.open_nursery() as self._tasks:
                try:
                    await self._converse(await self._tasks.start(self._listen))
                finally:
                    self._listening.cancel()
                    self._tasks.cancel_scope.cancel()
        except* Failed as group:
            failure = _first(group)
        if failure is not None and seat.ending is None:
            raise failure

    async def _converse(self, url: str) -> None:
        seat = self._seat
        hookup = Hookup(
            url=url,
            token=self._token,
            servers=list(self._menu.servers),
            model_id=seat.definition.model.partition("/")[2],
            level=seat.definition.thinking_level,
            context_window=seat.provider.context_window,
            state=state_folder(seat),
            cwd=Path(seat.cwd or "/"),
        )
        self._setup = setup_for(self._program, hookup)
        prompt = seat.add_prompt()
        self._news, self._attachments = [prompt.text], prompt.attachments
        while self._news:
            session = self._session = AcpSession(
                seat, self._program, hookup, self._setup, on_update=self._take_update, on_stop=self._pause
            )
            self._running_tools.clear()
            self._must_restart = False
            async with session.opened(), trio.open_nursery() as watching:
                watching.start_soon(self._watch_for_a_hang, session)
                try:
                    await session.begin()
                    await self._prompt_until_done(session)
                finally:
                    watching.cancel_scope.cancel()
                    if seat.ending == "ended":  # or its history would say that the pick was interrupted
                        with trio.move_on_after(_RECEIPT_LIMIT, shield=True):
                            await self._paused.wait()
                    self._paused.set()

    async def _prompt_until_done(self, session: AcpSession) -> None:
        """Leaves news only if it has to be told to a new process."""
        seat = self._seat
        await self._gather_news()
        opening = self._retelling(session) if session.is_new else []
        while self._news and not seat.ending:
            text, opening, self._news = "\n\n".join([*opening, *self._news]), [], []
            self._paused, self._has_asked = trio.Event(), False
            session.prompt(text, self._attachments)
            self._attachments = ()
            with seat.inbox.interruptible():
                await self._paused.wait()
            if not self._paused.is_set():
                self._must_restart = bool(self._unanswered)  # a command may outlive a cancelled prompt
                self._pause()
            self._must_restart |= not await session.cancel()
            async with self._turn_taking:  # a pick that it gave up on is still answered
                pass
            if not seat.ending:
                await self._gather_news(only_if_steered=not self._news)
            if not (self._news or seat.ending) and (failure := self._rejection or session.failure):
                raise failure
            if self._news and self._must_restart and not seat.ending:
                return
        seat.ending, self._news = seat.ending or "completed", []

    def _retelling(self, session: AcpSession) -> list[str]:
        """What a session that starts from nothing must be told before the prompt."""
        parts = [] if session.has_instructions else [self._seat.system_prompt()]
        earlier = [message for message in self._seat.conversation.messages if message.text not in self._news]
        if earlier:
            parts.append(briefing.retold(clipped("\n\n".join(map(written_out, earlier)), _LONGEST_RETOLD)))
        return parts

    async def _gather_news(self, *, only_if_steered: bool = False) -> None:
        try:
            self._news += [message.text for message in await self._seat.add_news(only_if_steered=only_if_steered)]
        except TurnOver:  # no abort comes for a run that ended in error, and the model must not spend on
            self._seat.ending = "aborted"

    def _pause(self) -> None:
        self._paused.set()
        for call in self._calls:
            call.abandoned = True

    async def _watch_for_a_hang(self, session: AcpSession) -> NoReturn:
        limit = self._program.idle_timeout
        while True:
            if self._errands or self._running_tools:
                self._worked_at = trio.current_time()
            if trio.current_time() >= (deadline := max(self._worked_at, session.heard_at) + limit):
                raise session.failed(f"hangs: it has run no tool, asked nothing and said nothing for {limit:g} s")
            await trio.sleep_until(deadline)

    def _take_update(self, update: JsonObject) -> None:
        if update.get("sessionUpdate") in ("tool_call", "tool_call_update") and self._has_asked:
            id = str(update.get("toolCallId"))
            if update.get("status") in ("completed", "failed"):
                self._running_tools.discard(id)
            elif update["sessionUpdate"] == "tool_call" and len(self._running_tools) < len(self._unanswered):
                self._running_tools.add(id)
            if printed := _printed(update):
                self._seat.report.streamed("output", printed)

    # The listener

    async def _listen(self, *, task_status: trio.TaskStatus[str]) -> None:
        """It outlasts a cancellation by as long as the program does."""
        routes = ProgramRoutes(guard=self._check_token)
        routes.add("POST", "/mcp/{server}", self._menu.handle)
        for api in served_apis(self._seat.provider.api):
            relay = ModelRelay(api, self._submit_request, self._note_refusal)
            routes.add("POST", MODEL_PATHS[api], relay.handle, max_body=LARGEST_REQUEST)
        with self._listening:
            await serve("http://127.0.0.1:0", routes, task_status=task_status)

    def _check_token(self, request: ProgramRequest) -> None:
        offered = (request.headers.get(name, "").removeprefix("Bearer ") for name in ("authorization", "x-api-key"))
        if not any(hmac.compare_digest(each.encode(), self._token.encode()) for each in offered):
            raise ErrorReply(401, "this port takes only the token of the Turn that it was opened for")
        if self._errands >= _MOST_ERRANDS:
            raise ErrorReply(429, "too many requests are waiting")

    def _submit(self, work: Callable[[Errand[T]], Awaitable[None]]) -> Errand[T]:
        async def run() -> None:
            try:
                async with self._turn_taking:
                    await work(errand)
            finally:
                self._errands, self._worked_at = self._errands - 1, trio.current_time()

        errand = Errand[T]()
        self._errands += 1
        self._tasks.start_soon(run)
        return errand

    # Model requests

    def _submit_request(self, relayed: Relayed) -> Errand[ModelAnswer]:
        if self._calls or self._seat.ending or self._seat.aborted:
            self._pause()
        return self._submit(partial(self._ask, relayed, self._paused))

    def _note_refusal(self, why: str) -> None:
        self._rejection = Failed("program_failed", f"jr2 did not pass a request to the model: {why}.")

    async def _ask(self, relayed: Relayed, paused: trio.Event, errand: Errand[ModelAnswer]) -> None:
        """Leaves the errand unfinished if the prompt is paused instead."""
        seat = self._seat
        if errand.abandoned or paused.is_set():
            return
        self._take_results(relayed)
        if self._has_asked:
            await self._gather_news()
        if self._news or seat.ending or paused.is_set():
            self._pause()
            return
        self._has_asked = True
        self._session.keep()
        self._session.note_at_work()
        self._running_tools.clear()
        request = ProviderRequest(seat.asker.model, seat.provider, "", (), (), "off", relayed=relayed)
        sampler = DraftSampler(lambda: seat.asker.draft, seat.report.streamed)
        try:
            with seat.inbox.interruptible():
                with sampler.sampling(self._tasks):
                    draft = await seat.asker.ask(request)
                self._rejection = None
                self._take_reply(draft)
                errand.finish(
                    ModelAnswer(200, bytes(draft.raw) + b"\n\n")
                )  # its last blank line may not have been read
        except ProviderRejected as rejected:  # the program may have a cure, such as compacting its history
            self._rejection = rejected
            errand.finish(ModelAnswer(seat.asker.draft.status, bytes(seat.asker.draft.raw)))

    def _take_results(self, relayed: Relayed) -> None:
        results = results_in(relayed.body) if self._unanswered else {}
        for call in self._unanswered:
            if (output := results.get(call.id)) is not None:
                self._seat.runaway.answered(call, output)
                if not self._menu.serves(call.name):
                    self._seat.report.returned(call.name, output.text, error=output.error)
        self._unanswered = [call for call in self._unanswered if call.id not in results]

    def _take_reply(self, draft: PartialReply) -> None:
        seat, text = self._seat, well_formed(draft.text)
        seat.report.said("thinking", well_formed(draft.thinking))
        seat.report.said("text", text)
        self._unanswered = list(draft.calls)
        for call in draft.calls:
            if not self._menu.serves(call.name):  # those are logged when they are made
                seat.report.called(call.name, call.sendable() or call.arguments, pick=False)
            if why := seat.runaway.check(call):
                raise Failed("runaway", why)
        # Kept as plain text, for a session that has to start from nothing.
        calls = [f"calls {call.name} {clipped(call.arguments, _LONGEST_CALL)}" for call in draft.calls]
        if told := "\n".join([text, *calls]).strip():
            seat.conversation.add(AssistantMessage(model=seat.asker.model, text=told))

    # Picks, and calls of jr2's tools

    def _submit_call(self, call: ModelCall) -> Errand[Output]:
        self._calls.add(errand := self._submit(partial(self._run_call, call)))
        return errand

    async def _run_call(self, call: ModelCall, errand: Errand[Output]) -> None:
        seat, most = self._seat, self._seat.definition.max_steps
        if (pick := seat.picks.get(call.name)) is not None:
            seat.picked = False
        self._call_count += 1
        if self._call_count > most:  # the program's code can make these with no model
            raise Failed("runaway", f"the program made over {most} picks and calls for one prompt, its max_steps")
        seat.report.called(pick or call.name, call.sendable(), pick=pick is not None)
        if seat.ending or seat.aborted:
            output = Output(briefing.AFTER_THE_TURN, error=True)
        elif pick is not None and len(self._unanswered) > 1:  # programs may run the calls of one answer at once
            output = Output(briefing.PICK_ALONE, error=True)
        else:
            refreshes = seat.refreshes
            output = await seat.run_call(call, self._call_count)
            if seat.refreshes != refreshes:  # only a new process gets a new view
                self._must_restart = True
                self._news.append(f"{briefing.RESUME}\n\n{seat.turn_block()}")
        if pick is None:
            seat.report.returned(call.name, output.text, error=output.error)
        else:
            seat.report.answered(pick, output.text, error=output.error)
        self._calls.discard(errand)
        errand.finish(output)
        if errand.abandoned:
            self._news.append(briefing.late_result(call.name, output.text))


def _printed(update: JsonObject) -> str:
    """A command's output, in the extension that Claude Code and Codex share."""
    match update:
        case {"_meta": {"terminal_output": {"data": str(data)}} | {"terminal_output_delta": {"data": str(data)}}}:
            return data
    return ""


def _first(error: BaseException) -> Failed:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    assert isinstance(error, Failed)
    return error
