"""What macOS says about a process. `procfs` has the same functions for Linux, and describes them."""

import os
import struct

from git_ckpt.platform import native
from git_ckpt.platform.native import check, ffi, output
from git_ckpt.platform.procfs import Status

TICK = 1e-6

_INT = struct.Struct("i")


def epoch() -> float:
    return 0


def pids() -> list[int]:
    return [pid for (pid,) in _INT.iter_unpack(output(native.lib.ckpt_darwin_pids)) if pid]


def status(pid: int) -> Status | None:
    found = ffi.new("ckpt_process *")
    if not 0 < pid < 2**31 or native.lib.ckpt_darwin_process(pid, found):
        return None
    return Status(found.parent, found.start, found.session, found.terminal)


def open_files(pid: int, *, only_writable: bool = False) -> list[bytes]:
    return output(native.lib.ckpt_darwin_open_files, pid, only_writable).split(b"\0")[:-1]


def name(pid: int) -> str:
    found = ffi.new("ckpt_process *")
    check(native.lib.ckpt_darwin_process(pid, found))
    return os.fsdecode(ffi.string(found.name))


def arguments(pid: int) -> list[str]:
    """The kernel gives their number, the program's path, some NULs, and then the arguments and the environment."""
    area = output(native.lib.ckpt_darwin_arguments, pid)
    if len(area) < _INT.size:
        return []
    (count,) = _INT.unpack_from(area)
    words = area[_INT.size :].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
    return [os.fsdecode(word) for word in words[:count]]


def directory(pid: int) -> str:
    return os.fsdecode(output(native.lib.ckpt_darwin_directory, pid)[:-1])


def exit_descriptor(pid: int) -> int:
    fd = ffi.new("int *")
    check(native.lib.ckpt_darwin_exit_descriptor(pid, fd))
    return int(fd[0])
