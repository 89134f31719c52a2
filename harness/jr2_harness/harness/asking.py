"""Asking the model: retries, what each request cost, and the allowance."""

import random
from dataclasses import replace

import trio

from jr2_harness.protocol import prices
from jr2_harness.protocol.turns import Allowance, Fault, FaultType, RequestUsage, ThinkingLevel

from .providers.adapters import Adapters
from .providers.failures import ProviderFailure, Trouble
from .providers.messages import CHARACTERS_PER_TOKEN, Draft, Request, well_formed
from .reporter import Reporter

RETRIES = 2
LONGEST_WAIT = 300
_FIRST_PAUSE = 0.5
_NEAREST_LEVEL: dict[ThinkingLevel, ThinkingLevel] = {"xhigh": "high", "minimal": "low"}
_ADVICE = {
    Trouble.NO_CREDIT: "Check the account's credit and spending limits.",
    Trouble.BUSY: "Try again later, or run fewer Agents at once.",
    Trouble.KEY: "Check the provider's key.",
    Trouble.NO_MODEL: "Check the model's id and the provider's base URL.",
}


class Failed(Exception):
    """The Submission cannot go on."""

    def __init__(self, kind: FaultType, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(type=kind, message=well_formed(message))


class Overflow(Exception):
    """The request does not fit the model's context window."""


class Asker:
    """Every model request of one Submission goes through here, summaries too."""

    def __init__(self, adapters: Adapters, allowance: Allowance, reporter: Reporter) -> None:
        self.draft = Draft()
        """The reply that is streaming now, or the last one."""
        self._adapters = adapters
        self._allowance = allowance
        self._reporter = reporter
        self._tokens = 0
        self._usd = 0.0
        self._level: ThinkingLevel | None = None
        self._blind = False

    async def ask(self, request: Request) -> Draft:
        """A whole reply. Raises `Failed` or `Overflow`."""
        retries = 0
        while True:
            request = replace(request.without_images() if self._blind else request, level=self._level or request.level)
            try:
                return await self._try(request)
            except ProviderFailure as failure:
                self.draft = Draft()
                if failure.trouble is Trouble.OVERFLOW:
                    raise Overflow(str(failure)) from None
                if failure.trouble is Trouble.LEVEL and request.level != "off":
                    self._step_down(request, failure)
                    continue
                if failure.trouble is Trouble.IMAGE and request != request.without_images():
                    # The image stays in the history, so otherwise no later request could ever succeed.
                    self._blind = True
                    self._reporter.noted(well_formed(f"{request.model}: {failure}. Going on without images."))
                    continue
                pause = _pause(request.model, failure, retries)
                self._reporter.noted(well_formed(f"{request.model}: {failure}. Trying again in {pause:.1f} s."))
            retries += 1
            await trio.sleep(pause)

    async def _try(self, request: Request) -> Draft:
        self.check_allowance()
        draft = self.draft = Draft()
        began = trio.current_time()
        try:
            await self._adapters.stream(request, draft)
        finally:
            if draft.begun:
                self._count(request, draft, trio.current_time() - began)
        if draft.stop == "overflow":
            raise ProviderFailure(Trouble.OVERFLOW, "the reply reached the end of the context window")
        if draft.stop == "refusal":
            why = f": {draft.refusal}" if draft.refusal else ""
            raise Failed(
                "submission_failed",
                f"{request.model} refused to answer{why}. Change the prompt or the model.",
            )
        return draft

    def check_allowance(self) -> None:
        tokens, usd = self._allowance.tokens, self._allowance.usd
        if tokens is not None and self._tokens >= tokens:
            raise Failed("allowance_spent", f"{self._tokens} tokens were used, where {max(tokens, 0)} were left")
        if usd is not None and self._usd >= usd:
            raise Failed("allowance_spent", f"${self._usd:.4f} was spent, where ${max(usd, 0):.4f} was left")

    def _count(self, request: Request, draft: Draft, seconds: float) -> None:
        usage = draft.usage
        if usage is None or draft.stop is None:
            # A cut request is billed too, and a server that reports no usage must not be a way past the
            # limits.
            written = len(draft.text + draft.thinking) + sum(len(call.arguments) for call in draft.calls)
            usage = usage or RequestUsage(input=request.estimated_tokens())
            usage = usage.model_copy(update={"output": max(usage.output, written // CHARACTERS_PER_TOKEN)})
            draft.usage = usage
        usd = prices.cost(request.model, usage, request.provider)
        self._tokens += usage.tokens
        self._usd += usd or 0
        self._reporter.used(request.model, usage.model_copy(update={"usd": usd}), seconds)

    def _step_down(self, request: Request, failure: ProviderFailure) -> None:
        self._level = _NEAREST_LEVEL.get(request.level, "off")
        self._reporter.noted(
            well_formed(f"{request.model} refused thinking level {request.level} ({failure}). Using {self._level}.")
        )


def _pause(model: str, failure: ProviderFailure, retries: int) -> float:
    """How long to wait before the next try. Raises `Failed` if there is to be none."""
    problem = f"{model}: {str(failure).rstrip('.')}"
    if failure.trouble in (Trouble.PASSING, Trouble.BUSY):
        if failure.retry_after is not None and failure.retry_after > LONGEST_WAIT:
            problem += f" (it asks for a wait of {failure.retry_after:.0f} s)"
        elif retries >= RETRIES:
            problem += f" (tried {retries + 1} times)"
        else:
            # Agents that one limit stopped together should not all come back together.
            return (failure.retry_after or 0) + _FIRST_PAUSE * 2.0**retries * random.uniform(0.5, 1)
    at_a_limit = failure.trouble in (Trouble.BUSY, Trouble.NO_CREDIT)
    message = f"{problem}. {_ADVICE.get(failure.trouble, '')}".strip()
    raise Failed("provider_limit" if at_a_limit else "submission_failed", message)
