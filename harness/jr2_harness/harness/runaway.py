"""Telling a model that is going round in circles."""

import json

from .providers.messages import ModelCall
from .tools.tool import Output

_REPEATS = 4
_LONGEST_CYCLE = 4


class RunawayWatch:
    """A Runaway is a call past the step limit, or one that would end the fourth lap of up to four calls.

    Laps count only if their results repeat too, so polling something that changes is no Runaway.
    """

    def __init__(self, max_steps: int) -> None:
        self.steps = 0
        self._max_steps = max_steps
        self._recent: list[tuple[tuple[str, str], int]] = []
        """Each call that has been answered, with a hash of its result."""

    def check(self, call: ModelCall) -> str | None:
        """Counts the call, whether or not it will run. If it is a Runaway, says why."""
        self.steps += 1
        if self.steps > self._max_steps:
            return f"the model made over {self._max_steps} tool calls for one prompt, which is its max_steps"
        for length in range(1, _LONGEST_CYCLE + 1):
            lap = self._recent[-length:]
            repeats = len(lap) == length and self._recent[1 - length * _REPEATS :] == (lap * _REPEATS)[1:]
            if repeats and lap[0][0] == _identity(call):
                names = ", ".join(name for (name, _), _ in (*lap[1:], lap[0]))
                calls = "call" if length == 1 else f"{length} calls"
                return f"the model made the same {calls} {_REPEATS} times in a row ({names}), with the same results"
        return None

    def answered(self, call: ModelCall, output: Output) -> None:
        self._recent = [*self._recent, (_identity(call), hash(output))][-_REPEATS * _LONGEST_CYCLE :]

    def progressed(self) -> None:
        """A pick ran work and was answered, or a message came, so the same call may now mean something new."""
        self._recent.clear()


def _identity(call: ModelCall) -> tuple[str, str]:
    try:
        return call.name, json.dumps(call.parsed(), sort_keys=True)
    except ValueError:
        return call.name, call.arguments
