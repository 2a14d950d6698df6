"""Keeps a second copy of the journal's database up to date, at the cost of the rows that changed.

Temporary triggers note the key of each row that this process writes, and `copy_changes` copies those rows. Every
transaction that writes also gives the database a new random *revision*. If the copy is not at the revision that
our changes began from, it has missed someone else's, and the whole database is copied instead.
"""

import os
import sqlite3
from contextlib import closing, suppress

from git_ckpt.platform import files
from git_ckpt.store import connections, network
from git_ckpt.store.database import FILE_NAME, Database, Facts, version

_REVISION = "revision"  # a fact of the repository
_MOST_NOTED = 400_000  # key values; beyond that, copying everything is quicker
_LOG_PAGES = 256  # the copy's write-ahead log is folded in at this size, to take little room


class _Table:
    """The keys of one table's changed rows. A key of several columns is that many values in a row."""

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.name = name
        self.written: list[object] = []
        self.deleted: list[object] = []
        columns = db.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (name,))
        self._key = [column for (column,) in columns]
        self._where = " AND ".join(f"{column} = ?" for column in self._key)

        db.create_function(f"written_{name}", 1, self.written.append)
        db.create_function(f"deleted_{name}", 1, self.deleted.append)
        note_new = ", ".join(f"written_{name}(new.{column})" for column in self._key)
        note_old = ", ".join(f"deleted_{name}(old.{column})" for column in self._key)
        events = {
            "INSERT": note_new,
            "UPDATE": note_new,
            "DELETE": note_old,
            f"UPDATE OF {', '.join(self._key)}": note_old,
        }
        for number, (event, note) in enumerate(events.items()):
            db.execute(
                f"CREATE TEMP TRIGGER note_{name}_{number} AFTER {event} ON main.{name} BEGIN SELECT {note}; END"
            )

    def _keys(self, values: list[object]) -> list[tuple[object, ...]]:
        width = len(self._key)
        return list(dict.fromkeys(zip(*(values[column::width] for column in range(width)), strict=True)))

    def copy_rows(self, copy: sqlite3.Connection) -> None:
        """A row whose change was rolled back is copied as it is, which does no harm."""
        if self.deleted:
            copy.executemany(f"DELETE FROM main.{self.name} WHERE {self._where}", self._keys(self.deleted))
        query = f"REPLACE INTO main.{self.name} SELECT * FROM original.{self.name} WHERE {self._where}"
        copy.executemany(query, self._keys(self.written + self.deleted))


class Replica:
    """Whoever calls anything here holds the write lock, so rows reach the copy in the order of their commits."""

    def __init__(self, db: Database, store_dir: str) -> None:
        self._db = db
        self._original = f"{store_dir}/{FILE_NAME}"
        self._tables: list[_Table] = []
        self._began_at: list[str | None] = []  # the revision before our first transaction since the last update
        self._copy: Database | None = None
        self._copy_inode: files.Signature = ()

    def watch(self) -> None:
        """Call it outside a transaction, before this process first writes."""
        if not self._tables:
            self._db.execute("PRAGMA temp_store = MEMORY")
            names = self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            self._tables = [_Table(self._db, name) for (name,) in names.fetchall()]

    def changed_tables(self) -> list[str]:
        return [table.name for table in self._tables if table.written or table.deleted]

    def new_revision(self) -> None:
        """Call it just before each commit."""
        if self.changed_tables():
            self._began_at = [self.base_revision()]
            Facts(self._db).set(_REVISION, os.urandom(8).hex())

    def base_revision(self) -> str | None:
        """The revision that a copy must be at, if the noted changes are all that it lacks."""
        return self._began_at[0] if self._began_at else Facts(self._db).get(_REVISION)

    def copy_changes(self, directory: str) -> bool:
        """Brings the copy in `directory` up to date, if the noted rows are enough. Says whether they were."""
        try:
            return self._copy_changed_rows(directory)
        except sqlite3.DatabaseError:  # it may be corrupt
            return False

    def copy_everything(self, directory: str) -> None:
        """Replaces the content of the copy in `directory`, in one transaction."""
        self.close()
        if revision_in(directory) is None:
            remove(directory)
        with closing(_connect(directory)) as copy:
            connections.copy(self._db, copy)

    def forget_changes(self) -> None:
        """Call it after each update, or in place of one. A copy that was not updated is then copied afresh."""
        self._began_at = []
        for table in self._tables:
            table.written.clear()
            table.deleted.clear()

    def _copy_changed_rows(self, directory: str) -> bool:
        """Returns False if that would not be enough."""
        path = f"{directory}/{FILE_NAME}"
        inode = files.signature(path)[:1]
        if not inode or sum(len(table.written) + len(table.deleted) for table in self._tables) > _MOST_NOTED:
            return False
        if self._copy is None or inode != self._copy_inode or self._copy.is_shared != network.is_marked(directory):
            self.close()
            self._copy, self._copy_inode = _connect(directory), files.signature(path)[:1]  # opening may convert it
            if version(self._copy) != version(self._db):
                return False
            self._copy.execute("ATTACH ? AS original", (os.fsencode(self._original),))
        with self._copy as copy:
            copy.execute("BEGIN")
            revision = self.base_revision()
            if revision is None or Facts(copy).get(_REVISION) != revision:
                return False
            for table in self._tables:
                if table.written or table.deleted:
                    table.copy_rows(copy)
        return True

    def close(self) -> None:
        if self._copy:
            copy, self._copy = self._copy, None
            copy.close()


def _connect(directory: str) -> Database:
    db = connections.open_in(directory, timeout=1)
    connections.use_wal_if_local(db, directory)
    db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
    db.execute("PRAGMA journal_size_limit = 0")
    return db


def open_existing(directory: str) -> Database:
    """The database in a directory, for a caller that has no store open there."""
    os.stat(f"{directory}/{FILE_NAME}")  # SQLite would create it
    return connections.open_in(directory)


def revision_in(directory: str) -> str | None:
    """None if there is no database that can be read."""
    with suppress(OSError, sqlite3.Error), closing(open_existing(directory)) as db:
        revision: str | None = Facts(db).get(_REVISION)
        return revision
    return None


def copy_database(source_directory: str, target_directory: str) -> None:
    with (
        closing(open_existing(source_directory)) as source,
        closing(_connect(target_directory)) as target,
    ):
        connections.copy(source, target)


def remove(directory: str) -> None:
    for suffix in ("-shm", "-wal", "-journal", ""):
        files.remove_if_present(f"{directory}/{FILE_NAME}{suffix}")
