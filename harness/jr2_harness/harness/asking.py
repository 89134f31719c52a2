"""Asking the model: retries, fallbacks, what each request cost, and the allowance."""

from collections.abc import Mapping
from dataclasses import replace

import trio

from jr2_harness.protocol import prices
from jr2_harness.protocol.models import ModelProvider
from jr2_harness.protocol.turns import Admission, FaultType, RequestUsage, SubmissionFault, ThinkingLevel

from .patience import Patience
from .providers.adapters import Adapters
from .providers.failures import ProviderFailure, Trouble
from .providers.messages import CHARACTERS_PER_TOKEN, PartialReply, ProviderRequest, attachments_of, well_formed
from .reporter import Reporter

_MOST_EDITIONS = 3
_NEAREST_LEVEL: dict[ThinkingLevel, ThinkingLevel] = {"xhigh": "high", "minimal": "low"}
_IN_THE_REQUEST = (Trouble.OVERFLOW, Trouble.SIGNATURE, Trouble.LEVEL, Trouble.REJECTED)
_ADVICE = {
    Trouble.NO_CREDIT: "Check the account's credit and spending limits.",
    Trouble.BUSY: "Try again later, or run fewer Agents at once, or give the Agent a fallback.",
    Trouble.KEY: "Check the provider's key.",
    Trouble.NO_MODEL: "Check the model's id and the provider's base URL.",
    Trouble.WEB_PAGE: "Check the provider's base URL, which often ends in /v1, and whether a proxy wants a log-in.",
}


class Failed(Exception):
    """The Submission cannot go on."""

    def __init__(self, kind: FaultType, message: str) -> None:
        super().__init__(message)
        self.fault = SubmissionFault(type=kind, message=well_formed(message))


class ProviderRejected(Failed):
    """The provider refused a program's request for what it holds. `Asker.draft` has the refusal."""


class ModelRefused(Failed):
    """The model would not answer, and will not while the conversation holds what it objects to."""


class Overflow(Exception):
    """The request does not fit the model's context window."""


class Asker:
    """Every model request of one Submission goes through here, summaries too."""

    def __init__(
        self, adapters: Adapters, providers: Mapping[str, ModelProvider], admission: Admission, reporter: Reporter
    ) -> None:
        definition = admission.definition
        self.draft = PartialReply()
        """The reply that is streaming now, or the last one."""
        self.model = definition.model
        """A fallback that has taken over keeps the conversation for the rest of the Submission."""
        self._models = (definition.model, *definition.fallback)
        self._adapters = adapters
        self._providers = providers
        self._allowance = admission.allowance
        self._prompt_attachments = admission.attachments
        self._reporter = reporter
        self._tokens = 0
        self._usd = 0.0
        self._levels: dict[str, ThinkingLevel] = {}
        self._blind: set[str] = set()
        self._edition = 0

    @property
    def provider(self) -> ModelProvider:
        return self._providers[self.model.partition("/")[0]]

    async def ask(self, wanted: ProviderRequest) -> PartialReply:
        """A whole reply, from `self.model` as it is afterwards. Raises `Failed` or `Overflow`."""
        patience = Patience([self.model, *self._models])
        while True:
            request = self._fitted(wanted)
            try:
                return await self._try(request)
            except ProviderFailure as failure:
                if request.relayed and failure.trouble in _IN_THE_REQUEST:
                    raise ProviderRejected("provider_failed", f"{self.model}: {str(failure).rstrip('.')}.") from None
                billed, self.draft = self.draft.begun, PartialReply()
                if failure.trouble is Trouble.OVERFLOW:
                    raise Overflow(str(failure)) from None
                problem = f"{self.model}: {str(failure).rstrip('.')}"
                if remedy := self._remedy(request, failure):
                    self._reporter.noted(well_formed(f"{problem}. {remedy}"))
                    continue
                hopeless = failure.blames_attachments and any(map(attachments_of, request.messages))
                following = None if hopeless else patience.after(failure, trio.current_time(), billed=billed)
                if following is None:
                    raise _given_up(problem, failure, patience.tries) from None
            plan = "Trying again" if following.model == self.model else f"Going on with {following.model}"
            when = f" in {following.pause:.1f} s" if following.pause else ""
            self._reporter.waiting(well_formed(f"{problem}. {plan}{when}."), attempt=patience.tries)
            self.model = following.model
            await trio.sleep(following.pause)

    def _fitted(self, request: ProviderRequest) -> ProviderRequest:
        if self.model in self._blind:
            request = request.without_attachments(but=self._prompt_attachments)
        level = self._levels.get(self.model, request.level)
        return replace(request, model=self.model, provider=self.provider, level=level, edition=self._edition)

    def _remedy(self, request: ProviderRequest, failure: ProviderFailure) -> str | None:
        """Changes what later requests hold, if that may cure the failure, and says how."""
        if failure.trouble is Trouble.SIGNATURE and self._edition < _MOST_EDITIONS:
            self._edition += 1
            return "Going on without its earlier reasoning."
        # What was refused stays in the history, so otherwise no later request could ever succeed. The prompt's own
        # attachments are never left out: an answer about a document that the model has not seen would be made up.
        if failure.blames_attachments and request != request.without_attachments(but=self._prompt_attachments):
            self._blind.add(self.model)
            self._edition += 1
            return "Going on without the images and PDFs of earlier messages."
        if failure.trouble in (Trouble.LEVEL, Trouble.SIGNATURE) and request.level != "off":
            level = self._levels[self.model] = _NEAREST_LEVEL.get(request.level, "off")
            return f"It refused thinking level {request.level}, so {level} is used."
        return None

    async def _try(self, request: ProviderRequest) -> PartialReply:
        self.check_allowance()
        draft = self.draft = PartialReply(call_ids=request.call_ids())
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
            raise ModelRefused(
                "submission_failed",
                f"{request.model} refused to answer{why}. Change the prompt or the model.",
            )
        return draft

    def check_prices(self) -> None:
        for model in self._models if self._allowance.usd is not None else ():
            if not prices.has_price(model, self._providers[model.partition("/")[0]]):
                raise Failed(
                    "submission_failed",
                    f"there is a cost limit, but no price is known for {model}. State its Provider's prices.",
                )

    def check_allowance(self) -> None:
        tokens, usd = self._allowance.tokens, self._allowance.usd
        if tokens is not None and self._tokens >= tokens:
            raise Failed("allowance_spent", f"{self._tokens} tokens were used, where {max(tokens, 0)} were left")
        if usd is not None and self._usd >= usd:
            raise Failed("allowance_spent", f"${self._usd:.4f} was spent, where ${max(usd, 0):.4f} was left")

    def _count(self, request: ProviderRequest, draft: PartialReply, seconds: float) -> None:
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


def _given_up(problem: str, failure: ProviderFailure, tries: int) -> Failed:
    if failure.retry_after:
        problem += f" (it asks for a wait of {failure.retry_after:.0f} s)"
    if tries > 1:
        problem += f" (tried {tries} times)"
    at_a_limit = failure.trouble in (Trouble.BUSY, Trouble.NO_CREDIT)
    message = f"{problem}. {_ADVICE.get(failure.trouble, '')}".strip()
    return Failed("provider_limit" if at_a_limit else "provider_failed", message)
