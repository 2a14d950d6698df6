"""The timeline: each state that a workspace was seen in, in order."""

import sqlite3
import time
from typing import NamedTuple

UNPUBLISHABLE = ""


class Checkpoint(NamedTuple):
    id: int
    workspace: str
    previous: int | None
    time: float
    state: bytes | None  # the hash of its State; None once it is gone
    commit: str | None  # None until it is published


class Checkpoints:
    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace

    def select(self, condition: str, *values: object) -> list[Checkpoint]:
        """Checkpoints of any workspace. `condition` is SQL, and never holds a user's text."""
        rows = self._db.execute(f"SELECT * FROM checkpoints WHERE {condition}", values)
        return list(map(Checkpoint._make, rows))

    def _first(self, condition: str, *values: object) -> Checkpoint | None:
        return next(iter(self.select(f"{condition} LIMIT 1", *values)), None)

    def get(self, id: int | None) -> Checkpoint | None:
        return self._first("id = ?", id)

    def tip(self) -> Checkpoint | None:
        return self._first("workspace = ? ORDER BY id DESC", self._workspace)

    def newest(self) -> Checkpoint:
        """The tip, for a caller that has just taken one."""
        tip = self.tip()
        assert tip is not None
        return tip

    def at_time(self, when: float) -> Checkpoint | None:
        return self._first("workspace = ? AND time <= ? ORDER BY id DESC", self._workspace, when)

    def last_published(self) -> Checkpoint | None:
        return self._first("workspace = ? AND commit_id NOT NULL ORDER BY id DESC", self._workspace)

    def unpublished(self) -> list[Checkpoint]:
        return self.select("workspace = ? AND commit_id IS NULL AND state NOT NULL ORDER BY id", self._workspace)

    def add(self, state: bytes) -> Checkpoint:
        tip = self.tip()
        row = (self._workspace, tip.id if tip else None, time.time(), state, None)
        id = self._db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        assert id is not None
        return Checkpoint(id, *row)

    def set_commit(self, id: int, commit: str) -> None:
        self._db.execute("UPDATE checkpoints SET commit_id = ? WHERE id = ?", (commit, id))

    def mark_gone(self, id: int) -> None:
        self._db.execute("UPDATE checkpoints SET state = NULL WHERE id = ?", (id,))
