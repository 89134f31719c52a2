"""The same calls reach an Orchestrator from asyncio and from a program with no event loop."""

import asyncio  # noqa: TID251
import inspect
import signal
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
import trio
from anyio.from_thread import start_blocking_portal

import jr2_trio
from jr2_trio import Event, Jr2Error, Machine, NotFound, Run, Unauthorized, connect, connect_sync, open_orchestrator
from jr2_trio.wire import errors

TOKEN = "a-token-of-this-test-that-is-long-enough"


class Approve(Event): ...


machine = Machine("approval")
waiting = machine.state("waiting")
waiting.gate(id="review")
waiting.on(Approve, to=machine.final("approved"))


@asynccontextmanager
async def serving(store, port=0):
    async with trio.open_nursery() as nursery, open_orchestrator({"approval": machine}, store=store) as jr2:
        yield await nursery.start(partial(jr2.serve, port=port, token=TOKEN))


@pytest.fixture
def served(tmp_path):
    with start_blocking_portal("trio") as portal:
        yield lambda port=0: portal.wrap_async_context_manager(serving(tmp_path / "runs.db", port))


@pytest.fixture
def url(served):
    with served() as url:
        yield url


def test_a_run_is_started_and_approved_under_asyncio(url):
    async def main():
        async with connect(url, TOKEN) as jr2:
            run = await jr2.start("approval")
            gate = await run.wait_gate()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run.wait(), 0.05)
            ended, _ = await asyncio.gather(run.wait(), run.send(gate.gate, Approve()))
            return ended.status

    assert asyncio.run(main()) == "done"


def test_a_feed_under_asyncio_outlasts_a_restart(served):
    async def main():
        with served() as url:
            pass
        port = int(url.rpartition(":")[2])
        async with connect(url, TOKEN) as jr2, AsyncExitStack() as stack:
            with served(port):
                run = await jr2.start("approval")
                frames = await stack.enter_async_context(run.watch())
            away = asyncio.Event()
            frames.on_away = away.set
            reading = asyncio.create_task(last_of(frames))
            await away.wait()
            with served(port):
                await run.send("review", Approve())
                return await reading

    async def last_of(frames):
        return [frame async for frame in frames][-1]

    assert asyncio.run(main()).data["status"] == "done"


def test_open_orchestrator_under_asyncio_says_what_to_do_and_writes_nothing(tmp_path):
    async def main():
        async with open_orchestrator({"approval": machine}, store=tmp_path / "runs.db"):
            pass

    with pytest.raises(Jr2Error, match=r"needs Trio.*jr2 serve.*connect\(url, token\)"):
        asyncio.run(main())
    assert not list(tmp_path.iterdir())


def test_a_script_makes_the_same_calls_and_gets_the_same_errors(url):
    with connect_sync(url, TOKEN) as jr2:
        run = jr2.start("approval", key="one")
        assert [each.run_id for each in jr2.runs()] == [jr2.start("approval", key="one").id] == [run.id]
        with run.watch() as frames:
            jr2.run(run.id).send(run.wait_gate().gate, Approve())
            assert list(frames)[-1].data["status"] == run.wait().status == "done"
        with pytest.raises(NotFound):
            jr2.start("another")
    with pytest.raises(Unauthorized), connect_sync(url, "another-token") as jr2:
        jr2.runs()
    with pytest.raises(Jr2Error, match="not an Orchestrator's URL"), connect_sync("nowhere", TOKEN):
        pass


def test_a_method_that_is_added_to_run_blocks_too(url, monkeypatch):
    async def twin(self):
        return Run(self._calls, (await self.status()).run_id, may_return=True)

    monkeypatch.setattr(Run, "twin", twin, raising=False)
    with connect_sync(url, TOKEN) as jr2:
        assert jr2.start("approval").twin().status().status == "active"


def test_a_blocking_wait_ends_at_its_timeout_or_at_ctrl_c_and_the_run_goes_on(url):
    with connect_sync(url, TOKEN) as jr2:
        run = jr2.start("approval")
        with connect_sync(url, TOKEN, timeout=0.05) as hurried, pytest.raises(TimeoutError):
            hurried.run(run.id).wait()
        ctrl_c = threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
        with pytest.raises(KeyboardInterrupt), run.watch() as frames:  # noqa: PT012
            ctrl_c.start()
            list(frames)
        assert run.status().status == "active"


def test_every_error_of_the_tree_is_exported():
    tree = {error.__name__ for _, error in inspect.getmembers(errors, inspect.isclass)}
    assert tree - set(jr2_trio.__all__) == set()
