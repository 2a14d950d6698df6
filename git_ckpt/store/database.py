"""The SQLite file that holds the journal and the vault's index, and its small general tables."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

from git_ckpt.errors import NewerFormatError
from git_ckpt.platform import files

FORMAT = 3
FILE_NAME = "journal.db"

INTENT = "intent"  # the fact that holds an unfinished restore
FORGOTTEN_BEFORE = "forgotten_before"  # the fact that holds the time before which gc has forgotten entries


def connect(directory: str) -> sqlite3.Connection:
    db = sqlite3.connect(f"{directory}/{FILE_NAME}", isolation_level=None, timeout=30)
    try:
        if (found := version(db)) > FORMAT:
            raise NewerFormatError("this repository's journal", found)
        # A commit that stores no content need not wait for the disk. `make_durable` is for the rest.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -24000")  # KiB. Looking up hashes touches pages all over their index.
    except BaseException:
        db.close()
        raise
    return db


def version(db: sqlite3.Connection) -> int:
    """0 for a database that has no tables yet."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def begin_creating(db: sqlite3.Connection) -> None:
    """Makes the tables, in a transaction that is left open for their first rows."""
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        db.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            f"BEGIN IMMEDIATE; {schema.read()} PRAGMA user_version = {FORMAT};"
        )


def make_durable(directory: str) -> None:
    """Puts every committed transaction on disk."""
    if os.path.exists(log := f"{directory}/{FILE_NAME}-wal"):
        files.sync(log)


class Facts:
    """Small named JSON values. They belong to one workspace, or to the repository if none is given."""

    def __init__(self, db: sqlite3.Connection, workspace: str = "") -> None:
        self._db = db
        self._workspace = workspace

    def get(self, key: str) -> Any:
        query = "SELECT value FROM facts WHERE workspace = ? AND key = ?"
        row = self._db.execute(query, (self._workspace, key)).fetchone()
        return json.loads(row[0]) if row else None

    def set(self, key: str, value: object) -> None:
        """Setting None removes the fact."""
        if value is None:
            self._db.execute("DELETE FROM facts WHERE workspace = ? AND key = ?", (self._workspace, key))
        else:
            self._db.execute("REPLACE INTO facts VALUES (?, ?, ?)", (self._workspace, key, json.dumps(value)))

    def with_prefix(self, prefix: str) -> dict[str, Any]:
        query = "SELECT key, value FROM facts WHERE workspace = ? AND instr(key, ?) = 1"
        return {key: json.loads(value) for key, value in self._db.execute(query, (self._workspace, prefix))}

    def in_each_workspace(self, key: str) -> dict[str, Any]:
        """One fact of every workspace that has it, by the workspace's id."""
        rows = self._db.execute("SELECT workspace, value FROM facts WHERE key = ?", (key,))
        return {workspace: json.loads(value) for workspace, value in rows}


class PrivatePaths:
    """The paths that have been ignored, and so stay out of git's objects until they are tracked."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, path: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO private VALUES (?)", (path,))

    def __contains__(self, path: bytes) -> bool:
        return self._db.execute("SELECT 1 FROM private WHERE path = ?", (path,)).fetchone() is not None


class ContentReasons:
    """For a file's content, the `Reason` of the tier in which it was first stored."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, hash: bytes) -> int | None:
        row = self._db.execute("SELECT reason FROM content WHERE hash = ?", (hash,)).fetchone()
        return int(row[0]) if row else None

    def add(self, reasons: Mapping[bytes, int]) -> None:
        """Content that has a reason already keeps it."""
        self._db.executemany("INSERT OR IGNORE INTO content VALUES (?, ?)", sorted(reasons.items()))

    def replace(self, reasons: Mapping[bytes, int]) -> None:
        self._db.executemany("REPLACE INTO content VALUES (?, ?)", reasons.items())

    def remove(self, hashes: Iterable[bytes]) -> None:
        self._db.executemany("DELETE FROM content WHERE hash = ?", ((hash,) for hash in hashes))
