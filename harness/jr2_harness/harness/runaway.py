"""Telling a model that is going round in circles."""

import json

from .providers.messages import Call

_REPEATS = 4
_LONGEST_CYCLE = 4


class RunawayWatch:
    """A Runaway is a call past the step limit, or one that would end the fourth lap of up to four calls."""

    def __init__(self, max_steps: int) -> None:
        self.steps = 0
        self._max_steps = max_steps
        self._recent: list[tuple[str, str]] = []

    def check(self, call: Call) -> str | None:
        """Counts the call, whether or not it will run. If it is a Runaway, says why."""
        self.steps += 1
        if self.steps > self._max_steps:
            return f"the model made over {self._max_steps} tool calls for one prompt, which is its max_steps"
        self._recent = [*self._recent, _identity(call)][-_REPEATS * _LONGEST_CYCLE :]
        for length in range(1, _LONGEST_CYCLE + 1):
            lap = self._recent[-length:]
            if self._recent[-length * _REPEATS :] == lap * _REPEATS:
                names = ", ".join(name for name, _ in lap)
                calls = "call" if length == 1 else f"{length} calls"
                return f"the model made the same {calls} {_REPEATS} times in a row ({names})"
        return None

    def progressed(self) -> None:
        """A pick ran work and was answered, so the same call may now mean something new."""
        self._recent.clear()


def _identity(call: Call) -> tuple[str, str]:
    try:
        return call.name, json.dumps(call.parsed(), sort_keys=True)
    except ValueError:
        return call.name, call.arguments
