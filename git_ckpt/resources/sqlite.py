"""The SQLite preset. It uses the backup API both ways, so the database may be open in another process."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from blake3 import blake3

from git_ckpt import paths
from git_ckpt.effects.command import Environment
from git_ckpt.platform import files
from git_ckpt.resources.drivers import Driver, StateError, Table
from git_ckpt.workspace import Workspace

_BUSY, _LOCKED = 5, 6  # SQLite's result codes
_MOST_WAIT = 30  # seconds, for another process's lock


class SQLite(Driver):
    """An empty capture stands for a database that does not exist."""

    stored_name = "SQLite"
    is_preset = True

    def __init__(self, ws: Workspace, table: Table, environment: Environment) -> None:
        super().__init__(ws, table, environment)
        if not self.path:
            raise StateError("it needs a 'path'")

    def capture(self, path: str) -> str:
        try:
            if not os.path.exists(self.path):
                Path(path).touch()
                return "absent"
            self._copy(_uri(self.path, "mode=rw"), _uri(path, "mode=rwc"))
            return _fingerprint(path)
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot read '{self.path}': {error}") from None

    def restore(self, path: str) -> None:
        try:
            if not os.path.getsize(path):
                for suffix in (b"", *paths.SQLITE_SUFFIXES):
                    files.remove_if_present(self.path + suffix.decode())
                return
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._copy(_uri(path, "immutable=1"), _uri(self.path, "mode=rwc"))
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot write '{self.path}': {error}") from None

    def _copy(self, source: str, target: str) -> None:
        deadline = time.monotonic() + min(self.timeout, _MOST_WAIT)

        def give_up_when_late(status: int, *_: int) -> None:  # by itself, a backup retries for ever
            if status in (_BUSY, _LOCKED) and time.monotonic() > deadline:
                raise sqlite3.OperationalError("another process keeps it locked")

        with (
            closing(sqlite3.connect(source, timeout=0.2, uri=True)) as source_db,
            closing(sqlite3.connect(target, timeout=0.2, uri=True)) as target_db,
        ):
            target_db.execute("PRAGMA fullfsync = ON")  # for macOS
            source_db.backup(target_db, progress=give_up_when_late)


def _uri(path: str, option: str) -> str:
    return f"{Path(path).as_uri()}?{option}"


def _fingerprint(path: str) -> str:
    """A hash of the schema and the rows. The rows' hashes are summed, so that their order does not matter."""
    hasher = blake3()
    with closing(sqlite3.connect(_uri(path, "immutable=1"), uri=True)) as db:
        db.text_factory = bytearray  # so that invalid text can be read, and still differs from a blob
        # A virtual table has no page. Its rows are in ordinary tables.
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage ORDER BY name").fetchall()
        queries = ["PRAGMA user_version", "PRAGMA application_id", "SELECT type, name, sql FROM sqlite_master"]
        queries += ['SELECT * FROM "{}"'.format(name.decode(errors="replace").replace('"', '""')) for (name,) in tables]
        for query in queries:
            rows = (blake3(ascii(row).encode()).digest(16) for row in db.execute(query))
            hasher.update(b"%x\n" % sum(int.from_bytes(row, "little") for row in rows))
    return hasher.hexdigest()
