"""A system call filter that closes the ways out which namespaces leave open.

A read-only mount does not stop a connection to a Unix socket on it, and whatever listens there (a
container daemon, the session bus, a database) would act for the command.
"""

import errno
import os
import socket
import struct
import sys
from typing import NamedTuple


class _Calls(NamedTuple):
    architecture: int
    socket: int
    socketpair: int
    ioctl: int
    keyrings: tuple[int, ...]


MACHINES = {
    "x86_64": _Calls(0xC000003E, 41, 53, 16, (248, 249, 250)),
    "aarch64": _Calls(0xC00000B7, 198, 199, 29, (217, 218, 219)),
}
_IO_URING_SETUP = 425  # io_uring can create sockets without calling socket()
_X32 = 0x40000000
_AF_NETLINK, _TIOCSTI, _TIOCLINUX = 16, 0x5412, 0x541C

# Classic BPF, and where `struct seccomp_data` has the call, its architecture and two arguments' low halves.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24
_ALLOW, _DENY, _UNKNOWN = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS

_Code = list[bytes]


def _do(operation: int, value: int) -> _Code:
    return [struct.pack("=HBBI", operation, 0, 0, value)]


def _when(value: int, body: _Code, test: int = _IF_EQUAL) -> _Code:
    return [struct.pack("=HBBI", test, 0, len(body), value), *body]


def _choose(values: tuple[int, ...], verdict: int, otherwise: int) -> _Code:
    return [step for value in values for step in _when(value, _do(_RETURN, verdict))] + _do(_RETURN, otherwise)


def program(machine: str) -> bytes:
    """The compiled filter for one of `MACHINES`."""
    calls = MACHINES[machine]
    # These families stay within the network namespace. A datagram pair could still send to any path.
    families = _do(_LOAD, _FIRST) + _choose((socket.AF_INET, socket.AF_INET6, _AF_NETLINK), _ALLOW, _DENY)
    pairs = _do(_LOAD, _SECOND) + _do(_AND, 0xF) + _choose((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW, _DENY)
    typing = _do(_LOAD, _SECOND) + _choose((_TIOCSTI, _TIOCLINUX), _DENY, _ALLOW)
    native = [
        *_do(_LOAD, _NUMBER),
        *_when(_X32, _do(_RETURN, _UNKNOWN), _IF_AT_LEAST),
        *_when(calls.socket, families),
        *_when(calls.socketpair, pairs),
        *_when(calls.ioctl, typing),
        *_choose((_IO_URING_SETUP, *calls.keyrings), _UNKNOWN, _ALLOW),
    ]
    return b"".join([*_do(_LOAD, _ARCHITECTURE), *_when(calls.architecture, native), *_do(_RETURN, _UNKNOWN)])


def this_machine() -> str | None:
    """The key in `MACHINES` for where we run. None if there is no filter for it."""
    machine = os.uname().machine
    return machine if sys.platform == "linux" and machine in MACHINES else None
