"""The seccomp filter of a local Sandbox, as the classic BPF program that bubblewrap loads.

It closes the parts of the kernel that no build or test needs and that escapes have most often come through. Each is
answered as a kernel without that feature would answer, so that programs fall back by themselves. A process may still
make user and mount namespaces, which `read` access is built on, but no network namespace, in which it would be the
administrator of a packet filter.
"""

import errno
import struct
from collections.abc import Iterable

_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "riscv64": (0xC00000F3, 1)}
"""By `uname -m`: the kernel's AUDIT_ARCH, and the column below that has its call numbers."""
_ABSENT = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "open_by_handle_at": (304, 265),
    "syslog": (103, 116),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "modify_ldt": (154, None),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "setns": (308, 268),
    "clone3": (435, 435),  # A filter cannot read its flags. The C library then calls `clone`.
}
_CLONE, _UNSHARE, _IOCTL, _SOCKET, _SOCKETPAIR = (56, 220), (272, 97), (16, 29), (41, 198), (53, 199)
_X32_CALLS = 0x40000000
_CLONE_NEWNET = 0x40000000
_TYPING_INTO_A_TERMINAL = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
_PLAIN_FAMILIES = (1, 2, 10)  # AF_UNIX, AF_INET, AF_INET6
_AF_NETLINK = 16
_NETLINK_PROTOCOLS = (0, 4)  # NETLINK_ROUTE and NETLINK_SOCK_DIAG, for `getifaddrs` and `ss`

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
Code = list[bytes]


def filter_for(machine: str) -> bytes | None:
    """None for a kind of processor whose call numbers are not listed here."""
    if machine not in _MACHINES:
        return None
    architecture, column = _MACHINES[machine]
    allow, absent, denied = [_step(_RETURN, 0x7FFF0000)], _fail(errno.ENOSYS), _fail(errno.EPERM)
    no_network_namespace = [_argument(0), *_when(_IF_ANY_BIT, [_CLONE_NEWNET], denied), *allow]
    no_typing = [_argument(1), *_when(_IF_EQUAL, _TYPING_INTO_A_TERMINAL, denied), *allow]
    netlink = [_argument(2), *_when(_IF_EQUAL, _NETLINK_PROTOCOLS, allow), *_fail(errno.EPROTONOSUPPORT)]
    sockets = [
        _argument(0),
        *_when(_IF_EQUAL, _PLAIN_FAMILIES, allow),
        *_when(_IF_EQUAL, [_AF_NETLINK], netlink),
        *_fail(errno.EAFNOSUPPORT),
    ]
    calls = [
        _step(_LOAD, 0),
        *_when(_IF_AT_LEAST, [_X32_CALLS], absent),
        *_when(_IF_EQUAL, [number for row in _ABSENT.values() if (number := row[column]) is not None], absent),
        *_when(_IF_EQUAL, [_CLONE[column], _UNSHARE[column]], no_network_namespace),
        *_when(_IF_EQUAL, [_IOCTL[column]], no_typing),
        *_when(_IF_EQUAL, [_SOCKET[column], _SOCKETPAIR[column]], sockets),
        *allow,
    ]
    return b"".join([_step(_LOAD, 4), *_when(_IF_EQUAL, [architecture], calls), *absent])


def _when(test: int, values: Iterable[int], then: Code) -> Code:
    """Run `then`, which must return, if the loaded word passes the test against any of the values."""
    return [step for value in values for step in (_step(test, value, skip_if_false=len(then)), *then)]


def _argument(index: int) -> bytes:
    """Load its low half, which is all that the kernel reads of these arguments."""
    return _step(_LOAD, 16 + 8 * index)


def _fail(number: int) -> Code:
    return [_step(_RETURN, 0x00050000 | number)]


def _step(operation: int, value: int, *, skip_if_false: int = 0) -> bytes:
    return struct.pack("<HBBI", operation, 0, skip_if_false, value)
