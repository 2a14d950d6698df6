"""What is mounted where."""

import os
import re
import select
from contextlib import suppress

from git_ckpt.platform import files, native

_TABLE = "/proc/self/mountinfo"

# Another kernel can use these at the same time. Its writes raise no event here, and its locks may not be seen.
_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "panfs", "wekafs"),
    *("9p", "virtiofs", "drvfs", "fakeowner", "vboxsf", "prl_fs"),  # between a virtual machine and its host
    *("smbfs", "afpfs", "webdav", "ftp"),  # on macOS
}
_FUSE = ("fuse.", "macfuse", "osxfuse")  # nothing says which of them are local, but for `fuseblk`


def _lines() -> list[str]:
    return os.fsdecode(files.read_if_present(_TABLE) or b"").split("\n")[:-1]


def _point(line: str) -> str:
    point = line.split(" ")[4]
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), point) if "\\" in point else point


def file_system_types() -> dict[str, str]:
    """The type of the file system at each mount point."""
    if files.IS_MACOS:
        words = os.fsdecode(native.output(native.lib.ckpt_darwin_mounts)).split("\0")[:-1]
        return dict(zip(words[::2], words[1::2], strict=True))
    return {_point(line): line.partition(" - ")[2].split(" ")[0] for line in _lines()}


def is_network_type(type: str) -> bool:
    return type in _NETWORK_TYPES or f"{type}.".startswith(_FUSE)


def network_type(path: str) -> str | None:
    """The type of the file system that holds a path, if another kernel may be using that too."""
    types, real = file_system_types(), os.path.realpath(path)
    point = max((point for point in types if files.is_within(real, point)), key=len, default=None)
    return types[point] if point and is_network_type(types[point]) else None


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
