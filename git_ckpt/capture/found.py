"""A path as the scan found it, before any content is read."""

import errno
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from git_ckpt.scan.table import Stat
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import FILE, Item, Kind

GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Unread(NamedTuple):
    """A file or link whose content is to be stored."""

    path: bytes
    stat: Stat
    reason: int
    previous: Item | None


def kind_of(stat: Stat) -> int:
    if S_ISREG(stat.mode):
        return FILE
    return Kind.SYMLINK if S_ISLNK(stat.mode) else Kind.UNLISTED if S_ISDIR(stat.mode) else Kind.SPECIAL


def watched_item(stat: Stat, reason: int) -> Item:
    """A fingerprint in place of content. A FIFO's or socket's times only say that it was used."""
    kind = kind_of(stat)
    if kind == Kind.SPECIAL:
        return Item(kind, reason, S_IMODE(stat.mode), hash=hash_of(b"%d" % stat.mode))
    fingerprint = hash_of(b"%d %d %d" % (stat.size, stat.mtime, stat.ctime))
    return Item(kind, reason, S_IMODE(stat.mode), 0 if kind == Kind.UNLISTED else stat.size, stat.mtime, fingerprint)
