"""When a local Sandbox has room, processes and files, and when it has none."""

import os
import signal
import subprocess
import sys

import pytest
import trio

from jr2_harness.serving.client import NEVER_SENT
from jr2_trio.authoring.config import Sandbox
from jr2_trio.sandbox.local import keeper, supervisor, upkeep
from jr2_trio.sandbox.local import sandboxes as back_end
from jr2_trio.sandbox.local.folders import folder_of, remove_tree
from jr2_trio.sandbox.local.programs import Launch, Program
from jr2_trio.sandbox.port import Exit, NotRunning, SandboxError, SandboxGone, Size
from tests.git_servers import make_origin

from .rig import keepers_under, no_wait, open_rig, output, ready, sh, spec_of, until


@pytest.fixture
def origin(tmp_path):
    return make_origin(tmp_path / "app.git", {"a.txt": "one\n"})


@pytest.fixture(autouse=True)
def quick_upkeep(monkeypatch):
    monkeypatch.setattr(back_end, "_LOOK_EVERY", 0.05)


def is_working(folder, name="ws-one"):
    return upkeep.is_working(folder_of(folder / "state", name))


async def test_an_unused_back_end_writes_nothing_and_has_no_task(tmp_path):
    async with open_rig(tmp_path) as sandboxes:
        await sandboxes.bind_repos([])
        assert not trio.lowlevel.current_task().child_nurseries[-1].child_tasks
    assert os.listdir(tmp_path) == []


def test_importing_the_back_end_loads_nothing_heavy():
    script = "import sys, jr2_trio.sandbox.local; print({'httpx', 'cryptography', 'anthropic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


async def test_without_bubblewrap_a_workspace_is_refused_with_the_line_that_installs_it(tmp_path, origin, monkeypatch):
    async with open_rig(tmp_path) as sandboxes:
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(SandboxError, match=r"apt install bubblewrap.*--no-isolation"):
            await sandboxes.place(spec_of(app=origin), no_wait)
        assert await sandboxes.list() == []


async def test_a_sandbox_made_with_no_isolation_does_not_work_under_isolation(tmp_path, origin):
    async with open_rig(tmp_path, isolation=False) as sandboxes:
        await ready(sandboxes, spec_of(app=origin))
    async with open_rig(tmp_path) as sandboxes:
        with pytest.raises(SandboxError, match="was made with --no-isolation"):
            async with sandboxes.open_harness("ws-one"):
                pass


async def test_past_the_limit_sandboxes_wait_and_are_placed_in_order(tmp_path, origin, monkeypatch):
    monkeypatch.setattr(supervisor, "_BETWEEN_STATES", 1000)
    waits, placed = {}, []

    async def place(name):
        async def on_wait(wait):
            waits[name] = wait

        await sandboxes.place(spec_of(name, app=origin), on_wait)
        placed.append(name)

    async with open_rig(tmp_path, sandbox=Sandbox(working=1)) as sandboxes, trio.open_nursery() as nursery:
        await place("ws-first")
        for name in ("ws-z", "ws-given-up", "ws-a"):
            async with trio.open_nursery() as own:
                (own if name == "ws-given-up" else nursery).start_soon(place, name)
                await until(lambda name=name: name in waits)
                own.cancel_scope.cancel()
        assert waits["ws-z"].on == "quota"
        assert [info.phase for info in await sandboxes.list()] == ["provisioning", *["placing"] * 3]
        for leaving, expected in (("ws-first", 2), ("ws-z", 3)):
            await sandboxes.delete(leaving)
            await until(lambda expected=expected: len(placed) == expected)
    assert placed == ["ws-first", "ws-z", "ws-a"]


async def test_an_idle_sandbox_gives_way_and_later_waits_its_turn_to_wake(tmp_path, origin, monkeypatch):
    monkeypatch.setattr(supervisor, "_BETWEEN_STATES", 0.05)
    heard = []

    async def hear(wait):
        heard.append(wait)

    async def wake():
        async with sandboxes.open_harness("ws-one") as harness:
            heard.append(await output(harness, "cat a.txt"))

    limits = Sandbox(working=1, rest_after="1h")
    async with open_rig(tmp_path, sandbox=limits) as sandboxes, trio.open_nursery() as nursery:
        await ready(sandboxes, spec_of(app=origin))
        await sandboxes.place(spec_of("ws-two", app=origin), hear)
        await sandboxes.provision("ws-two")
        async with sandboxes.open_effector("ws-two"):
            heard.clear()
            nursery.start_soon(sandboxes.wait_lost, "ws-one", hear)
            nursery.start_soon(wake)
            await until(lambda: any(heard))
            assert not is_working(tmp_path)
        await until(lambda: heard[-2:] == [None, "one"])
        assert not is_working(tmp_path, "ws-two")
        nursery.cancel_scope.cancel()


async def test_an_idle_sandbox_has_no_process_and_its_files_outlast_a_reboot(tmp_path, origin):
    async with open_rig(tmp_path, sandbox=Sandbox(rest_after=0.1)) as sandboxes:
        await ready(sandboxes, spec_of(app=origin))
        async with sandboxes.open_harness("ws-one") as harness:
            await output(harness, "echo kept > note; echo also > ~/note")
            assert [info.phase for info in await sandboxes.list()] == ["working"]
        await until(lambda: not is_working(tmp_path))
        with pytest.raises(NotRunning):
            async with sandboxes.open_harness("ws-one", start=False):
                pass
    async with open_rig(tmp_path) as sandboxes, sandboxes.open_harness("ws-one") as harness:
        assert await output(harness, "cat note ~/note") == "kept\nalso"
    assert not is_working(tmp_path)


async def test_work_outlives_its_orchestrator_and_a_dead_harness_comes_back(tmp_path, origin):
    order = {"argv": ["sh", "-c", "until [ -e go ]; do sleep 0.02; done; echo went"], "timeout": 120, "tail": 9}
    async with open_rig(tmp_path) as sandboxes:
        await ready(sandboxes, spec_of(app=origin))
        async with sandboxes.open_harness("ws-one") as harness:
            (await harness.http.post("/jobs/long", json=order)).raise_for_status()
    assert is_working(tmp_path)
    async with open_rig(tmp_path, env={"NEW": "setting"}) as sandboxes:
        async with sandboxes.open_harness("ws-one") as harness:
            (tmp_path / "state/sandboxes/ws-one/work/go").touch()
            assert (await harness.http.get("/jobs/long")).json()["outcome"]["tail"] == "went\n"
            await supervisor.programs_of(folder_of(tmp_path / "state", "ws-one"))["harness"].stop()
            assert await output(harness, "echo $NEW") == "setting"
        await sandboxes.delete("ws-one")
    assert os.listdir(tmp_path / "state/sandboxes") == []


async def test_a_program_that_dies_just_after_it_was_seen_alive_fails_one_request_and_comes_back(tmp_path, monkeypatch):
    async with open_rig(tmp_path) as sandboxes, sandboxes.open_effector(None) as effector:
        await sandboxes._supervisors[None].programs["effector"].stop()
        with monkeypatch.context() as patch:
            patch.setattr(supervisor.Supervisor, "is_running", lambda self, service: True)
            with pytest.raises(NEVER_SENT):
                await effector.http.get("/healthz")
        assert (await effector.http.get("/healthz")).status_code == 200


async def test_programs_that_are_killed_outright_leave_no_process_and_start_again(tmp_path, origin):
    async with open_rig(tmp_path) as sandboxes:
        await ready(sandboxes, spec_of(app=origin))
        async with sandboxes.open_harness("ws-one") as harness:
            daemon = "setsid sh -c 'touch up; exec sleep 1000' 3<>held &>/dev/null"
            argv = ["bash", "-c", f"mkfifo held; {daemon} & sleep 1000"]
            order = {"argv": argv, "cwd": "/work/app/jr2-work", "timeout": 1000, "tail": 100}
            (await harness.http.post("/jobs/daemon", json=order)).raise_for_status()
            worktree = tmp_path / "state/sandboxes/ws-one/work/app/jr2-work"
            await until((worktree / "up").exists)
            held = os.open(worktree / "held", os.O_RDONLY | os.O_NONBLOCK)
            with pytest.raises(BlockingIOError):
                os.read(held, 1)
            for pid in keepers_under(tmp_path):
                os.kill(pid, signal.SIGKILL)
            async with trio.lowlevel.FdStream(held) as stream:
                assert await stream.receive_some() == b""
            await until(lambda: not is_working(tmp_path))
            assert await output(harness, "cat a.txt") == "one"


async def test_past_its_memory_limit_the_agents_processes_die_and_the_harness_lives(tmp_path, origin):
    hog = "setsid sleep 1000 & python3 -c 'import time; x = b\"x\" * (330 << 20); time.sleep(100)'"
    async with open_rig(tmp_path) as sandboxes:
        await ready(sandboxes, spec_of(app=origin, size=Size(memory=384 << 20, cpu=1)))
        async with sandboxes.open_harness("ws-one") as harness:
            outcome = await sh(harness, hog)
            assert (outcome["outcome"], outcome["signal"]) == ("killed", "SIGKILL")
            assert "memory limit (peak" in outcome["tail"]
            assert "sleep" not in await output(harness, "cat /proc/*/comm")
            assert await sandboxes.harness_exit("ws-one") is None


async def test_a_sandbox_that_is_deleted_from_outside_is_lost(tmp_path, origin):
    async with open_rig(tmp_path) as sandboxes:
        await ready(sandboxes, spec_of(app=origin))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(upkeep.remove, folder_of(tmp_path / "state", "ws-one"))
            assert (await sandboxes.wait_lost("ws-one", no_wait)).reason == "Deleted"
        with pytest.raises(SandboxGone):
            async with sandboxes.open_harness("ws-one"):
                pass


async def test_only_sandboxes_with_no_lease_are_reaped_and_rubbish_is_swept(tmp_path, origin):
    folders = tmp_path / "state/sandboxes"
    for rubbish in ("ws-unrecorded", ".deleted-halfway"):
        (folders / rubbish / "work").mkdir(parents=True)
        os.utime(folders / rubbish, (0, 0))
    async with open_rig(tmp_path, sandbox=Sandbox(keep_for=0.2)) as sandboxes, trio.open_nursery() as nursery:
        nursery.start_soon(sandboxes.hold_lease, "ws-held", None)
        for name in ("ws-held", "ws-dropped"):
            await sandboxes.place(spec_of(name, app=origin), no_wait)
        await until(lambda: os.listdir(folders) == ["ws-held"])
        nursery.cancel_scope.cancel()


async def test_a_program_that_nobody_holds_ends_by_itself(tmp_path):
    program = Program(tmp_path / "sleeper", tmp_path / "none.sock")
    await program.start(Launch(["/bin/sleep", "1000"], {}, {}), "", orphan_seconds=0.1)
    assert program.is_running()
    program.let_go()
    await until(lambda: not program.is_running())
    assert program.last_exit() is None


async def test_a_program_outlives_a_move_of_the_state_folder_but_not_a_restore(tmp_path):
    (programs := tmp_path / "state/sandboxes/ws/programs").mkdir(parents=True)
    lineage, program = keeper._lineage(str(programs)), Program(programs / "sleeper", tmp_path / "none.sock")
    await program.start(Launch(["/bin/sleep", "1000"], {}, {}), "", orphan_seconds=1000)
    program.let_go()
    (tmp_path / "state").rename(tmp_path / "old")
    moved = Program(tmp_path / "old/sandboxes/ws/programs/sleeper", tmp_path / "none.sock")
    try:
        assert (moved.is_running(), keeper._is_replaced(lineage)) == (True, False)
        (tmp_path / "state").mkdir()
        await until(lambda: not moved.is_running())
    finally:
        await moved.stop()


async def test_a_program_that_cannot_start_is_quoted(tmp_path):
    program = Program(tmp_path / "harness", tmp_path / "none.sock")
    await program.start(Launch(["/bin/sh", "-c", "echo no such module; kill -9 $$"], {}, {}), "", 60)
    with pytest.raises(SandboxError, match="the Harness ended as it started: no such module"):
        await program.wait_listening()
    assert program.last_exit() == Exit("SIGKILL", 137)


def test_removal_follows_no_link_and_takes_any_depth_or_mode(tmp_path):
    canary = tmp_path / "outside" / "canary"
    canary.parent.mkdir()
    canary.touch()
    (tmp_path / "tree").mkdir()
    deep = os.open(tmp_path / "tree", os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("deeper", dir_fd=deep)
        above, deep = deep, os.open("deeper", os.O_RDONLY, dir_fd=deep)
        os.symlink(canary.parent, "link", dir_fd=deep)
        os.fchmod(above, 0o500)
        os.close(above)
    os.close(deep)
    remove_tree(tmp_path / "tree")
    assert os.listdir(tmp_path) == ["outside"]
    assert canary.exists()


async def test_a_sandbox_is_not_reaped_before_its_run_has_had_time_to_be_restored(tmp_path, origin):
    async with open_rig(tmp_path) as sandboxes:
        await sandboxes.place(spec_of("ws-inherited", app=origin), no_wait)
    async with open_rig(tmp_path, sandbox=Sandbox(keep_for=0.01)) as sandboxes:
        await sandboxes.place(spec_of("ws-dropped", app=origin), no_wait)
        await until(lambda: os.listdir(tmp_path / "state/sandboxes") == ["ws-inherited"])
