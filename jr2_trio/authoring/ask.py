"""`Ask`: one question to a model, with a typed answer. It is an ordinary Machine with one Turn."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, Field, JsonValue, create_model, field_validator, model_validator

from jr2_harness.protocol.turns import ThinkingLevel

from .agents import Agent, EffectTool
from .attachments import Attachment, for_a_model, parts_of
from .durations import Duration
from .machines.events import AgentFault, Event
from .machines.machine import Machine
from .origins import refusal
from .slots import Open
from .values import as_json

OutputT = TypeVar("OutputT", bound=BaseModel)


class Question(BaseModel):
    """What to ask about."""

    prompt: JsonValue = Field(description="Text, an attachment, a list of those, or any data.")

    @model_validator(mode="before")
    @classmethod
    def _wrapped(cls, given: object) -> object:
        return given if isinstance(given, dict) and given.keys() <= {"prompt"} else {"prompt": given}

    @field_validator("prompt")
    @classmethod
    def _can_be_sent(cls, prompt: JsonValue) -> JsonValue:
        if prompt is None or not for_a_model(parts_of(prompt))[0].strip():
            raise ValueError("it is empty, so there is nothing to ask about")
        return prompt


class Asking(BaseModel):
    prompt: list[str | Attachment]
    answer: JsonValue = None
    fault: str = ""


class Ask(Machine[Asking, Question, OutputT]):
    """Asks a model for one value of the type `output`: `state.invoke(ask, input=...).on_ok(...)`.

    The input is text, an `Attachment`, a list of those, or any data, which the model reads as JSON. An answer that
    does not fit `output` goes back to the model, with what is wrong. What would be an `AgentFault` is a Failure with
    that reason. An Ask can also be a pool's worker, or a Workflow whose input is `{"prompt": ...}`. The other options
    are those of `Agent`.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str | Open,
        instructions: str,
        output: type[OutputT],
        fallback: Sequence[str] = (),
        thinking_level: ThinkingLevel = "off",
        description: str | None = None,
        tools: Sequence[EffectTool] = (),
        nudges: int = 2,
        max_steps: int = 16,
        timeout: Duration | None = None,
        max_tokens: int | None = None,
        max_usd: float | None = None,
    ) -> None:
        agent = Agent(
            name,
            model=model,
            instructions=instructions,
            fallback=fallback,
            workspace="none",
            steerable=False,
            thinking_level=thinking_level,
            description=description,
            tools=tools,
            nudges=nudges,
            max_steps=max_steps,
            timeout=timeout,
            max_tokens=max_tokens,
            max_usd=max_usd,
        )
        if output is None:
            raise refusal(f"Ask {name}: output= takes a subclass of pydantic's BaseModel; got None.")
        super().__init__(name, context=Asking, input=Question, output=output, init=_begin, description=description)
        # In a field of its own, since a user's model may well have a `type`, which no event can.
        answer = create_model("Answer", __base__=Event, __doc__="Give your answer.", value=(output, ...))
        asking = self.state("asking")
        asking.turn(agent, prompt=lambda context: context.prompt)
        asking.on(answer, to=self.final("answered", output=lambda context: context.answer), do=_keep_answer)
        asking.on(AgentFault, to=self.failure("unanswered", reason=lambda context: context.fault), do=_keep_fault)


def _begin(question: Question) -> Asking:
    return Asking(prompt=parts_of(question.prompt))


def _keep_answer(context: Asking, answer: Any) -> None:
    context.prompt, context.answer = [], as_json(answer.value)


def _keep_fault(context: Asking, fault: AgentFault) -> None:
    context.prompt, context.fault = [], fault.reason
