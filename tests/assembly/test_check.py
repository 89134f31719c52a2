import json
import sys
from contextlib import closing

import pytest

from jr2_trio import LoadError
from jr2_trio.assembly.check import check_package, unstaged_warnings
from jr2_trio.assembly.package import Package

from .instances import DONE, WRAPPER, write

CHART = json.dumps({"initial": "a", "states": {"a": {"type": "final"}}})


def checked(root, files, kept=None):
    with closing(Package(write(root, files), "test")) as package:
        return check_package(package, kept)


def problems(root, files, kept=None):
    with pytest.raises(LoadError) as error:
        checked(root, files, kept)
    assert str(root) not in str(error.value)
    assert "jr2_assembly" not in str(error.value)
    return error.value.problems


def test_workflows_are_named_after_their_files_and_reach_siblings_by_relative_import(tmp_path):
    files = {
        "workflows/daily_report.py": "from ..lib.names import ID\nfrom ._parts import machine\n",
        "workflows/_parts.py": DONE,
        "workflows/http.py": f"import http.client\n{DONE}",
        "lib/names.py": "ID = 1",
    }
    before = set(sys.modules), list(sys.meta_path)
    assert list(checked(tmp_path, files).charts) == ["daily-report", "http"]
    assert not [name for name in sys.modules.keys() - before[0] if "jr2_assembly" in name]
    assert sys.meta_path == before[1]
    assert not list(tmp_path.rglob("__pycache__"))


def test_two_versions_of_one_module_are_loaded_side_by_side(tmp_path):
    with (
        closing(Package(write(tmp_path / "a", {"n.py": "N = 1"}), "same")) as old,
        closing(Package(write(tmp_path / "b", {"n.py": "N = 2"}), "same")) as new,
    ):
        assert (old.load("n.py").N, new.load("n.py").N) == (1, 2)


def test_source_saved_on_windows_loads(tmp_path):
    source = f"# Zoë\n{DONE}".replace("\n", "\r\n").encode("utf-8-sig")
    assert list(checked(tmp_path, {"workflows/a.py": source}).charts) == ["a"]


@pytest.mark.parametrize(
    ("statement", "fix"),
    [
        ("from _parts import x as y", "from ._parts import x as y"),
        ("import _parts", "from . import _parts"),
        ("from workflows._parts import x", "from ._parts import x"),
        ("from workflows import _parts", "from . import _parts"),
        ("import lib.names as n", "from ..lib import names as n"),
        ("def later(): from jr2_config import config", "from ..jr2_config import config"),
    ],
)
@pytest.mark.parametrize("on_path", [False, True])
def test_an_absolute_import_of_a_sibling_is_refused_with_the_line_to_write(
    tmp_path, monkeypatch, statement, fix, on_path
):
    if on_path:
        monkeypatch.syspath_prepend(tmp_path)
    files = {"workflows/a.py": f"{DONE}{statement}\n", "workflows/_parts.py": "x = 1", "lib/names.py": ""}
    [problem] = problems(tmp_path, files)
    assert problem.endswith(f"needs a relative import. Write: {fix} (workflows/a.py:5)")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"workflows/a.py": f"{DONE}def f(:\n"}, "SyntaxError: invalid syntax (workflows/a.py:5)"),
        ({"workflows/a.py": "import json\njson.loads('{')"}, "(workflows/a.py:2)"),
        ({"workflows/a.py": "from . import _b", "workflows/_b.py": "1 / 0"}, "by zero (workflows/_b.py:1)"),
        ({"workflows/a.py": "raise SystemExit(3)"}, "SystemExit: 3 (workflows/a.py:1)"),
        (
            {"workflows/a.py": "from ._gone import x"},
            "the Instance has no workflows/_gone.py, or its .gitignore",
        ),
        ({"workflows/a.py": "from jr2 import Machine"}, "the package is jr2_trio"),
        ({"workflows/a.py": "from jr2_trio.authoring.moved import x"}, "Import from jr2_trio itself"),
        ({"workflows/a.py": "import not_installed_anywhere"}, "list it in the Instance's dependencies"),
        ({"workflows/a.py": f"{DONE}machine.state('done')"}, "(workflows/a.py:5)"),
        ({"workflows/a.py": DONE.encode("utf-16")}, "workflows/a.py"),
        ({"workflows/a.py": "x = 1"}, "workflows/a.py must define `machine = Machine(...)`"),
        ({"workflows/My Flow.py": DONE}, "workflows/My Flow.py: name a Workflow's file in lower-case"),
        ({"workflows/a_b.py": DONE, "workflows/a-b.py": DONE}, "are both the Workflow a-b"),
        ({"jr2_config.py": "config = {}"}, "jr2_config.py must define `config = Config("),
        ({"jr2_trio/__init__.py": ""}, "jr2_trio/ is a copy of jr2 itself"),
    ],
)
def test_code_that_does_not_load_gives_one_line_in_the_instances_own_terms(tmp_path, files, expected):
    [problem] = problems(tmp_path, files)
    assert expected in problem


@pytest.mark.parametrize(
    ("around", "warnings"),
    [("body", 1), ("pool(body, items=list)", 1), ("workspace(body, repos={'app': '/srv/app.git'})", 0)],
)
def test_a_slot_that_needs_a_workspace_and_is_inside_none_is_warned_of(tmp_path, around, warnings):
    source = f"""from jr2_trio import *
body = Machine("a")
body.state("working").turn(Agent("coder", model="anthropic/claude-haiku-4-5", instructions="Go."), prompt="Go.")
lost = body.failure("lost", reason="it went wrong")
body.on(AgentFault, to=lost)
body.on(WorkspaceLost, to=lost)
body.state("testing").invoke(Command("tests", ["make"])).on_outcome(to=lost)
body.state("pushing").invoke(Push("publish")).on_outcome(to=lost)
machine = {around}
"""
    git = "Git(credentials=[GitCredential(match='/srv/app')])"
    config = f"from jr2_trio import *\nconfig = Config(name='a', git={git})"
    found = checked(tmp_path, {"workflows/a.py": source, "jr2_config.py": config}).warnings
    for slot in ("Agent coder", "Command tests", "Push publish"):
        assert sum(f"The {slot} needs a Workspace" in line for line in found) == warnings


def test_code_that_would_be_left_out_of_the_assembly_is_warned_of(tmp_path):
    write(tmp_path, {"workflows/a.py": f"from ..lib import names\n{DONE}", "lib/names.py": "", ".gitignore": "lib/"})
    with closing(Package(tmp_path, "test")) as package:
        check_package(package)
        [warning] = unstaged_warnings(package)
    assert warning.startswith("lib/names.py is used, but is left out of the Assembly")


def test_every_broken_workflow_is_reported_at_once(tmp_path):
    assert len(problems(tmp_path, {"workflows/a.py": "x", "workflows/b.py": "y"})) == 2


def test_chart_files_are_read_and_misplaced_ones_are_warned_of(tmp_path):
    places = ["on_call/alarm.chart.json", "on_call/_old/x.chart.json", "on_call/typo.json", "top.chart.json"]
    places += ["plain/x.chart.json", "on_call/deep/x.chart.json", "plain/data.json"]
    files = {"workflows/on_call.py": WRAPPER, "workflows/plain.py": DONE}
    result = checked(tmp_path, files | {f"workflows/{place}": CHART for place in places})
    assert result.file_charts == {"on-call/alarm": json.loads(CHART)}
    assert sorted(line.split()[0] for line in result.warnings) == sorted(f"workflows/{p}" for p in places[2:6])


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a", CHART.replace('"a",', '"b",'), 'a.chart.json: Chart refused: initial: "b" is not a state'),
        ("a", "{", "a.chart.json: Chart refused: (chart): is not JSON"),
        ("Big", CHART, "Big.chart.json: a Chart's name is 1 to 63 lower-case"),
    ],
)
def test_a_bad_chart_file_is_refused(tmp_path, name, text, expected):
    [problem] = problems(tmp_path, {"workflows/w.py": WRAPPER, f"workflows/w/{name}.chart.json": text})
    assert problem.startswith(f"workflows/w/{expected}")


def test_two_chart_files_of_one_name_are_refused(tmp_path):
    files = {f"workflows/{folder}/a.chart.json": CHART for folder in ("on_call", "on-call")}
    [problem] = problems(tmp_path, {"workflows/on_call.py": WRAPPER, **files})
    assert "another file is also the Chart on-call/a" in problem


def allowing(allowance, after=""):
    source = WRAPPER.replace("gate=True", allowance).replace("running.invoke", "call = running.invoke")
    source = source.replace(".on_outcome(", "\ncall.on_error(to=done)\ncall.on_outcome(")
    return {"workflows/w.py": source.replace(", input=Job", "") + after}


def test_an_allowed_model_needs_its_provider(tmp_path):
    [problem] = problems(tmp_path, allowing("models=['antropic/haiku']"))
    assert "plan allows antropic/haiku, but there is no provider 'antropic'" in problem


def test_allowed_access_is_warned_of_unless_a_workspace_is_around_it(tmp_path):
    allowance = "models=['anthropic/haiku'], workspace='read'"
    [warning] = checked(tmp_path / "bare", allowing(allowance)).warnings
    assert 'plan allows "read" access and is inside no Workspace' in warning
    wrapped = (
        "from jr2_trio import WorkspaceLost, workspace\nmachine.on(WorkspaceLost, to=done)\n"
        "machine = workspace(machine, input=Job, repos={'app': 'https://git.invalid/app.git'})\n"
    )
    assert not [line for line in checked(tmp_path / "in", allowing(allowance, wrapped)).warnings if "allows" in line]


def dispatching(sent="pass", taken="pass", workflow="callee"):
    head = "from typing import Literal\nfrom pydantic import BaseModel, Field\nfrom jr2_trio import *\n"
    head = head.replace("*", "Dispatch, Machine")
    caller = (
        f"{head}class Sent(BaseModel):\n    {sent}\nmachine = Machine('caller')\n"
        f"go = Dispatch('go', workflow={workflow!r}, input=Sent)\n"
        "machine.state('a').invoke(go).on_outcome(to=machine.final('b'))\n"
    )
    callee = (
        f"{head}class Taken(BaseModel):\n    {taken}\n"
        "machine = Machine('callee', context=Taken, input=Taken)\nmachine.final('b')\n"
    )
    return {"workflows/caller.py": caller, "workflows/callee.py": callee, "workflows/w.py": WRAPPER}


@pytest.mark.parametrize(
    ("sent", "taken", "why"),
    [
        ("n: int", "n: float; m: int = 0", None),
        ("n: int = 1", "n: int | None", None),
        ("n: int = Field(gt=1, le=5)", "n: int = Field(ge=1, lt=6)", None),
        ("n: Literal['ab']", "n: str = Field(min_length=2)", None),
        ("pass", "n: int", "input.n is required, but may not be sent"),
        ("n: int; m: int", "n: int", "input.m is not one of its fields: n"),
        ("n: float", "n: int", "input.n may be number, but must be integer"),
        ("n: str | None", "n: str", "input.n may be null, but must be string"),
        ("n: list[str]", "n: list[int]", "input.n.* may be string"),
        ("n: int = Field(ge=0)", "n: int = Field(gt=0)", "input.n must keep to exclusiveMinimum 0"),
        ("n: str", "n: str = Field(max_length=3)", "input.n must keep to maxLength 3"),
        ("n: Literal['a', 'c']", "n: Literal['a', 'b']", "input.n must be one of 'a', 'b'"),
    ],
)
def test_a_dispatch_must_send_what_its_callee_takes(tmp_path, sent, taken, why):
    if why is None:
        assert checked(tmp_path, dispatching(sent, taken)).warnings == []
    else:
        [problem] = problems(tmp_path, dispatching(sent, taken))
        assert problem.startswith(f"go: for callee, {why}")
        assert problem.endswith("(workflows/caller.py:7)")


def test_a_rule_that_cannot_be_compared_is_only_a_warning(tmp_path):
    [warning] = checked(tmp_path, dispatching("n: str", "n: str = Field(pattern='a+')")).warnings
    assert "input.n has the rule pattern" in warning


def test_a_dispatch_to_an_unknown_workflow_lists_the_real_ones(tmp_path):
    [problem] = problems(tmp_path, dispatching(workflow="calee"))
    assert "calee, which is not a Workflow. There are: callee, caller, w." in problem


def test_a_dispatch_to_a_runtime_chart_is_a_warning_until_the_kept_ones_are_known(tmp_path):
    files = dispatching(workflow="w/alarm")
    assert "jr2 chart put" in checked(tmp_path, files).warnings[0]
    assert checked(tmp_path, files, kept=["w/alarm"]).warnings == []
    assert "w/alarm, which is not a Workflow" in problems(tmp_path, files, kept=[])[0]
