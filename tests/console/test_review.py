"""Reading an Agent's work, and answering beside it."""

import pytest
from playwright.sync_api import expect

from conformance.instances import git
from jr2_trio.testing.model import Hold, Reply

from .pages import MARKUP, PHONE, button, expect_lit, expect_status, field, inspect, open_tab, press, selected_run

pytestmark = pytest.mark.long

ROUND = """sed -i 's/sum(prices)/round(sum(prices), 2)/' prices.py
printf '# Prices\\n\\nA total is rounded to whole cents.\\n' > README.md
printf '<<<<<<< HEAD\\n' >> README.md
git add . && git commit -qm 'Round totals to cents' -m 'Fixes #3' && echo scratch > notes.txt"""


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
    expect(phone.locator(".prompt .prose")).to_have_text("Round totals to cents.")
    expect(phone.locator(".listing li").first).to_contain_text("has conflict markers")
    expect(phone.locator(".commits .warning")).to_contain_text("the forge acts on: Fixes #3")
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


def test_a_check_is_not_shown_as_passing_for_a_commit_that_it_never_saw(visit, jr2, model, origin):
    model.add(Reply.call("bash", command=ROUND), Reply.pick("finish", summary="Totals are rounded to cents."))
    run = start_fix(jr2, origin)
    page = visit("/?view=attention")
    page.locator(".inbox li a").click()
    expect(page.locator(".check .status")).to_have_text("exit 0")
    expect(page.locator(".moved")).to_have_count(0)

    breaking = "cd /work/app/jr2* && echo 'raise SystemExit(1)' > test_it.py && git commit -qam 'Break the test'"
    assert jr2.cli("ssh", run, "--", "sh", "-c", breaking).returncode == 0
    press(page, "approve")
    page.get_by_role("link", name="Read the new round").click()
    expect(page.locator(".commits")).to_contain_text("Break the test")
    expect(page.locator(".moved")).to_be_visible()
    expect(page.locator(".check .status")).to_have_text("exit 0, on an earlier commit")
    assert "may be of an earlier commit" in jr2.cli("gates").stderr

    page.route("**/events?opening=*", lambda route: route.abort())
    field(page, "notes").fill("Never arrives.")
    press(page, "request_changes")
    expect(page.get_by_text("Send it again")).to_be_visible()
    page.unroute("**/events?opening=*")
    press(page, "approve")
    expect(page.locator(".next")).to_have_text("The run is now done")
    expect(page.get_by_text("Send it again")).to_have_count(0)


def test_a_start_that_breaks_at_once_keeps_what_was_typed(visit, jr2, model, origin):
    model.add(Reply.error(401, "bad key"))
    page = visit("/workflows/fix")
    press(page, "Start a run")
    field(page, "prompt").fill("A prompt that took an hour.")
    field(page, "repo").fill("not a url")
    press(page, "Start")
    expect(page.locator("dialog .problem")).to_contain_text("is not a Repo url")
    expect(field(page, "prompt")).to_have_value("A prompt that took an hour.")
    field(page, "repo").fill(str(origin))
    press(page, "Start")
    assert jr2.status(selected_run(page))["context"]["input"]["prompt"] == "A prompt that took an hour."
