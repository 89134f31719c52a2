"""What a Turn does for the people around it while it waits on its Harness.

A Steering message needs nothing from here: the Harness finds it on the surface. But one that interrupts is taken to
the Harness at once, a stop ends the Turn, and a watcher who has just come should not wait for a long poll to end.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import trio

from jr2_harness.protocol import briefing
from jr2_harness.protocol.picks import AgentSurfaceView, MenuEntry, SteeringNote
from jr2_trio.statechart.parties import Party, menu_of
from jr2_trio.wire.steering import SteeringMessage

from .harness_link import HarnessRefused, Link
from .host import TurnHost
from .turn_limits import TurnCut

_PATIENCE = 5
_SPEAKERS: dict[str, Literal["person", "workflow", "other"]] = {
    "caller": "person",
    "workflow": "workflow",
    "source": "other",
}


def notes_of(messages: Sequence[SteeringMessage]) -> tuple[SteeringNote, ...]:
    return tuple(
        SteeringNote(
            id=message.id,
            message=briefing.steering_message(message.text, _SPEAKERS[message.author.kind], message.author.name or ""),
            interrupts=bool(message.interrupt),
        )
        for message in messages
    )


def menu_entries(party: Party) -> list[MenuEntry]:
    chart = party.actor.chart
    return [
        MenuEntry(name=event.name, description=event.description, input=event.schema(), briefing=event.briefing)
        for event in (chart.events[name] for name in menu_of(chart, party.invocation.invoke.src))
    ]


class Attendant:
    def __init__(self, host: TurnHost) -> None:
        self._host = host
        self._link: Link | None = None
        self._handed_over: set[str] = set()
        self._idle = trio.CancelScope()
        self._unwatched_poll: trio.CancelScope | None = None

    def surface(self) -> AgentSurfaceView | None:
        """None if the Turn is over."""
        host = self._host
        if (party := host.party()) is None or host.stopped_by is not None:
            return None
        return AgentSurfaceView(
            instance_id=str(host.row["iid"]),
            run_id=host.run_id,
            menu=menu_entries(party),
            allowed=list(host.allowed()),
            steering=list(notes_of(host.steering)),
        )

    @contextmanager
    def following(self, link: Link) -> Iterator[None]:
        """While a Submission that was admitted is running."""
        self._link, self._handed_over = link, set()
        self._idle.cancel()
        try:
            yield
        finally:
            self._link = None

    @contextmanager
    def polling(self) -> Iterator[None]:
        """A long poll. If it asks for no stream, it is cut when a watcher comes."""
        with trio.CancelScope() as scope:
            self._unwatched_poll = None if self._host.is_watched else scope
            yield

    async def until_stopped(self) -> TurnCut:
        host = self._host
        while (stop := host.stopped_by) is None:
            held = host.steering
            if self._link and (urgent := {each.id for each in held if each.interrupt} - self._handed_over):
                # If this fails, the Harness is down or closed, and finds the message on the surface.
                self._handed_over |= urgent
                with trio.move_on_after(_PATIENCE), suppress(HarnessRefused, RuntimeError):
                    await self._link.interrupt(notes_of(held))
                continue
            if self._unwatched_poll and host.is_watched:
                self._unwatched_poll.cancel()
            with trio.CancelScope() as self._idle:
                await host.wait_alert()
        by = f" by {stop.author.name}" if stop.author.name else " by a person"
        return TurnCut(f"stopped{by}: {stop.text}" if stop.text else f"stopped{by}")
