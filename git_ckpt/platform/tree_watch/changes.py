"""What a back end reports."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from git_ckpt.platform import inotify

RENAMED = inotify.MOVED_FROM | inotify.MOVED_TO  # from or to this path. The cookie is the file's inode.


class Change(NamedTuple):
    """All that has happened to one file under one name, in no known order."""

    path: bytes  # absolute
    mask: int  # inotify's bits
    cookie: int = 0


LOST = Change(b"", inotify.OVERFLOW)  # something may have changed anywhere

Deliver = Callable[[Sequence[Change]], None]  # is called on the library's thread
Stop = Callable[[], None]
