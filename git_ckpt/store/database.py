"""The SQLite file that holds the journal and the vault's index, and its small general tables."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from git_ckpt.platform import files

FORMAT = 4
FILE_NAME = "journal.db"

ROWS_AT_ONCE = 500  # more new blobs than this are indexed in several transactions, so that others can write in between
_PAGES_AT_ONCE = 512  # are moved while others wait

INTENT = "intent"  # the fact that holds an unfinished restore
FORGOTTEN_BEFORE = "forgotten_before"  # the fact that holds the time before which gc has forgotten entries

_WRITES = re.compile(r"\s*(INSERT|REPLACE|UPDATE|DELETE)\b")


class Postponed:
    """The small writes that a scan makes as it goes. They wait here, so that it can run without the write lock."""

    def __init__(self) -> None:
        self.facts: dict[tuple[str, str], str | None] = {}  # by workspace and key
        self.private: set[bytes] = set()
        self.reasons: dict[bytes, int] = {}
        self.replaced_reasons: dict[bytes, int] = {}

    def __bool__(self) -> bool:
        return bool(self.facts or self.private or self.reasons or self.replaced_reasons)

    def write(self, db: "Database") -> None:
        for (workspace, key), text in self.facts.items():
            Facts(db, workspace).set_text(key, text)
        for path in self.private:
            PrivatePaths(db).add(path)
        ContentReasons(db).add(self.reasons)
        ContentReasons(db).replace(self.replaced_reasons)


class Database(sqlite3.Connection):
    """A connection that begins to write as late as it can, because only one process at a time can."""

    # Entered for a statement that writes, unless writing has begun. It takes the lock and begins.
    around_write: Callable[[], AbstractContextManager[object]] = nullcontext
    postponed: Postponed | None = None  # there is one from the start of a transaction until it begins to write
    is_shared = False  # between machines, and so not in WAL mode
    _copy: sqlite3.Connection | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        super().execute("PRAGMA fullfsync = ON")  # as `files.flush` does. It means nothing on Linux.

    @property
    def is_writing(self) -> bool:
        return self.in_transaction or self._copy is not None

    def in_use(self) -> AbstractContextManager[None]:
        """For work on the file that is no statement of this connection's."""
        return nullcontext()

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if not self.is_writing and _WRITES.match(sql):
            with self.around_write():
                return sqlite3.Connection.execute(self._copy or self, sql, parameters)
        return sqlite3.Connection.execute(self._copy or self, sql, parameters)

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> sqlite3.Cursor:
        with nullcontext() if self.is_writing else self.around_write():
            return sqlite3.Connection.executemany(self._copy or self, sql, parameters)

    def work_on_copy(self) -> None:
        """From now on every statement goes to a copy in memory, which nobody else sees or waits for."""
        copy = sqlite3.connect(":memory:", isolation_level=None)
        with self.in_use():
            self.backup(copy)
        self._copy = copy

    def discard_copy(self) -> None:
        self._copy = None


def version(db: sqlite3.Connection) -> int:
    """0 for a database that has no tables yet."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def begin_creating(db: sqlite3.Connection, *, use_wal: bool = True) -> None:
    """Makes the tables, in a transaction that is left open for their first rows."""
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        db.executescript(
            f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = {'WAL' if use_wal else 'DELETE'};"
            f"BEGIN IMMEDIATE; {schema.read()} PRAGMA user_version = {FORMAT};"
        )


def shrink(db: Database, step: Callable[[], AbstractContextManager[object]], *, thorough: bool) -> None:
    """Gives back the room of deleted rows, and of the write-ahead log. Each write is brief, and is made in a `step`.

    If `thorough`, a database that can be rewritten in an instant also loses the gaps within its pages.
    """
    (free,), (pages,) = (db.execute(f"PRAGMA {name}").fetchone() for name in ("freelist_count", "page_count"))
    for _ in range(0, free, _PAGES_AT_ONCE):
        with step():
            db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
    if thorough and pages - free <= _PAGES_AT_ONCE:
        with step():
            db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # the long part, which holds nobody up
    (timeout,) = db.execute("PRAGMA busy_timeout").fetchone()
    with step():  # it does not wait for a reader, and leaves the log as it is if there is one
        db.executescript(f"PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {timeout}")


def make_durable(directory: str) -> None:
    """Puts every committed transaction on disk."""
    if os.path.exists(log := f"{directory}/{FILE_NAME}-wal"):
        files.sync(log)
    else:  # a commit is the removal of the rollback journal
        files.sync_all([directory])


class Facts:
    """Small named JSON values. They belong to one workspace, or to the repository if none is given."""

    def __init__(self, db: Database, workspace: str = "") -> None:
        self._db = db
        self._workspace = workspace

    def _postponed(self) -> dict[tuple[str, str], str | None]:
        return {} if self._db.postponed is None else self._db.postponed.facts

    def get(self, key: str) -> Any:
        query = "SELECT value FROM facts WHERE workspace = ? AND key = ?"
        if (place := (self._workspace, key)) in self._postponed():
            return json.loads(self._postponed()[place] or "null")
        row = self._db.execute(query, place).fetchone()
        return json.loads(row[0]) if row else None

    def set(self, key: str, value: object) -> None:
        """Setting None removes the fact."""
        self.set_text(key, None if value is None else json.dumps(value))

    def set_text(self, key: str, text: str | None) -> None:
        if self._db.postponed is not None:
            self._db.postponed.facts[self._workspace, key] = text
        elif text is None:
            self._db.execute("DELETE FROM facts WHERE workspace = ? AND key = ?", (self._workspace, key))
        else:
            self._db.execute("REPLACE INTO facts VALUES (?, ?, ?)", (self._workspace, key, text))

    def with_prefix(self, prefix: str) -> dict[str, Any]:
        query = "SELECT key, value FROM facts WHERE workspace = ? AND instr(key, ?) = 1"
        texts = dict(self._db.execute(query, (self._workspace, prefix)))
        for (workspace, key), text in self._postponed().items():
            if workspace == self._workspace and key.startswith(prefix):
                texts[key] = text
        return {key: json.loads(text) for key, text in texts.items() if text}

    def in_each_workspace(self, key: str) -> dict[str, Any]:
        """One fact of every workspace that has it, by the workspace's id."""
        texts = dict(self._db.execute("SELECT workspace, value FROM facts WHERE key = ?", (key,)))
        texts.update((workspace, text) for (workspace, name), text in self._postponed().items() if name == key)
        return {workspace: json.loads(text) for workspace, text in texts.items() if text}


class PrivatePaths:
    """The paths that have been ignored, and so stay out of git's objects until they are tracked."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, path: bytes) -> None:
        if self._db.postponed is not None:
            self._db.postponed.private.add(path)
        else:
            self._db.execute("INSERT OR IGNORE INTO private VALUES (?)", (path,))

    def __contains__(self, path: bytes) -> bool:
        if self._db.postponed is not None and path in self._db.postponed.private:
            return True
        return self._db.execute("SELECT 1 FROM private WHERE path = ?", (path,)).fetchone() is not None


class ContentReasons:
    """For a file's content, the `Reason` of the tier in which it was first stored."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, hash: bytes) -> int | None:
        postponed = self._db.postponed or Postponed()
        if hash in postponed.replaced_reasons:
            return postponed.replaced_reasons[hash]
        row = self._db.execute("SELECT reason FROM content WHERE hash = ?", (hash,)).fetchone()
        return int(row[0]) if row else postponed.reasons.get(hash)

    def add(self, reasons: Mapping[bytes, int]) -> None:
        """Content that has a reason already keeps it."""
        if self._db.postponed is not None:
            self._db.postponed.reasons = {**reasons, **self._db.postponed.reasons}
        else:
            self._db.executemany("INSERT OR IGNORE INTO content VALUES (?, ?)", sorted(reasons.items()))

    def replace(self, reasons: Mapping[bytes, int]) -> None:
        if self._db.postponed is not None:
            self._db.postponed.replaced_reasons.update(reasons)
        else:
            self._db.executemany("REPLACE INTO content VALUES (?, ?)", reasons.items())

    def remove(self, hashes: Iterable[bytes]) -> None:
        self._db.executemany("DELETE FROM content WHERE hash = ?", ((hash,) for hash in hashes))
