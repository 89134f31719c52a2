"""What a run's Agents were told, said and did, for `jr2 logs --conversation`."""

import textwrap

import trio

from jr2_trio.client import Client
from jr2_trio.wire.agents import ConversationEntry
from jr2_trio.wire.errors import Unavailable

from .terminal import result, say, show
from .wording import agent_name, brief

_POLL_SECONDS = 0.5
_DOES = {
    "prompt": "is asked",
    "steering": "is steered",
    "thinking": "thinks",
    "text": "says",
    "call": "calls",
    "result": "gets the result of",
    "pick": "picks",
    "answer": "is answered",
}


async def show_conversation(client: Client, run_id: str, *, follow: bool, json: bool) -> None:
    after = 0
    while True:
        try:
            # The status is read first, so that nothing said before the run's end can be missed.
            goes_on = follow and (await client.status(run_id)).status == "active"
            path = f"/runs/{run_id}/conversation"
            while page := await client.read_list(ConversationEntry, path, params={"after": after}):
                for entry in page:
                    result(entry, compact=True) if json else show(_text_of(entry))
                after = page[-1].number
        except Unavailable:
            if not follow:
                raise
            goes_on = True
        if not goes_on:
            break
        await trio.sleep(_POLL_SECONDS)
    if not after:
        say("No Agent has said anything in this run.")


def _text_of(entry: ConversationEntry) -> str:
    """A heading, and under it the text, indented so that it cannot pass for a heading."""
    who, does = agent_name(entry.machine, entry.agent), _DOES.get(entry.type, entry.type)
    heading = f"{entry.at.astimezone():%H:%M:%S} {who} {does} {brief(entry.name or '')}".rstrip()
    arguments = entry.arguments if isinstance(entry.arguments, dict) else {"arguments": entry.arguments}
    lines = [_argument(name, value) for name, value in arguments.items() if value is not None]
    body = "\n".join([*lines, (entry.text or "").strip()]).strip()
    return f"{heading}\n{textwrap.indent(body, '    ')}" if body else heading


def _argument(name: str, value: object) -> str:
    if isinstance(value, str) and "\n" in value.strip():
        return f"{name}:\n{textwrap.indent(value.strip(), '  ')}"
    return f"{name}: {value if isinstance(value, str) else brief(value, 2000)}"
