"""An answer is deliberate, and never vanishes."""

import pytest
from playwright.sync_api import expect

from .pages import PHONE, button, expect_lit, expect_status, field, inspect, middle_of, press

pytestmark = pytest.mark.long

CHART = {
    "id": "ask",
    "events": {"yes": {"input": {"type": "object", "properties": {}}}},
    "initial": "asking",
    "states": {
        "asking": {"description": "<b>bold</b>", "invoke": {"src": "gate"}, "on": {"yes": "done"}},
        "done": {"type": "final"},
    },
}


def open_first_gate(visit, caller):
    page = visit("/?view=attention", caller)
    page.locator(".inbox li a").first.click()
    expect(button(page, "approve")).to_be_enabled()
    return page


def test_a_double_click_and_a_click_just_after_a_colleagues_answer_approve_no_other_run(visit, jr2):
    first, second = (jr2.start_run("review", {"title": title}) for title in ("Raise the quota", "Drop the table"))
    mine, theirs = open_first_gate(visit, "reviewer"), open_first_gate(visit, "lead")
    aim, rows = middle_of(button(mine, "approve")), mine.locator(".inbox li")
    below = rows.last.bounding_box()

    button(theirs, "approve").dblclick()
    for page in (mine, theirs):
        expect(page.locator(".standing")).to_contain_text("lead answered approve")
    expect(rows.first).to_contain_text("lead answered approve")
    mine.mouse.dblclick(*aim)
    assert (middle_of(button(mine, "approve")), rows.last.bounding_box()) == (aim, below)
    inspect(mine, "attention")
    assert [jr2.status(run)["status"] for run in (first, second)] == ["done", "active"]

    press(mine, "Clear closed")
    expect(rows).to_have_count(1)
    mine.go_back()
    inspect(mine, "inbox")


def test_a_double_click_answers_a_gate_that_reopens_once_and_leaves_the_focus_where_it_was(visit, jr2):
    run = jr2.start_run("rounds")
    page = visit(f"/workflows/rounds?run={run}")
    cards, approve = page.locator(".card"), button(page, "approve").first
    approve.click()
    expect(cards).to_have_count(2)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(cards.first).to_contain_text("reviewer answered approve")
    expect(approve).to_be_focused()
    expect(button(cards.last, "approve")).to_be_enabled()
    assert jr2.status(run)["context"] == {"approvals": 1}


def test_a_slow_double_click_sends_an_event_that_leaves_its_gate_open_once(visit, jr2):
    run = jr2.start_run("review")
    for text in ("kept", "withdrawn"):
        jr2.send(run, "waiting", "comment", text=text)
    page = visit(f"/workflows/review?run={run}")
    press(page, "withdraw")
    expect(page.get_by_text("Sent withdraw.")).to_be_visible()
    expect(button(page, "withdraw")).to_be_enabled()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press(page, "approve")
    assert jr2.wait_ended(run)["output"] == {"notes": ["kept"]}


def test_a_button_that_has_just_moved_takes_no_press(visit, jr2):
    run = jr2.start_run("review")
    page = visit(f"/workflows/review?run={run}")
    expect(button(page, "explode")).to_be_enabled()
    # The press comes in the same moment as the drawing that pushes the button down.
    page.evaluate("""() => new MutationObserver((_, watcher) => {
        if (!document.querySelector("form .sent:not(:empty)")) return;
        watcher.disconnect();
        [...document.querySelectorAll("button.send")].find((each) => each.textContent === "explode").click();
    }).observe(document.body, { subtree: true, childList: true })""")
    field(page, "text").fill("a note")
    press(page, "comment")
    expect(page.get_by_text("Sent comment.")).to_be_visible()
    press(page, "approve")
    assert jr2.wait_ended(run)["output"] == {"notes": ["a note"]}


def test_an_answer_that_comes_second_is_refused_in_words_and_keeps_its_note(visit, jr2, token_of):
    run = jr2.start_run("review")
    page = visit(f"/workflows/review?run={run}")

    def let_the_lead_answer_first(route):
        with jr2.client(token_of("lead")) as lead:
            lead.post(f"/runs/{run}/gates/waiting/events", json={"type": "approve"}).raise_for_status()
        route.continue_()

    page.route("**/gates/*/events*", let_the_lead_answer_first)
    field(page, "reason").fill("Not on a Friday.")
    press(page, "reject")
    expect(page.locator(".standing")).to_contain_text("lead answered approve")
    expect(page.locator(".card form", has=button(page, "reject")).get_by_role("alert")).to_contain_text(
        "nothing was done"
    )
    expect(field(page, "reason")).to_have_value("Not on a Friday.")
    inspect(page, "refused")


def test_a_draft_outlasts_another_run_a_reload_and_a_killed_orchestrator(visit, jr2):
    run, other = jr2.start_run("review"), jr2.start_run("review")
    page = visit(f"/workflows/review?run={run}")
    reason = field(page, "reason")
    reason.fill("half a thought")
    page.locator("ul.runs").get_by_role("link", name=other[:8]).click()
    expect(reason).to_have_value("")
    page.go_back()
    page.reload()
    expect(reason).to_have_value("half a thought")

    jr2.kill()
    try:
        expect(page.locator(".connection")).to_have_text("reconnecting")
        press(page, "reject")
        expect(page.locator(".card").get_by_text("did not answer")).to_be_visible()
    finally:
        jr2.start()
    expect(page.locator(".connection")).to_have_text("")
    press(page, "reject")
    expect_status(page, "failed")
    assert jr2.status(run)["output"]["reason"] == "half a thought"
    assert page.evaluate("localStorage.length") == 0


def test_a_phone_shows_that_a_gate_waits_draws_the_runs_chart_and_answers(visit, jr2):
    run = jr2.start_run("plan", {"chart": CHART})
    page = visit(f"/workflows/plan?run={run}", viewport=PHONE)
    press(page, "Machine")
    expect_lit(page, "asking")
    for place in ("Screens", "Panes"):
        expect(page.get_by_role("navigation", name=place).locator(".count.gate")).to_be_in_viewport()
    page.get_by_role("button", name="Details").click()
    press(page, "yes")
    assert jr2.wait_ended(run)["status"] == "done"


def test_attention_gives_a_gates_reason_before_its_summary(visit, jr2):
    jr2.start_run("setback")
    expect(visit("/?view=attention").locator(".inbox .summary")).to_have_text("The push was refused.")
