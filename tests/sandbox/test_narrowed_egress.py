"""`workspace(egress=)` takes hosts away from the Config's list, and can add none."""

import pytest

from jr2_trio import Config, Machine, customize, workspace
from jr2_trio.sandbox.checks import problems_of
from jr2_trio.sandbox.specs import sandbox_spec
from jr2_trio.wire.errors import LoadError
from tests.counting import CountingServer
from tests.git_servers import make_origin

from .rig import open_rig, output, ready


def narrowed(egress, url="https://example.com/app"):
    body = Machine("body")
    body.state("idle")
    return customize(workspace(body, repos={"app": url}, branch="jr2/work"), egress=egress).wrapper


@pytest.mark.parametrize(
    ("entry", "is_refused"),
    [
        ("a.example.com", False),
        ("*", False),
        ("Example.org:443", False),
        ("example.com", True),
        ("example.org:81", True),
    ],
)
def test_an_entry_that_the_config_has_nothing_of_is_refused_at_load(entry, is_refused):
    config = Config(name="app", egress=["*.example.com", "example.org"])
    assert [entry in problem for problem in problems_of(narrowed([entry]), config)] == [True] * is_refused


@pytest.mark.parametrize("egress", ["example.com", ["https://example.com/"], [1]])
def test_what_is_no_list_of_hosts_is_refused(egress):
    with pytest.raises(LoadError, match="egress"):
        narrowed(egress)


async def test_a_host_is_reached_only_if_both_lists_have_it(tmp_path):
    origin = make_origin(tmp_path / "app.git", {"a.txt": "one\n"})

    def answer(call):
        call.reply_json({})

    with CountingServer(answer) as both, CountingServer(answer) as configured, CountingServer(answer) as asked:
        hosts = {server: server.url.removeprefix("http://") for server in (both, configured, asked)}
        options = narrowed([hosts[both], hosts[asked]], str(origin))
        about = {"run_id": "0a1b2c3d", "workflow": "fix", "path": (), "route": ()}
        spec = sandbox_spec(options, options.plan({}), Config(name="app"), **about)
        async with open_rig(tmp_path, egress=[hosts[both], hosts[configured]]) as sandboxes:
            await ready(sandboxes, spec)
            async with sandboxes.open_harness(spec.name) as harness:
                for server in hosts:
                    await output(harness, f"no_proxy= NO_PROXY= git ls-remote {server.url}/app || true")
        assert [bool(server.calls) for server in hosts] == [True, False, False]
