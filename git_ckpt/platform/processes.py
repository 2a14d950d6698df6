"""What can be learned about other processes. An owner is `pid:start`, which a reused pid does not match."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

_HAS_PROC = os.path.exists("/proc/self/stat")


def _status(pid: int) -> tuple[int, str] | None:
    """A living process's parent and start time."""
    if not _HAS_PROC:
        import subprocess

        words = subprocess.run(["ps", "-o", "ppid=,lstart=", "-p", str(pid)], capture_output=True).stdout.split()
        return (int(words[0]), b"-".join(words[1:]).decode()) if words else None
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
    except OSError:
        return None
    return (int(fields[1]), fields[19].decode()) if fields and fields[0] != b"Z" else None


def owner_of(pid: int) -> str:
    status = _status(pid)
    return f"{pid}:{status[1] if status else 'gone'}"


def is_alive(owner: str) -> bool:
    pid, _, start = owner.partition(":")
    status = _status(int(pid))
    return status is not None and status[1] == start


def lineage(pid: int) -> Iterator[str]:
    """A process and its ancestors, nearest first."""
    while pid > 0 and (status := _status(pid)):
        yield f"{pid}:{status[1]}"
        pid = status[0]


def name_of(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
        return os.fsdecode(file.read()).strip()
    return "a process"


def open_files(root: bytes) -> Iterator[tuple[bytes, int]]:
    """Paths below `root` that other processes have open, as far as we may see, each with a pid."""
    prefix = root.rstrip(b"/") + b"/"
    for name in os.listdir(b"/proc") if _HAS_PROC else ():
        if name.isdigit() and int(name) != os.getpid():
            descriptors = []
            with suppress(OSError):
                descriptors = os.listdir(b"/proc/%s/fd" % name)
            for fd in descriptors:
                with suppress(OSError):
                    if (target := os.readlink(b"/proc/%s/fd/%s" % (name, fd))).startswith(prefix):
                        yield target[len(prefix) :], int(name)


# Which process is the agent. It outlives the shell that it starts for each hook, and so it owns the entries.


_GO_BETWEENS = {"sh", "dash", "ash", "bash", "zsh", "ksh", "fish", "env", "timeout", "git", "git-ckpt"}


def agent_process(hook_parent: int, earlier: Collection[str] = ()) -> str:
    """The hook's nearest ancestor that is not just there to run it.

    A wrapper in any language gives itself away by not being among those that were above an `earlier` hook.
    """
    found, ancestors = owner_of(hook_parent), lineage(hook_parent)
    for found in (each for each in ancestors if each in earlier or not earlier):
        if not _is_go_between(found):
            break
    return found


def arguments(owner: str) -> list[str]:
    """A process's command line, or nothing where that cannot be read."""
    try:
        with open(f"/proc/{owner.partition(':')[0]}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def _is_go_between(owner: str) -> bool:
    if name_of(int(owner.partition(":")[0])) not in _GO_BETWEENS:
        return False
    # A shell that was given nothing to run is a person's, or a harness that reads its script from a pipe.
    words = arguments(owner)
    return not words or not all(word.startswith("-") for word in words[1:])


# Notices at once when the process that carries out an entry has gone, as when its terminal is closed.


class Owners:
    """Without pidfds (macOS, Linux before 5.3) it notices nothing, and the next checkpoint ends such an entry."""

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}

    @property
    def fds(self) -> list[int]:
        """Each becomes readable when its process ends."""
        return list(self._fds.values())

    def follow(self, owners: Collection[str]) -> None:
        for owner in self._fds.keys() - owners:
            os.close(self._fds.pop(owner))
        for owner in owners:
            if owner not in self._fds:
                with suppress(OSError, AttributeError, ValueError):
                    self._fds[owner] = os.pidfd_open(int(owner.partition(":")[0]))
