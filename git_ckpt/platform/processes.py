"""What the system says about other processes.

The journal names a process as an *owner*: `pid:start time@side`. Unlike a bare pid, that matches no other process.
"""

import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.platform import files, sides
from git_ckpt.platform.procfs import Status

if sys.platform == "darwin":
    from git_ckpt.platform import libproc as _system
else:
    from git_ckpt.platform import procfs as _system


def _pid_of(owner: str) -> int:
    return int(owner.partition(":")[0])


def _other_pids() -> list[int]:
    return sorted(set(_system.pids()) - {os.getpid()})


def _owner(pid: int, status: Status | None) -> str:
    return f"{pid}:{status.start if status else 'gone'}@{sides.ours()}"


def owner_of(pid: int) -> str:
    return _owner(pid, _system.status(pid))


def is_here(owner: str) -> bool:
    """Whether its pid is one of this side's. If not, nothing in this module can say more about it."""
    return sides.of_owner(owner).has_our_pids


def is_alive(owner: str) -> bool:
    """Whether it is running on this side. `Presence.is_alive` answers for all sides."""
    status = _system.status(_pid_of(owner)) if is_here(owner) else None
    return status is not None and str(status.start) == owner.partition("@")[0].partition(":")[2]


def lineage(pid: int) -> Iterator[str]:
    """A process and its ancestors as owners, nearest first."""
    while pid > 0 and (status := _system.status(pid)):
        yield _owner(pid, status)
        pid = status.parent


def may_have_sandboxed_us(owner: str, since: float) -> bool:
    """Whether we are in a pid namespace that a process outside it may have made after a time.

    Agents' sandboxes give each command one, in which `lineage` does not reach the agent.
    """
    side, process = sides.of_owner(owner), owner.partition("@")[0]
    if side.has_our_pids or (side.boot, side.host) != (sides.ours().boot, sides.ours().host):
        return False
    with suppress(OSError):
        listed_as = int(os.readlink("/proc/self"))  # not our pid, if /proc is that of an outer namespace
        if any(each.partition("@")[0] == process for each in lineage(listed_as)):
            return True
    first, start = _system.status(1), process.partition(":")[2]
    if first is None or not start.isdigit():
        return False
    return int(start) < first.start and since < _system.epoch() + first.start * _system.TICK


def name_of(pid: int) -> str:
    with suppress(OSError):
        return _system.name(pid)
    return "a process"


def arguments(owner: str) -> list[str]:
    """A process's command line. Empty if it cannot be read."""
    try:
        return _system.arguments(_pid_of(owner))
    except OSError:
        return []


def open_files(root: bytes) -> Iterator[tuple[bytes, int]]:
    """The files below `root` that other processes have open, as far as we may see: each relative path, and a pid."""
    prefix = root.rstrip(b"/") + b"/"
    for pid in _other_pids():
        for path in _system.open_files(pid):
            if path.startswith(prefix):
                yield path.removeprefix(prefix), pid


def files_open_for_writing() -> set[bytes]:
    """By any process that we may look into. The paths are absolute."""
    return {path for pid in _system.pids() for path in _system.open_files(pid, only_writable=True)}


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
    if not is_here(owner):
        return []
    shell = _system.status(_pid_of(owner)) if owner and is_alive(owner) else None
    ours = set(lineage(os.getpid()))
    tick, epoch = _system.TICK, _system.epoch()
    found = []
    for pid in _other_pids():
        status = _system.status(pid)
        # A start time is rounded down to a tick.
        if status is None or not began - tick <= epoch + status.start * tick <= ended:
            continue
        is_child = shell is not None and status.parent == _pid_of(owner)
        if is_child or (_is_orphan(status, shell) and _works_in(pid, root)):
            process = _owner(pid, status)
            words = arguments(process) or [name_of(pid)]
            if not (process in ours or _is_housekeeping(words) or _is_of_another_terminal(pid, status, shell)):
                found.append(Process(pid, " ".join(words).strip()))
    return found


def descendants(roots: Collection[int], since: float) -> list[int]:
    """The living processes below some others that started at or after a time."""
    statuses = {pid: status for pid in (_other_pids() if roots else ()) if (status := _system.status(pid))}
    tick, epoch = _system.TICK, _system.epoch()
    found: list[int] = []
    generation = set(roots)
    while generation := {pid for pid, status in statuses.items() if status.parent in generation} - {*found}:
        found += generation
    return [pid for pid in found if epoch + statuses[pid].start * tick >= since - tick]


def _is_orphan(status: Status, shell: Status | None) -> bool:
    """Whether a process has been adopted: by init, by a user's systemd, or by anything outside its shell's session."""
    if status.parent == 1 or name_of(status.parent) == "systemd":
        return True
    parent = _system.status(status.parent)
    return bool(shell and parent and status.session == shell.session and parent.session != shell.session)


def _works_in(pid: int, root: str) -> bool:
    try:
        return files.is_within(_system.directory(pid), root)
    except OSError:
        return False


def _is_housekeeping(words: list[str]) -> bool:
    program = os.path.basename(words[0])
    if program == "git-ckpt-hook" or "git_ckpt.daemon" in words:
        return True
    is_git = program == "git" or program.startswith("git-")
    return is_git and not _GIT_BACKGROUND_WORK.isdisjoint([program.removeprefix("git-"), *words])


def _is_of_another_terminal(pid: int, status: Status, shell: Status | None) -> bool:
    if not status.terminal:
        return False
    return status.session == pid or (shell is not None and status.terminal != shell.terminal)


class Owners:
    """Notices at once when the owner of an entry ends, as when its terminal is closed.

    On Linux before 5.3 it notices nothing, and the next checkpoint ends such an entry.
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
            if owner not in self._fds and is_here(owner):
                with suppress(OSError, AttributeError, ValueError):
                    self._fds[owner] = _system.exit_descriptor(_pid_of(owner))
