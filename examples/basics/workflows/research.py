"""A fan-out with a cost cap: a planner splits a question, researchers answer the parts, and a writer joins them.

The researchers' tools are ordinary Effects: the model sees each one's name, docstring and parameter. A researcher that
passes its `max_usd` fails alone, and leaves a gap. `budget_usd` counts every Turn of the run, its children's too; once
it is spent the run fails, with the findings so far as its Failure's `detail`.
"""

from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field

from jr2_trio import Agent, AgentFault, Event, Machine, PoolOutput, current_run, effect, pool

WIKI = "https://wiki.example"


@effect(timeout="20s", idempotent=True)
async def search(query: str) -> list[str]:
    """Find the titles of the wiki's pages on a subject."""
    async with httpx.AsyncClient() as client:
        response = await client.get(f"{WIKI}/search", params={"q": query})
    return [hit["title"] for hit in response.raise_for_status().json()]


@effect(timeout="20s", idempotent=True)
async def read_page(title: str) -> str:
    """Read one page of the wiki."""
    async with httpx.AsyncClient() as client:
        response = await client.get(f"{WIKI}/pages/{quote(title, safe='')}")
    return response.raise_for_status().text


SMALL, LARGE = "anthropic/claude-haiku-4-5", "anthropic/claude-sonnet-5-5"

planner = Agent("planner", model=SMALL, instructions="Split the question into independent parts.", workspace="none")
writer = Agent("writer", model=LARGE, instructions="Answer from the findings alone.", workspace="none")
researcher = Agent(
    "researcher",
    model=SMALL,
    instructions="Answer from the wiki, and name the pages that you used.",
    workspace="none",
    tools=[search, read_page],
    max_usd=0.25,
)


class Question(BaseModel):
    question: str


class Part(Question):
    text: str = ""


class Answer(Event):
    """Give your answer."""

    text: str


def keep_text(context: "Part | Study", event: Answer | AgentFault) -> None:
    context.text = event.text if isinstance(event, Answer) else event.reason


part = Machine("part", context=Part, input=Question)
digging = part.state("digging")
digging.turn(researcher, prompt=lambda part: part.question)
digging.on(Answer, to=part.final("answered", output=lambda part: part.text), do=keep_text)
digging.on(AgentFault, to=part.failure("unanswered", reason=lambda part: part.text), do=keep_text)


class Parts(BaseModel):
    questions: list[str]


parts = pool(
    part,
    input=Parts,
    items=lambda parts: [Question(question=question) for question in parts.questions],
    cap=3,
    failures="report",
)


class Study(Question):
    parts: list[str] = []
    findings: dict[str, str] = {}
    gaps: list[str] = []
    text: str = ""


class Split(Event):
    """Name the parts, each as a question that stands alone."""

    questions: list[str] = Field(min_length=1, max_length=8)


def report(study: Study) -> dict[str, object]:
    return {"answer": study.text, "gaps": study.gaps, "usd": current_run().usage.cost}


machine = Machine("research", context=Study, input=Question, budget_usd=2)
planning, researching, writing = machine.state("planning"), machine.state("researching"), machine.state("writing")
stopped = machine.failure("stopped", reason=lambda study: study.text, detail=lambda study: study.findings)
machine.on(AgentFault, to=stopped, do=keep_text)

planning.turn(planner, prompt=lambda study: study.question)


@planning.on(Split, to=researching)
def keep_parts(study: Study, pick: Split) -> None:
    study.parts = pick.questions


@researching.invoke(parts, input=lambda study: Parts(questions=study.parts)).on_ok(to=writing)
def keep_findings(study: Study, result: PoolOutput[str]) -> None:
    study.findings = {study.parts[int(place)]: text for place, text in result.items.items()}
    study.gaps = [study.parts[int(place)] for place in result.failures]


writing.turn(writer, prompt=lambda study: study.model_dump_json(include={"question", "findings", "gaps"}))
writing.on(Answer, to=machine.final("done", output=report), do=keep_text)
