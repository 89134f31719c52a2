"""Posting saved notices. Each receiver has a task of its own, which no run waits for, and gets its notices in order.

A notice is removed once its receiver has taken it, so a kill between the two sends it again, under the same id.
"""

import base64
import hmac
import html
import json
import logging
from typing import NoReturn
from urllib.request import getproxies, proxy_bypass

import trio
from pydantic_core import to_json

from jr2_harness.protocol.backoff import pauses
from jr2_trio.authoring.config import Notify
from jr2_trio.authoring.config.team import is_loopback
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.notices import Notice

log = logging.getLogger("jr2.notices")

_PATIENCE_SECONDS = 15
_LONGEST_PAUSE = 300
_NEVER_TAKEN = (400, 413, 422)
"""The receiver finds fault with this one notice, which must not keep the others waiting."""
_LINE_LENGTH, _MOST_LINES = 400, 12


class _NotTaken(Jr2Error):
    def __init__(self, why: str, retry_after: str = "") -> None:
        super().__init__(why)
        self.pause = min(float(retry_after), _LONGEST_PAUSE) if retry_after.isdecimal() else 0


async def send_notices(orchestrator: Orchestrator, *, task_status: trio.TaskStatus[None]) -> NoReturn:
    served: set[str] = set()
    task_status.started()
    await orchestrator.unheld.wait()
    async with trio.open_nursery() as nursery:
        while True:
            for name in {receiver.name for receiver in orchestrator.config.notify} - served:
                served.add(name)
                nursery.start_soon(_serve, orchestrator, name, name=f"jr2 notices to {name}")
            await orchestrator.reconfigured.wait()
    raise AssertionError("unreachable")


async def _serve(orchestrator: Orchestrator, name: str) -> NoReturn:
    outbox, back_off = orchestrator.outbox, pauses(1, _LONGEST_PAUSE)
    while True:
        added, reconfigured = outbox.added, orchestrator.reconfigured
        receiver = next((each for each in orchestrator.config.notify if each.name == name), None)
        try:
            if receiver is None:
                await reconfigured.wait()
            elif (oldest := await outbox.oldest(name)) is None:
                await added.wait()
            else:
                await _post(receiver, *oldest, now=orchestrator.clock.now())
                await outbox.remove(name, oldest[0])
                back_off = pauses(1, _LONGEST_PAUSE)
        except Jr2Error as error:
            pause = max(next(back_off), error.pause if isinstance(error, _NotTaken) else 0)
            log.warning("a notice to %s is tried again in %.0f s: %s", name, pause, error)
            with trio.move_on_after(pause):
                await reconfigured.wait()


async def _post(receiver: Notify, id: str, notice: Notice, *, now: float) -> None:
    import httpx  # slow to import, and most Orchestrators have no receiver

    url, body = receiver.read_url(), to_json(slack_message(notice) if receiver.format == "slack" else notice)
    headers = {"content-type": "application/json", "user-agent": "jr2"}
    if (key := receiver.key()) is not None:
        signature = base64.b64encode(hmac.digest(key, f"{id}.{now:.0f}.".encode() + body, "sha256")).decode()
        headers |= {"webhook-id": id, "webhook-timestamp": f"{now:.0f}", "webhook-signature": f"v1,{signature}"}
    try:
        request = httpx.Request("POST", url, headers=headers, content=body)
        is_direct = is_loopback(url) or proxy_bypass(request.url.host)
        proxy = None if is_direct else getproxies().get(request.url.scheme)
        # A bare transport, since a client would log the URL, which is a secret.
        transport = await trio.to_thread.run_sync(lambda: httpx.AsyncHTTPTransport(proxy=proxy))
        with trio.fail_after(_PATIENCE_SECONDS):
            async with transport:
                answer = await transport.handle_async_request(request)
                await answer.aclose()
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, trio.TooSlowError) as error:
        raise _NotTaken(f"it gave no answer ({type(error).__name__})") from None
    if answer.status_code in _NEVER_TAKEN:
        log.error("%s refused the notice of run %s with %s", receiver.name, notice.data.run_id, answer.status_code)
    elif not answer.is_success:
        raise _NotTaken(f"it answered {answer.status_code}", answer.headers.get("retry-after", ""))


def slack_message(notice: Notice) -> dict[str, object]:
    """All that came from a run goes in one block of code, where nothing is a link, a mention or markup."""
    run = notice.data
    what = "waits at a Gate" if notice.kind == "gate" else f"ended {run.status}"
    facts = {"Gate": run.gate, "for": run.by and ", ".join(run.by), "reason": run.reason, "started by": run.started_by}
    pairs = [*facts.items(), *(run.meta or {}).items(), *run.labels.items()]
    lines = [_inert(f"{name}: {_text(value)}") for name, value in pairs if value is not None][:_MOST_LINES]
    link = f"<{html.escape(run.url, quote=False)}|{run.workflow} {run.run_id[:8]}>"
    block = "\n".join(["", "```", *lines, "```"]) if lines else ""
    return {"text": f"{run.instance}: {link} {what}{block}", "unfurl_links": False, "unfurl_media": False}


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def _inert(text: str) -> str:
    """Slack's mentions and links are in angle brackets. Its imitators also take a bare `@channel`."""
    line = " ".join(text.split())
    line = line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}..."
    return html.escape(line, quote=False).replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}")
