"""Logging in, scopes, the audit and spend."""

import pytest
from playwright.sync_api import expect

from jr2_trio.testing.model import Reply

from .pages import button, enter_token, expect_lit, field, inspect, press
from .rig import open_orchestrator

pytestmark = pytest.mark.long


def screens(page):
    return page.get_by_role("navigation", name="Screens").get_by_role("link")


def test_without_a_token_it_only_watches_and_a_revoked_token_takes_it_back_to_that(visit, jr2, token_of):
    run = jr2.start_run("review", {"title": "private"})
    page = visit("/workflows/review", None)
    expect(page.locator("ul.runs a")).to_have_count(1)
    jr2.send(run, "waiting", "comment", text="private")
    expect(page.locator(".activity")).to_contain_text("noted")
    page.locator("ul.runs a").click()
    expect_lit(page, "waiting")
    assert "private" not in page.content()
    expect(screens(page)).to_have_text(["Runs"])

    press(page, "Log in")
    for wrong in ("not-a-token", "töken"):
        enter_token(page, wrong)
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("token")
    enter_token(page, token_of("leaver"))
    expect(page.locator(".me")).to_have_text("leaver")
    page.reload()
    expect(page.locator(".card")).to_contain_text("private")
    assert page.context.cookies() == []

    jr2.http.delete("/callers/leaver/token").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("expired or been revoked")
    assert "private" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0


def test_an_instance_with_callers_shows_nothing_until_somebody_logs_in(visit, model, tmp_path):
    config = 'from jr2_trio import Caller\nfields = dict(callers=[Caller(name="reader", read=["review"])])'
    with open_orchestrator(tmp_path, model, config) as closed:
        run = closed.start_run("review")
        page = visit(f"/?run={run[:8]}", None, url=closed.url)
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        inspect(page, "login")
        enter_token(page, closed.http.post("/callers/reader/token").json()["token"])
        expect_lit(page, "waiting")
        expect(page.locator(".workflows .name")).to_have_text(["review"])


def test_a_link_logs_in_once_and_leaves_nothing_in_the_address(visit, jr2):
    link = f"/workflows/review#link={jr2.http.post('/console/links').json()['code']}"
    page = visit(link, None)
    expect(page.locator(".me")).to_have_text("instance")
    expect(page).to_have_url("/workflows/review")
    press(page, "Log out")
    expect(button(page, "Log in")).to_be_visible()
    late = visit(link, None)
    expect(late.get_by_role("alert")).to_contain_text("link")
    expect(button(late, "Log in")).to_be_visible()


def test_each_caller_sees_only_the_controls_that_their_scopes_allow(visit, jr2, token_of):
    run = jr2.start_run("review", {"title": "Raise the quota"})
    reader = visit(f"/workflows/review?run={run}", "reader")
    expect(reader.locator(".card")).to_contain_text("You lack the scope to answer")
    expect(screens(reader)).to_have_text(["Runs", "Spend", "Audit"])
    expect(reader.locator("form, .control").or_(button(reader, "Start a run"))).to_have_count(0)

    approver = visit("/?view=attention", "approver")
    expect(screens(approver)).to_have_text(["Runs", "Attention1"])
    approver.get_by_role("link", name="Raise the quota").click()
    press(approver, "approve")
    expect(approver.locator(".standing")).to_contain_text("approver answered approve")
    expect(reader.locator(".standing")).to_contain_text("approver answered approve")

    with jr2.client(token_of("lead")) as lead:
        own = lead.post("/workflows/rounds/runs", json={}).json()["runId"]
    starter = visit(f"/workflows/rounds?run={own}", "lead")
    expect(starter.locator(".card")).to_contain_text("no answer from whoever started the run")
    expect(button(starter, "approve")).to_have_count(0)

    screens(starter).get_by_text("Audit").click()
    field(starter, "Caller").fill("lead")
    expect(starter.locator("tbody tr", has_text=own[:8])).to_contain_text("lead")
    inspect(starter, "audit")
    field(starter, "Caller").fill("approver")
    expect(starter.locator("tbody tr")).to_have_count(1)
    expect(starter.locator("tbody tr")).to_contain_text(run[:8])


def test_spend_is_charted_by_day_and_workflow_and_an_unknown_cost_is_marked(visit, jr2, model):
    model.add(Reply(input_tokens=90_000) + Reply.pick("finish"), Reply.pick("conclude", advice="Wait."))
    jr2.wait_gate(jr2.start_run("limited", {"who": "plain"}))
    jr2.wait_ended(jr2.start_run("advise"))
    model.add("Hello.", Reply.error(400, "that is all"))
    unpriced = jr2.start_run("planner", {"goal": "Greet."})
    page = visit("/?view=spend")
    expect(page.get_by_role("row", name="limited")).to_contain_text("$0.09")
    expect(page.get_by_role("row", name="planner")).to_contain_text("cost unknown")
    today = page.locator(".chart .column").last
    expect(today).to_have_attribute("data-unpriced", "")
    heights = [today.locator(f'[title*="{name}:"]').bounding_box()["height"] for name in ("limited", "advise")]
    assert heights[0] > heights[1]
    inspect(page, "spend")
    press(page, "7 days")
    expect(page.locator(".chart .column")).to_have_count(7)
    page.goto(f"/?run={unpriced}")
    expect(page.get_by_role("tabpanel")).to_contain_text("cost unknown")


def test_only_a_browser_gets_the_page_and_only_the_pages_own_files_are_served(jr2):
    for path in ("/", "/workflows/review", "/workflows/plan%2Fnamed"):
        policy = jr2.http.get(path, headers={"accept": "text/html,*/*;q=0.8"}).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert jr2.http.get("/workflows/review", headers={"accept": "*/*"}).json()["name"] == "review"
    for name in ("..%2Fpage.py", "..%2Fassets%2Fmain.js", "%00"):
        assert jr2.http.get(f"/assets/{name}").status_code == 404
