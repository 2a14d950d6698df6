"""The files outside the workspace that entries changed, each as it was before and after."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, IntEnum
from typing import Any, NamedTuple


class Version(NamedTuple):
    """A file, symlink or directory at one moment."""

    mode: int  # with the file's type
    uid: int
    gid: int
    size: int
    mtime_ns: int
    ctime_ns: int
    device: int
    inode: int
    links: int
    hash: str = ""  # of its bytes or its target, in hex; empty for a directory, and if it was not read
    xattrs: Mapping[str, str] = {}  # the values are in hex

    @property
    def identity(self) -> tuple[int, int]:
        """The same for all the names of a hard-linked file."""
        return self.device, self.inode

    @property
    def signature(self) -> tuple[int, ...]:
        """Changes whenever the file does."""
        return self.inode, self.mode, self.size, self.mtime_ns, self.ctime_ns


class Unsaved(Enum):
    """Why a file is only named, and cannot be put back. Each value is how reports say it."""

    CREDENTIALS = "credentials are never saved"
    AGENT_STATE = "an agent's own state is never saved"
    REPOSITORY = "another repository's git directory is never saved"
    SPECIAL = "a special file cannot be saved"
    OVER_BUDGET = "it was over budget, and was not saved"
    UNREADABLE = "it could not be saved"
    MOVED = "it was moved, with something that was not saved"
    CHANGED_LATER = "something else changed it before the command's change was recorded"
    UNREGISTERED = "git has forgotten this worktree, and what it kept for it was not saved"
    SIDE_GONE = "its container or machine went away before the command's change was recorded"
    PURGED = "it was purged"
    # Nobody would want these three put back.
    HISTORY = "shell history is never saved"
    RUNNING_AGENT = "the running agent's own state is never saved"
    OPENED = "a special file that was opened for writing"

    @property
    def is_harmless(self) -> bool:
        return self in (Unsaved.HISTORY, Unsaved.RUNNING_AGENT, Unsaved.OPENED)


class Pending(IntEnum):
    """What is still to be looked at when the entry ends."""

    NO = 0
    SEEN = 1  # the observer saw the command change it
    NAMED = 2  # the command's line names it
    NAMED_TREE = 3  # the same, for all that is or will be below it too


class OutsideFile(NamedTuple):
    path: bytes  # absolute, with no symlink before its last name
    old: Version | None  # None if it did not exist. Unless it is `unsaved`, its content is in the vault.
    new: Version | None  # its content is only hashed
    unsaved: Unsaved | None = None
    pending: Pending = Pending.NO
    is_changed: bool = False

    @property
    def action(self) -> str:
        return "modify" if self.old and self.new else "create" if self.new else "delete"

    @property
    def is_harmless(self) -> bool:
        return self.unsaved is not None and self.unsaved.is_harmless

    def without_content(self, reason: Unsaved) -> "OutsideFile":
        old, new = (each and each._replace(hash="", xattrs={}) for each in (self.old, self.new))
        return self._replace(old=old, new=new, unsaved=reason)


History = Sequence[tuple[int, OutsideFile]]  # what some entries did to one path, oldest first

_COLUMNS = "path, old, new, unsaved, pending, changed"


def _file_of(row: tuple[Any, ...]) -> OutsideFile:
    path, old, new, unsaved, pending, is_changed = row
    versions = [Version(*json.loads(each)) if each else None for each in (old, new)]
    reason = Unsaved[unsaved] if unsaved else None
    return OutsideFile(path, versions[0], versions[1], reason, Pending(pending), bool(is_changed))


class OutsideFiles:
    """Covers every workspace, unless a method says otherwise."""

    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace

    def set(self, entry: int, files: Iterable[OutsideFile]) -> None:
        """Replaces all of an entry's files."""
        rows = [
            (
                entry,
                file.path,
                *(json.dumps(each) if each else None for each in (file.old, file.new)),
                file.unsaved.name if file.unsaved else None,
                int(file.pending),
                file.is_changed,
                bytes.fromhex(file.old.hash) if file.old and file.old.hash and not file.unsaved else None,
            )
            for file in files
        ]
        self._db.execute("DELETE FROM outside_files WHERE entry = ?", (entry,))
        self._db.executemany(f"INSERT INTO outside_files (entry, {_COLUMNS}, blob) VALUES (?,?,?,?,?,?,?,?)", rows)

    def of_entry(self, entry: int) -> list[OutsideFile]:
        """By path. While the entry runs, these include the files that it may yet change."""
        query = f"SELECT {_COLUMNS} FROM outside_files WHERE entry = ? ORDER BY path"
        return list(map(_file_of, self._db.execute(query, (entry,))))

    def changed_by(self, entry: int) -> list[OutsideFile]:
        return [file for file in self.of_entry(entry) if file.is_changed]

    def pending_entries(self) -> list[int]:
        """This workspace's entries that have files still to be looked at."""
        query = (
            "SELECT DISTINCT entry FROM outside_files INDEXED BY outside_files_pending CROSS JOIN entries"
            " ON id = entry WHERE pending AND workspace = ?"
        )
        return [entry for (entry,) in self._db.execute(query, (self._workspace,))]

    def paths(self) -> list[tuple[int, bytes, bytes | None]]:
        """Each entry with each of its paths, and the hash of the saved content if there is any."""
        return self._db.execute("SELECT entry, path, blob FROM outside_files").fetchall()

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM outside_files LIMIT 1").fetchone() is None

    def blobs(self) -> dict[int, list[bytes]]:
        """For each checkpoint, the saved content of the entries that begin or end at it."""
        query = "SELECT before, after, blob FROM outside_files CROSS JOIN entries ON id = entry WHERE blob NOT NULL"
        found: dict[int, list[bytes]] = defaultdict(list)
        for before, after, blob in self._db.execute(query):
            for checkpoint in {before, after} - {None}:
                found[checkpoint].append(blob)
        return found
