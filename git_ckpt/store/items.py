"""What a manifest records about one path."""

from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    FILE = 1
    SYMLINK = 2
    DIRECTORY = 3
    UNLISTED = 4  # a directory that was not entered, so nothing is known of what it held
    SPECIAL = 5


class Tier(IntEnum):
    """Where a path's content is kept. Of a watched path only the stat is, and of a skipped one nothing."""

    GIT = 0
    VAULT = 1
    WATCHED = 2
    SKIPPED = 3


class Reason(IntEnum):
    """The rule that chose a path's tier. The tier is the high four bits. These are stored, so never renumber them."""

    PLAIN = 0x00
    PASSAGE = 0x01  # a directory on the way to an included path

    IGNORED = 0x10
    WAS_PRIVATE = 0x11
    LARGE = 0x12
    FILTERED = 0x13
    NESTED = 0x14
    NESTED_GIT = 0x15
    RESERVED_NAME = 0x16
    PINNED = 0x17
    INCLUDED = 0x18
    PRIVATE_COPY = 0x19

    WATCH_PATTERN = 0x20
    SPECIAL = 0x21
    TOO_DEEP = 0x22
    UNREADABLE = 0x23
    OVER_BUDGET = 0x24
    VAULT_FULL = 0x25
    DISK_FULL = 0x26
    OUT_OF_TIME = 0x27
    THINNED = 0x2E  # it was stored, and keeps the hash of its content
    PURGED = 0x2F

    CACHE = 0x30
    EDITOR = 0x31
    SKIP_PATTERN = 0x32
    WORKTREE = 0x33
    OWN = 0x34


# Temporary reasons. They can stop applying while the path stays as it is, so a full scan looks at it again.
PASSING = frozenset({Reason.UNREADABLE, Reason.OVER_BUDGET, Reason.VAULT_FULL, Reason.DISK_FULL, Reason.OUT_OF_TIME})

NO_HASH = bytes(32)

# Plain integers, because looking up an enum's member is slow enough to show in a first save.
PLAIN = int(Reason.PLAIN)
FILE = int(Kind.FILE)
DIRECTORY = int(Kind.DIRECTORY)
# Each tier's first reason.
_VAULT = Tier.VAULT << 4
WATCHED = Tier.WATCHED << 4
SKIPPED = Tier.SKIPPED << 4


class Item(NamedTuple):
    kind: int
    reason: int  # of a directory: what its untracked contents inherit
    mode: int = 0  # permission bits
    size: int = 0
    mtime: int = 0  # in nanoseconds; not kept in the git tier
    hash: bytes = NO_HASH  # of the content, a directory's node, or a watched path's stat
    oid: bytes = NO_HASH  # in the git tier, the blob's id, padded with zeros

    @property
    def tier(self) -> int:
        return self.reason >> 4

    @property
    def is_directory(self) -> bool:
        """Whether it has a node, and so known contents."""
        return self.kind == DIRECTORY

    @property
    def is_in_git(self) -> bool:
        return self.reason < _VAULT

    @property
    def is_stored(self) -> bool:
        return self.reason < WATCHED

    @property
    def is_skipped(self) -> bool:
        """A skipped directory that holds tracked files is entered for them, and is not itself skipped."""
        return self.reason >= SKIPPED and self.kind != DIRECTORY

    def with_node(self, manifest: bytes) -> "Item":
        """The same directory, holding something else."""
        return self._replace(hash=manifest)


def same_content(a: Item | None, b: Item | None) -> bool:
    """Whether two paths that are not directories agree in everything that a restore promises."""
    if a is None or b is None:
        return a is b
    return a.hash == b.hash and a.kind == b.kind and a.mode == b.mode
