"""Tells apart the *sides* that can share a workspace: a host, each of its containers, and other machines.

A pid means something only on its own side, and so does a path outside the workspace.
"""

import os
import re
import sys
from functools import cache
from typing import NamedTuple

from git_ckpt.platform import files

_BOOT_DIGITS = 12
_UUID_SIZE = 37  # as text, with its NUL


class Side(NamedTuple):
    boot: str  # differs between kernels, and after each restart
    pids: str  # the number of the pid namespace
    host: str  # stands for the files beyond the workspace, which an agent's sandbox shares with its host

    def __str__(self) -> str:
        return "-".join(self)

    @property
    def has_our_pids(self) -> bool:
        return (self.boot, self.pids) == (ours().boot, ours().pids)

    @property
    def has_our_files(self) -> bool:
        return self.host == ours().host


def parse(text: str) -> Side:
    """The first release named no side, so what it stored is taken to be ours."""
    parts = text.split("-", 2)
    return Side(*parts) if len(parts) == len(Side._fields) else ours()


def of_owner(owner: str) -> Side:
    return parse(owner.partition("@")[2])


@cache
def ours() -> Side:
    return Side(_boot(), _pid_namespace(), _host_name())


@cache
def daemon_key() -> str:
    """Processes with the same key can share a daemon. native/client/side.c makes the same one."""
    return f"{_host_name()}-{_pid_namespace()}-{os.geteuid()}"


def _host_name() -> str:
    if sys.platform == "darwin":  # a Mac takes a new name from each network that it joins
        return "macOS"
    return re.sub(rb"[^A-Za-z0-9.-]", b"_", os.fsencode(os.uname().nodename)).decode()


def _pid_namespace() -> str:
    signature = files.signature("/proc/self/ns/pid")
    return str(signature[0] if signature else 0)


def _boot() -> str:
    if sys.platform == "darwin":
        import ctypes

        buffer, size = ctypes.create_string_buffer(_UUID_SIZE), ctypes.c_size_t(_UUID_SIZE)
        ctypes.CDLL(None).sysctlbyname(b"kern.bootsessionuuid", buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
        uuid = buffer.value
    else:
        uuid = files.read_if_present("/proc/sys/kernel/random/boot_id") or b""
    return uuid.decode().replace("-", "")[:_BOOT_DIGITS]
