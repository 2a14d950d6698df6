"""Linux's inotify, and whether it can be relied on for a directory. On other systems, opening it fails."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from git_ckpt.platform import files
from git_ckpt.platform.mounts import file_system_types, is_network_type
from git_ckpt.platform.native import check, ffi, lib

# The bits of a mask, as in <sys/inotify.h>.
MODIFY = 0x2
ATTRIB = 0x4
CLOSE_WRITE = 0x8
MOVED_FROM = 0x40
MOVED_TO = 0x80
CREATE = 0x100
DELETE = 0x200
MOVE_SELF = 0x800
UNMOUNT = 0x2000
OVERFLOW = 0x4000
IGNORED = 0x8000
ONLYDIR = 0x1000000
DONT_FOLLOW = 0x2000000
ISDIR = 0x40000000

_EVENT_HEADER = struct.Struct("=iIII")
_READ_SIZE = 256 << 10


class Event(NamedTuple):
    watch: int
    mask: int
    cookie: int  # the same in both halves of a rename
    name: bytes  # empty if the event is about the watched directory itself


class Inotify:
    """One instance. `fd` is readable while events are queued. Failures are raised as OSError."""

    NAME = "inotify"

    def __init__(self) -> None:
        fd = ffi.new("int *")
        check(lib.ckpt_watch_open(fd))
        self.fd: int = fd[0]

    def close(self) -> None:
        os.close(self.fd)

    def add(self, path: bytes, mask: int) -> int:
        """Watches a directory or a file, and returns the number that its events carry."""
        watch = ffi.new("int *")
        check(lib.ckpt_watch_add(self.fd, path, mask, watch))
        return int(watch[0])

    def remove(self, watch: int) -> None:
        """Stops watching. It is no error if the kernel has dropped the watch already."""
        lib.ckpt_watch_remove(self.fd, watch)

    def catch_up(self) -> None:
        """There is nothing to wait for: an event is queued before the call that caused it returns."""

    def events(self) -> Iterator[Event]:
        """Takes events off the queue until it is empty."""
        while True:
            try:
                data = os.read(self.fd, _READ_SIZE)
            except BlockingIOError:
                return
            end = 0
            while end < len(data):
                watch, mask, cookie, name_size = _EVENT_HEADER.unpack_from(data, end)
                end += _EVENT_HEADER.size + name_size
                yield Event(watch, mask, cookie, data[end - name_size : end].rstrip(b"\0"))


def watch_limit() -> int:
    """How many directories all of a user's programs together may watch, or 0 if that is unknown."""
    return int(files.read_if_present("/proc/sys/fs/inotify/max_user_watches") or 0)


def is_local(directory: str) -> bool:
    """Whether the directory, and everything mounted below it, is on a file system that only this machine writes to."""
    mounts = file_system_types()
    own = max((point for point in mounts if files.is_within(directory, point)), key=len, default="")
    concerned = [point for point in mounts if point == own or files.is_within(point, directory)]
    return not any(is_network_type(mounts[point]) for point in concerned)
