"""What Linux's /proc says about a process. `libproc` has the same functions for macOS."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

TICK = 1 / os.sysconf("SC_CLK_TCK")  # seconds


class Status(NamedTuple):
    parent: int
    start: int  # in ticks since `epoch()`, rounded down
    session: int
    terminal: int  # the controlling terminal's device number, or 0


def epoch() -> float:
    """The time from which starts are counted."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def status(pid: int) -> Status | None:
    """None if the process has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()  # those after the name, which can hold anything
    except OSError:
        return None
    if not fields or fields[0] == b"Z":
        return None
    return Status(parent=int(fields[1]), start=int(fields[19]), session=int(fields[3]), terminal=int(fields[4]))


def open_files(pid: int, *, only_writable: bool = False) -> list[bytes]:
    """Empty for a process that has ended, or that we may not look into."""
    descriptors, found = [], []
    with suppress(OSError):
        descriptors = os.listdir(b"/proc/%d/fd" % pid)
    for fd in descriptors:
        link = b"/proc/%d/fd/%s" % (pid, fd)
        with suppress(OSError):
            if not only_writable or os.lstat(link).st_mode & 0o200:
                found.append(os.readlink(link))
    return found


# These raise OSError for such a process.


def name(pid: int) -> str:
    with open(f"/proc/{pid}/comm", "rb") as file:
        return os.fsdecode(file.read()).strip()


def arguments(pid: int) -> list[str]:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        line = os.fsdecode(file.read())
    return line.removesuffix("\0").split("\0") if line else []


def directory(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


def exit_descriptor(pid: int) -> int:
    """It becomes readable when the process ends."""
    return os.pidfd_open(pid)
