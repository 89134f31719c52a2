"""Steering messages on their way into one Submission.

The Orchestrator lists a message on the surface until it has read a `Steered` record for it. The conversation keeps
the ids of those that it holds, in the same line of its file as their text. So a message that is listed again, after
either side was killed, is acknowledged again and never added twice.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import trio

from jr2_harness.protocol.picks import SteeringNote

from .conversation import Conversation
from .providers.messages import UserMessage
from .reporter import Reporter


class Inbox:
    def __init__(self, conversation: Conversation, report: Reporter) -> None:
        self.is_urgent = False
        """A waiting message asks that the model hear it now."""
        self.unanswered: list[str] = []
        """The texts that were delivered since the model last answered."""
        self._conversation = conversation
        self._report = report
        self._waiting: dict[str, str] = {}
        self._acknowledged: set[str] = set()
        self._interruptible: set[trio.CancelScope] = set()

    @property
    def waiting(self) -> list[str]:
        """The texts that the model has yet to hear, oldest first."""
        return [text for id, text in self._waiting.items() if id not in self._conversation.steered]

    def offer(self, notes: Iterable[SteeringNote]) -> None:
        for note in notes:
            if note.id in self._conversation.steered:
                self._acknowledge(note.id)
            else:
                self._waiting[note.id] = note.message
                self.is_urgent |= note.interrupts
        if self.is_urgent:
            for scope in self._interruptible:
                scope.cancel()

    @contextmanager
    def interruptible(self) -> Iterator[trio.CancelScope]:
        """Work that an urgent message cuts, or keeps from starting."""
        with trio.CancelScope() as scope:
            if self.is_urgent:
                scope.cancel()
            self._interruptible.add(scope)
            try:
                yield scope
            finally:
                self._interruptible.remove(scope)

    def deliver(self, message: UserMessage, *, prompt: str | None = None) -> None:
        """Add a message that holds all that is `waiting`, after the `prompt` if it holds one."""
        self.unanswered += self.waiting
        ids, self._waiting, self.is_urgent = tuple(self._waiting), {}, False
        self._conversation.add(message, steering=ids)
        if prompt is not None:
            self._report.said("prompt", prompt)
        for id in ids:
            self._acknowledge(id)

    def _acknowledge(self, id: str) -> None:
        if id not in self._acknowledged:
            self._acknowledged.add(id)
            self._report.steered(id)
