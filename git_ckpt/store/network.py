"""Whether a directory with a database is *shared* between machines, and keeping that database out of WAL mode if so.

The write-ahead log needs memory that all its users share, and locks that they all see. A machine that has the directory
on a local disk cannot tell that another has mounted it. So the one that has leaves a marker, which both then obey.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from typing import NamedTuple

from git_ckpt.platform import files, mounts, sides

MARKER = "shared"
CLOSED_PACKS = "closed_packs"  # a fact: no pack up to this id is appended to

_WAL_OFFSET, _WAL_VERSION = 18, b"\x02"  # in SQLite's header
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.02


class Mount(NamedTuple):
    """Why a directory is shared."""

    type: str  # of the file system
    host: str  # that has mounted it


def is_marked(directory: str) -> bool:
    return os.access(f"{directory}/{MARKER}", os.F_OK)


def is_shared(directory: str) -> bool:
    """Marks a directory that is on a network file system, if we may write there."""
    if is_marked(directory):
        return True
    if (type := mounts.network_type(directory)) is None:
        return False
    with suppress(OSError), open(f"{directory}/{MARKER}", "x") as file:
        file.write(f"{type} {sides.ours().host}\n")
    return True


def reason(directory: str) -> Mount | None:
    """None if it is not shared."""
    if type := mounts.network_type(directory):
        return Mount(type, sides.ours().host)
    if (content := files.read_if_present(f"{directory}/{MARKER}")) is None:
        return None
    type, _, host = content.decode(errors="replace").strip().partition(" ")
    return Mount(type or "a network file system", host or "another machine")


def is_in_wal_mode(path: str) -> bool:
    """No connection of this process may be at work on it: closing a file drops the process's locks on it."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read(_WAL_OFFSET + 1)[_WAL_OFFSET:] == _WAL_VERSION or os.path.exists(f"{path}-wal")
    return False


def converted_copy(path: str) -> str:
    """Copies a database with its log into one that has a rollback journal, and returns the copy's path.

    Another machine may still have the old file open, and we cannot ask it. It sees the marker before it next writes,
    so only a commit that was under way has to be waited for.
    """
    import shutil

    give_up_at = time.monotonic() + _GRACE_SECONDS
    while (may_be_open := os.path.exists(f"{path}-shm")) and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS)
    copy = f"{path}.new"
    for suffix in ("-journal", "-wal", ""):  # the log is first, in case it is being folded into the database
        files.remove_if_present(copy + suffix)
        with suppress(FileNotFoundError):
            shutil.copyfile(path + suffix, copy + suffix)
    with closing(sqlite3.connect(copy, isolation_level=None)) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # with which SQLite reads a log without shared memory
        db.execute("PRAGMA journal_mode = DELETE")
        if may_be_open:  # its checkpoint may be appending to a pack, and will cut that back when it fails
            with suppress(sqlite3.OperationalError):  # it has no tables yet
                db.execute("REPLACE INTO facts SELECT '', ?, coalesce(max(id), 0) FROM packs", (CLOSED_PACKS,))
    files.sync(copy)
    return copy


def put_in_place(copy: str, path: str) -> None:
    """If we are killed in between, the old log is still there, and the next conversion replays it to no effect."""
    os.rename(copy, path)
    for suffix in ("-shm", "-wal"):
        files.remove_if_present(path + suffix)
    files.sync(os.path.dirname(path))
