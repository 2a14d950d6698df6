"""Converts entries to rows of the `entries` table, and back.

The fields that queries filter by have a column each. The others are stored together, as JSON, in `details`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from git_ckpt.journal.entries import (
    Capture,
    CommandEntry,
    Entry,
    OutsideEntry,
    PromptEntry,
    RestoreEntry,
    SaveEntry,
    ToolEntry,
    Transcript,
)
from git_ckpt.paths import as_bytes, as_text

COLUMNS = (
    *("id", "workspace", "source", "command", "directory", "began", "ended", "exit", "before", "after"),
    *("owner", "key", "parent", "role", "turn", "hooked", "missed", "undone"),
)
SELECT = f"SELECT kind, details, {', '.join(COLUMNS)} FROM entries"
ENDED = "(coalesce(last_begun, id), ended)"  # when an entry ended, to compare with `Moment.order`

_CLASSES = {cls.kind: cls for cls in (SaveEntry, CommandEntry, ToolEntry, PromptEntry, RestoreEntry, OutsideEntry)}
_STORED_AS = {"transcript": "private", "put_back": "beyond"}  # where a field's key differs from its name
# Any other field is left out while it has no value.
_ALWAYS_STORED = {"name", "message", "agent", "conversation", "prompt", "tool", "verb", "subject", "taken_back"}


# For each kind of entry, the fields that have no column, with their keys in `details`.
_DETAIL_KEYS = {
    kind: {each.name: _STORED_AS.get(each.name, each.name) for each in fields(cls) if each.name not in COLUMNS}
    for kind, cls in _CLASSES.items()
}


def details_of(entry: Entry) -> dict[str, Any]:
    details = {
        key: _encoded(name, value)
        for name, key in _DETAIL_KEYS[entry.kind].items()
        if (value := getattr(entry, name)) or name in _ALWAYS_STORED
    }
    if blobs := entry.blobs:
        details["blobs"] = sorted(blobs)
    return details


def _encoded(name: str, value: Any) -> object:
    if name == "transcript":
        return value._asdict()
    if name in ("states", "put_back"):
        return {
            state: {key: each for key, each in capture._asdict().items() if each} for state, capture in value.items()
        }
    return value


def _decoded(name: str, value: Any) -> object:
    if name == "transcript":
        return Transcript(**_known(value, Transcript._fields))
    if name in ("states", "put_back"):
        return {state: Capture(**_known(capture, Capture._fields)) for state, capture in value.items()}
    return tuple(value) if isinstance(value, list) else value


def _known(stored: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key in keys}


def column_of(entry: Entry, column: str) -> object:
    if column == "details":
        return json.dumps(details_of(entry))
    value = getattr(entry, column)
    return as_bytes(value) if column in ("command", "directory") else value


def entry_of(row: Sequence[Any]) -> Entry:
    """The entry in a row that `SELECT` gave."""
    cls, details = _CLASSES[row[0]], json.loads(row[1])
    values = dict(zip(COLUMNS, row[2:], strict=True))
    values["command"], values["directory"] = as_text(values["command"]), as_text(values["directory"])
    values["hooked"], values["missed"] = bool(values["hooked"]), bool(values["missed"])
    values.update(
        (name, _decoded(name, details[key])) for name, key in _DETAIL_KEYS[cls.kind].items() if key in details
    )
    return cls(**values)
