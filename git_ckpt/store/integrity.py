"""Checks the journal's file, and sets a damaged one aside. This works where no workspace can be opened."""

import os
import sqlite3
from contextlib import closing, suppress

from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store import connections, database, lock

SET_ASIDE = f"{database.FILE_NAME}.damaged"
_TABLES = ("workspaces", "facts", "checkpoints", "entries", "changes", "effects", "private", "packs", "blobs")
_MALFORMED = """
    SELECT 1 FROM facts WHERE NOT json_valid(value)
    UNION ALL SELECT 1 FROM entries WHERE NOT json_valid(details) OR typeof(command) != 'blob'
    UNION ALL SELECT 1 FROM checkpoints WHERE state NOT NULL AND (typeof(state) != 'blob' OR length(state) != 32)
"""


def journal_fault(repo: Repository) -> str | None:
    """What is wrong with the journal's file, if anything."""
    directory = repo.store_dir
    if not os.path.exists(f"{directory}/{database.FILE_NAME}"):
        return None
    try:
        connect = connections.connect if os.access(directory, os.W_OK) else connections.connect_to_read
        with closing(connect(directory)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                return str(verdict).splitlines()[-1]
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not database.version(db):
                return "it has lost its format number" if tables else None
            if missing := set(_TABLES) - tables:
                return f"it has no table '{min(missing)}'"
            return "it has a malformed row" if db.execute(_MALFORMED).fetchone() else None
    except UnicodeDecodeError:
        return "it holds garbled text"
    except sqlite3.DatabaseError as error:
        # A journal that is locked, or on a disk that is full or failing, is not damaged.
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(("no such", "unsupported")):
            raise
        return str(error)


def set_aside_if_damaged(repo: Repository) -> str | None:
    """Returns the fault, if there was one. Opening the workspace then makes a new journal."""
    directory = repo.store_dir
    if not os.path.isdir(directory):
        return None
    with lock.holding(directory):
        if fault := journal_fault(repo):
            # The database is moved last. If we are killed before that, the next run finds it damaged again,
            # and a new database never meets the old one's write-ahead log.
            for suffix in ("-shm", "-wal", "-journal", ""):
                files.remove_if_present(f"{directory}/{SET_ASIDE}{suffix}")
                if os.path.exists(path := f"{directory}/{database.FILE_NAME}{suffix}"):
                    os.rename(path, f"{directory}/{SET_ASIDE}{suffix}")
            files.sync(directory)
        return fault


def has_unfinished_restore(directory: str) -> bool:
    """Whether any workspace is in the middle of a restore. False if the journal cannot be read."""
    if os.path.exists(f"{directory}/{database.FILE_NAME}"):
        with suppress(sqlite3.Error, ValueError), closing(connections.open_in(directory)) as db:
            return bool(database.Facts(db).in_each_workspace(database.INTENT))
    return False
