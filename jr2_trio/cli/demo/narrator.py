"""Telling what a run does, from its feed and its conversation, across Orchestrators."""

from collections.abc import Callable

import trio

from jr2_trio.cli.wording import brief
from jr2_trio.client import Client
from jr2_trio.wire.agents import ConversationEntry
from jr2_trio.wire.base import Json
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import RunDetail

from .screen import Screen

_POLL_SECONDS = 0.05
_CATCH_UP_SECONDS = 3


class Narrator:
    def __init__(self, screen: Screen, run_id: str, *, with_notes: bool) -> None:
        self._with_notes = with_notes
        self._screen = screen
        self._run_id = run_id
        self._last_frame = 0
        self._last_entry = 0
        self._picks_untold = 0
        self.calls = 0
        """How many tools the Agent has been seen to call."""

    async def tell_until(self, client: Client, enough: Callable[[], bool] = lambda: False) -> RunDetail:
        """Go on until the run ends, or waits at a Gate, or `enough`. Returns the run as it then is."""
        send, frames = trio.open_memory_channel[Frame](1000)

        async def read_feed() -> None:
            async with client.watch_run(self._run_id, after=self._last_frame) as feed:
                async for frame in feed:
                    await send.send(frame)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read_feed)
            run = None
            while not enough():
                frame = None
                with trio.move_on_after(_POLL_SECONDS):
                    frame = await frames.receive()
                if frame is not None:
                    await self._tell_frame(client, frame)
                elif run is not None and (run.gates or run.status != "active"):
                    break  # the feed has had a whole pause in which to say what led here
                else:
                    await self._tell_conversation(client)
                    run = await client.status(self._run_id)
            nursery.cancel_scope.cancel()
        return await client.status(self._run_id)

    async def _tell_frame(self, client: Client, frame: Frame) -> None:
        self._last_frame = frame.id or self._last_frame
        if frame.event == "pick":
            # The pick can reach the Orchestrator before the record of what led to it.
            self._picks_untold += 1
            with trio.move_on_after(_CATCH_UP_SECONDS):
                while await self._tell_conversation(client):  # noqa: ASYNC110
                    await trio.sleep(_POLL_SECONDS)
        elif frame.event == "effect" and frame.data["stage"] == "started":
            self._screen.act(frame.data["slot"], frame.data["text"], "blue")
        elif frame.event == "effect" and frame.data["stage"] == "settled":
            self._screen.act(frame.data["slot"], _outcome(frame.data["output"]), "blue")

    async def _tell_conversation(self, client: Client) -> bool:
        """Returns whether it is still behind the feed."""
        path = f"/runs/{self._run_id}/conversation"
        for entry in await client.read_list(ConversationEntry, path, params={"after": self._last_entry}):
            self._last_entry = entry.number
            if entry.type == "call":
                self.calls += 1
                self._screen.act(entry.agent, f"{entry.name} {_subject(entry.arguments)}")
            elif entry.type == "pick":
                self._picks_untold -= 1
                self._screen.act(entry.agent, f"picks {entry.name} from its Menu")
            elif entry.type == "text" and (entry.text or "").strip():
                self._screen.act(entry.agent, f"says: {entry.text}")
            elif entry.type == "note" and self._with_notes:
                self._screen.note(entry.text or "")
        return self._picks_untold > 0


def _subject(arguments: Json) -> str:
    if not isinstance(arguments, dict):
        return ""
    return brief(next(filter(None, map(arguments.get, ("command", "cmd", "pattern", "path", "file_path"))), ""))


def _outcome(outcome: Json) -> str:
    match outcome:
        case {"outcome": "exited", "code": 0}:
            return "passed"
        case {"outcome": "exited", "code": code}:
            return f"failed, with exit code {code}"
        case {"outcome": "pushed", "published": commit}:
            return f"pushed {commit[:7]}"
    return f"{outcome['outcome']} {outcome.get('reason', '')}"
