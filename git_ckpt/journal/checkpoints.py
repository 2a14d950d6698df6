"""The timeline: each state that a workspace was seen in, in order."""

import json
import sqlite3
import time
from collections.abc import Collection
from typing import NamedTuple

from git_ckpt.journal.entries import RESTORE

UNPUBLISHABLE = ""  # in place of a commit: git has pruned something that the commit would need


class Checkpoint(NamedTuple):
    id: int
    workspace: str
    previous: int | None
    time: float
    state: bytes | None  # the hash of its State; None once it has expired or been dropped
    commit: str | None  # None until it is published to git


class Checkpoints:
    """A method covers one workspace, unless it says otherwise. A checkpoint is *live* while it has its state."""

    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace

    def _select(self, condition: str, *values: object) -> list[Checkpoint]:
        rows = self._db.execute(f"SELECT * FROM checkpoints WHERE {condition}", values)
        return list(map(Checkpoint._make, rows))

    def _first(self, condition: str, *values: object) -> Checkpoint | None:
        return next(iter(self._select(f"{condition} LIMIT 1", *values)), None)

    def tip(self) -> Checkpoint | None:
        return self._first("workspace = ? ORDER BY id DESC", self._workspace)

    def newest(self) -> Checkpoint:
        """The tip, for a caller that has just taken a checkpoint."""
        tip = self.tip()
        assert tip is not None
        return tip

    def at_time(self, when: float) -> Checkpoint | None:
        return self._first("workspace = ? AND time <= ? ORDER BY id DESC", self._workspace, when)

    def since(self, time: float, most: int) -> list[Checkpoint]:
        """Newest first: up to `most` of those taken after a time."""
        newest = self._select("workspace = ? ORDER BY id DESC LIMIT ?", self._workspace, most)
        return [each for each in newest if each.time > time]

    def live_around(self, ids: Collection[int], until: float) -> list[Checkpoint]:
        """Oldest first, the live checkpoints that are nearest to some others: the last before each, and the first from
        it on. Also all that were taken until a time, and the first after that.
        """
        live = "FROM checkpoints WHERE workspace = ?1 AND state NOT NULL"
        condition = f"""id IN (
            SELECT (SELECT id {live} AND id < value ORDER BY id DESC) FROM json_each(?2)
            UNION SELECT (SELECT id {live} AND id >= value ORDER BY id) FROM json_each(?2)
            UNION SELECT id {live} AND id <= coalesce((SELECT id {live} AND time > ?3 ORDER BY id), 1e18)
        ) ORDER BY id"""
        return self._select(condition, self._workspace, json.dumps(list(ids)), until)

    def last_published(self) -> Checkpoint | None:
        return self._first("workspace = ? AND commit_id NOT NULL ORDER BY id DESC", self._workspace)

    def unpublished(self) -> list[Checkpoint]:
        return self._select("workspace = ? AND commit_id IS NULL AND state NOT NULL ORDER BY id", self._workspace)

    def has_live(self) -> bool:
        return self._first("workspace = ? AND state NOT NULL", self._workspace) is not None

    def add(self, state: bytes, when: float | None = None) -> Checkpoint:
        tip = self.tip()
        row = (self._workspace, tip.id if tip else None, when or time.time(), state, None)
        id = self._db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        assert id is not None
        return Checkpoint(id, *row)

    def mark_all_gone(self) -> None:
        self._db.execute("UPDATE checkpoints SET state = NULL WHERE workspace = ?", (self._workspace,))

    # The checkpoints of any workspace

    def get(self, id: int | None) -> Checkpoint | None:
        return self._first("id = ?", id)

    def with_commit(self, commit: str) -> Checkpoint | None:
        return self._first("commit_id = ?", commit)

    def between(self, first: int, last: int) -> list[Checkpoint]:
        return self._select("id BETWEEN ? AND ?", first, last)

    def all_in_repository(self) -> list[Checkpoint]:
        """Oldest first."""
        return self._select("1 ORDER BY id")

    def live_in_repository(self) -> list[Checkpoint]:
        """Oldest first."""
        return self._select("state NOT NULL ORDER BY id")

    def live_after(self, id: int) -> list[Checkpoint]:
        """Oldest first."""
        return self._select("id > ? AND state NOT NULL ORDER BY id", id)

    def oldest_in_repository(self) -> Checkpoint | None:
        return self._first("1 ORDER BY id")

    def highest_id(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM checkpoints").fetchone()[0])

    def protected(self, restores_since: float) -> set[int]:
        """Each workspace's newest, and those around running entries and recent restores."""
        query = """
            SELECT max(id) FROM checkpoints GROUP BY workspace
            UNION SELECT before FROM entries WHERE ended IS NULL OR (kind = ?1 AND began > ?2)
            UNION SELECT after FROM entries WHERE kind = ?1 AND began > ?2
        """
        return {id for (id,) in self._db.execute(query, (RESTORE, restores_since))}

    def set_commit(self, id: int, commit: str | None) -> None:
        self._db.execute("UPDATE checkpoints SET commit_id = ? WHERE id = ?", (commit, id))

    def set_state(self, id: int, state: bytes | None) -> None:
        self._db.execute("UPDATE checkpoints SET state = ? WHERE id = ?", (state, id))

    def mark_gone(self, id: int) -> None:
        self.set_state(id, None)
