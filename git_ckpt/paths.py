"""Workspace paths: bytes, relative to the root, with `/` between names. The root is `b""`."""

import os
from collections.abc import Iterator

# The journal records a change of the index or HEAD under these names, which no workspace path can have.
INDEX = b".git/index"
HEAD = b".git/HEAD"

# A restore writes each file under this name first, in the directory where it belongs.
TEMPORARY = b".git-ckpt-tmp"

SQLITE_MAGIC = b"SQLite format 3\0"
_SQLITE_SUFFIXES = (b"-wal", b"-shm", b"-journal")


def join(directory: bytes, name: bytes) -> bytes:
    return directory + b"/" + name if directory else name


def split(path: bytes) -> tuple[bytes, bytes]:
    directory, _, name = path.rpartition(b"/")
    return directory, name


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def depth(path: bytes) -> int:
    return path.count(b"/") + 1 if path else 0


def ancestors(path: bytes) -> Iterator[bytes]:
    """The directories above a path, nearest first, without the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def is_within(path: bytes, top: bytes) -> bool:
    return not top or path == top or path.startswith(top + b"/")


def quoted(path: bytes) -> str:
    """A path for a message. Escaping control characters is left to whoever prints it."""
    return f"'{os.fsdecode(path)}'"


def sqlite_unit(path: bytes) -> list[bytes]:
    """The database and side files that `path` would be one of, if it were SQLite's. The database is first."""
    if path.endswith(_SQLITE_SUFFIXES):
        path = path.rpartition(b"-")[0]
    return [path, *(path + suffix for suffix in _SQLITE_SUFFIXES)]
