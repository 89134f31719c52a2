"""`workspace(setup=...)`."""

import pytest

from jr2_trio import Command, LoadError, WorkspaceLost, open_orchestrator, workspace
from jr2_trio.testing import simulate
from tests.git_servers import make_origin
from tests.sandbox.rig import need_isolation

from .one_effect import running


def reading(**options):
    body = running(Command("read", ["cat", "made"]))
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    return workspace(body, **options)


async def test_a_failed_set_up_shows_its_command_and_output_and_runs_again_on_resume(tmp_path):
    need_isolation()
    flaky = "test -e ~/tried || { touch ~/tried; seq 9000; echo the index is down >&2; exit 3; }"
    setup = [["cp", "a b.txt", "made"], flaky, "echo 'two %s' >> made"]
    machine = reading(repos={"app": str(make_origin(tmp_path / "app.git", {"a b.txt": "one\n"}))}, setup=setup)
    async with open_orchestrator({"one": machine}, store=tmp_path / "db") as jr2:
        run = await jr2.start("one")
        failed = await run.wait()
        assert failed.status == "error"
        assert "the set-up failed: exited with code 3" in failed.fault
        assert f"9000\nthe index is down\n\nfailed: {flaky}" in failed.fault
        await run.resume()
        assert (await run.wait()).output["tail"] == "one\ntwo %s\n"


def test_a_simulation_passes_the_set_up():
    sim = simulate(reading(repos={"app": "/srv/app"}, setup=lambda input: {"app": ["make"]}))
    assert (sim.value, sim.context.plan.setup) == ("running", {"app": ["make"]})


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("npm ci", "setup is a list of commands"),
        ([[]], "a shell line or a list of words"),
        ([["sleep", 1]], "a shell line or a list of words"),
        ({"web": ["npm ci"]}, "names the Repo Slot 'web', but the Workspace has: app"),
    ],
)
def test_a_set_up_of_another_shape_is_refused(setup, words):
    with pytest.raises(LoadError, match=words):
        reading(repos={"app": "/srv/app"}, setup=setup)
