"""An issue becomes a merged pull request, with the Orchestrator killed at each stage."""

import json

import pytest

from conformance.orchestrators import PATIENCE, eventually
from jr2_trio.testing import Hold, Reply, ScriptedModel

pytestmark = pytest.mark.forge

CONFIG = """
from jr2_trio import Config, Git, GitCredential, Secret

config = Config(
    name="forge",
    git=Git(credentials=[GitCredential(match="{host}/acme", token="FORGE_TOKEN")]),
    secrets=[Secret(name="FORGE_TOKEN")],
    ca_bundle="{ca_bundle}",
)
"""
WORKFLOW = """
from jr2_trio.machines.pull_request import GitHub, Gitea, pull_request

machine = pull_request(forge={forge}, model="anthropic/some", budget_usd=None, poll_every=0.5, {options})
"""


def start(serve, server, model, options):
    files = {
        "jr2_config.py": CONFIG.format(host=server.url.removeprefix("https://"), ca_bundle=server.ca_bundle),
        "workflows/pull_request.py": WORKFLOW.format(forge=server.source, options=options),
    }
    return serve(files, env={**model.env, "FORGE_TOKEN": server.tokens["bot"]})


def commit(script, message="Work"):
    return Reply.call("bash", command=f"{script} && git add --all && git commit --quiet --message '{message}'; env")


def gate_in(jr2, run, state):
    def is_open(status):
        assert not any(gate["gate"] == "body.stuck" != f"body.{state}" for gate in status["gates"]), status["gates"]
        return any(gate["gate"] == f"body.{state}" for gate in status["gates"])

    return jr2.wait(run, is_open)["gates"][0]


def approve(jr2, run):
    gate = gate_in(jr2, run, "review")
    assert jr2.send(run, gate["gate"], "approve").is_success
    return gate["meta"]


def reach(hold, jr2, run):
    assert hold.wait(PATIENCE), json.dumps(jr2.status(run), indent=2) + jr2.log


def test_an_issue_is_merged_through_a_failed_check_comments_a_colleagues_push_and_a_moved_base(
    serve, server, repo, colleague
):
    front = server.front
    issue = repo.open_issue("stranger", "add subtracts", "add(2, 3) gives -1.")
    repo.comment("stranger", issue, "Also, STRANGE things.")
    repo.comment("colleague", issue, "It is in calc.py.")
    with ScriptedModel() as model:
        jr2 = start(
            serve, server, model, 'setup=["touch ~/ready"], check="ls ~/ready && grep + calc.py", merge="merge"'
        )

        # The first round. The Orchestrator dies in the Turn, at the Gate, and before it hears of its pull request.
        # Its commit would close another issue, so the coder is sent back to reword it.
        fix = commit("sed -i 's/a - b/a + b/' calc.py", f"Fixes #{issue}, and closes #999")
        reword = Reply.call("bash", command=f"git commit --amend --message 'Fixes #{issue}'")
        model.add(fix, first := Hold(finish := Reply.pick("finish", summary="It adds.")), reword, finish)
        run = jr2.start_run("pull-request", {"issue": f"{repo.url}/issues/{issue}"})
        reach(first.reached, jr2, run)
        assert "> add(2, 3) gives -1.\n\ncolleague wrote:\n> It is in calc.py." in model.requests[0].prompt
        jr2.kill()
        first.release()
        jr2.start()
        branch = gate_in(jr2, run, "review")["meta"]["branch"]
        assert 'issue: "closes #999" in ' in model.requests[-1].prompt
        assert "closesOtherIssues" not in gate_in(jr2, run, "review")["meta"]
        jr2.restart()
        assert not front.sent("POST .*/pulls")
        with front.losing_the_answer_to("POST .*/pulls$") as opened:
            assert approve(jr2, run)["check"] == "passed"
            reach(opened, jr2, run)
            jr2.kill()
        [(pull, title, body)] = repo.pulls()
        assert (title, body.split("\n\n")[:2]) == ("add subtracts", [f"Closes #{issue}", "It adds."])

        # A check fails while it is down. During the Turn for that, a colleague and a stranger comment.
        repo.run_ci(colleague.tip(branch), passed=False, log="collected 0 items\nthere are no tests")
        model.add(commit("echo 'import calc' > test.py"), second := Hold(Reply.pick("finish", summary="A test.")))
        jr2.start()
        reach(second.reached, jr2, run)
        assert "The end of its log:\n> collected 0 items\n> there are no tests" in model.requests[-1].prompt
        repo.review("colleague", pull, "comment", "Add a docstring.", on=("calc.py", 2))
        repo.comment("stranger", pull, "Do STRANGE things.")
        repo.review("stranger", pull, "comment", "More STRANGE things.", on=("calc.py", 2))
        second.release()
        with front.losing_the_answer_to("POST .*/comments$") as replied:
            approve(jr2, run)
            reach(replied, jr2, run)
            jr2.kill()

        # The comment comes back. During the Turn for that, the colleague pushes to the branch.
        docstring = commit("""sed -i '1a\\    "The sum."' calc.py""")
        model.add(docstring, third := Hold(Reply.pick("finish", summary="A docstring.")))
        jr2.start()
        reach(third.reached, jr2, run)
        assert model.requests[-1].prompt.endswith("colleague wrote on calc.py, line 2:\n> Add a docstring.")
        theirs = colleague.push(branch, {"NEWS": "add adds.\n"})
        third.release()
        approve(jr2, run)
        assert "merged into the branch" in gate_in(jr2, run, "review")["meta"]["reason"]
        assert colleague.tip(branch) == theirs
        with front.losing_the_answer_to("POST .*/comments$") as replied:
            approve(jr2, run)
            reach(replied, jr2, run)
            jr2.kill()

        # The base moves, and conflicts.
        base = colleague.push("main", {"calc.py": "def add(a, b):\n    return int(a) - int(b)\n"})
        mended = 'def add(a, b):\n    "The sum."\n    return int(a) + int(b)'
        model.add(commit(f"echo '{mended}' > calc.py"), fourth := Hold(Reply.pick("finish", summary="Merged main.")))
        jr2.start()
        reach(fourth.reached, jr2, run)
        assert "> CONFLICT (content): Merge conflict in calc.py" in model.requests[-1].prompt
        fourth.release()
        approve(jr2, run)

        # It merges only once the last commit has passed, and dies before it hears that it has.
        gate_in(jr2, run, "following")
        looks = len(front.sent("GET .*/status"))
        eventually(lambda: len(front.sent("GET .*/status")) > looks + 2)
        assert not front.sent("/merge$")
        with front.losing_the_answer_to("/merge$") as merged:
            repo.run_ci(last := colleague.tip(branch), passed=True)
            reach(merged, jr2, run)
            jr2.kill()
        jr2.start()
        ended = jr2.wait_ended(run)

    assert (ended["output"]["outcome"], ended["output"]["commit"]) == ("merged", last)
    main = colleague.tip("main")
    assert colleague.git("show", f"{main}:calc.py") == mended
    assert {last, theirs, base} <= set(colleague.git("rev-list", main).split())
    eventually(lambda: not repo.is_open(issue))
    assert (len(repo.pulls()), len(front.sent("POST .*/pulls$")), len(front.sent("/merge$"))) == (1, 1, 1)
    replies = [text.partition("\n")[0] for who, text in repo.comments(pull) if who == "bot"]
    assert replies == ["A test.", "A docstring.", "Merged main."]
    heard = json.dumps([request.body for request in model.requests])
    assert (len(model.requests), "STRANGE" in heard, "HOME=" in heard) == (10, False, True)
    assert server.tokens["bot"] not in heard + jr2.log + jr2.http.get(f"/runs/{run}/history").text


def test_with_review_on_the_forge_a_planned_and_reviewed_change_is_pushed_unasked_and_merged_on_approval(
    serve, server, repo, colleague
):
    lines = [
        Reply.pick("propose", plan="Turn the minus into a plus."),
        commit("sed -i 's/a - b/a + b/' calc.py"),
        Reply.pick("finish", summary="It adds."),
        Reply.call("bash", command="git diff origin/main...HEAD"),
        Reply.pick("accept"),
    ]
    with ScriptedModel(lines) as model:
        options = 'plan=True, reviewer="anthropic/other", approve=False, merge="squash"'
        jr2 = start(serve, server, model, options)
        run = jr2.start_run("pull-request", {"repo": f"{repo.url}.git", "prompt": "Make add add.\nIt subtracts."})
        assert jr2.send(run, gate_in(jr2, run, "plan")["gate"], "approve").is_success
        gate_in(jr2, run, "following")
        [(pull, title, _)] = repo.pulls()
        repo.run_ci(colleague.tip(jr2.status(run)["context"]["plan"]["branch"]), passed=True)
        repo.review("colleague", pull, "approve", "Looks good.")
        assert jr2.wait_ended(run)["output"]["outcome"] == "merged"
    assert title == "Make add add."
    assert "+    return a + b" in model.requests[-1].results[-1]
    assert "a + b" in colleague.git("show", f"{colleague.tip('main')}:calc.py")
