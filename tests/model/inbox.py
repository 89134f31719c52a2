"""A Workflow of several Turns in one conversation: each sorts one ticket."""

from typing import Literal

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine


class Inbox(BaseModel):
    tickets: list[str]
    model: str
    labels: list[str] = []


class Classify(Event):
    """File the ticket under one label."""

    label: Literal["bug", "feature", "question"]


# A model this small makes a valid call reliably only when it is shown some.
INSTRUCTIONS = """\
You sort support tickets. Reply with one tool call and nothing else, like these:
<tool_call>
{"name": "mcp__jr2__classify", "arguments": {"label": "bug"}}
</tool_call>
<tool_call>
{"name": "mcp__jr2__classify", "arguments": {"label": "question"}}
</tool_call>"""

sorter = Agent("sorter", model="anthropic/claude-haiku-4-5", instructions=INSTRUCTIONS, workspace="none")

machine = Machine("inbox", context=Inbox, input=Inbox)
choosing = machine.state("choosing")
sorting = machine.state("sorting")
done = machine.final("done", output=lambda inbox: {"labels": inbox.labels})

choosing.always(to=sorting, when=lambda inbox: len(inbox.labels) < len(inbox.tickets))
choosing.always(to=done)
sorting.turn(
    sorter,
    prompt=lambda inbox: f'Classify this ticket with a <tool_call>: "{inbox.tickets[len(inbox.labels)]}"',
    model=lambda inbox: inbox.model,
    continues=True,
)
sorting.on(Classify, to=choosing, do=lambda inbox, pick: inbox.labels.append(pick.label))
sorting.on(AgentFault, to=machine.failure("unsorted", reason="the model gave no label"))
