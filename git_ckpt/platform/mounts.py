"""What is mounted where. Only Linux says; on other systems nothing seems to be."""

import os
import re
import select
from contextlib import suppress

from git_ckpt.platform import files

_TABLE = "/proc/self/mounts"


def file_system_types() -> dict[str, str]:
    """The type of the file system at each mount point."""
    mounts = {}
    for line in (files.read_if_present(_TABLE) or b"").splitlines():
        _, escaped, kind, *_ = os.fsdecode(line).split(" ")
        mounts[re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped)] = kind
    return mounts


def points() -> set[bytes]:
    """Every mount point. A file can be one, as well as a directory."""
    return set(map(os.fsencode, file_system_types()))


class Changes:
    """Notices that something was mounted or unmounted, for which inotify raises no event."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._fd: int | None = None
        with suppress(FileNotFoundError):
            self._fd = os.open(_TABLE, os.O_RDONLY)
            self._poll.register(self._fd, select.POLLPRI)

    def happened(self) -> bool:
        """Whether there were any since the last call."""
        return bool(self._poll.poll(0))

    def close(self) -> None:
        if self._fd is not None:
            self._poll.unregister(self._fd)
            os.close(self._fd)
            self._fd = None
