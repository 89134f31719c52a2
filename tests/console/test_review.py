"""Reading an Agent's work, and answering beside it."""

import pytest
from playwright.sync_api import expect

from conformance.instances import git
from jr2_trio.testing.model import Hold, Reply

from .pages import MARKUP, PHONE, button, expect_lit, expect_status, field, inspect, open_tab, press, selected_run

pytestmark = pytest.mark.long

ROUND = """sed -i 's/sum(prices)/round(sum(prices), 2)/' prices.py
printf '# Prices\\n\\nA total is rounded to whole cents.\\n' > README.md
git add . && git commit -qm 'Round totals to cents' && echo scratch > notes.txt"""


def commit(name, text):
    return Reply.call("bash", command=f"echo '{text}' > {name} && git add {name} && git commit -qm 'Add {name}'")


def start_fix(jr2, origin):
    return jr2.start_run("fix", {"repo": str(origin), "prompt": "Round totals to cents."})


def test_a_fix_is_started_watched_read_and_approved(visit, jr2, model, origin):
    finish = Hold(Reply.pick("finish", summary=MARKUP))
    model.add(Reply(text=MARKUP) + commit("page.html", MARKUP), finish)
    page = visit("/workflows/fix")
    press(page, "Start a run")
    field(page, "repo").fill(str(origin))
    field(page, "prompt").fill("Add a page.")
    press(page, "Start")
    expect_lit(page, "coding")
    expect(open_tab(page, "Agents").locator("li.text")).to_contain_text(MARKUP)

    timeline = open_tab(page, "Timeline")
    finish.release()
    expect_lit(page, "review")
    expect(timeline.locator("li.effect")).to_contain_text("exit 0")
    expect(timeline.locator("li.effect .printed")).to_contain_text(MARKUP)
    expect(timeline.locator("li").first).to_contain_text("by reviewer")

    panel = open_tab(page, "Run")
    expect(panel).to_contain_text("2 requests")
    expect(panel.locator(".card dd").first).to_have_text(MARKUP)
    expect(button(page, "approve")).to_have_count(0)
    page.get_by_role("link", name="Review the changes").click()
    expect(page.locator(".added code")).to_have_text(f"+{MARKUP}")
    press(page, "approve")
    page.get_by_role("link", name="← Run").click()
    expect_status(page, "done")
    assert MARKUP in git(origin, "show", f"jr2/{selected_run(page)}:page.html")
    page.get_by_role("link", name="Commits and changes").click()
    expect(page.locator(".commits")).to_contain_text("Add page.html")


def test_comments_on_lines_reach_the_agent_from_a_phone_and_each_round_has_its_own_diff(visit, jr2, model, origin):
    model.add(Reply.call("bash", command=ROUND), Reply.pick("finish", summary="Totals are rounded to cents."))
    model.add(commit("CHANGES", "Totals are rounded."), Reply.pick("finish", summary="Added a changelog."))
    run = start_fix(jr2, origin)
    phone, desk = visit("/?view=attention", viewport=PHONE, has_touch=True), visit("/?view=attention", "lead")
    for page in (phone, desk):
        page.locator(".inbox li a").click()
    expect(phone.locator(".check")).to_contain_text("exit 0")
    expect(phone.locator(".listing .name")).to_have_text(["README.md", "prices.py"])
    expect(phone.locator(".files").last).to_contain_text("notes.txt")
    button(phone, "Comment on line 5").tap()
    phone.keyboard.type("Say so in a changelog.")
    field(phone, "notes").fill("Nearly there.")
    inspect(phone, "review")
    press(phone, "request_changes")

    expect(desk.locator(".standing")).to_contain_text("reviewer answered request_changes")
    expect(desk.get_by_role("link", name="Read the new round")).to_be_visible()
    told = "Nearly there.\n\nprices.py, line 5:\n>     return round(sum(prices), 2)\nSay so in a changelog."
    assert model.requests[-1].prompt.strip() == told
    expect(button(desk, "approve")).to_be_disabled()
    expect(desk.locator(".reading")).not_to_contain_text("changelog")

    desk.get_by_role("link", name="Read the new round").click()
    expect(desk.locator(".reading")).to_contain_text("Added a changelog.")
    shown = desk.locator(".files").first.locator("summary .name")
    expect(shown).to_have_text(["CHANGES", "README.md", "prices.py"])
    press(desk, "Since the last round")
    expect(shown).to_have_text(["CHANGES"])
    desk.get_by_role("button", name="Round totals to cents").click()
    expect(shown).to_have_text(["README.md", "prices.py"])
    press(desk, "approve")
    assert jr2.wait_ended(run)["status"] == "done"
    assert git(origin, "show", f"jr2/{run}:CHANGES") == "Totals are rounded.\n"


def test_approve_is_dead_until_the_diff_has_been_read(visit, jr2, model, origin):
    model.add(Reply.call("bash", command=ROUND), Reply.pick("finish", summary="Totals are rounded to cents."))
    run = start_fix(jr2, origin)
    page = visit(f"/workflows/fix?run={run}")
    expect_lit(page, "review")
    expect(page.locator(".card")).to_be_visible()
    inspect(page, "run")
    page.route("**/diff*", lambda route: route.abort())
    page.get_by_role("link", name="Review the changes").click()
    expect(page.get_by_text("The changes could not be read.")).to_be_visible()
    expect(button(page, "request_changes")).to_be_enabled()
    expect(button(page, "approve")).to_be_disabled()
    button(page, "approve").press("Control+Enter")
    page.unroute("**/diff*")
    expect(button(page, "approve")).to_be_enabled()
    expect(page.locator(".commits")).to_contain_text("Round totals to cents")
    assert "answers" not in jr2.status(run)

    blind = visit(page.url, "approver")
    expect(blind.get_by_text("The changes could not be read.")).to_be_visible()
    expect(button(blind, "approve")).to_be_disabled()
