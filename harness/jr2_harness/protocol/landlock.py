"""Enter a Landlock domain, then become a program.

    python -I -S landlock.py RULES_JSON PROGRAM ARG...

It is a program of its own because a domain cannot be entered safely between fork and exec in a process that
has threads. It runs before every command of an Agent, so it imports only a little of the standard library.

Landlock only grants. To deny a folder, all that lies beside it and beside its ancestors is granted.
"""

import ctypes
import json
import os
import resource
import signal
import stat
import struct
import sys

CANNOT_CONFINE = 126
CANNOT_START = 127

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _RESOLVE_UNIX = 1, 2, 4, 8, 1 << 14, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_SCOPE_SIGNAL = 2
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_REMOUNT, _MS_BIND, _MS_REC = 1, 2, 4, 32, 4096, 16384


def abi() -> int:
    """The kernel's version of Landlock; 0 if it has none."""
    if sys.platform != "linux":
        return 0
    return max(0, int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, 1)))


def _call(function: str, *arguments: object) -> int:
    result = int(getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _all_access(version: int) -> int:
    access = (1 << 13) - 1
    for since, right in ((2, 1 << 13), (3, _TRUNCATE), (9, _RESOLVE_UNIX)):
        if version >= since:
            access |= right
    return access


def _grants(path: str, access: int, limits: dict[str, int]) -> list[tuple[str, int]]:
    """The rules that give `access` at `path`, and under each path of `limits` exactly that limit."""
    access = limits.get(path, access)
    prefix = path.rstrip("/") + "/"
    below = {inner: limit for inner, limit in limits.items() if inner.startswith(prefix) and inner != path}
    if not below:
        return [(path, access)]
    shared = access
    for limit in below.values():
        shared &= limit
    # Listing stays allowed on the way down, or `ls /` would fail. It shows names, and no file's content.
    rules = [(path, shared | (access & _READ_DIR))]
    try:
        children = {prefix + name for name in os.listdir(path)} if access else set()
    except OSError:
        children = set()
    children |= {prefix + inner.removeprefix(prefix).partition("/")[0] for inner in below}
    for child in children:
        rules += _grants(child, access, below)
    return rules


def _add_rule(ruleset: int, path: str, access: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        mode = os.fstat(fd).st_mode
        if not stat.S_ISDIR(mode):
            access &= _OF_A_FILE
        # A link is judged by what it leads to.
        if access and not stat.S_ISLNK(mode):
            _call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", access, fd), 0)
    finally:
        os.close(fd)


def _restrict(hidden: list[str], read_only: list[str], writable: list[str]) -> None:
    version = abi()
    if not version:
        raise OSError("this kernel has no Landlock, which needs Linux 5.19 or newer")
    everything = _all_access(version)
    limits = {
        os.path.realpath(path): access
        for paths, access in (
            (writable, everything),
            (read_only, _READ | (everything & _RESOLVE_UNIX)),
            (hidden, 0),
        )
        for path in paths
    }
    attributes = struct.pack("=QQQ", everything, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in _grants("/", everything, limits):
        _add_rule(ruleset, path, access)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _remount_read_only(paths: list[str], overlay: list[str] | None) -> str | None:
    """Landlock does not govern a file's mode or times; a read-only mount does. A pod allows no such mount.

    `overlay` is a folder, and where to keep what is written in it. Returns that folder if it now has its overlay.
    """
    overlaid = None
    uid, gid, cwd = os.getuid(), os.getgid(), os.getcwd()
    if uid == 0:
        return None  # Root would keep its capabilities in the new namespace. No Sandbox runs as root.
    try:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{uid} {uid} 1"),
            ("gid_map", f"{gid} {gid} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        for path in map(os.fsencode, paths):
            _call("mount", path, path, None, _MS_BIND | _MS_REC, None)
            _call("mount", None, path, None, _MS_BIND | _MS_REMOUNT | _MS_RDONLY | _MS_NOSUID | _MS_NODEV, None)
        if overlay:
            folder, changes = overlay
            options = os.fsencode(f"lowerdir={folder},upperdir={changes}/upper,workdir={changes}/work,userxattr")
            _call("mount", b"overlay", os.fsencode(folder), b"overlay", _MS_NOSUID | _MS_NODEV, options)
            overlaid = folder
    except OSError:
        pass
    os.chdir(cwd)
    return overlaid


def _drop_capabilities() -> None:
    """Root's would let a process read its parent's environment, Landlock or not."""
    _call("capset", struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def _die_first_when_memory_runs_out() -> None:
    try:
        with open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
    except OSError:
        pass


def _give_way(most_processes: int | None) -> None:
    """Leave the cpu to the Orchestrator when it is short, and stop a burst of forks before the Harness has seen it."""
    os.nice(10)
    if most_processes is not None:
        resource.setrlimit(resource.RLIMIT_NPROC, (most_processes, most_processes))


def main(rules_json: str, *argv: str) -> int:
    rules = json.loads(rules_json)
    _die_first_when_memory_runs_out()
    _give_way(rules.get("most_processes"))
    if rules["required"] or abi():
        try:
            overlaid = _remount_read_only(rules["remount"], rules.get("overlay")) if rules["remount"] else None
            _restrict(rules["hidden"], [path for path in rules["read_only"] if path != overlaid], rules["writable"])
            if rules["required"]:
                _drop_capabilities()
        except OSError as error:
            print(f"jr2: {argv[0]} was not run, because it cannot be confined: {error}", file=sys.stderr)
            return CANNOT_CONFINE
    # Python ignores these two, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
