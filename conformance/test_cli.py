"""The `jr2` command: what goes to stdout and stderr, and its exit codes."""

import json
import shlex
import signal

import pytest


def read_until(stream, text):
    """The lines up to the first that holds `text`, and that one."""
    lines = []
    for line in stream:
        lines.append(line.rstrip("\n"))
        if text in line:
            return lines
    raise AssertionError(f"no {text!r} in {lines}")


def errors(done):
    return [line for line in done.stderr.splitlines() if line.startswith(("error: ", "refusing: "))]


def test_run_prints_only_the_last_status_on_stdout_and_names_its_orchestrator(jr2):
    done = jr2.cli("run", "echo", "--input", "@-", stdin='{"text": "é\\u001b[2J\\u009b", "times": 2, "tmies": 3}')
    assert done.returncode == 0, done.stderr
    assert "warning: echo has no input 'tmies'" in done.stderr
    assert json.loads(done.stdout)["output"] == {"text": "é\x1b[2J\x9b" * 2}
    assert not {"\x1b", "\x9b"} & set(done.stdout + done.stderr)
    assert done.stderr.startswith("orchestrator: ")


@pytest.mark.local
def test_each_verb_that_has_a_result_takes_json(jr2):
    run = json.loads(jr2.cli("run", "echo", "--input", '{"text": "a"}', "--json").stdout)["runId"]
    for words in (["runs"], ["gates"], ["usage"], ["whoami"], ["logs", run], ["steer", run], ["cancel", run]):
        done = jr2.cli(*words, "--json")
        assert isinstance(json.loads(done.stdout), dict | list), (words, done.stderr)
    assert jr2.cli("export", run, "folder", "--json").returncode == 2


def test_run_prints_the_line_that_answers_a_gate_and_exits_1_when_the_run_fails(jr2):
    with jr2.spawn_cli("run", "review", "--input", '{"title": "Ship\\n\\u001b[1m it?"}') as following:
        told = read_until(following.stderr, "--event reject")
        assert "  title: Ship \\u001b[1m it?" in told
        sent = jr2.cli(*shlex.split(told[-1].replace("...", "too soon"))[1:])
        stdout, stderr = following.communicate()
    assert (sent.returncode, sent.stdout) == (0, "")
    assert (following.returncode, json.loads(stdout)["status"]) == (1, "failed")
    assert "failed: too soon" in stderr


def test_ctrl_c_stops_following_and_leaves_the_run(jr2):
    with jr2.spawn_cli("run", "review") as following:
        told = read_until(following.stderr, "waiting at Gate")
        following.send_signal(signal.SIGINT)
        stdout, stderr = following.communicate()
    [run] = [line.split()[1] for line in told if line.startswith("run ")]
    assert (following.returncode, stdout, jr2.status(run)["status"]) == (130, "", "active")
    assert f"jr2 logs {run[:8]} -f" in stderr


@pytest.mark.local
def test_following_outlasts_a_kill_of_the_orchestrator_and_repeats_nothing(jr2):
    run = jr2.start_run("review")
    with jr2.spawn_cli("logs", run[:8], "-f") as following:
        read_until(following.stderr, "waiting at Gate")
        jr2.send(run, "waiting", "comment", text="before")
        read_until(following.stderr, "before")
        jr2.restart()
        jr2.send(run, "waiting", "comment", text="after")
        jr2.send(run, "waiting", "approve")
        stderr, stdout = following.stderr.read(), following.stdout.read()
        assert following.wait() == 0
    assert (stderr.count('"before"'), stderr.count('"after"')) == (0, 1)
    assert json.loads(stdout.splitlines()[-1])["status"] == "done"


def test_a_detached_run_is_listed_shown_and_cancelled_by_a_prefix_of_its_id(jr2):
    run = json.loads(jr2.cli("run", "pair", "--detach").stdout)["runId"]
    assert json.loads(jr2.cli("runs", "--workflow", "pair", "--since", "1h").stdout)[0]["runId"] == run

    shown = jr2.cli("status", run[:8].upper())
    assert json.loads(shown.stdout) == jr2.status(run)
    opening = next(gate["opening"] for gate in jr2.status(run)["gates"] if gate["gate"] == "second")
    assert f"jr2 send {run[:8]} --gate second --opening {opening} --event sign" in shown.stderr
    assert "child" in jr2.cli("status", run[:8], "--tree").stdout

    assert jr2.cli("send", run[:8], "--event", "CANCEL").returncode == 0
    assert json.loads(jr2.cli("runs", "--status", "cancelled", "--limit", "1").stdout)[0]["runId"] == run


def test_logs_tells_what_a_run_has_done_and_returns(jr2):
    run = jr2.start_run("review")
    jr2.send(run, "waiting", "comment", text="earlier")
    done = jr2.cli("logs", run)
    assert (done.returncode, json.loads(done.stdout)["context"]["notes"]) == (0, ["earlier"])
    assert "emit noted" in done.stderr


def test_an_event_that_breaks_the_run_is_told_of_with_the_way_to_go_on(jr2):
    run = jr2.start_run("review", {"title": "this"})
    assert json.loads(jr2.cli("resume", run[:8], "--upgrade", "--dry-run").stdout)["dryRun"] is True
    sent = jr2.cli("send", run, "--gate", "waiting", "--event", "explode")
    assert (sent.returncode, "cannot handle this" in errors(sent)[0]) == (1, True)
    assert f"jr2 resume {run[:8]} --upgrade" in sent.stderr


def test_a_refused_send_lists_the_lines_that_would_work(jr2):
    run = jr2.start_run("review")
    done = jr2.cli("send", run, "--gate", "nowhere", "--event", "approve")
    assert (done.returncode, len(errors(done))) == (1, 1)
    assert "--gate waiting --opening 1 --event approve" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["run", "echo", "--input", '{"text": }'], 2, "line 1 column 10"),
        (["run", "echo", "--input", '{"times": 2}'], 1, "text"),
        (["run", "ecko"], 1, "ecko"),
        (["status", "abc"], 2, "4 characters"),
        (["send", "00000000-0000-4000-8000-000000000000", "--event", "CANCEL"], 1, "00000000"),
    ],
)
def test_a_mistake_is_one_error_line_that_names_it(jr2, arguments, code, cause):
    done = jr2.cli(*arguments)
    [error] = errors(done)
    assert (done.returncode, done.stdout) == (code, "")
    assert cause in error


def test_a_url_needs_no_instance_but_needs_the_token(jr2, tmp_path):
    refused = jr2.cli("status", "--url", jr2.url, cwd=tmp_path, env={"JR2_TOKEN": "not-the-token"})
    assert (refused.returncode, "JR2_TOKEN" in errors(refused)[0]) == (1, True)
    assert "not-the-token" not in refused.stderr
    taken = jr2.cli("status", "--json", cwd=tmp_path, env={"JR2_URL": jr2.url, "JR2_TOKEN": jr2.token})
    assert "repos" in json.loads(taken.stdout)


def test_version_reports_both_sides(jr2):
    report = json.loads(jr2.cli("version", "--json").stdout)
    assert report["orchestrator"]["version"] == jr2.http.get("/healthz").json()["version"]
    assert (report["instance"]["name"], report["skew"]["verdict"]) == ("conformance", "same")


def test_init_makes_an_instance(jr2, tmp_path):
    made = jr2.cli("init", "fresh", cwd=tmp_path)
    assert (made.returncode, made.stdout) == (0, "")
    assert (tmp_path / "fresh" / "jr2_config.py").exists()


@pytest.mark.lengthy
def test_an_ambiguous_prefix_is_an_error_that_lists_its_runs(jr2):
    by_prefix = {}
    while (run := jr2.start_run("anything"))[:4] not in by_prefix:
        by_prefix[run[:4]] = run
    done = jr2.cli("send", run[:4], "--event", "CANCEL")
    assert (done.returncode, "ambiguous" in errors(done)[0]) == (1, True)
    assert {run, by_prefix[run[:4]]} <= set(done.stderr.split())
