"""Runs in Sandbox pods, while parts of the cluster come and go."""

import base64
import json
import os
import pty
import select
import shlex
import socket
import subprocess
import termios
from pathlib import Path

import pytest

from conformance.instances import git, write_origin
from conformance.orchestrators import HOST, JR2, PATIENCE, eventually
from jr2_trio.cluster import names
from jr2_trio.cluster.kube import kinds
from jr2_trio.cluster.kube.channels import execute

from .conftest import SECRETS

CALLS = """\
import socket
calls = dict(
    tcp=lambda: socket.create_connection({tcp}, 10),
    udp=lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"out", {udp}),
    dns=lambda: socket.gethostbyname("jr2-orchestrator.live.svc.cluster.local."),
)
for name, call in calls.items():
    try:
        call()
        print(name, "sent")
    except OSError:
        print(name, "refused")
"""


def test_a_repo_that_cannot_be_cloned_ends_the_run_with_gits_words(jr2, world):
    ended = jr2.wait_ended(run := jr2.start_run("stock", {"repo": f"{world.git.url}/absent.git"}))
    assert (ended["status"], "not found" in json.dumps(ended)) == ("error", True), ended
    jr2.cancel(run)
    for sandbox in jr2.admin.items(kinds.SANDBOX, "live"):
        assert jr2.cli("rm", sandbox["metadata"]["name"]).returncode == 0
    eventually(lambda: not jr2.owned_by_sandboxes(), "the Sandbox to go")


class TestOneSandboxFromAFullQuotaOn:
    """These go in order, since each pod takes a while to start."""

    @pytest.fixture(scope="class")
    @classmethod
    def origin(cls, world):
        return write_origin(world.repos / "bench.git", {"README": "over https\n"})

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, jr2, world, origin, start_bench):
        quota = {
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": "full"},
            "spec": {"hard": {"pods": 0}},
        }
        kind = jr2.admin.kind_of(quota)
        jr2.admin.create(kind, "live", quota)
        eventually(lambda: jr2.admin.get(kind, "live", "full")["status"].get("used"), "the quota to be counted")
        with start_bench("stock", {"repo": f"{world.git.url}/{origin.name}"}) as bench:
            bench.lift_quota = lambda: jr2.admin.delete(kind, "live", "full")
            yield bench
            bench.lift_quota()

    def test_a_full_quota_shows_in_waiting_and_clears(self, jr2, bench):
        [wait] = jr2.wait(bench.run, lambda run: run.get("waiting"))["waiting"]
        assert (wait["on"], "exceeded quota: full" in wait["message"]) == ("quota", True)
        bench.lift_quota()
        assert bench.sh("cat README") == "0: over https"
        assert not jr2.status(bench.run).get("waiting")

    def test_the_agents_code_is_unprivileged_and_can_read_no_credential(self, bench):
        assert bench.sh("id -u; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status").split() == [
            *("0:", "1000", "CapEff:", "0000000000000000", "NoNewPrivs:", "1", "Seccomp:", "2")
        ]
        assert "Permission denied" in bench.sh("cat /run/jr2/settings/harness.json")
        assert "No such file" in bench.sh("ls /var/run/secrets/kubernetes.io")
        assert "Read-only file system" in bench.sh("cd /repos/* && touch planted")
        assert "canary" not in bench.sh("env")

    def test_a_command_with_a_secret_runs_in_the_effector(self, bench):
        assert bench.sh('cat README; echo "$TOKEN"', "run_with_secret") == "0: over https\n[secret:DEPLOY_TOKEN]"

    def test_code_that_ignores_the_proxy_reaches_nothing_by_tcp_udp_or_dns_though_the_effector_does(self, bench):
        with socket.create_server((HOST, 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind((HOST, 0))
            script = shlex.join(["python3", "-c", CALLS.format(tcp=tcp.getsockname(), udp=udp.getsockname())])
            assert bench.sh(script) == "0: tcp refused\nudp refused\ndns refused"
            assert select.select([tcp, udp], [], [], 0)[0] == []
            assert bench.sh(script, "run_with_secret") == "0: tcp sent\nudp sent\ndns sent"
            assert select.select([tcp, udp], [], [], 0)[0] == [tcp, udp]

    @pytest.mark.skipif("JR2_TEST_HOST_V6" not in os.environ, reason="needs JR2_TEST_HOST_V6")
    def test_nor_does_it_reach_anything_by_ipv6(self, bench):
        *_, address = socket.getaddrinfo(os.environ["JR2_TEST_HOST_V6"], 0, socket.AF_INET6)[0]
        with socket.create_server(address, family=socket.AF_INET6) as tcp:
            host, port, _, scope = tcp.getsockname()
            target = (f"{host}%eth0" if scope else host, port)
            script = shlex.join(["python3", "-c", f"import socket; socket.create_connection({target}, 10)"])
            assert bench.sh(script, "run_with_secret") == "0:"
            tcp.accept()[0].close()
            assert bench.sh(script).startswith("1: ")
            assert select.select([tcp], [], [], 0)[0] == []

    def test_the_proxy_admits_only_what_both_the_config_and_the_workspace_list(self, world, bench):
        fetch = "python3 -c 'import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).status)' "
        assert bench.sh(fetch + world.wheels.url) == "0: 200"
        assert "not in the egress list of this Workspace" in bench.sh(fetch + world.elsewhere.url)
        assert world.elsewhere.calls == []

    def test_git_fetch_brings_what_the_origin_has_gained(self, bench, origin):
        git(origin, "branch", "newer", "main")
        assert (
            bench.sh("git fetch --quiet && git rev-parse origin/newer")
            == f"0: {git(origin, 'rev-parse', 'main')}".strip()
        )

    def test_logs_shows_what_each_container_printed(self, jr2, world, bench):
        bench.sh(f"git ls-remote {world.api.url}/unlisted")
        assert "custodian: " in jr2.cli("logs", bench.name).stdout

    def test_ssh_pipes_its_streams_and_gives_the_exit_code(self, jr2, bench):
        done = jr2.cli("ssh", bench.run[:8], "--", "sh", "-c", "tr a-z A-Z; pwd >&2; exit 3", stdin="typed")
        assert (done.returncode, done.stdout, done.stderr.splitlines()[-1]) == (3, "TYPED", "/work")

    def test_ssh_from_a_terminal_gives_a_terminal_of_the_same_size(self, jr2, bench):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (31, 97))
        before = termios.tcgetattr(theirs)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with subprocess.Popen([*JR2, "ssh", bench.name], cwd=jr2.root, env=jr2.env, **streams) as ssh:
            screen = b""
            while b"/work" not in screen:  # the prompt
                screen += os.read(ours, 4096)
            os.write(ours, b"stty size; exit 7\n")
            assert ssh.wait(PATIENCE) == 7
            while b"31 97" not in screen:
                screen += os.read(ours, 4096)
        assert termios.tcgetattr(theirs) == before
        os.close(ours)
        os.close(theirs)

    def test_a_command_past_the_memory_limit_is_killed_and_the_harness_lives(self, jr2, bench):
        assert bench.sh("head -c 2G /dev/zero | tail").split(":")[0] in ("killed", "137")
        assert bench.sh("echo alive") == "0: alive"
        assert bench.sandboxes()[0]["status"]["harness"]["restartCount"] == 0

    def test_a_restart_of_the_harness_or_of_the_operator_loses_nothing(self, jr2, bench):
        assert bench.sh("echo kept > note") == "0:"
        uid = bench.sandboxes()[0]["status"]["podUID"]
        jr2.admin.stop(names.SYSTEM_NAMESPACE, names.OPERATOR)
        run_in(jr2, bench.name, "harness", "sh", "-c", "kill -9 -1")  # all but its own init
        jr2.admin.resume(names.SYSTEM_NAMESPACE, names.OPERATOR)
        eventually(lambda: bench.sandboxes()[0]["status"]["harness"]["restartCount"] == 1, "the restart to be seen")
        assert bench.sh("cat note") == "0: kept"
        assert bench.sandboxes()[0]["status"]["podUID"] == uid


def run_in(jr2, pod, container, *argv):
    """The exit code and the output, with none of the Agent's confinement."""
    output = bytearray()

    async def write(channel, data):
        output.extend(data)

    code = jr2.admin.portal.call(lambda: execute(jr2.admin.kube, "live", pod, container, argv, write=write))
    return code, output.decode()


def test_an_image_with_no_python_works_with_a_held_secret_a_user_container_and_a_deploy_key(jr2, world, start_bench):
    def bound_repo():
        [repo] = (repo for repo in jr2.http.get("/repos").json()["repos"] if repo["bound"])
        return repo["nodes"] and repo["nodes"][0]

    assert "Permission denied" in eventually(bound_repo, "the first probe")["lastError"]
    deploy_key = base64.b64decode(jr2.admin.get(kinds.SECRET, "live", "jr2-git-ssh")["data"]["identity.pub"])
    Path(f"{world.ssh.key}.pub").write_bytes(deploy_key)

    with start_bench("custom") as bench:
        assert bench.sh("cat README; command -v python3 python || echo none") == "0: over ssh\nnone"
        assert bench.sh("echo $API_TOKEN") == "0: jr2-held-API_TOKEN"
        bench.sh(f'git -c http.extraHeader="Authorization: Bearer $API_TOKEN" ls-remote {world.api.url}/held')
        assert ("/held/info/refs?service=git-upload-pack", f"Bearer {SECRETS['API_TOKEN']}") in world.api.calls

        assert run_in(jr2, bench.name, "user", "sh", "-c", "id -u; cat /work/app/default/README") == (
            0,
            "0\nover ssh\n",
        )
        assert bench.name in jr2.cli("ls").stdout
