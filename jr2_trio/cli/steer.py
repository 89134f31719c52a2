"""`jr2 steer`."""

import uuid

from jr2_trio.client import Client
from jr2_trio.wire.bodies import read_key, read_model
from jr2_trio.wire.errors import Jr2Error, NoAnswer
from jr2_trio.wire.steering import Steer

from .target import ANYWHERE, Target, full_run_id, open_target
from .terminal import UsageError, one_line, result, say


async def steer(
    run: str,
    /,
    *words: str,
    interrupt: bool = False,
    stop: bool = False,
    key: str | None = None,
    target: Target = ANYWHERE,
) -> None:
    """Tell a run's Agent something, or stop its Turn.

    `jr2 steer RUN "TEXT"` saves a message, which the Agent hears before its next model request, or in its next Turn.
    If the run has several Agents, name one before the text. With no text, it lists the Agents as JSON.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    words
        The Agent, if there are several, and then the text, in quotes.
    interrupt
        Cut the running command or model request, so that the text is heard now.
    stop
        End the Turn with an AgentFault, keeping its files and its conversation. Any text waits for the next Turn.
    key
        An idempotency key. A repeat with the same key does nothing.
    """
    if len(words) > 2:
        raise UsageError('put the text in quotes: jr2 steer RUN [AGENT] "TEXT"')
    key = read_key(key) or str(uuid.uuid4())
    async with open_target(target) as client:
        run_id = await full_run_id(client, run)
        if not (words or interrupt or stop):
            result(await client.agent_slots(run_id))
            return
        agent, text = await _agent_and_text(client, run_id, words)
        if not text and not stop:
            raise UsageError('give the text to tell it: jr2 steer RUN [AGENT] "TEXT"')
        order = read_model(Steer, {"agent": agent, "text": text, "interrupt": interrupt, "stop": stop}, "the message")
        try:
            receipt = await client.steer(run_id, order, key=key)
        except NoAnswer as error:
            raise Jr2Error(f"{error}. It may have been saved; it is safe to repeat with --key {key}") from None
    result(receipt)
    when = "in its next Turn" if not receipt.open else "now" if interrupt else "before its next model request"
    name = one_line(receipt.agent)
    say(f"the Turn of {name} is being stopped" if stop else f"saved; {name} hears it {when}")


async def _agent_and_text(client: Client, run_id: str, words: tuple[str, ...]) -> tuple[str | None, str]:
    """One word alone is the text, unless it is the name of one of the run's Agents."""
    if len(words) != 1:
        return (words[0], words[1]) if words else (None, "")
    names = {name for slot in await client.agent_slots(run_id) for name in (slot.agent, slot.agent.rpartition("/")[2])}
    return (words[0], "") if words[0] in names else (None, words[0])
