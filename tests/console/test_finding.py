"""Lists and diagrams say what is so."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from conformance.instances import write_files
from jr2_trio.assembly.staging import stage

from .pages import expect_lit, expect_status, field, inspect, press, state

pytestmark = pytest.mark.long

CHANGING = """
from jr2_trio import Event, Machine

class Go(Event):
    pass

machine = Machine("changing")
waiting = machine.state("{name}")
waiting.gate(id="gate")
waiting.on(Go, to=machine.final("after_{name}"))
"""


def expect_listed(page, *runs):
    expect(page.locator("ul.runs .id")).to_have_text([run[:8] for run in runs])


def test_the_search_reaches_every_run_by_id_label_caller_status_and_any_state(visit, jr2, token_of):
    with jr2.client(token_of("lead")) as lead:
        oldest = lead.post("/workflows/review/runs?label=ticket=12", json={}).json()["runId"]
    jr2.send(oldest, "waiting", "reject", reason="no")
    for _ in range(55):
        newest = jr2.start_run("review")
    pair = jr2.start_run("pair")
    page = visit("/workflows/review")
    search, status = field(page, "Find a run"), field(page, "Which runs")
    expect(page.locator(".count.found")).to_have_text("55")
    expect(state(page, "waiting").locator(".badge")).to_have_text("55")
    inspect(page, "workflow")
    press(page, "Show more")
    expect(page.locator("ul.runs li")).to_have_count(55)

    status.select_option(label="all")
    for text in ("ticket=12", "by:lead", "rejected by:lead", oldest[:5], oldest.upper()):
        search.fill("nowhere")
        expect(page.get_by_text("No run matches.")).to_be_visible()
        search.fill(text)
        expect_listed(page, oldest)

    status.select_option(label="live")
    field(page, "All Workflows").check()
    for text in ("both", "first.reviewing"):
        search.fill(text)
        expect_listed(page, pair)
    search.fill("waiting")
    expect(page.locator("ul.runs .id").first).to_have_text(pair[:8])  # its child Machine's state
    search.press("Enter")
    expect(page).to_have_url(f"/workflows/pair?run={pair}")

    page.goto(f"/?run={newest[:8]}")
    expect(page).to_have_url(re.compile(f"/workflows/review\\?run={newest}"))


def test_a_list_by_status_outlasts_a_failed_request_and_holds_its_rows_under_the_pointer(visit, jr2):
    def break_one():
        run = jr2.http.post("/workflows/review/runs?label=kind=held", json={}).json()["runId"]
        jr2.send(run, "waiting", "explode")
        return run

    first = break_one()
    page = visit("/workflows/review")
    field(page, "Find a run").fill("kind=held")
    page.route("**/runs?*status=error*", lambda route: route.abort(), times=1)
    field(page, "Which runs").select_option(label="error")
    expect_listed(page, first)

    page.locator("ul.runs a").hover()
    second = break_one()
    expect(page.locator(".unseen")).to_have_text("1 new")
    expect_listed(page, first)
    page.locator("h1").hover()
    expect_listed(page, second, first)


def test_queued_runs_are_listed_and_say_what_they_wait_for(visit, jr2):
    runs = [jr2.start_run("release") for _ in range(3)]
    page = visit(f"/workflows/release?run={runs[1]}")
    expect(page.locator("ul.runs .status")).to_have_text(["queued", "queued", "active"])
    expect_status(page, "queued")
    expect(page.locator(".where")).to_contain_text("waits for room")
    jr2.cancel(runs[0])
    expect_lit(page, "reading")
    page.get_by_role("tab", name="Timeline").click()
    entered = page.locator(".entered").first
    expect(entered).to_contain_text("preparing.artifacts.building")
    expect(entered).to_contain_text("preparing.notes.reading")
    expect(page.locator(".timeline time").first).to_have_text(re.compile(r"[A-Z][a-z]{2} \d+, \d\d:\d\d:\d\d"))


def test_a_run_with_older_code_is_marked_counted_and_drawn_with_its_own_machine(visit, jr2):
    def save(name):
        write_files(jr2.root, {"workflows/changing.py": CHANGING.format(name=name)})
        jr2.put_assembly(stage(jr2.root)).raise_for_status()

    save("old")
    run = jr2.start_run("changing")
    page = visit("/workflows/changing")
    expect(state(page, "old").locator(".badge")).to_have_text("1")
    save("new")
    expect(state(page, "new")).to_be_visible()
    expect(page.locator(".notices")).to_contain_text("1 live run with older code")
    page.get_by_role("link", name="older code").click()
    expect_lit(page, "old")

    jr2.send(run, "gate", "go")
    jr2.wait_ended(run)
    save("newest")
    page.reload()
    expect_lit(page, "after_old")
    drawn = ElementTree.fromstring(jr2.cli("draw", "changing", "--run", run[:8]).stdout)
    lit = {each.get("data-key") for each in drawn.iter() if "active" in each.get("class", "").split()}
    assert lit - {None} == {"after_old"}


def test_states_count_their_runs_and_a_child_machine_folds_without_losing_the_zoom(visit, jr2):
    runs = [jr2.start_run("batch", {"titles": titles}) for titles in (["a"], ["a", "b", "c", "d"])]
    page = visit("/workflows/batch", None)
    badge = state(page, "waiting").locator(".badge")
    expect(badge).to_have_text("2")
    state(page, "saturated").click()
    expect_listed(page, runs[1])
    page.locator("ul.runs a").click()
    expect(badge).to_have_text("3")

    picture = page.locator(".canvas svg")
    fitted = picture.bounding_box()
    page.locator(".canvas").press("+")
    assert picture.bounding_box()["width"] > fitted["width"]
    press(page, "Fit")
    assert picture.bounding_box() == fitted

    press(page, "Zoom out")
    zoomed = picture.evaluate("picture => picture.style.transform")
    page.get_by_role("button", name="Fold worker").press("Enter")
    expect(state(page, "waiting")).to_have_count(0)
    expect(page.locator(".canvas .spawned .badge")).to_have_text("3")
    assert picture.evaluate("picture => picture.style.transform") == zoomed
