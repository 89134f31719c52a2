"""What a local Sandbox may ask of the kernel, and what happens when the machine changes under it."""

import errno
import json
import os
import shlex

import pytest
import trio

from jr2_harness.protocol import landlock
from jr2_trio import Command, WorkspaceLost, open_orchestrator, workspace
from jr2_trio.sandbox.local import bubblewrap, sandboxes
from jr2_trio.sandbox.port import SandboxError
from tests.actors.one_effect import running
from tests.git_servers import make_origin

from .rig import need_isolation, open_rig, output, ready, spec_of, until

PROBE = """
import ctypes, fcntl, json, os, pty, socket, subprocess, termios, threading
libc = ctypes.CDLL(None, use_errno=True)

def called(function, *arguments):
    return ctypes.get_errno() if function(*arguments) < 0 else 0

def tried(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
    return 0

found = {
    "io_uring": called(libc.syscall, 425, 1, ctypes.create_string_buffer(120)),
    "network namespace": called(libc.unshare, 0x10000000 | 0x40000000),
    "packet filter": tried(socket.socket, socket.AF_NETLINK, socket.SOCK_RAW, 12),
    "crypto socket": tried(socket.socket, socket.AF_ALG, socket.SOCK_SEQPACKET),
    "typing": tried(fcntl.ioctl, pty.openpty()[1], termios.TIOCSTI, b"x"),
    "tcp": tried(socket.socket),
    "interfaces": tried(socket.if_nameindex),
    "thread": tried(threading.Thread().start),
    "child": tried(subprocess.check_call, ["true"]),
}
print(json.dumps(found))
"""


@pytest.fixture
def origin(tmp_path):
    need_isolation()
    return make_origin(tmp_path / "app.git", {"a.txt": "one\n"})


async def test_the_seccomp_filter_closes_what_no_build_needs_and_leaves_the_rest(tmp_path, origin):
    async with open_rig(tmp_path) as local:
        await ready(local, spec_of(app=origin))
        async with local.open_harness("ws-one") as harness:
            found = json.loads(await output(harness, f"python3 -c {shlex.quote(PROBE)}"))
    assert {name: errno.errorcode[number] for name, number in found.items() if number} == {
        "io_uring": "ENOSYS",
        "network namespace": "EPERM",
        "packet filter": "EPROTONOSUPPORT",
        "crypto socket": "EAFNOSUPPORT",
        "typing": "EPERM",
    }


def test_a_kernel_whose_landlock_cannot_move_a_file_is_refused_with_the_reason(monkeypatch):
    need_isolation()
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    with pytest.raises(SandboxError, match=r"Linux 5\.19 or newer.*no file move"):
        bubblewrap.program()


async def test_moving_the_state_folder_under_a_running_command_ends_no_run(tmp_path, origin, monkeypatch, caplog):
    monkeypatch.setattr(sandboxes, "_LOOK_EVERY", 0.02)
    body = running(Command("slow", ["sh", "-c", "touch ~/began; until test -e ~/go; do sleep 0.02; done; cat a.txt"]))
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    machines = {"one": workspace(body, repos={"app": str(origin)})}
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    async with open_orchestrator(machines, store=old / "db") as jr2:
        run = await jr2.start("one")
        await until(lambda: any(old.glob("db.state/sandboxes/*/home/began")))
        os.rename(old, new)
        await until(lambda: "db.state was moved. Move it back" in caplog.text)
        late = await jr2.start("one")
        with trio.fail_after(30):
            while not (waiting := (await late.status()).waiting):  # noqa: ASYNC110
                await trio.sleep(0.02)
        assert "was moved" in waiting[0].message
        assert (await run.status()).status == "active"
    async with open_orchestrator(machines, store=new / "db") as jr2:
        await jr2.run(late.id).cancel()
        next(new.glob("db.state/sandboxes/*/home/began")).with_name("go").touch()
        assert (await jr2.run(run.id).wait()).output["tail"] == "one\n"
    assert not old.exists()
