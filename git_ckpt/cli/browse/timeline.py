"""The journal as rows. Reading it takes no lock, and a row's details are read only when it is first shown."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import recording
from git_ckpt.cli.words import troubles
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import COMMAND, HOST, PROMPT, TOOL, Entry
from git_ckpt.journal.rows import details_of
from git_ckpt.review import log
from git_ckpt.scope import survey
from git_ckpt.store.items import Tier
from git_ckpt.workspace import Workspace

_BLOCK = 64  # rows that share one question to git


class Row(NamedTuple):
    entry: Entry
    is_call: bool  # it stands under its prompt
    is_idle: bool  # it ran, and changed nothing


class Details(NamedTuple):
    changed: Sequence[bytes]
    unstored: Sequence[bytes]  # watched paths that it changed, which a restore leaves as gaps
    is_gone: bool


class Timeline:
    """Newest first, but as in `log` a prompt stands above its tool calls, which are in the order that they ran."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._version: int | None = None
        self.rows: list[Row] = []
        self.reload()

    def reload(self, *, force: bool = False) -> bool:
        """Reads the journal again if anyone has written to it, and says whether they had."""
        ws = self._ws
        version = ws.journal.revision()
        if version == self._version and not force:
            return False
        self._version = version
        self._details: dict[int, Details] = {}
        self._texts: dict[int, str] = {}
        self.effects: dict[int, list[str]] = defaultdict(list)
        for effect in ws.journal.effects.standing(0):
            self.effects[effect.entry].append(effect.kind)
        self.names: dict[int | None, list[str]] = defaultdict(list)
        for saved in recording.list_saved(ws.store, ws.journal):
            self.names[saved.id] += filter(None, [saved.name])
        self.everything = self._grouped(log.entries(ws.journal))
        return True

    def _grouped(self, entries: Sequence[Entry]) -> list[Row]:
        busy = self._ws.journal.changes.entries() | self.effects.keys()
        calls: dict[int | None, list[Row]] = {entry.id: [] for entry in entries if entry.kind == PROMPT}
        rows: list[Row] = []
        for entry in entries:
            is_idle = entry.kind in (COMMAND, TOOL) and entry.id not in busy and not entry.missed
            if entry.kind != PROMPT and entry.turn in calls:
                calls[entry.turn].append(Row(entry, True, is_idle))
            elif not (is_idle and entry.role == HOST):  # such as the line that opened this browser
                rows += (Row(entry, False, is_idle), *reversed(calls.get(entry.id, ())))
        return rows

    def narrow(self, search: str, *, hide_idle: bool) -> None:
        """Keeps the entries that have every word, in their text or a changed path, each with its prompt or calls."""
        rows = [row for row in self.everything if not row.is_idle] if hide_idle else self.everything
        for word in search.split():
            lowered, by_path = word.lower(), self._ws.journal.changes.entries(os.fsencode(word))
            found = [row for row in rows if row.entry.id in by_path or lowered in self._text(row.entry)]
            ids = {row.entry.id for row in found}
            shown = ids.union(row.entry.turn for row in found if row.is_call and row.entry.turn)
            rows = [row for row in rows if row.entry.id in shown or (row.is_call and row.entry.turn in ids)]
        self.rows = rows

    def _text(self, entry: Entry) -> str:
        if entry.id not in self._texts:
            said = (str(details_of(entry).get(key) or "") for key in ("agent", "tool", "message"))
            words = (f"#{entry.id}", entry.source, entry.command, *said, *self.names.get(entry.id, ()))
            self._texts[entry.id] = " ".join([*words, *self.marks(entry)]).lower()
        return self._texts[entry.id]

    def marks(self, entry: Entry) -> list[str]:
        """What went wrong with an entry, or still stands."""
        marks = {
            **dict.fromkeys(troubles(entry), True),
            "gap: checkpoint missed": entry.missed,
            f"gate: {details_of(entry).get('gate')}": details_of(entry).get("gate"),
            **{f"effect: {kind}": True for kind in self.effects.get(entry.id, ())},
        }
        return [mark for mark, applies in marks.items() if applies]

    def position_of(self, id: int) -> int:
        return next((position for position, row in enumerate(self.rows) if row.entry.id == id), 0)

    def details(self, position: int) -> Details:
        if self.rows[position].entry.id not in self._details:
            start = position - position % _BLOCK
            block = [row.entry for row in self.rows[start : start + _BLOCK]]
            gone = log.gone(self._ws.store.objects, self._ws.journal, block)
            for entry in block:
                changed = self._ws.journal.changes.paths_of(entry.id)
                self._details[entry.id] = Details(changed, self._unstored(entry, changed), entry.id in gone)
        return self._details[self.rows[position].entry.id]

    def _unstored(self, entry: Entry, changed: Sequence[bytes]) -> list[bytes]:
        before = self._ws.journal.checkpoints.get(entry.before) if changed else None
        after = self._ws.journal.checkpoints.get(entry.after) if changed else None
        watched: set[bytes] = set()
        for checkpoint in filter(None, (before, after)):
            with suppress(CkptError):  # it is gone, which is marked by itself
                watched.update(
                    root.path
                    for root in survey.roots(self._ws.store.manifests, self._ws.store.state(checkpoint), Tier.WATCHED)
                )
        return sorted(root for root in watched if any(paths.is_within(path, root) for path in changed))
