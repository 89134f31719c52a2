"""Small Instances, and an Orchestrator in this process that serves them."""

import json
from textwrap import dedent

from jr2_trio.assembly.staging import stage
from jr2_trio.publishing.publisher import open_published
from jr2_trio.sandbox.local import open_local_sandboxes

CONFIG = 'from jr2_trio import Config\n\nconfig = Config(name="test")\n'
DONE = 'from jr2_trio import Machine\n\nmachine = Machine("m")\nmachine.final("done")\n'

ORDER = """
from pydantic import BaseModel

from jr2_trio import Event, Machine


class Order(BaseModel):
    item: str = "tea"


class Approve(Event): ...


def receipt(order: Order) -> str:
    from ._words import WORD

    return f"{WORD} {order.item}"


machine = Machine("order", context=Order, input=Order)
waiting = machine.state("waiting")
waiting.gate()
waiting.on(Approve, to=machine.final("done", output=receipt))
"""

WRAPPER = """
from pydantic import BaseModel

from jr2_trio import ChartText, Machine, OpenBody


class Job(BaseModel):
    chart: ChartText
    said: str = ""


def keep(job: Job, outcome: object) -> None:
    job.said = str(getattr(outcome, "output", outcome))


body = OpenBody("plan", gate=True, turns=1, wall_clock=600, transitions=9, fan_out=1, size=1000)
machine = Machine("on_call", context=Job, input=Job)
running = machine.state("running")
done = machine.final("done", output=lambda job: job.said)
running.invoke(body, input=lambda job: job).on_outcome(to=done, do=keep)
"""


def order(word, source=ORDER):
    """A Workflow that waits at a Gate, and only then imports the sibling that has `word`."""
    return {"workflows/order.py": source, "workflows/_words.py": f"WORD = {word!r}\n"}


def chart(output):
    """A Chart that waits at the Gate `plan.ask`, and then gives `output`."""
    states = {"ask": {"invoke": {"src": "gate"}, "on": {"yes": "end"}}, "end": {"type": "final"}}
    return {"events": {"yes": {"input": {"type": "object"}}}, "initial": "ask", "states": states, "output": output}


def write(root, files):
    for name, content in ({"jr2_config.py": CONFIG} | files).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
    return root


def staged(root, files):
    return stage(write(root, files))


def serving(state, instance=None):
    def sandboxes(config):
        return open_local_sandboxes(state, config, b"k" * 32, agent_socket=state / "agents.sock")

    return open_published(state, sandboxes, instance=instance)


async def start(jr2, workflow="order", **input):
    return (await jr2.start(workflow, input)).run_id


async def finish(jr2, run, event="approve"):
    """Answer the run's Gate, and give its output."""
    await jr2.send(run, (await jr2.status(run)).gates[0].gate, {"type": event})
    return (await jr2.wait_ended(run)).output
