from jr2_trio import Agent, AgentFault, Event, Machine
from jr2_trio.runtime.housekeeping import free_conversations
from jr2_trio.testing.model import Reply

from .machines import Close, Note


class Finish(Event): ...


def fragile_talker():
    machine = Machine("talker")
    talking, paused, done = machine.state("talking"), machine.state("paused"), machine.final("done")
    agent = Agent("helper", model="openai/gpt-5-mini", instructions="Help.", workspace="none")
    talking.turn(agent, prompt="Go.", continues=True)
    talking.on(Finish, to=paused)
    talking.on(AgentFault, to=done)
    paused.gate()
    paused.on(Close, to=done)
    paused.on(Note, do=lambda *_: 1 / 0)
    return machine


async def test_a_conversation_is_freed_only_once_its_run_cannot_be_resumed(open_jr2, scripted_model, tmp_path):
    def kept(run):
        return any(run.id[:24] in file.read_text() for file in tmp_path.rglob("*.jsonl"))

    scripted_model.add(Reply.pick("finish"), Reply.pick("finish"))
    async with open_jr2(fragile_talker()) as jr2:
        broken, done = await jr2.start("talker"), await jr2.start("talker")
        for run, event in ((broken, Note(text="")), (done, Close())):
            await run.send((await run.wait_gate()).gate, event)
        assert [(await run.wait()).status for run in (broken, done)] == ["error", "done"]

        runs = jr2._orchestrator._runs
        while runs.hosted:  # until the last of their Turns has been stopped
            await next(iter(runs.hosted.values())).wait_change()
        await free_conversations(runs)
        assert (kept(broken), kept(done)) == (True, False)
