"""The Console with many live runs, each at a Gate: `python -m tests.benchmarks.console [RUNS]`."""

import http.client
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from jr2_trio.testing.model import ScriptedModel
from tests.console.rig import open_browser, open_orchestrator

CALLERS = 25


def post_all(jr2, requests):
    """The answers to these `(path, body)` requests."""

    def post(share):
        with closing(http.client.HTTPConnection(jr2.url.removeprefix("http://"))) as connection:
            for path, body in share:
                connection.request("POST", path, json.dumps(body), {"authorization": f"Bearer {jr2.token}"})
                yield json.load(connection.getresponse())

    with ThreadPoolExecutor(CALLERS) as callers:
        shares = callers.map(lambda first: list(post(requests[first::CALLERS])), range(CALLERS))
        return [answer for share in shares for answer in share]


def measure(jr2, browser, runs):
    page = browser.new_page(base_url=jr2.url, viewport={"width": 1440, "height": 900})
    page.set_default_timeout(120_000)
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def metric(name):
        return next(each["value"] for each in tools.send("Performance.getMetrics")["metrics"] if each["name"] == name)

    def timed(what, action, selector):
        began, worked = time.perf_counter(), metric("TaskDuration")
        action()
        page.wait_for_selector(selector)
        cpu = metric("TaskDuration") - worked
        print(f"{what}: {time.perf_counter() - began:.2f} s, {cpu * 1000:.0f} ms of the page's CPU", flush=True)

    def enter_token():
        page.get_by_role("button", name="Log in").click()
        page.get_by_label("Token").fill(jr2.token)
        page.keyboard.press("Enter")

    def find(run):
        page.get_by_label("Find a run").fill(run[:8])

    def approve_a_tenth():
        post_all(jr2, [(f"/runs/{run}/gates/waiting/events", {"type": "approve"}) for run in runs[::10]])

    total, left = len(runs), len(runs) - len(runs[::10])
    timed("load and count", lambda: page.goto("/workflows/review"), f".badge:has-text('{total:,}')")
    timed("log in", enter_token, "a.row.run small + small")
    timed("open the inbox", lambda: page.click(".screens a:has-text('Attention')"), ".inbox li")
    timed("go back", page.go_back, f".badge:has-text('{total:,}')")
    timed(f"{total - left:,} runs end", approve_a_tenth, f".badge:has-text('{left:,}')")
    timed("find a run", lambda: find(runs[1]), ".count.found:text-is('1')")
    timed("open it", lambda: page.keyboard.press("Enter"), ".card")
    tools.send("HeapProfiler.collectGarbage")
    print(f"{metric('JSHeapUsedSize') / 1e6:.0f} MB of heap, {page.locator('*').count()} elements")


def main(count=10_000):
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel() as model,
        open_orchestrator(Path(folder), model) as jr2,
    ):
        runs = [started["runId"] for started in post_all(jr2, [("/workflows/review/runs", {})] * count)]
        with open_browser() as browser:
            measure(jr2, browser, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
