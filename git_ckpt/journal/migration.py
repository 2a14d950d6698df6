"""Brings an older journal up to this release's format."""

import sqlite3
from itertools import groupby

from git_ckpt.journal.changes import encode
from git_ckpt.store import database

_TABLE = """CREATE TABLE changes (
    checkpoint INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    paths BLOB NOT NULL,
    PRIMARY KEY (checkpoint, entry)
)"""


def upgrade(db: sqlite3.Connection) -> None:
    """From format 1, which had a row of `changes` for each path. All or nothing. The caller holds the lock."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("ALTER TABLE changes RENAME TO old_changes")
        db.execute(_TABLE)
        rows = db.execute("SELECT checkpoint, entry, path FROM old_changes ORDER BY checkpoint, entry")
        for key, some in groupby(rows, lambda row: row[:2]):
            db.execute("INSERT INTO changes VALUES (?, ?, ?)", (*key, encode(path for _, _, path in some)))
        db.execute("DROP TABLE old_changes")
        db.execute("CREATE INDEX changes_by_entry ON changes (entry)")
        db.execute(f"PRAGMA user_version = {database.FORMAT}")
