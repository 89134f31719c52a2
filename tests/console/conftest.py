"""The Console in Chromium, against a real `jr2 serve`. Any script error or breach of the page's policy fails a test."""

import contextlib
import functools

import pytest
from playwright.sync_api import expect

from conformance.instances import MODEL_KEY, write_origin
from jr2_trio.testing.model import ScriptedModel

from .pages import DESKTOP, MARKUP, PATIENCE_MS
from .rig import open_browser, open_orchestrator

TEAM = """
from jr2_trio import Caller, RunLimit

everything = dict.fromkeys(["start", "read", "answer", "cancel", "steer"], "all")
fields = dict(
    open_routes=True,
    keep_tool_results=True,
    run_limits=[RunLimit(workflow="release", live=1)],
    callers=[
        Caller(name="reviewer", **everything),
        Caller(name="lead", **everything),
        Caller(name="reader", read=["review", "scribe"]),
        Caller(name="approver", answer=["review", "fix"]),
        Caller(name="leaver", read="all"),
    ],
)
"""
APP = {
    ".gitignore": "__pycache__\n",
    "prices.py": '"""What an order comes to."""\n\n\ndef total(prices):\n    return sum(prices)\n',
    "test_it.py": f"import unittest\nprint({MARKUP!r})\nclass It(unittest.TestCase):\n    def test_it(self): pass\n",
}

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def model():
    with ScriptedModel(key=MODEL_KEY) as scripted:
        yield scripted


@pytest.fixture(scope="package")
def jr2(tmp_path_factory, model):
    with open_orchestrator(tmp_path_factory.mktemp("console"), model, TEAM) as orchestrator:
        yield orchestrator


@pytest.fixture(scope="package")
def origin(jr2):
    return write_origin(jr2.root.parent / "app.git", APP)


@pytest.fixture(scope="package")
def token_of(jr2):
    return functools.cache(lambda name: jr2.http.post(f"/callers/{name}/token").json()["token"])


@pytest.fixture(scope="package")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def visit(browser, jr2, model, token_of):
    """Opens a path in a browser profile of its own, logged in as that Caller, or with None as nobody."""
    assert jr2.http.post("/runs/cancel", json={"all": True}).status_code == 200
    model.clear()
    problems, pages = [], []

    def open_page(path, caller="reviewer", *, url=jr2.url, **options):
        context = contexts.enter_context(browser.new_context(base_url=url, **{"viewport": DESKTOP, **options}))
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        # Chromium logs each refused request as an error, though the page has handled it.
        page.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and problems.append(m.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        if caller:
            page.goto("/assets/icon.svg")
            page.evaluate("token => sessionStorage.setItem('jr2-token', token)", token_of(caller))
        page.goto(path)
        pages.append(page)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
        for page in pages:
            expect(page.locator("body b, body img[onerror]")).to_have_count(0)
    assert problems == []
