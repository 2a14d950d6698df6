"""Opens a directory's database in the way that its file system allows. network.py says why there are two."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Literal

from git_ckpt.errors import NewerFormatError
from git_ckpt.platform import files
from git_ckpt.store import lease, network
from git_ckpt.store.database import FILE_NAME, FORMAT, Database, version
from git_ckpt.store.lease import Lease
from git_ckpt.store.lock import FileLock


class _FetchedRows(sqlite3.Cursor):
    """The whole result of a query."""

    rows: Iterator[Any]

    def __next__(self) -> Any:
        return next(self.rows)

    def fetchone(self) -> Any:
        return next(self.rows, None)

    def fetchall(self) -> list[Any]:
        return list(self.rows)


class SharedDatabase(Database):
    """Has the lease for each statement, and throughout a transaction.

    A query is read to its end at once. One that was left half read would keep every writer out.
    """

    is_shared = True
    lease: Lease | None = None  # None where we may not write
    _is_leasing = False  # for a transaction

    @contextmanager
    def in_use(self) -> Iterator[None]:
        if self.lease is None or self._copy:
            yield
            return
        with self.lease.held():
            try:
                yield
            finally:
                if self.in_transaction and not self._is_leasing:
                    self.lease.acquire()
                    self._is_leasing = True
                self._stop_leasing_unless(self.in_transaction)

    def _stop_leasing_unless(self, is_needed: bool) -> None:
        if self.lease and self._is_leasing and not is_needed:
            self._is_leasing = False
            self.lease.release()

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        with self.in_use():
            cursor = super().execute(sql, parameters)
            if cursor.description is None:
                return cursor
            fetched = _FetchedRows(self)
            fetched.rows = iter(cursor.fetchall())
            return fetched

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> sqlite3.Cursor:
        with self.in_use():
            return super().executemany(sql, parameters)

    def executescript(self, script: str, /) -> sqlite3.Cursor:
        with self.in_use():
            return super().executescript(script)

    def rollback(self) -> None:
        super().rollback()
        self._stop_leasing_unless(False)

    def __exit__(self, *error: Any) -> Literal[False]:
        try:
            return super().__exit__(*error)
        finally:
            self._stop_leasing_unless(self.in_transaction)

    def close(self) -> None:
        super().close()
        self._stop_leasing_unless(False)
        if self.lease:
            self.lease.give_back()


def open_in(directory: str, timeout: float = 30) -> Database:
    """Creates an empty database if there is none. Nothing is read yet."""
    path = f"{directory}/{FILE_NAME}"
    if not network.is_shared(directory):
        return sqlite3.connect(path, isolation_level=None, timeout=timeout, factory=Database)
    if not os.access(directory, os.W_OK):
        return _open_read_only(directory)
    its_lease = lease.of(directory)
    is_first_use = not its_lease.is_in_use
    with its_lease.held():
        if is_first_use and network.is_in_wal_mode(path):
            _leave_wal_mode(directory)
        shared = sqlite3.connect(path, isolation_level=None, timeout=timeout, factory=SharedDatabase)
    shared.lease = its_lease
    return shared


def _leave_wal_mode(directory: str) -> None:
    path = f"{directory}/{FILE_NAME}"
    with closing(FileLock(f"{directory}/write-lock")) as lock, lock.held(), ExitStack() as cleanup:
        if network.is_in_wal_mode(path):  # another process here may have got there first
            copy = network.converted_copy(path)
            cleanup.callback(files.remove_if_present, copy)
            with closing(sqlite3.connect(copy)) as db:
                _refuse_if_newer(db)
            network.put_in_place(copy, path)


def use_wal_if_local(db: Database, directory: str) -> None:
    """Call it before writing. A database that was shared once goes back to WAL mode, unless others are using it."""
    if db.is_shared:
        return
    # A commit that stores no content need not wait for the disk. `make_durable` is for the rest.
    db.execute("PRAGMA synchronous = NORMAL")
    if db.execute("PRAGMA journal_mode").fetchone()[0] != "wal" and version(db) and not network.is_marked(directory):
        with suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = WAL").fetchall()


def copy(source: Database, target: Database) -> None:
    """Replaces all of the target, which is then to be closed. A copy takes on its source's mode, so that is undone."""
    with source.in_use(), target.in_use():
        if target.is_shared:
            target.execute("PRAGMA locking_mode = EXCLUSIVE")
        source.backup(target)
        if target.is_shared:
            version(target)  # with which SQLite notices the mode
            target.execute("PRAGMA journal_mode = DELETE")
            target.execute("PRAGMA locking_mode = NORMAL")
            version(target)  # with which it lets go of the lock


def connect(directory: str) -> Database:
    """The store's own journal."""
    db = _checked(open_in(directory))
    use_wal_if_local(db, directory)
    return db


def connect_to_read(directory: str) -> Database:
    """For a directory that we may not write. A missing or older journal is opened in memory, to be upgraded there."""
    if FILE_NAME not in files.names_in(directory):
        return _in_memory()
    db = _checked(_open_read_only(directory))
    if version(db) == FORMAT:
        return db
    with closing(db):
        db.backup(in_memory := _in_memory())
        return in_memory


def _open_read_only(directory: str) -> Database:
    from pathlib import Path

    path = f"{directory}/{FILE_NAME}"
    factory = SharedDatabase if network.is_marked(directory) else Database
    # Without a log, SQLite would have to create one. There is then no writer, and all is in the file itself.
    is_closed = factory is Database and not os.path.exists(f"{path}-shm")
    name = f"{Path(path).as_uri()}?{'immutable=1' if is_closed else 'mode=ro'}"
    return sqlite3.connect(name, isolation_level=None, timeout=30, factory=factory, uri=True)


def _in_memory() -> Database:
    return sqlite3.connect(":memory:", isolation_level=None, factory=Database)


def _refuse_if_newer(db: sqlite3.Connection) -> None:
    if (found := version(db)) > FORMAT:
        raise NewerFormatError("this repository's journal", found)


def _checked(db: Database) -> Database:
    try:
        _refuse_if_newer(db)
        db.execute("PRAGMA cache_size = -24000")  # KiB. Looking up hashes touches pages all over their index.
    except BaseException:
        db.close()
        raise
    return db
