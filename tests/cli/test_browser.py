"""The browser is a function here, which is given what a real one would have in its arguments."""

import os
import queue
import webbrowser

import httpx
import pytest

from jr2_trio.cli import browser

LINK = "http://localhost:1/workflows/a?run=1#link=the-code"

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/net/tcp"), reason="needs Linux's table of connections")


async def test_a_link_reaches_this_users_browser_and_not_its_arguments(monkeypatch):
    seen = queue.Queue()

    def visit(address):
        wrong = httpx.get(f"{address}x", trust_env=False, verify=False)
        seen.put((address, wrong, httpx.get(address, trust_env=False, verify=False)))
        return True

    monkeypatch.setattr(webbrowser, "open", visit)
    assert await browser.open_secret_link(LINK)
    address, wrong, right = seen.get()
    assert "the-code" not in address
    assert (wrong.status_code, right.status_code, right.headers["location"]) == (404, 303, LINK)


async def test_another_user_who_reads_the_arguments_gets_no_link(monkeypatch):
    answers, user_of = [], browser._user_of
    monkeypatch.setattr(browser, "_user_of", lambda stream: user_of(stream) + 1)
    monkeypatch.setattr(webbrowser, "open", lambda to: answers.append(httpx.get(to, trust_env=False, verify=False)))
    assert not await browser.open_secret_link(LINK)
    assert [(each.status_code, each.headers.get("location")) for each in answers] == [(403, None)]
