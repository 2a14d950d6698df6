"""The paths that each checkpoint found changed, by the entries that may have changed them.

One row holds all that an entry changed at one checkpoint, so that installing packages costs a single write.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Changes(NamedTuple):
    """What an entry is a candidate for, of all that one checkpoint found."""

    checkpoint: int
    entry: int
    paths: list[bytes]  # sorted, and never none


def encode(paths: Iterable[bytes]) -> bytes:
    return b"\0".join([b"", *sorted(paths)])


class ChangeLog:
    """Covers one workspace, unless a method says otherwise."""

    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace

    def at(self, checkpoint: int) -> Iterator[Changes]:
        return self._select("checkpoint = ?", checkpoint)

    def of_entry(self, entry: int) -> Iterator[Changes]:
        """Oldest first."""
        return self._select("entry = ?", entry)

    def since(self, checkpoint: int | None) -> Iterator[Changes]:
        """Oldest first: what the checkpoints after this one found."""
        return self._select("checkpoint > ?", checkpoint)

    def between(self, before: int | None, after: int | None) -> Iterator[Changes]:
        """The same, up to the checkpoint `after` if there is one."""
        if after is None:
            return self.since(before)
        return self._select("checkpoint > ? AND checkpoint <= ?", before, after)

    def mentioning(self, prefix: bytes) -> Iterator[Changes]:
        """Oldest first: those with a path that begins with `prefix`."""
        return self._select("instr(paths, ?)", b"\0" + prefix)

    def _select(self, condition: str, *values: object) -> Iterator[Changes]:
        query = (
            "SELECT checkpoint, entry, CAST(paths AS BLOB) FROM changes CROSS JOIN checkpoints ON id = checkpoint"
            f" WHERE +workspace = ? AND ({condition}) ORDER BY +checkpoint"
        )
        rows = self._db.execute(query, (self._workspace, *values)).fetchall()
        return (Changes(checkpoint, entry, paths.split(b"\0")[1:]) for checkpoint, entry, paths in rows)

    def paths_of(self, entry: int) -> list[bytes]:
        """Sorted. The entry may be any workspace's."""
        rows = self._db.execute("SELECT CAST(paths AS BLOB) FROM changes WHERE entry = ?", (entry,))
        return sorted(dict.fromkeys(path for (paths,) in rows for path in paths.split(b"\0")[1:]))

    def entries(self, containing: bytes = b"") -> set[int]:
        """Those with any change, or with a path that has this text in it, in either case."""
        if not containing:
            return {entry for (entry,) in self._db.execute("SELECT DISTINCT entry FROM changes")}
        rows = self._db.execute("SELECT entry, CAST(paths AS BLOB) FROM changes")
        return {entry for entry, paths in rows if containing.lower() in paths.lower()}

    def add(self, checkpoint: int, entry: int, paths: Iterable[bytes]) -> None:
        self._set(checkpoint, entry, dict.fromkeys([*self._get(checkpoint, entry), *paths]))

    def remove(self, checkpoint: int, entry: int, paths: Iterable[bytes]) -> None:
        self._set(checkpoint, entry, set(self._get(checkpoint, entry)).difference(paths))

    def _get(self, checkpoint: int, entry: int) -> list[bytes]:
        return next((each.paths for each in self._select("checkpoint = ? AND entry = ?", checkpoint, entry)), [])

    def _set(self, checkpoint: int, entry: int, paths: Iterable[bytes]) -> None:
        if encoded := encode(paths):
            self._db.execute("REPLACE INTO changes VALUES (?, ?, ?)", (checkpoint, entry, encoded))
        else:
            self._db.execute("DELETE FROM changes WHERE checkpoint = ? AND entry = ?", (checkpoint, entry))
