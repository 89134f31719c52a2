"""Webhooks of a program that embeds jr2. The signatures and refusals are in the conformance suite."""

import hashlib
import hmac
import shutil
import threading
from contextlib import asynccontextmanager
from functools import partial

import httpx
import pytest
import trio

from jr2_trio import Config, Event, LoadError, Machine, Webhook
from jr2_trio.cli.backup import backup
from jr2_trio.embed import open_embedded
from jr2_trio.runtime.workflows import FixedCatalog
from jr2_trio.wire import limits

SECRET = "a secret of some length"


class Approve(Event):
    pass


def twice_gated():
    """Its two Gates have the same `meta`, so an approval that was sent twice would pass both."""
    machine = Machine("release")
    first, second = machine.state("first"), machine.state("second")
    for state, following in ((first, second), (second, machine.final("done"))):
        state.gate(meta=lambda context: {"pr": 7})
        state.on(Approve, to=following)
    return machine


@asynccontextmanager
async def hooked(store, handle, **options):
    """Gives the Orchestrator, and a function that makes one and the same delivery."""
    config = Config(name="test", webhooks=[Webhook(name="hub", scheme="github", secret="HUB", handle=handle)])
    headers = {"X-Hub-Signature-256": "sha256=" + hmac.new(SECRET.encode(), b"{}", hashlib.sha256).hexdigest()}
    async with (
        open_embedded({"release": twice_gated()}, store=store, config=config, **options) as jr2,
        trio.open_nursery() as nursery,
    ):
        url = await nursery.start(partial(jr2.serve, token=SECRET.replace(" ", "-"), port=0))
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as http:
            yield jr2, partial(http.post, f"{url}/webhooks/hub", content=b"{}", headers=headers)
        nursery.cancel_scope.cancel()


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HUB", SECRET)


def approve_and_start(delivery):
    delivery.send(Approve(), meta={"pr": 7})
    delivery.start("release")


class Crash(BaseException):
    pass


@pytest.mark.parametrize(("last_save", "left"), [(2, ["second"]), (3, ["first", "second"])])
async def test_a_redelivery_finishes_one_that_a_crash_cut_short_and_reaches_no_later_run(tmp_path, last_save, left):
    saves = []

    def probe(where, run_id, effect):
        saves.extend([where] if where == "after-save" else [])
        if len(saves) == last_save:
            raise Crash

    async def first_life():
        async with hooked(tmp_path / "db", approve_and_start, probe=probe) as (jr2, deliver):
            await jr2.start("release")
            await deliver()

    with pytest.raises(BaseExceptionGroup) as crashed:
        await first_life()
    assert crashed.group_contains(Crash)
    async with hooked(tmp_path / "db", approve_and_start) as (jr2, deliver):
        assert [run.value for run in await jr2.runs()] == left
        assert (await deliver()).status_code == 200
        assert [run.value for run in await jr2.runs(status=None)] == ["first", "second"]


async def test_the_same_delivery_many_times_at_once_is_done_once_and_a_backup_knows_it(tmp_path):
    async with hooked(tmp_path / "db", approve_and_start) as (jr2, deliver):
        await jr2.start("release")
        answers = []

        async def note_answer():
            answers.append((await deliver()).json())

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(note_answer)
        [first] = [answer for answer in answers if "repeated" not in answer]
        assert answers.count(first | {"repeated": True}) == 7
        assert [run.value for run in await jr2.runs(status=None)] == ["first", "second"]
        backup(tmp_path / "copy", state=tmp_path / "db")
    shutil.copy(tmp_path / "copy" / "db", tmp_path / "restored")
    async with hooked(tmp_path / "restored", approve_and_start) as (jr2, deliver):
        assert (await deliver()).json()["repeated"]
        assert [run.value for run in await jr2.runs(status=None)] == ["first", "second"]


@pytest.mark.parametrize(("pr", "status", "value"), [(7, 503, "second"), (8, 200, "first")])
async def test_a_delivery_for_a_run_that_is_not_restored_is_not_acknowledged(tmp_path, monkeypatch, pr, status, value):
    def approve(delivery):
        delivery.send(Approve(), meta={"pr": pr})

    def lacks_a_dependency(*_):
        raise ImportError("no module named tracker")

    async with hooked(tmp_path / "db", approve) as (jr2, deliver):
        run = await jr2.start("release")
    with monkeypatch.context() as broken:
        broken.setattr(FixedCatalog, "held", lacks_a_dependency)
        async with hooked(tmp_path / "db", approve) as (jr2, deliver):
            answer = await deliver()
    assert (answer.status_code, run.id in answer.text) == (status, status == 503)
    async with hooked(tmp_path / "db", approve) as (jr2, deliver):
        assert (await deliver()).status_code == 200
        assert (await jr2.run(run.id).status()).value == value


async def test_a_function_that_blocks_is_given_up_on_and_does_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WEBHOOK_SECONDS", 0.05)
    released = threading.Event()

    def block(delivery):
        delivery.start("release")
        released.wait()

    async with hooked(tmp_path / "db", block) as (jr2, deliver):
        assert (await deliver()).status_code == 500
        released.set()
        assert await jr2.runs() == []


def test_a_pasted_secret_or_an_async_function_is_refused_at_load():
    with pytest.raises(LoadError, match="name of an environment variable") as refused:
        Webhook(name="hub", scheme="github", secret=SECRET, handle=approve_and_start)
    assert SECRET not in str(refused.value)
    with pytest.raises(LoadError, match="plain function"):
        Webhook(name="hub", scheme="github", secret="HUB", handle=trio.sleep)
