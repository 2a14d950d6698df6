"""Opens the journal, first creating it or bringing one from an earlier release up to this release's format."""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import groupby

from git_ckpt.journal.changes import encode
from git_ckpt.journal.journal import Journal
from git_ckpt.store import database
from git_ckpt.store.lock import WORKTREE_LOCK, FileLock
from git_ckpt.store.store import Store


def open_journal(store: Store, workspace: str) -> Journal:
    if database.version(store.db) != database.FORMAT:
        with nullcontext() if store.is_read_only else _keeping_others_out(store):
            version = database.version(store.db)  # another process may have got there first
            if version == 0:
                from git_ckpt.journal import rebuild

                rebuild.create(store)
            elif version < database.FORMAT:
                upgrade(store.db)
    return Journal(store.db, workspace)


@contextmanager
def _keeping_others_out(store: Store) -> Iterator[None]:
    """Releases with older formats do all their work under the main worktree's lock."""
    with closing(FileLock(f"{store.directory}/{WORKTREE_LOCK}")) as old_lock:
        old_lock.lease = store.locks.write.lease
        is_upgrade = database.version(store.db) > 0
        with old_lock.held() if is_upgrade else nullcontext(), store.locks.write.held():
            yield


def upgrade(db: sqlite3.Connection) -> None:
    """Runs every step that the journal needs, in one transaction. The caller holds the lock."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for version in range(database.version(db), database.FORMAT):
            _STEPS[version](db)
        db.execute(f"PRAGMA user_version = {database.FORMAT}")


def _from_1(db: sqlite3.Connection) -> None:
    """Format 1 had a row of `changes` for each path."""
    db.execute("ALTER TABLE changes RENAME TO old_changes")
    db.execute("""CREATE TABLE changes (
    checkpoint INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    paths BLOB NOT NULL,
    PRIMARY KEY (checkpoint, entry)
)""")
    rows = db.execute("SELECT checkpoint, entry, path FROM old_changes ORDER BY checkpoint, entry")
    for key, some in groupby(rows, lambda row: row[:2]):
        db.execute("INSERT INTO changes VALUES (?, ?, ?)", (*key, encode(path for _, _, path in some)))
    db.execute("DROP TABLE old_changes")
    db.execute("CREATE INDEX changes_by_entry ON changes (entry)")


def _from_2(db: sqlite3.Connection) -> None:
    """Format 2 found the entries that have captures by searching their text, and ordered ends by the clock."""
    db.execute("DROP INDEX entries_with_states")
    db.execute("CREATE INDEX entries_with_states ON entries (id) WHERE json_type(details, '$.states') NOT NULL")
    db.execute("ALTER TABLE entries ADD COLUMN last_begun INTEGER")
    db.execute("CREATE TABLE content (hash BLOB PRIMARY KEY, reason INTEGER NOT NULL) WITHOUT ROWID")
    db.execute("""CREATE TABLE outside_files (
    entry INTEGER NOT NULL,
    path BLOB NOT NULL,
    old TEXT,
    new TEXT,
    unsaved TEXT,
    pending INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    blob BLOB,
    PRIMARY KEY (entry, path)
) WITHOUT ROWID""")
    db.execute("CREATE INDEX outside_files_pending ON outside_files (entry) WHERE pending")
    beginnings = db.execute("SELECT began, id FROM entries ORDER BY began, id").fetchall()
    for id, ended in db.execute("SELECT id, ended FROM entries WHERE ended > began").fetchall():
        _, last_begun = beginnings[bisect_left(beginnings, (ended,)) - 1]
        if last_begun > id:
            db.execute("UPDATE entries SET last_begun = ? WHERE id = ?", (last_begun, id))


def _from_3(db: sqlite3.Connection) -> None:
    """Format 3 had only whole, uncompressed blobs. They stay readable as they are, until gc converts them."""
    db.execute("ALTER TABLE packs ADD COLUMN plain_size INTEGER")
    db.execute("ALTER TABLE blobs ADD COLUMN run INTEGER")
    db.execute("ALTER TABLE blobs ADD COLUMN whole_size INTEGER")


_STEPS = {1: _from_1, 2: _from_2, 3: _from_3}
