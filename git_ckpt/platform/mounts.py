"""What is mounted where."""

import os
import re
import select
from contextlib import suppress

from git_ckpt.platform import files, native

_TABLE = "/proc/self/mountinfo"


def _lines() -> list[str]:
    return os.fsdecode(files.read_if_present(_TABLE) or b"").split("\n")[:-1]


def _point(line: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), line.split(" ")[4])


def file_system_types() -> dict[str, str]:
    """The type of the file system at each mount point."""
    if files.IS_MACOS:
        words = os.fsdecode(native.output(native.lib.ckpt_darwin_mounts)).split("\0")[:-1]
        return dict(zip(words[::2], words[1::2], strict=True))
    return {_point(line): line.partition(" - ")[2].split(" ")[0] for line in _lines()}


def points() -> set[bytes]:
    """Every mount point. A file can be one, as well as a directory."""
    return set(map(os.fsencode, file_system_types()))


class Changes:
    """Notices that something was mounted or unmounted, for which inotify raises no event. FSEvents does."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._fd: int | None = None
        with suppress(FileNotFoundError):
            self._fd = os.open(_TABLE, os.O_RDONLY)
            self._poll.register(self._fd, select.POLLPRI)
        self._seen = set(_lines())

    def take(self) -> set[bytes]:
        """The mount points at which there was a change since the last call."""
        if not self._poll.poll(0):
            return set()
        before, self._seen = self._seen, set(_lines())
        return {os.fsencode(_point(line)) for line in before ^ self._seen}

    def close(self) -> None:
        if self._fd is not None:
            self._poll.unregister(self._fd)
            os.close(self._fd)
            self._fd = None
