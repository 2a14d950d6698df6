"""What can be learned about other processes. An owner is `pid:start`, which a reused pid does not match."""

import os
from collections.abc import Iterator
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
