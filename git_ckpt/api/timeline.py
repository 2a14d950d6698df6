"""The journal as rows. Reading it takes no lock, and a row's details are read only when it is first shown."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.api.base import present_state
from git_ckpt.api.entries import Entry as DescribedEntry
from git_ckpt.api.entries import EntrySummary, describe_entry, standing_effects, summarize_entry
from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import (
    BEGINNING,
    COMMAND,
    HOST,
    PROMPT,
    SAVE,
    TOOL,
    AgentEntry,
    Entry,
    GatedEntry,
    SaveEntry,
    ToolEntry,
)
from git_ckpt.restore import revisions
from git_ckpt.review import log, patch
from git_ckpt.scope import included, survey
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace

_BLOCK = 64  # rows that share one question to git


class Row(NamedTuple):
    entry: EntrySummary
    is_running: bool
    turn: int | None  # the prompt that it stands under
    is_idle: bool  # it ran, and changed nothing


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

    def narrow(self, search: str, *, hide_idle: bool) -> None:
        """Keeps the entries that have every word, in their text or a changed path, each with its prompt or calls."""
        rows = [row for row in self.everything if not row.is_idle] if hide_idle else self.everything
        for word in search.split():
            lowered, by_path = word.lower(), self._ws.journal.changes.entries(os.fsencode(word))
            found = [row for row in rows if row.entry.id in by_path or lowered in self._searched_text(row.entry.id)]
            ids = {row.entry.id for row in found}
            prompts = {row.turn for row in found}
            rows = [row for row in rows if row.entry.id in ids or row.entry.id in prompts or row.turn in ids]
        self.rows = rows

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
        return next((position for position, row in enumerate(self.rows) if row.entry.id == id), 0)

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


# What a row's entry changed, or what has changed since.

_MOST_FILES, _MOST_BYTES = 60, 1 << 20


class Preview(NamedTuple):
    entry: DescribedEntry
    is_since: bool  # it shows the changes since the entry, and not the entry's own
    paths: int  # how many changed
    remarks: list[tuple[str, str]]  # a path, and what the patch cannot show about it
    patch: str
    is_cut: bool  # the patch leaves some of the paths out
    effects: list[str]  # the reasons of the entry's effects that still stand


def preview(ws: Workspace, id: int, *, since: bool) -> Preview:
    entry = revisions.entry_named(ws.journal, str(id))
    since = since or entry.kind == SAVE  # a save changes nothing itself
    with ws.store.transaction(preview=True):
        changes = _changes_since(ws, entry) if since else _changes_by(ws, entry)
        shown, remarks, room = [], [], _MOST_BYTES
        for path, old, new in changes[:_MOST_FILES]:
            size = sum(item.size for item in (old, new) if item and not item.is_directory)
            if remark := patch.remark(path, old, new) or ("too large to show here" if size > room else None):
                remarks.append((paths.as_text(path), remark))
            if size <= room:
                room -= size
                shown.append((path, old, new))
        output = patch.render(ws.worktree, ws.store, shown, ["--patch", "--no-color", "--no-prefix"]) if shown else b""
    standing = standing_effects(ws.store, ws.journal, ws.journal.moment_before(entry))
    effects = [effect.reason for effect, _ in standing if effect.entry == entry.id]
    return Preview(
        describe_entry(ws.store, ws.journal, entry),
        since,
        len(changes),
        remarks,
        paths.as_text(output),
        len(changes) > _MOST_FILES,
        effects,
    )


def restorable_files(ws: Workspace, id: int) -> list[tuple[str, bool]]:
    entry = revisions.entry_named(ws.journal, str(id))
    with ws.store.transaction(preview=True):
        is_own = {path: True for path, _, _ in _changes_by(ws, entry)}
        for path, _, _ in _changes_since(ws, entry):
            is_own.setdefault(path, False)
    return [(paths.as_text(path), own) for path, own in is_own.items()]


def _changes_since(ws: Workspace, entry: Entry) -> list[Difference]:
    then = revisions.of_entry(ws, entry, before=entry.ended is None).state
    with present_state(ws) as now:
        return sorted(included.changes(ws.store.manifests, then, now), key=_sources_first)


def _changes_by(ws: Workspace, entry: Entry) -> list[Difference]:
    """A prompt's changes are those of its tool calls. What others changed meanwhile is left out."""
    group = ws.journal.of_turn(entry.id) if entry.kind == PROMPT else [entry]
    own = {path for each in group for path in ws.journal.changes.paths_of(each.id)}
    if not own:
        return []
    last = max(group, key=lambda each: (each.ended is None, each.after or 0))
    if last.ended is None:
        after = ws.store.state(ws.journal.checkpoints.newest())
    else:
        after = revisions.of_entry(ws, last, before=False).state
    changes = included.changes(ws.store.manifests, revisions.of_entry(ws, entry, before=True).state, after)
    return sorted((change for change in changes if change[0] in own), key=_sources_first)


def _sources_first(change: Difference) -> tuple[bool, bytes]:
    """Sources and lone files like `.env` come before the likes of `node_modules`."""
    path, old, new = change
    return b"/" in path and all(item.tier == Tier.VAULT for item in (old, new) if item), path
