"""Which model to ask next, and after how long, when one fails in a way that may pass. There is no I/O here."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from .providers.failures import ProviderFailure, Trouble

PATIENCE = 600
"""Seconds for which one request is tried."""
BEFORE_FALLBACK = 30
"""Seconds for which one model is tried, when another could take over."""
MOST_CUTS = 5
"""A reply that breaks off is paid for, so there is a limit on those beside the one on time."""
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30


@dataclass(frozen=True, slots=True)
class NextTry:
    model: str
    pause: float


class Patience:
    """The tries of one request. Models take turns in the order given, until each is past hope or time is up."""

    def __init__(self, models: Sequence[str]) -> None:
        self.tries = 0
        self._ready_at = dict.fromkeys(models, 0.0)
        """The models that may yet answer, the one being asked first, and when each said to come back."""
        self._began: float | None = None
        self._model_began: float | None = None
        self._cuts = 0

    def after(self, failure: ProviderFailure, now: float, *, billed: bool) -> NextTry | None:
        """None if there is to be no other try."""
        if failure.trouble not in (Trouble.PASSING, Trouble.BUSY, Trouble.NO_CREDIT):
            return None
        self._began = now if self._began is None else self._began
        self._model_began = now if self._model_began is None else self._model_began
        self._cuts += billed and failure.trouble is Trouble.PASSING
        # Agents that one limit stopped together should not all come back together.
        backoff = min(_FIRST_PAUSE * 2.0 ** min(self.tries, 16), _LONGEST_PAUSE) * random.uniform(0.5, 1)
        self.tries += 1
        model, ready_at = next(iter(self._ready_at)), now + (failure.retry_after or 0) + backoff
        self._ready_at[model] = ready_at
        hopeless = failure.trouble is Trouble.NO_CREDIT or self._cuts >= MOST_CUTS or ready_at > self._began + PATIENCE
        if hopeless or ready_at > self._model_began + BEFORE_FALLBACK:
            del self._ready_at[model]
            if not hopeless:
                self._ready_at[model] = ready_at
            if not self._ready_at:
                return None
            # Of those left, the first that is ready, or else the one that will be soonest.
            soonest = min(self._ready_at, key=lambda each: max(self._ready_at[each], now))
            self._ready_at = {soonest: self._ready_at[soonest]} | self._ready_at
        following, ready_at = next(iter(self._ready_at.items()))
        if following != model:
            self._model_began, self._cuts = None, 0
        return NextTry(following, max(0, ready_at - now))
