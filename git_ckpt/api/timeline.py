"""The journal as rows. Reading it takes no lock, and a row's details are read only when it is first shown."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.api.entries import EntrySummary, standing_effects, summarize_entry
from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import (
    BEGINNING,
    COMMAND,
    HOST,
    PROMPT,
    TOOL,
    AgentEntry,
    Entry,
    GatedEntry,
    SaveEntry,
    ToolEntry,
)
from git_ckpt.review import log, noise
from git_ckpt.review.comparison import with_calls
from git_ckpt.scope import survey
from git_ckpt.store.items import Tier
from git_ckpt.workspace import Workspace

_BLOCK = 64  # rows that share one question to git


class Row(NamedTuple):
    entry: EntrySummary
    is_running: bool
    turn: int | None  # the prompt that it stands under
    is_idle: bool  # it ran, and changed nothing
    folded: int = 0  # how many older entries of the same watcher it stands for


class Details(NamedTuple):
    paths: Sequence[str]
    git_state: Sequence[str]  # what else it changed: `index`, `HEAD`, refs, and git's own files
    unstored: Sequence[str]  # watched paths that it changed, which a restore leaves as gaps
    marks: Sequence[str]  # what went wrong with it, or still stands
    names: Sequence[str]  # under which its checkpoint is saved, apart from a save's own


class Timeline:
    """Newest first, but as in `log` a prompt stands above its tool calls, which are in the order that they ran."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._revision: int | None = None
        self.root = ws.repo.root
        self.has_states = bool(ws.config["state"])
        self.rows: list[Row] = []  # those of `everything` that `narrow` has kept
        self.reload()

    def reload(self, *, force: bool = False) -> bool:
        """Reads the journal again if anyone has written to it, and says whether they had."""
        ws = self._ws
        if ws.store.is_outdated:
            raise CkptError("the journal was deleted or replaced meanwhile")
        revision = ws.journal.revision()
        if revision == self._revision and not force:
            return False
        self._revision = revision
        self._details: dict[int, Details] = {}
        self._texts: dict[int, str] = {}
        self._effects: dict[int, list[str]] = defaultdict(list)
        for effect, _ in standing_effects(ws.store, ws.journal, BEGINNING):
            self._effects[effect.entry].append(effect.kind)
        self._names: dict[int | None, list[str]] = defaultdict(list)
        for saved in recording.list_saved(ws.store, ws.journal):
            self._names[saved.id] += filter(None, [saved.name])
        self._entries = {entry.id: entry for entry in log.entries(ws.journal)}
        self._noise = noise.of_watchers(ws.store, ws.journal, self._entries.values())
        self.everything = self._grouped()
        return True

    def _grouped(self) -> list[Row]:
        busy = self._ws.journal.changes.entries() | self._effects.keys()
        calls: dict[int | None, list[Row]] = {id: [] for id, entry in self._entries.items() if entry.kind == PROMPT}
        rows: list[Row] = []
        for entry in self._entries.values():
            is_idle = entry.kind in (COMMAND, TOOL) and entry.id not in busy and not entry.missed
            row = Row(summarize_entry(entry), entry.ended is None, None, is_idle)
            if entry.kind != PROMPT and entry.turn in calls:
                calls[entry.turn].append(row._replace(turn=entry.turn))
            elif not (is_idle and entry.role == HOST):  # such as the line that opened this browser
                rows += (row, *reversed(calls.get(entry.id, ())))
        return rows

    def narrow(
        self, search: str, *, hide_idle: bool, fold_watchers: bool = False, among: Collection[int] | None = None
    ) -> None:
        """Keeps the entries that have every word, in their text or a changed path, each with its prompt or calls.

        With `fold_watchers`, a watcher's newest entry stands for its others, unless there is something to search for.
        """
        rows = [row for row in self.everything if not row.is_idle] if hide_idle else self.everything
        if among is not None:
            rows = _with_their_turns(rows, [row for row in rows if row.entry.id in among])
        for word in search.split():
            lowered, by_path = word.lower(), self._ws.journal.changes.entries(os.fsencode(word))
            found = [row for row in rows if row.entry.id in by_path or lowered in self._searched_text(row.entry.id)]
            rows = _with_their_turns(rows, found)
        self.rows = self._folded(rows) if fold_watchers and among is None and not search.split() else rows

    def _folded(self, rows: Sequence[Row]) -> list[Row]:
        left = Counter(self._noise.values())
        kept = []
        for row in rows:
            if (places := self._noise.get(row.entry.id)) is None:
                kept.append(row)
            elif count := left.pop(places, 0):
                kept.append(row._replace(folded=count - 1))
        return kept

    def last_of(self, id: int) -> int | None:
        """The entry after which all that an entry or a prompt's turn did is done. None while it is running."""
        last = max(with_calls(self._ws.journal, self._entries[id]), key=lambda each: (not each.ended, each.after or 0))
        return last.id if last.ended else None

    def _searched_text(self, id: int) -> str:
        if id not in self._texts:
            entry = self._entries[id]
            words = [f"#{id}", entry.source, entry.command, *self._names.get(id, ()), *self._marks(entry)]
            if isinstance(entry, AgentEntry):
                words.append(entry.agent)
            if isinstance(entry, ToolEntry):
                words.append(entry.tool)
            if isinstance(entry, SaveEntry):
                words.append(entry.message)
            self._texts[id] = " ".join(words).lower()
        return self._texts[id]

    def _marks(self, entry: Entry) -> list[str]:
        gate = entry.gate if isinstance(entry, GatedEntry) else ""
        marks = {
            f"exit {entry.exit}": entry.exit,
            "running": entry.ended is None,
            "undone": entry.undone and entry.undone != entry.id,
            "gap: checkpoint missed": entry.missed,
            f"gate: {gate}": gate,
            **{f"effect: {kind}": True for kind in self._effects.get(entry.id, ())},
        }
        return [mark for mark, applies in marks.items() if applies]

    def position_of(self, id: int) -> int:
        """For an entry that is folded away, it is that of the row which stands for it."""
        ids = [row.entry.id for row in self.rows]
        if id not in ids and id in self._noise:
            id = next((each for each in ids if self._noise.get(each) == self._noise[id]), id)
        return ids.index(id) if id in ids else 0

    def details(self, position: int) -> Details:
        if self.rows[position].entry.id not in self._details:
            start = position - position % _BLOCK
            block = [self._entries[row.entry.id] for row in self.rows[start : start + _BLOCK]]
            gone = log.gone(self._ws.store.objects, self._ws.journal, block)
            for entry in block:
                self._details[entry.id] = self._read_details(entry, is_gone=entry.id in gone)
        return self._details[self.rows[position].entry.id]

    def _read_details(self, entry: Entry, *, is_gone: bool) -> Details:
        changed = self._ws.journal.changes.paths_of(entry.id)
        own_name = entry.name if isinstance(entry, SaveEntry) else None
        return Details(
            paths=[paths.as_text(path) for path in changed if not paths.is_git_state(path)],
            git_state=[paths.git_state_name(path) for path in changed if paths.is_git_state(path)],
            unstored=list(map(paths.as_text, self._unstored(entry, changed))),
            marks=[*self._marks(entry), *(["gone"] if is_gone else [])],
            names=[name for name in self._names.get(entry.id, ()) if name != own_name],
        )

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


def _with_their_turns(rows: Sequence[Row], found: Sequence[Row]) -> list[Row]:
    """The rows that were found, with the prompt of each call and the calls of each prompt."""
    ids = {row.entry.id for row in found}
    prompts = {row.turn for row in found}
    return [row for row in rows if row.entry.id in ids or row.entry.id in prompts or row.turn in ids]
