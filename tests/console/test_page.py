"""The Console in Chromium, against a real `jr2 serve`. Any script error or breach of the page's policy fails a test."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from conformance.instances import MODEL_KEY, git, write_origin
from conformance.orchestrators import PATIENCE
from jr2_trio.testing.model import Hold, Reply, ScriptedModel

from .rig import open_browser, open_orchestrator

pytestmark = pytest.mark.long

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
PASSES = "import unittest\nclass It(unittest.TestCase):\n    def test_it(self): pass\n"
CHART = {
    "id": "ask",
    "events": {"yes": {"input": {"type": "object", "properties": {}}}},
    "initial": "asking",
    "states": {
        "asking": {"description": "<b>bold</b>", "invoke": {"src": "gate"}, "on": {"yes": "done"}},
        "done": {"type": "final"},
    },
}

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(key=MODEL_KEY) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def jr2(tmp_path_factory, model):
    with open_orchestrator(tmp_path_factory.mktemp("console"), model) as orchestrator:
        yield orchestrator


@pytest.fixture(scope="module")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser, jr2):
    for run in jr2.http.get("/runs").json():
        jr2.cancel(run["runId"])
    problems = []
    with browser.new_context(base_url=jr2.url) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        # Chromium logs each refused request as an error, though the page has handled it.
        page.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and problems.append(m.text))
        page.on("request", lambda request: request.url.startswith(jr2.url) or problems.append(request.url))
        yield page
        expect(page.locator("body b, body img[onerror]")).to_have_count(0)
    assert problems == []


def enter_token(page, token, verdict="live"):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#token-state")).to_have_text(verdict)


def state(page, key):
    return page.locator(f'#canvas [data-key="{key}"]').first


def expect_lit(page, key):
    expect(state(page, key)).to_have_class(re.compile(r"\bactive\b"))


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def selected_run(page):
    expect(page).to_have_url(re.compile(r"\?run="))
    return page.url.partition("?run=")[2]


def test_a_reviewer_starts_a_fix_watches_it_reads_its_diff_and_approves_it(page, jr2, model):
    script = f"print({MARKUP!r})\n"
    origin = write_origin(jr2.root.parent / "app.git", {".gitignore": "__pycache__\n", "test_it.py": script + PASSES})
    edit = f"echo '{MARKUP}' > page.html && git add . && git commit -qm 'Add a page'"
    finish = Hold(Reply.pick("finish", summary=MARKUP))
    model.add(Reply(text=MARKUP) + Reply.call("bash", command=edit), finish)

    page.goto("/workflows/fix")
    enter_token(page, jr2.token)
    press(page, "Start a run")
    page.get_by_label("repo").fill(str(origin))
    page.get_by_label("prompt").fill("Add a page.")
    press(page, "Start")
    expect_lit(page, "coding")
    expect(open_tab(page, "Agents").locator(".text")).to_contain_text(MARKUP)

    timeline = open_tab(page, "Timeline")
    finish.release()
    expect_lit(page, "review")
    expect(state(page, "coding")).not_to_have_class(re.compile(r"\bactive\b"))
    expect(timeline.locator("li .name").first).to_have_text("done.tests")
    expect(timeline.locator("li").nth(1)).to_contain_text("exit 0")
    expect(timeline.locator(".printed")).to_contain_text(MARKUP)

    panel = open_tab(page, "Run")
    expect(panel).to_contain_text("2 requests")
    expect(panel.locator(".card dd").first).to_have_text(MARKUP)
    expect(panel.locator(".card pre ins")).to_have_text(f"+{MARKUP}")
    press(panel, "approve")
    expect(panel.locator("h2 .status")).to_have_text("done")
    assert MARKUP in git(origin, "show", f"jr2/{selected_run(page)}:page.html")


def test_the_page_and_what_was_typed_in_it_outlast_a_restart(page, jr2):
    run = jr2.start_run("review", {"title": "mine"})
    page.goto("/workflows/review")
    enter_token(page, jr2.token)
    card = page.locator(".card", has_text="mine")
    card.get_by_label("reason").fill("half a thought")

    jr2.kill()
    expect(page.locator("#connection")).to_have_text("reconnecting")
    press(card, "reject")
    expect(card.get_by_text("did not answer")).to_be_visible()
    jr2.start()
    jr2.start_run("review")
    expect(page.locator("#connection")).to_have_text("connected")
    expect(page.locator(".card")).to_have_count(2)

    press(card, "reject")
    expect(card).to_have_count(0)
    assert jr2.status(run)["output"]["reason"] == "half a thought"


def test_without_a_token_it_only_watches_and_a_refused_token_takes_it_back_to_that(page, jr2):
    run = jr2.start_run("review", {"title": "private"})
    page.goto(f"/workflows/review?run={run}")
    expect_lit(page, "waiting")
    jr2.send(run, "waiting", "comment", text="private")
    expect(open_tab(page, "Activity")).to_contain_text("noted")
    assert "private" not in page.content()
    controls = page.locator("#start:visible, #attention-tab:visible")
    expect(controls).to_have_count(0)

    for wrong in ("not-a-token", "töken", jr2.publish_token):
        enter_token(page, wrong, "invalid")
    enter_token(page, jr2.token)
    page.reload()
    expect(controls).to_have_count(2)
    expect(page.locator("#run")).to_contain_text("private")
    assert page.context.cookies() == []

    page.route("**/runs/*", lambda route: route.continue_(headers={"authorization": "Bearer revoked"}))
    jr2.send(run, "waiting", "withdraw")
    expect(page.locator("#token-state")).to_have_text("invalid")
    expect(controls).to_have_count(0)
    assert "private" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_form_keeps_types_leaves_out_what_is_empty_and_shows_the_servers_refusal(page, jr2):
    page.goto("/workflows/order")
    enter_token(page, jr2.token)
    press(page, "Start a run")
    form = page.get_by_role("dialog")
    for name, text in {"item": "x", "count": "9007199254740993", "tags": "[oops"}.items():
        form.get_by_label(name).fill(text)
    form.get_by_label("size").select_option(label="2")
    form.get_by_label("gift").select_option(label="false")
    press(form, "Start")
    expect(form.get_by_role("alert")).to_contain_text("tags is not JSON")
    form.get_by_label("tags").fill('["a"]')
    press(form, "Start")
    expect(form.get_by_role("alert")).to_contain_text("at least 3 characters")

    form.get_by_label("item").fill("茶 🍵 tea")
    page.keyboard.press("Control+Enter")
    sent = {"item": "茶 🍵 tea", "count": 9007199254740993, "size": 2, "gift": False, "note": "none", "tags": ["a"]}
    assert jr2.wait_ended(selected_run(page))["output"] == sent
    expect(page.locator("#run")).to_contain_text("9007199254740993")

    page.get_by_role("link", name="anything").click()
    press(page, "Start a run")
    form.get_by_label("JSON object").fill("[]")
    press(form, "Start")
    expect(form.get_by_role("alert")).to_contain_text("must be a JSON object")
    page.keyboard.press("Escape")
    page.go_back()
    expect(page.locator("#title")).to_have_text("order")


def test_a_run_that_broke_is_found_resumed_and_cancelled(page, jr2, tmp_path):
    missing = tmp_path / "\u202eevil"
    run = jr2.start_run("fragile", {"path": str(missing)})
    jr2.send(run, "before", "go")
    jr2.wait_ended(run)
    page.goto("/workflows/fragile")
    enter_token(page, jr2.token)
    page.get_by_label("Which runs").select_option("error")
    page.locator("#runs").get_by_role("link", name=run[:8]).click()
    panel = page.locator("#run")
    expect(panel.locator("pre.problem")).to_contain_text("evil")
    assert "\u202e" not in panel.inner_text()

    panel.get_by_text("Resume…").click()
    press(panel, "Resume this run")
    expect(panel.get_by_role("alert")).to_contain_text("stopped again")
    missing.touch()
    press(panel, "Resume this run")
    expect_lit(page, "after")
    panel.get_by_text("Cancel…").click()
    press(panel, "Cancel this run")
    expect(panel.locator("h2 .status")).to_have_text("cancelled")

    page.goto("/workflows/order")
    expect(page.locator("#token-state")).to_have_text("live")
    page.get_by_label("Find a run").fill(run[:6])
    expect(page.locator("#runs")).to_contain_text("cancelled")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"/workflows/fragile?run={run}")


def test_states_count_their_runs_and_a_child_machine_folds_by_its_icon_alone(page, jr2):
    runs = [jr2.start_run("batch", {"titles": titles}) for titles in (["a"], ["a", "b", "c", "d"])]
    page.goto("/workflows/batch")
    badge = state(page, "waiting").locator(".badge")
    expect(badge).to_have_text("2")

    state(page, "saturated").click()
    expect(page.locator("#runs .id")).to_have_text([runs[1][:8]])
    page.locator("#runs a").click()
    expect(badge).to_have_text("3")

    page.locator("#canvas .spawned > .title").click()
    expect(page.locator("#state-filter")).to_contain_text("worker")
    expect(state(page, "waiting")).to_be_visible()
    page.get_by_role("button", name="Fold worker").press("Enter")
    expect(state(page, "waiting")).to_have_count(0)
    expect(page.locator("#canvas .spawned .badge")).to_have_text("3")

    picture = page.locator("#canvas svg")
    fitted = picture.bounding_box()
    for key in ("+", "ArrowDown"):
        page.locator("#canvas").press(key)
    assert picture.bounding_box()["width"] > fitted["width"]
    press(page, "Fit")
    assert picture.bounding_box() == fitted


def test_a_phone_shows_the_chart_that_a_run_binds_and_answers_its_gate(page, jr2):
    run = jr2.start_run("plan", {"chart": CHART})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"/workflows/plan?run={run}")
    enter_token(page, jr2.token)
    expect_lit(page, "asking")
    press(page, "Details")
    expect(page.locator(".card")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    press(page, "yes")
    assert jr2.wait_ended(run)["status"] == "done"


def test_only_a_browser_gets_the_page_and_only_the_pages_own_files_are_served(jr2):
    for path in ("/", "/workflows/review", "/workflows/plan%2Fnamed"):
        policy = jr2.http.get(path, headers={"accept": "text/html,*/*;q=0.8"}).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert jr2.http.get("/workflows/review", headers={"accept": "*/*"}).json()["name"] == "review"
    for name in ("..%2Fpage.py", "..%2Fassets%2Fmain.js", "%00"):
        assert jr2.http.get(f"/assets/{name}").status_code == 404


def test_draw_marks_where_a_run_is_and_console_prints_its_link(jr2):
    run = jr2.start_run("pair")
    drawn = ElementTree.fromstring(jr2.cli("draw", "pair", "--run", run[:8]).stdout)
    lit = {each.get("data-key") for each in drawn.iter() if "active" in each.get("class", "").split()}
    assert lit - {None} == {"both", "first", "reviewing", "waiting", "second", "signing"}
    assert jr2.cli("console", run[:8], "--no-browser").stdout == f"{jr2.url}/workflows/pair?run={run}\n"
