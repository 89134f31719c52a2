"""Notices, as a receiver gets them from a real Orchestrator."""

import base64
import hmac
import json
import logging
import re
from contextlib import asynccontextmanager

import pytest
import trio
from pydantic import BaseModel

from jr2_trio import Config, Event, Machine, Notify, open_orchestrator

from .rig import ASKS, Receiver, config, listening, served

KEY = b"0123456789abcdef0123456789abcdef"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"
STANDARD = {"format": "standard", "secret": "NOTICE_SECRET"}


class Request(BaseModel):
    title: str = "untitled"


class Go(Event):
    """Go on."""


def asking():
    """A quiet Gate, then one for people, then a failure."""
    machine = Machine("asking", context=Request, input=Request)
    building, review = machine.state("building"), machine.state("review")
    building.gate(quiet=True)
    building.on(Go, to=review)
    review.gate(meta=lambda request: {"title": request.title})
    review.on(Go, to=machine.failure("rejected", reason=lambda request: request.title))
    return machine


@pytest.fixture
def receiver(monkeypatch):
    with listening(receiver := Receiver()) as url:
        receiver.url = f"{url}/canary-path"
        monkeypatch.setenv("NOTICE_URL", receiver.url)
        monkeypatch.setenv("NOTICE_SECRET", SECRET)
        yield receiver
        receiver.answering.set()


@asynccontextmanager
async def notifying(tmp_path, **options):
    notify = Notify(name="chat", url="NOTICE_URL", **options)
    settings = Config(name="team", notify=[notify], console_url="https://jr2.example/")
    async with open_orchestrator(
        {"w": asking(), "other": asking()}, store=tmp_path / "runs.db", config=settings
    ) as jr2:
        yield jr2


async def at_review(jr2, workflow="w", title="untitled"):
    run = await jr2.start(workflow, {"title": title})
    await run.send("building", Go())
    return run


async def posted(receiver):
    headers, body = await trio.to_thread.run_sync(receiver.next)
    return headers, body, json.loads(body)


async def test_a_receiver_hears_in_order_of_its_workflows_gates_and_failures_and_no_quiet_gate(tmp_path, receiver):
    async with notifying(tmp_path, workflows=["w"], **STANDARD) as jr2:
        await at_review(jr2, "other")
        await (await jr2.start("w")).cancel()
        run = await at_review(jr2, title="too dear")
        await run.send("review", Go())
        (headers, body, opened), (_, _, failed) = await posted(receiver), await posted(receiver)
    assert (opened["type"], opened["data"]["gate"], opened["data"]["meta"]) == (
        "gate.opened",
        "review",
        {"title": "too dear"},
    )
    assert opened["data"]["url"] == f"https://jr2.example/workflows/w?run={run.id}"
    assert (failed["type"], failed["data"]["runId"], failed["data"]["reason"]) == ("run.failed", run.id, "too dear")
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"


async def test_a_users_text_in_a_slack_message_is_no_mention_link_or_markup(tmp_path, receiver):
    async with notifying(tmp_path) as jr2:
        run = await at_review(jr2, title="<!channel> <@U1> @here ```\n<https://evil.example|*approve*> & 日本語")
        text = (await posted(receiver))[2]["text"]
    assert re.findall("<[^>]*>", text) == [f"<https://jr2.example/workflows/w?run={run.id}|w {run.id[:8]}>"]
    _, block, after = text.split("```")
    assert (after, re.search(r"@\w", text), "&amp; 日本語" in block) == ("", None, True)


async def test_a_notice_is_tried_again_under_one_id_and_one_that_is_malformed_is_passed(tmp_path, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.statuses += [503, 400]
    async with notifying(tmp_path, **STANDARD) as jr2:
        runs = [await at_review(jr2) for _ in range(2)]
        posts = [await posted(receiver) for _ in range(3)]
    assert [notice["data"]["runId"] for _, _, notice in posts] == [runs[0].id, runs[0].id, runs[1].id]
    assert posts[0][0]["webhook-id"] == posts[1][0]["webhook-id"] != posts[2][0]["webhook-id"]
    assert "it answered 503" in caplog.text
    assert "canary-path" not in caplog.text


async def test_a_receiver_that_never_answers_holds_up_no_run(tmp_path, receiver):
    receiver.answering.clear()
    async with notifying(tmp_path) as jr2:
        run = await at_review(jr2)
        await posted(receiver)
        await run.send("review", Go())
        assert (await run.wait()).status == "failed"


@pytest.mark.long
def test_a_notice_outlasts_a_kill_and_a_restored_gate_sends_no_second_one(tmp_path, receiver):
    notify = "[Notify(name='chat', url='NOTICE_URL', format='standard', secret='NOTICE_SECRET')]"
    files = {"jr2_config.py": config(notify=notify, console_url="'https://jr2.example'"), "workflows/asks.py": ASKS}
    receiver.answering.clear()
    with served(tmp_path, files) as jr2:
        run = jr2.start_run("asks")
        first, _ = receiver.next()
        jr2.kill()
        receiver.answering.set()
        jr2.start()
        assert receiver.next()[0]["webhook-id"] == first["webhook-id"]
        jr2.send(run, "waiting", "reject")
        assert json.loads(receiver.next()[1])["type"] == "run.failed"
