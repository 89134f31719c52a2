"""One run: why it stopped, its Machines and Agents, and forking it."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from jr2_trio.testing.model import Hold, Reply

from .pages import button, expect_lit, expect_status, field, inspect, open_tab, press, selected_run

pytestmark = pytest.mark.long


def test_a_broken_run_opens_on_its_line_of_code_and_follows_a_resume_from_elsewhere(visit, jr2, tmp_path):
    missing = tmp_path / "\u202eevil"
    run = jr2.start_run("fragile", {"path": str(missing)})
    jr2.send(run, "before", "go")
    mine, theirs = (visit(f"/workflows/fragile?run={run}", caller) for caller in ("reviewer", "lead"))
    cause = mine.locator(".cause")
    expect(cause).to_contain_text(re.compile(r"workflows/fragile\.py\D+\d+"))
    expect(cause).to_contain_text("check_file")
    assert "\u202e" not in cause.inner_text()

    theirs.get_by_text("Resume…").click()
    press(theirs, "Resume this run")
    expect(theirs.get_by_text("It stopped again")).to_contain_text("upgrade")
    inspect(theirs, "defect")
    missing.touch()
    press(theirs, "Resume this run")
    expect_status(mine, "active")
    expect_lit(mine, "after")
    mine.get_by_text("Cancel…").click()
    press(mine, "Cancel this run")
    expect_status(theirs, "cancelled")
    expect(theirs.get_by_role("tabpanel")).to_contain_text("by reviewer")


def test_a_routed_fault_shows_its_reason_unfolded(visit, jr2, model):
    model.add(Reply.error(400, "the model is on holiday"))
    page = visit(f"/workflows/advise?run={jr2.start_run('advise')}")
    expect(page.locator(".cause")).to_contain_text("on holiday")
    expect(open_tab(page, "Timeline").locator("div.problem").first).to_contain_text("on holiday")


def test_a_long_text_keeps_its_end_and_right_to_left_text_runs_that_way(visit, jr2):
    page = visit(f"/workflows/echo?run={jr2.start_run('echo', {'text': 'שלום, עולם!'})}")
    sides = page.locator(".prose").first.evaluate("""prose => {
        const text = document.createRange();
        text.selectNodeContents(prose);
        return [text, prose].map((each) => Math.round(each.getBoundingClientRect().right));
    }""")
    assert sides[0] == sides[1]

    text = "word " * 5000 + "the end"
    page.goto(f"/workflows/echo?run={jr2.start_run('echo', {'text': text})}")
    prose = page.locator(".prose").first
    expect(prose).to_contain_text("the end")
    press(prose, "Show 5,007 more characters")
    assert prose.text_content() == text


def test_a_log_marks_the_hole_that_a_kill_leaves_and_opens_at_its_failure(visit, jr2, origin):
    script = "i=0; while [ ! -e stop ]; do i=$((i+1)); echo line $i; sleep 0.01; done; seq 200; echo it broke; exit 3"
    run = jr2.start_run("build", {"repo": str(origin), "script": f"touch marker-of-build; {script}"})
    page = visit(f"/workflows/build?run={run}&tab=timeline")
    log = page.locator("li.effect .printed")
    expect(log).to_contain_text("line 20\n")
    jr2.restart()
    next(jr2.root.glob(".jr2/**/marker-of-build")).with_name("stop").touch()
    jr2.wait_ended(run)

    page.reload()
    expect(log).to_contain_text("it broke")
    pieces = re.split(r"\[.*output.*\]\n", log.text_content())
    for piece in pieces:
        numbers = [int(each) for each in re.findall(r"line (\d+)\n", piece)]
        assert all(after == before + 1 for before, after in pairwise(numbers)), piece
    assert log.evaluate("log => log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2")
    expect(open_tab(page, "Run").locator(".cause")).to_contain_text("it broke")


def test_each_worker_of_a_pool_has_its_own_state_context_steps_and_conversation(visit, jr2, model):
    model.add(*[lambda request: Reply(f"Thinking of {request.prompt.split()[0]}") + Reply.pick("ask")] * 2)
    run = jr2.start_run("panel", {"texts": ["apples", "pears"]})
    jr2.wait(run, lambda status: len(status["gates"]) == 2)
    page = visit(f"/workflows/panel?run={run}&tab=machines")
    workers, chosen = page.locator(".tree a", has_text="advising.asking"), page.locator("section.chosen")
    for index, (own, other) in enumerate([("apples", "pears"), ("pears", "apples")]):
        workers.nth(index).click()
        expect(chosen.locator("> .facts")).to_contain_text(own)
        expect(chosen.locator(".timeline")).to_contain_text("advising.asking")
        expect(chosen).to_contain_text(f"Thinking of {own}")
        expect(chosen).not_to_contain_text(other)
    inspect(page, "machines")

    chosen.get_by_role("link", name="adviser").click()
    expect(page.locator("li.text")).to_contain_text("Thinking of pears")
    expect(field(page, "Agent").locator("option")).to_have_count(2)


def test_an_agent_is_watched_as_it_prints_and_is_steered_interrupted_and_stopped(visit, jr2, model, origin):
    held = Hold(Reply.pick("finish"))
    model.add(
        Reply("First I will see what is here.") + Reply.call("bash", command="ls"),
        Reply.call("bash", command="while echo still $((6 * 7)); do sleep 1; done"),
        held,
    )
    run = jr2.start_run("scribe", {"repo": str(origin)})
    page = visit(f"/workflows/scribe?run={run}&tab=agents")
    expect(page.locator("li.result").first).to_contain_text("prices.py")
    expect(page.locator("li.call")).to_have_count(2)
    expect(page.locator("li.streaming")).to_contain_text("still 42")
    page.reload()
    expect(page.locator("li.streaming")).to_contain_text("earlier output may be missing]\nstill 42")

    field(page, "text").fill("Use Decimal.")
    press(page, "Send")
    expect(page.locator("li.steering")).to_contain_text("has a message waiting")
    inspect(page, "agents")
    field(page, "text").fill("Do not wait for that.")
    press(page, "Interrupt")
    expect(page.locator("li.steering", has_text="is told")).to_have_count(2)
    assert held.reached.wait(60)
    assert all(text in str(model.requests[-1].body) for text in ("Use Decimal.", "Do not wait for that."))

    press(page, "Stop")
    expect_lit(page, "paused")
    expect(page.locator("li.steering", has_text="stopped the Turn")).to_contain_text("reviewer")
    jr2.http.post(f"/runs/{run}/steering", json={"text": "For later."}).raise_for_status()
    expect(page.locator("li.steering", has_text="For later.").locator(".name")).to_have_text("instance")
    expect(button(page, "Stop")).to_be_disabled()
    reader = visit(page.url, "reader")
    expect(reader.locator("li.text")).to_be_visible()
    expect(reader.locator("form")).to_have_count(0)


def test_a_fork_from_the_timeline_first_lists_the_effects_that_would_run_again(visit, jr2, model, origin):
    model.add(*(Reply.pick("finish", summary=summary) for summary in ("The first try.", "The second try.")))
    run = jr2.start_run("fix", {"repo": str(origin), "prompt": "Round totals to cents."})
    jr2.wait_gate(run)
    page = visit(f"/workflows/fix?run={run}&tab=timeline")
    expect(page.locator("li.checkpoint").last).to_contain_text("review")
    inspect(page, "timeline")
    page.get_by_role("button", name="Fork before").click()
    expect(page.locator("dialog .effects")).to_contain_text("tests")
    field(page, "say").fill("Try another way.")
    inspect(page, "fork")
    press(page, "Fork")
    expect(page.locator(".card")).to_contain_text("The second try.")
    assert "Try another way." in str(model.requests[-1].body)
    assert jr2.status(selected_run(page))["forkedFrom"]["run"] == run
    page.get_by_role("tabpanel").get_by_role("link", name=run[:8]).click()
    expect(page.locator(".card")).to_contain_text("The first try.")
