"""What `workspace()` accepts, and the Sandbox that it asks for."""

import re

import pytest
from pydantic import BaseModel

from jr2_trio import (
    OPEN,
    Config,
    Event,
    Git,
    GitCredential,
    LoadError,
    Machine,
    Sandbox,
    Secret,
    WorkspaceHandles,
    WorkspaceLost,
    customize,
    workspace,
)
from jr2_trio.assembly.check import check_workflows
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.sandbox.checks import bound_repos, workspace_refusals
from jr2_trio.sandbox.port import SandboxError, Size
from jr2_trio.sandbox.specs import check_fence, sandbox_name, sandbox_spec, size_of
from jr2_trio.statechart.signals import Defective, Moment
from jr2_trio.statechart.step import start
from jr2_trio.testing import simulate
from jr2_trio.wire.runs import Usage

APP = "https://example.com/acme/app.git"
RUN = "0a1b2c3d-0000-4000-8000-000000000000"
PLAIN = Config(name="test")


class Task(BaseModel):
    repo: str = APP
    branch: str = "fix/login"


class Work(Task):
    workspace: WorkspaceHandles


class Finish(Event):
    pass


def body(**options):
    machine = Machine("fix", context=Work, **options)
    waiting = machine.state("waiting")
    waiting.gate()
    waiting.on(Finish, to=machine.final("done", output=lambda work: work.workspace))
    machine.on(WorkspaceLost, to=machine.failure("lost", reason="gone", detail={"at": "waiting"}))
    return machine


def spec_of(machine, input=None, path=()):
    plan = machine.wrapper.plan(input)
    return sandbox_spec(machine.wrapper, plan, PLAIN, run_id=RUN, workflow="fix", path=path, route=())


@pytest.mark.parametrize(("repo", "has_traceback"), [(lambda task: task.repo, False), (lambda t: int(t.repo), True)])
def test_a_refused_repo_has_no_traceback_but_a_defect_in_the_function_that_names_it_does(repo, has_traceback):
    chart = compiled(workspace(body(), input=Task, repos={"app": repo}))
    with pytest.raises(Defective, match="'acme/app'") as raised:
        start(chart, {"repo": "acme/app"}, Moment(RUN, RUN, 0, Usage()))
    assert (raised.value.fault.cause is not None) == has_traceback


def test_the_body_gets_the_input_and_its_handles_and_gives_the_output():
    machine = workspace(body(), input=Task, repos={"b": APP, "a": lambda task: task.repo}, branch=lambda t: t.branch)
    sim = simulate(machine, {})
    assert sim.value == "running"
    sim.send(Finish())
    assert list(sim.output["repos"].items()) == [("b", "/work/b/fix-login"), ("a", "/work/a/fix-login")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repos": {}}, "at least one slot"),
        ({"repos": {"1st": APP}}, "cannot name a Repo Slot"),
        ({"repos": {"app": "acme/app"}}, "Repo Slot app: 'acme/app' is not a Repo url"),
        ({"repos": {"app": {"ref": "main"}}}, "Repo Slot app: give a url"),
        ({"repos": {"app": {"url": APP, "ref": "--orphan"}}}, "git does not take '--orphan' as a ref"),
        ({"branch": "default"}, 'cannot be "default"'),
        ({"branch": ""}, "git does not take ''"),
        ({"branch": "a..b"}, "git does not take"),
        ({"branch": "é" * 101}, "at most 200 bytes"),
        ({"review_sha": ""}, "review_sha is the id of a commit"),
        ({"work_group": -1}, "work_group is a group id"),
        ({"image": " "}, "image is a registry ref"),
        ({"user": {"resources": {}}}, "user is an image"),
        ({"secrets": ["A", "A"]}, "twice"),
        ({"secrets": "NPM_TOKEN"}, "a list of names"),
        ({"resources": {"requests": {}}}, "no key 'requests'"),
        ({"resources": {"limits": {"gpu": 1}}}, "no key 'gpu'"),
        ({"resources": {"limits": {"memory": "4GB"}}}, "limits.memory is '4GB'"),
        ({"resources": {"limits": {"cpu": 0}}}, "positive quantity"),
    ],
)
def test_a_mistake_in_the_options_is_refused_at_the_users_line(options, words):
    with pytest.raises(LoadError, match=rf"{re.escape(words)}.*test_workspace\.py:\d+"):
        workspace(body(), **{"repos": {"app": APP}, **options})


def test_a_body_with_an_input_of_its_own_is_refused():
    with pytest.raises(LoadError, match=r"workspace\(\.\.\., input=Task\)"):
        workspace(body(input=Task), repos={"app": APP})


def test_customize_binds_declared_slots_and_adds_slots_only_to_an_open_map():
    machine = workspace(body(), repos={"app": OPEN, "docs": "/srv/docs"})
    with pytest.raises(ValueError, match=r'customize\(machine, repos=\{"app"'):
        spec_of(machine)
    assert [repo.url for repo in spec_of(customize(machine, repos={"app": APP})).repos] == [APP, "/srv/docs"]
    with pytest.raises(LoadError, match="no Repo Slot 'lib'"):
        customize(machine, repos={"lib": APP})
    assert spec_of(customize(workspace(body(), repos=OPEN), repos={"lib": APP})).repos[0].slot == "lib"


def test_a_size_is_filled_from_the_default_and_never_from_the_config():
    config = Config(name="test", sandbox=Sandbox(resources={"limits": {"memory": "8Gi", "cpu": 4}}))
    plain = workspace(body(), repos={"app": APP})
    sized = customize(plain, resources={"limits": {"cpu": "1500m"}})
    assert size_of(plain.wrapper, config) == Size(memory=8 << 30, cpu=4)
    assert size_of(sized.wrapper, config) == Size(memory=2 << 30, cpu=1.5)
    larger = customize(sized, resources={"limits": {"memory": "3G"}})
    assert size_of(larger.wrapper, config) == Size(memory=3 * 10**9, cpu=1.5)


def test_check_shows_the_arithmetic_of_a_small_size_and_names_an_unknown_secret():
    user = {"image": "ide", "resources": {"limits": {"memory": "256Mi"}}}
    machine = workspace(body(), repos={"app": APP}, resources={"limits": {"memory": "512Mi"}}, user=user, secrets=["X"])
    small, unknown = workspace_refusals({"fix": compiled(machine)}, PLAIN)
    assert "Less 64Mi/0.05 cpu for the Custodian and 256Mi/0 cpu for the User Container, that leaves 192Mi" in small
    assert 'Secret(name="X", hosts=' in unknown


def test_a_secret_with_hosts_that_no_workspace_holds_is_warned_of():
    config = Config(name="test", secrets=[Secret(name=name, hosts=["api.test"]) for name in ("HELD", "SPARE")])
    warnings = check_workflows({"fix": compiled(workspace(body(), repos={"app": APP}, secrets=["HELD"]))}, config)
    assert [line.partition(".")[0] for line in warnings if "secret" in line] == ["No Workspace holds the secret SPARE"]


def test_only_a_per_run_repo_must_match_whole_segments_of_an_entry():
    config = Config(name="test", git=Git(credentials=[GitCredential(match="example.com/acme")]))
    machine = workspace(body(), input=Task, repos={"docs": "/srv/docs", "app": lambda task: task.repo})
    check_fence(spec_of(machine, Task()).repos, config)
    for url in ("https://example.com/acme-evil/app", "https://example.com/acme/%2e%2e/evil/app", "/srv/docs"):
        with pytest.raises(SandboxError, match=r"Entries: example\.com/acme\."):
            check_fence(spec_of(machine, Task(repo=url)).repos, config)
    assert [repo.identity for repo in bound_repos([compiled(machine)])] == ["/srv/docs"]


def test_each_workspace_of_a_run_has_its_own_name_and_branch():
    paths = [(), ("T 1",), ("T-1",), ("T", "1"), ("票" * 200,), ("x" * 200, "a"), ("x" * 200, "b")]
    names = {sandbox_name(RUN, path) for path in paths}
    machine = workspace(body(), repos={"app": APP})
    assert len(names) == len({spec_of(machine, path=path).branch for path in paths}) == len(paths)
    assert all(re.fullmatch(r"ws-0a1b2c3d[a-z0-9-]{0,51}[a-z0-9]", name) for name in names)
    assert spec_of(machine).branch == f"jr2/{RUN}"
