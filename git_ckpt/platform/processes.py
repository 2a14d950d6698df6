"""What the system says about other processes.

The journal names a process as an *owner*: `pid:start time`. Unlike a bare pid, that never matches a later process.
Without `/proc` (macOS), only parents and start times are known.
"""

import os
import signal
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.platform import files

_HAS_PROC = os.path.exists("/proc/self/stat")


class _Status(NamedTuple):
    parent: int
    start: str  # with /proc, clock ticks since boot
    session: int = 0
    terminal: int = 0  # the controlling terminal's device number, or 0


def _status(pid: int) -> _Status | None:
    """None if the process has ended."""
    if not _HAS_PROC:
        words = subprocess.run(["ps", "-o", "ppid=,lstart=", "-p", str(pid)], capture_output=True).stdout.split()
        return _Status(int(words[0]), b"-".join(words[1:]).decode()) if words else None
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()  # those after the name, which can hold anything
    except OSError:
        return None
    if not fields or fields[0] == b"Z":
        return None
    return _Status(parent=int(fields[1]), start=fields[19].decode(), session=int(fields[3]), terminal=int(fields[4]))


def _pid_of(owner: str) -> int:
    return int(owner.partition(":")[0])


def _other_pids() -> list[int]:
    names = os.listdir("/proc") if _HAS_PROC else []
    return sorted({int(name) for name in names if name.isdigit()} - {os.getpid()})


def owner_of(pid: int) -> str:
    status = _status(pid)
    return f"{pid}:{status.start if status else 'gone'}"


def is_alive(owner: str) -> bool:
    status = _status(_pid_of(owner))
    return status is not None and status.start == owner.partition(":")[2]


def lineage(pid: int) -> Iterator[str]:
    """A process and its ancestors as owners, nearest first."""
    while pid > 0 and (status := _status(pid)):
        yield f"{pid}:{status.start}"
        pid = status.parent


def name_of(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
        return os.fsdecode(file.read()).strip()
    return "a process"


def arguments(owner: str) -> list[str]:
    """A process's command line. Empty if it cannot be read."""
    try:
        with open(f"/proc/{_pid_of(owner)}/cmdline", "rb") as file:
            line = os.fsdecode(file.read())
    except OSError:
        return []
    return line.removesuffix("\0").split("\0") if line else []


def open_files(root: bytes) -> Iterator[tuple[bytes, int]]:
    """The files below `root` that other processes have open, as far as we may see: each relative path, and a pid."""
    prefix = root.rstrip(b"/") + b"/"
    for pid in _other_pids():
        descriptors = []
        with suppress(OSError):
            descriptors = os.listdir(b"/proc/%d/fd" % pid)
        for fd in descriptors:
            with suppress(OSError):
                if (target := os.readlink(b"/proc/%d/fd/%s" % (pid, fd))).startswith(prefix):
                    yield target.removeprefix(prefix), pid


def own_descriptors() -> list[int]:
    """The file descriptors that this process has open. One of them was only for making the list."""
    return list(map(int, os.listdir("/dev/fd")))


def can_wait_for_children() -> bool:
    """False while SIGCHLD is ignored. The system then discards exit statuses, and `subprocess` reports them as 0."""
    return signal.getsignal(signal.SIGCHLD) != signal.SIG_IGN


def keep_exit_statuses() -> None:
    """Stops ignoring SIGCHLD, which a program can inherit. Only our own programs call this, never the library."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


# Finding the agent that ran a hook

_LAUNCHERS = {"sh", "dash", "ash", "bash", "zsh", "ksh", "fish", "env", "timeout", "git", "git-ckpt"}


def agent_process(hook_parent: int, earlier: Collection[str] = ()) -> str:
    """The hook's nearest ancestor that was not started just to run the hook. It owns the agent's entries.

    `earlier` holds the ancestors of an earlier hook. A process that is not among them is a wrapper, whatever its name.
    """
    found = owner_of(hook_parent)
    for ancestor in lineage(hook_parent):
        if ancestor in earlier or not earlier:
            found = ancestor
            if not _is_launcher(ancestor):
                break
    return found


def _is_launcher(owner: str) -> bool:
    if name_of(_pid_of(owner)) not in _LAUNCHERS:
        return False
    # A shell that was given nothing to run is a person's, or a harness that reads its script from a pipe.
    words = arguments(owner)
    return not words or not all(word.startswith("-") for word in words[1:])


# Finding what a command left running

_GIT_BACKGROUND_WORK = {"gc", "maintenance", "fsmonitor--daemon", "credential-cache--daemon"}


class Process(NamedTuple):
    pid: int
    command: str  # its command line, not redacted


def left_running(owner: str, began: float, ended: float, root: str) -> list[Process]:
    """The living processes that a command of `owner`'s started between two times, without their descendants.

    Those are the owner's children, and orphans whose working directory is inside `root`. Left out are we and our
    ancestors, our daemons, git's background work, and whatever belongs to another terminal.
    """
    if not _HAS_PROC:
        return []
    shell = _status(_pid_of(owner)) if owner and is_alive(owner) else None
    ours = set(lineage(os.getpid()))
    tick = 1 / os.sysconf("SC_CLK_TCK")
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    found = []
    for pid in _other_pids():
        status = _status(pid)
        # A start time is rounded down to a tick.
        if status is None or not began - tick <= booted + int(status.start) * tick <= ended:
            continue
        is_child = shell is not None and status.parent == _pid_of(owner)
        if is_child or (_is_orphan(status, shell) and _works_in(pid, root)):
            process = f"{pid}:{status.start}"
            words = arguments(process) or [name_of(pid)]
            if not (process in ours or _is_housekeeping(words) or _is_of_another_terminal(pid, status, shell)):
                found.append(Process(pid, " ".join(words).strip()))
    return found


def descendants(roots: Collection[int], since: float) -> list[int]:
    """The living processes below some others that started at or after a time."""
    statuses = {pid: status for pid in (_other_pids() if roots and _HAS_PROC else ()) if (status := _status(pid))}
    tick = 1 / os.sysconf("SC_CLK_TCK")
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) if statuses else 0
    found: list[int] = []
    generation = set(roots)
    while generation := {pid for pid, status in statuses.items() if status.parent in generation} - {*found}:
        found += generation
    return [pid for pid in found if booted + int(statuses[pid].start) * tick >= since - tick]


def _is_orphan(status: _Status, shell: _Status | None) -> bool:
    """Whether a process has been adopted: by init, by a user's systemd, or by anything outside its shell's session."""
    if status.parent == 1 or name_of(status.parent) == "systemd":
        return True
    parent = _status(status.parent)
    return bool(shell and parent and status.session == shell.session and parent.session != shell.session)


def _works_in(pid: int, root: str) -> bool:
    try:
        return files.is_within(os.readlink(f"/proc/{pid}/cwd"), root)
    except OSError:
        return False


def _is_housekeeping(words: list[str]) -> bool:
    program = os.path.basename(words[0])
    if program == "git-ckpt-hook" or "git_ckpt.daemon" in words:
        return True
    is_git = program == "git" or program.startswith("git-")
    return is_git and not _GIT_BACKGROUND_WORK.isdisjoint([program.removeprefix("git-"), *words])


def _is_of_another_terminal(pid: int, status: _Status, shell: _Status | None) -> bool:
    if not status.terminal:
        return False
    return status.session == pid or (shell is not None and status.terminal != shell.terminal)


class Owners:
    """Notices at once when the owner of an entry ends, as when its terminal is closed.

    Without pidfds (macOS, Linux before 5.3) it notices nothing, and the next checkpoint ends such an entry.
    """

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}

    @property
    def fds(self) -> list[int]:
        """Each becomes readable when its process ends."""
        return list(self._fds.values())

    def follow(self, owners: Collection[str]) -> None:
        """From now on, follows these owners and no others."""
        for owner in self._fds.keys() - owners:
            os.close(self._fds.pop(owner))
        for owner in owners:
            if owner not in self._fds:
                with suppress(OSError, AttributeError, ValueError):
                    self._fds[owner] = os.pidfd_open(_pid_of(owner))
