"""The command line itself, and the files that it reads, with no Orchestrator."""

import json
import os
import subprocess
import sys

import pytest

from conformance.instances import write_instance
from conformance.orchestrators import clean_environment
from jr2_trio.cli.address import Address, live_address, record_address
from jr2_trio.cli.environment import load_dotenv
from jr2_trio.cli.main import NAMES, main
from jr2_trio.cli.payloads import read_input
from jr2_trio.cli.terminal import listing, result, safe
from jr2_trio.cli.wording import ending_of, gate_lines
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.runs import GateEvent, GateView, RunStatus
from tests.needs import need_tool


@pytest.fixture
def instance(tmp_path, monkeypatch):
    """An Instance as the working folder, in an environment that is put back afterwards."""
    monkeypatch.setattr(os, "environ", clean_environment())
    monkeypatch.chdir(write_instance(tmp_path, {}))
    return tmp_path


@pytest.mark.parametrize("verb", NAMES)
def test_each_verb_has_help_that_runs_nothing(verb, instance, capsys):
    assert main([verb, "--help"]) == 0
    assert f"Usage: jr2 {verb}" in capsys.readouterr().out
    assert [path.name for path in instance.iterdir()] == ["jr2_config.py"]


@pytest.mark.parametrize(
    ("is_terminal", "as_json", "printed"),
    [(True, False, ("none\n", "")), (False, False, ("[]\n", "none\n")), (True, True, ("[]\n", ""))],
)
def test_a_list_is_words_on_a_terminal_and_json_in_a_pipe(monkeypatch, capsys, is_terminal, as_json, printed):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    listing([], "none", json=as_json)
    assert capsys.readouterr() == printed


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from jr2_trio.cli.main import main; main(['--help']); "
        "sys.exit(', '.join({'trio', 'httpx', 'pydantic', 'werkzeug', 'cyclopts'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"  {verb}: " in done.stdout for verb in NAMES)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stauts"], "Did you mean 'status'?"),
        (["run"], "WORKFLOW"),
        (["run", "ping", "--inptu", "{}"], "--inptu"),
        (["runs", "--status", "live"], "active"),
        (["runs", "--since", "yesterday"], "--since takes"),
        (["runs", "--limit", "0"], "--limit"),
        (["status", "--tree"], "needs a run"),
        (["send", "abcd", "--event", "approve", "--keep"], "only with --event CANCEL"),
        (["send", "abcd", "--gate", "g", "--event", "a", "--input", '{"type": "b"}'], "`type`"),
        (["run", "ping", "--input", "jr2_config.py"], "write @jr2_config.py"),
    ],
)
def test_a_wrong_command_line_exits_2_and_says_why(arguments, cause, instance, capsys):
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err[:7]) == ("", "error: ")
    assert cause in printed.err


@pytest.mark.parametrize("url", ["localhost:4000", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999"])
def test_what_is_not_a_url_is_named(url, instance, capsys):
    assert main(["runs", "--url", url]) == 1
    assert "is not an Orchestrator's URL" in capsys.readouterr().err


def test_with_no_orchestrator_the_error_says_how_to_start_one(instance, capsys):
    assert main(["runs"]) == 1
    assert "Start one with `jr2 serve`" in capsys.readouterr().err


def test_someone_with_no_kubeconfig_is_told_nothing_of_kubernetes(instance, capsys, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(instance))
    assert main(["runs"]) == 1
    assert capsys.readouterr().err.endswith("Start one with `jr2 serve`.\n")


def test_json_with_no_flag_is_pointed_to_input(capsys):
    assert main(["run", "ping", '{"message": "hi"}']) == 2
    assert "JSON goes after --input" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "advice"), [(None, "start a new run"), ("review", "jr2 resume")])
def test_only_a_run_that_took_a_step_is_offered_resume(value, advice):
    run = RunStatus.model_construct(run_id="0c0ceb63", status="error", value=value, fault="it broke")
    assert advice in list(ending_of(run, []))[-1]


def test_version_reports_what_is_broken_and_still_exits_0(instance, capsys):
    (instance / "jr2_config.py").write_text("config = (")
    assert main(["version", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert "jr2_config.py" in report["instance"]["error"]
    assert report["skew"] == {"verdict": "unknown"}


def test_bash_completes_verbs_and_flags(capsys):
    assert main(["completion", "bash"]) == 0
    script = capsys.readouterr().out

    def completed(*words):
        probe = (
            f"{script}\nCOMP_WORDS=(jr2 {' '.join(words)}); COMP_CWORD={len(words)}\n"
            "$(complete -p jr2 | sed -E 's/.*-F ([^ ]+).*/\\1/'); echo ${COMPREPLY[@]}"
        )
        return subprocess.run([need_tool("bash")], input=probe, capture_output=True, text=True).stdout.split()

    assert completed("sta") == ["status"]
    assert completed("logs", "--conv") == ["--conversation"]


@pytest.mark.parametrize(
    "saved", [b"A=x$y\nB='\xc3\xa9 #'\n", b'\xef\xbb\xbfA=x$y\r\n\r\n# note\r\nexport B = "\xc3\xa9 #"\r\n']
)
def test_a_dotenv_is_read_as_written_however_it_was_saved(instance, saved):
    (instance / ".env").write_bytes(saved + b"SET=file\nC=${A}")
    os.environ["SET"] = "already"
    load_dotenv()
    assert [os.environ[name] for name in ("A", "B", "C", "SET")] == ["x$y", "é #", "${A}", "already"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b'A=1\n\nKEY="canary\n', r"\.env:3: expected NAME=value"),
        (b"A=1\ncanary\n", r"\.env:2: expected NAME=value"),
        ("KEY=canary".encode("utf-16"), "save it as UTF-8"),
        ("KEY=canary".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_dotenv_that_cannot_be_read_is_an_error_that_shows_none_of_it(instance, saved, cause):
    (instance / ".env").write_bytes(saved)
    with pytest.raises(Jr2Error, match=cause) as refused:
        load_dotenv()
    assert "canary" not in str(refused.value).replace(str(instance), "")


def test_an_input_file_is_read_with_its_byte_order_mark_and_refused_past_the_limit(instance):
    (instance / "in.json").write_bytes(b'\xef\xbb\xbf{"a":\r\n"\xc3\xa9"}\r\n')
    assert read_input("@in.json") == {"a": "é"}
    with pytest.raises(Jr2Error, match=r"cannot read missing\.json"):
        read_input("@missing.json")
    with pytest.raises(Jr2Error, match="larger than the limit"):
        read_input("@/dev/zero")


def test_a_workspaces_log_is_looked_for_where_the_flags_say(tmp_path, monkeypatch, capsys):
    (write_instance(tmp_path, {}) / ".jr2").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert main(["logs", "ws-0a1b2c3d", "--context", "elsewhere"]) == 1
    assert "there is no Workspace" not in (said := capsys.readouterr().err)
    assert "kube" in said.lower()


def test_an_address_is_private_and_is_believed_only_while_its_orchestrator_lives(tmp_path):
    address, file = Address("http://127.0.0.1:1", "a-token", "state"), tmp_path / ".jr2" / "address.json"
    with record_address(tmp_path, address):
        assert (live_address(tmp_path), file.stat().st_mode & 0o777) == (address, 0o600)
        left_by_a_kill = file.read_text()
    assert not file.exists()
    file.write_text(left_by_a_kill)
    assert live_address(tmp_path) is None


def test_text_cannot_drive_the_terminal_and_a_result_still_reads_back_the_same(capsys):
    hostile = "a\x1b]0;title\x07\r\x9b2J\u202eb\x7f\n\t世界"
    assert safe(hostile) == "a\\u001b]0;title\\u0007\\u000d\\u009b2J\\u202eb\\u007f\n\t世界"
    result({"text": hostile})
    printed = capsys.readouterr().out
    assert (json.loads(printed), safe(printed)) == ({"text": hostile}, printed)


@pytest.mark.parametrize("name", ["review", "$(touch x); 'a' \"b\"", "two\nlines\x1b", "-n"])
def test_a_printed_send_line_gives_a_shell_the_gates_id_unchanged(name):
    gate = GateView(gate=name, opening=3, path=[], accepts=[GateEvent(name="go", input={})], accepts_now=["go"])
    _, line = gate_lines("0123456789", gate, [])
    script = f"jr2() {{ printf '%s\\0' \"$@\"; }}\n{safe(line)}"
    words = subprocess.run([need_tool("bash")], input=script.encode(), capture_output=True).stdout.decode()
    assert words.replace("--gate=", "--gate\0") == "\0".join(
        ["send", "01234567", "--gate", name, "--opening", "3", "--event", "go", ""]
    )
