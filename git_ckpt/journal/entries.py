"""Entries, and their effects."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from git_ckpt.journal.changes import ChangeLog

# Kinds.
SAVE, COMMAND, TOOL, PROMPT, RESTORE, OUTSIDE = "save", "command", "tool", "prompt", "restore", "outside"
# Sources. The fourth is OUTSIDE.
AGENT, SHELL, CKPT = "agent", "shell", "ckpt"
# Roles. A host only runs other entries, or only `git ckpt`, and is never the origin of a change.
FOREGROUND, BACKGROUND, HOST = "", "background", "host"

_NOT_TEXT = "surrogateescape"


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
        return [path.encode(errors=_NOT_TEXT) for path in self.details.get("files", ())]


class Effect(NamedTuple):
    entry: int
    kind: str
    rule: str
    reason: str


_COLUMNS = ", ".join(Entry._fields)


def _stored(column: str, value: Any) -> object:
    if column in ("command", "directory"):
        return value.encode(errors=_NOT_TEXT)
    return json.dumps(value) if column == "details" else value


def _entry(row: tuple[Any, ...]) -> Entry:
    kind, source, command, directory, *middle, details, id, workspace = row
    texts = command.decode(errors=_NOT_TEXT), directory.decode(errors=_NOT_TEXT)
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

    def get(self, id: int | None) -> Entry | None:
        """An entry of any workspace."""
        row = self._db.execute(f"SELECT {_COLUMNS} FROM entries WHERE id = ?", (id,)).fetchone()
        return _entry(row) if row else None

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

    def add_effect(self, effect: Effect) -> None:
        self._db.execute("INSERT OR IGNORE INTO effects VALUES (?, ?, ?, ?, NULL)", effect)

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
