"""Entries, and their effects."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from git_ckpt.journal.changes import ChangeLog
from git_ckpt.paths import as_bytes, as_text

# Kinds.
SAVE, COMMAND, TOOL, PROMPT, RESTORE, OUTSIDE = "save", "command", "tool", "prompt", "restore", "outside"
# Sources. The fourth is OUTSIDE.
AGENT, SHELL, CKPT = "agent", "shell", "ckpt"
# Roles. A host only runs other entries, or only `git ckpt`, and is never the origin of a change.
FOREGROUND, BACKGROUND, HOST = "", "background", "host"


class Entry(NamedTuple):
    kind: str
    source: str
    command: str = ""  # with secrets already taken out
    directory: str = ""  # where it began, from the workspace's root
    began: float = 0
    ended: float | None = None
    exit: int | None = None
    before: int | None = None  # checkpoint ids
    after: int | None = None
    owner: str = ""  # the process whose death ends it
    key: str = ""  # how its end will name it
    parent: int | None = None  # the entry that it runs inside
    role: str = FOREGROUND
    turn: int | None = None  # entries with the same turn are undone together
    hooked: bool = False  # a hook recorded it
    missed: bool = False  # a checkpoint that should bound it was not taken in time
    undone: int | None = None  # the undo that took it back
    details: Mapping[str, Any] = {}  # docs/formats.md lists the keys
    id: int = 0
    workspace: str = ""

    @property
    def files(self) -> list[bytes]:
        """The paths that an edit tool said it would write."""
        return [as_bytes(path) for path in self.details.get("files", ())]


class Effect(NamedTuple):
    entry: int
    kind: str
    rule: str
    reason: str


_COLUMNS = ", ".join(Entry._fields)


def _stored(column: str, value: Any) -> object:
    if column in ("command", "directory"):
        return as_bytes(value)
    return json.dumps(value) if column == "details" else value


def _entry(row: tuple[Any, ...]) -> Entry:
    kind, source, command, directory, *middle, details, id, workspace = row
    texts = as_text(command), as_text(directory)
    return Entry._make((kind, source, *texts, *middle, {} if details == "{}" else json.loads(details), id, workspace))


class Journal:
    """One workspace's view of the journal. A `condition` is SQL, and never holds a user's text."""

    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace
        self.changes = ChangeLog(db, workspace)

    def add(self, entry: Entry) -> Entry:
        entry = entry._replace(workspace=self._workspace, began=entry.began or time.time())
        values = [None if column == "id" else _stored(column, value) for column, value in entry._asdict().items()]
        query = f"INSERT INTO entries ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})"
        return entry._replace(id=self._db.execute(query, values).lastrowid or 0)

    def update(self, entry: Entry, **columns: Any) -> Entry:
        updated = entry._replace(**columns)
        query = f"UPDATE entries SET {', '.join(f'{column} = ?' for column in columns)} WHERE id = ?"
        self._db.execute(query, [*(_stored(*pair) for pair in columns.items()), entry.id])
        return updated

    def annotate(self, entry: Entry, **details: object) -> Entry:
        return self.update(entry, details={**entry.details, **details})

    def get(self, id: int | None) -> Entry | None:
        """An entry of any workspace."""
        row = self._db.execute(f"SELECT {_COLUMNS} FROM entries WHERE id = ?", (id,)).fetchone()
        return _entry(row) if row else None

    def get_many(self, ids: Iterable[int]) -> dict[int, Entry]:
        return {id: entry for id in set(ids) if (entry := self.get(id))}

    def select(self, condition: str = "1", *values: object) -> Iterator[Entry]:
        """Newest first, read as they are asked for."""
        query = f"SELECT {_COLUMNS} FROM entries WHERE workspace = ? AND ({condition}) ORDER BY id DESC"
        return map(_entry, self._db.execute(query, (self._workspace, *values)))

    def newest(self, condition: str = "1", *values: object) -> Entry | None:
        return next(self.select(condition, *values), None)

    def running(self) -> list[Entry]:
        query = f"SELECT {_COLUMNS} FROM entries INDEXED BY entries_open WHERE workspace = ? AND ended IS NULL"
        return list(map(_entry, self._db.execute(query, (self._workspace,))))

    def of_turn(self, turn: int) -> list[Entry]:
        """Oldest first."""
        return list(
            map(_entry, self._db.execute(f"SELECT {_COLUMNS} FROM entries WHERE turn = ? ORDER BY id", (turn,)))
        )

    def revision(self) -> int:
        """Changes whenever another process has written to the journal."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def fingerprints(self) -> dict[int, int]:
        """For each entry, a number that changes when anything about it does."""
        settled = "(SELECT count(settled) FROM effects WHERE entry = id)"
        query = f"SELECT id, ended, after, role, missed, undone, details, {settled} FROM entries WHERE workspace = ?"
        return {row[0]: hash(row) for row in self._db.execute(query, (self._workspace,))}

    def add_effect(self, effect: Effect) -> None:
        self._db.execute("INSERT OR IGNORE INTO effects VALUES (?, ?, ?, ?, NULL)", effect)

    def effects_of(self, entry: int) -> dict[Effect, int | None]:
        """Each with the entry that settled it, if any has."""
        rows = self._db.execute("SELECT entry, kind, rule, reason, settled FROM effects WHERE entry = ?", (entry,))
        return {Effect._make(row[:4]): row[4] for row in rows}

    def settle_effect(self, entry: int, kind: str, rule: str, *, by: int | None) -> None:
        query = "UPDATE effects SET settled = ? WHERE entry = ? AND kind = ? AND rule = ?"
        self._db.execute(query, (by, entry, kind, rule))

    def remove_effects(self, entry: int) -> None:
        self._db.execute("DELETE FROM effects WHERE entry = ?", (entry,))

    def standing_effects(self, since: float) -> list[Effect]:
        """Effects of the entries that were running at some time after `since`, less those compensated for.

        A compensating action is an effect too, but only for a time after the one that it took back.
        """
        query = (
            "SELECT entry, effects.kind, rule, reason FROM effects CROSS JOIN entries ON id = entry"
            " WHERE workspace = ?1 AND settled IS NULL AND (ended IS NULL OR ended > ?2) AND entry NOT IN ("
            " SELECT settled FROM effects CROSS JOIN entries ON id = entry WHERE settled NOT NULL AND ended > ?2"
            ") ORDER BY entry"
        )
        return list(map(Effect._make, self._db.execute(query, (self._workspace, since))))
