"""One workspace's history: its entries, and through them its checkpoints, changes and effects.

All the worktrees of a repository share one database, so entry numbers are unique across them.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

from git_ckpt.journal import rows
from git_ckpt.journal.changes import ChangeLog
from git_ckpt.journal.checkpoints import Checkpoint, Checkpoints
from git_ckpt.journal.effects import EffectLog
from git_ckpt.journal.entries import COMMAND, HOST, OUTSIDE, PROMPT, RESTORE, SAVE, TOOL, Entry, Moment, PromptEntry
from git_ckpt.journal.outside_files import OutsideFiles
from git_ckpt.platform import sides
from git_ckpt.store.commits import auto_ref, saved_ref
from git_ckpt.store.database import FORGOTTEN_BEFORE, Database, Facts

E = TypeVar("E", bound=Entry)

_PLACE = "place"  # a fact: where the workspace was last opened. `place HOST` is the same for one host.

_TURNS_ELSEWHERE = (
    f"workspace IN (SELECT id FROM workspaces WHERE id != ?) AND kind = '{PROMPT}'"
    " AND json_type(details, '$.home_turn') NOT NULL"
)


class Selection(NamedTuple):
    """Conditions on entries. One that is None holds for all."""

    before: int | None = None  # an entry's number
    since: float | None = None  # it had not ended by this time
    until: float | None = None  # it had begun by this time
    source: str | None = None
    agent: str | None = None


def _place_on_this_host() -> str:
    return f"{_PLACE} {sides.ours().host}"


class Journal:
    """A method covers this workspace only, unless it says otherwise. Iterators read rows as they are asked for."""

    def __init__(self, db: Database, workspace: str) -> None:
        self._db = db
        self.workspace = workspace  # its id
        self.auto_ref = auto_ref(workspace)
        self.saved_prefix = saved_ref(workspace)
        self.checkpoints = Checkpoints(db, workspace)
        self.changes = ChangeLog(db, workspace)
        self.effects = EffectLog(db, workspace)
        self.outside_files = OutsideFiles(db, workspace)
        self.facts = Facts(db, workspace)

    # The workspaces of the repository

    def register(self, name: str) -> None:
        """Records what this workspace's directory is called now."""
        self._db.execute("REPLACE INTO workspaces VALUES (?, ?)", (self.workspace, _storable(name)))

    def set_root(self, root: str) -> None:
        self.facts.set(_PLACE, root)
        self.facts.set(_place_on_this_host(), root)

    def is_registered(self, root: str) -> bool:
        """Whether this host has opened the workspace at that path. A container has it at another."""
        is_known = self._db.execute("SELECT 1 FROM workspaces WHERE id = ?", (self.workspace,)).fetchone()
        return is_known is not None and self.facts.get(_place_on_this_host()) == root

    def roots(self) -> dict[str, str]:
        """Where each workspace was when it was last opened, on this host if it ever was, by its id."""
        return self.facts.in_each_workspace(_PLACE) | self.facts.in_each_workspace(_place_on_this_host())

    def of_workspace(self, workspace: str) -> "Journal":
        return Journal(self._db, workspace)

    def workspaces(self) -> set[str]:
        """The id of every workspace that has a history, whether or not its worktree still exists."""
        return {id for (id,) in self._db.execute("SELECT id FROM workspaces")}

    def workspace_named(self, name: str) -> str | None:
        """The workspace with this id, or else the one of this name that took a checkpoint last."""
        query = (
            "SELECT id FROM workspaces WHERE ?1 IN (id, name)"
            " ORDER BY id = ?1 DESC, (SELECT max(id) FROM checkpoints WHERE workspace = workspaces.id) DESC"
        )
        row = self._db.execute(query, (_storable(name),)).fetchone()
        return row[0] if row else None

    # Writing entries

    def add(self, entry: E) -> E:
        """Returns the entry with its number."""
        entry = replace(entry, workspace=self.workspace, began=entry.began or time.time())
        columns = ("kind", "details", *rows.COLUMNS[1:])
        query = f"INSERT INTO entries ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        cursor = self._db.execute(query, [rows.column_of(entry, column) for column in columns])
        return replace(entry, id=cursor.lastrowid or 0)

    def update(self, entry: E, **fields: Any) -> E:
        """Changes some fields of an entry, and returns it as it is now."""
        updated = replace(entry, **fields)
        self._write(updated, {name if name in rows.COLUMNS else "details" for name in fields})
        return updated

    def overwrite(self, entry: E) -> E:
        """Replaces the entry that has the same number, which may have been of another kind."""
        self._write(entry, {"kind", "details", *rows.COLUMNS})
        return entry

    def remove(self, entry: Entry) -> None:
        """For an entry that turns out to stand for nothing. Its number is not used again."""
        self._db.execute("DELETE FROM entries WHERE id = ?", (entry.id,))

    def _write(self, entry: Entry, columns: set[str]) -> None:
        ordered = sorted(columns)
        assignments = [f"{column} = ?" for column in ordered]
        if "ended" in columns:
            assignments.append("last_begun = (SELECT max(id) FROM entries)")
        query = f"UPDATE entries SET {', '.join(assignments)} WHERE id = ?"
        self._db.execute(query, [*(rows.column_of(entry, column) for column in ordered), entry.id])

    # Reading entries

    def _query(self, clauses: str, *values: object) -> Iterator[Entry]:
        return map(rows.entry_of, self._db.execute(f"{rows.SELECT} {clauses}", values))

    def _newest_first(self, condition: str, *values: object) -> Iterator[Entry]:
        return self._query(f"WHERE workspace = ? AND ({condition}) ORDER BY id DESC", self.workspace, *values)

    def _has(self, condition: str, *values: object) -> bool:
        query = f"SELECT 1 FROM entries WHERE workspace = ? AND ({condition}) LIMIT 1"
        return self._db.execute(query, (self.workspace, *values)).fetchone() is not None

    def get(self, id: int | None) -> Entry | None:
        """An entry of any workspace."""
        return next(self._query("WHERE id = ?", id), None)

    def get_many(self, ids: Iterable[int]) -> dict[int, Entry]:
        return {id: entry for id in set(ids) if (entry := self.get(id))}

    def refreshed(self, entry: E) -> E:
        """An entry as it is now, since another process may have changed it."""
        found = self.get(entry.id)
        return found if isinstance(found, type(entry)) else entry

    def entries(self, *, after: int = 0) -> Iterator[Entry]:
        """Newest first: all entries, or those with a number above `after`."""
        return self._newest_first("id > ?", after)

    def entries_matching(self, selection: Selection, among: Collection[int] | None = None) -> Iterator[Entry]:
        """Newest first."""
        conditions = {
            "id IN (SELECT value FROM json_each(?))": None if among is None else json.dumps(list(among)),
            "id < ?": selection.before,
            "coalesce(ended, 1e18) >= ?": selection.since,
            "began <= ?": selection.until,
            "source = ?": selection.source,
            "json_extract(details, '$.agent') = ?": selection.agent,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        return self._newest_first(" AND ".join(given) or "1", *given.values())

    def entries_of(self, cls: type[E], *, after: int = 0) -> Iterator[E]:
        """The same for one kind of entry."""
        return cast("Iterator[E]", self._newest_first("kind = ? AND id > ?", cls.kind, after))

    def newest(self) -> Entry | None:
        return next(self.entries(), None)

    def newest_of(self, cls: type[E]) -> E | None:
        return next(self.entries_of(cls), None)

    def running(self) -> list[Entry]:
        """Oldest first."""
        return list(self._query("INDEXED BY entries_open WHERE workspace = ? AND ended IS NULL", self.workspace))

    def running_anywhere(self) -> list[Entry]:
        """The running entries of every workspace."""
        return list(self._query("INDEXED BY entries_open WHERE ended IS NULL"))

    def running_owners(self) -> list[str]:
        """The owners of the running entries of every workspace."""
        query = "SELECT owner FROM entries INDEXED BY entries_open WHERE ended IS NULL"
        return [owner for (owner,) in self._db.execute(query)]

    def of_turn(self, turn: int) -> list[Entry]:
        """Oldest first."""
        return list(self._query("WHERE turn = ? ORDER BY id", turn))

    def turns_elsewhere(self) -> list[PromptEntry]:
        """Oldest first: the prompts that stand, in other workspaces, for a turn that began in another."""
        return cast("list[PromptEntry]", list(self._query(f"WHERE {_TURNS_ELSEWHERE} ORDER BY id", self.workspace)))

    def undoable_entries(self) -> Iterator[Entry]:
        """Newest first: the entries that are not undone and may have done something, to the workspace or beyond it."""
        did_something = f"""
            EXISTS (SELECT 1 FROM changes WHERE entry = id) OR (before != after AND role != 'host')
            OR EXISTS (SELECT 1 FROM effects WHERE entry = id AND settled IS NULL)
            OR json_type(details, '$.beyond') NOT NULL
            OR EXISTS (SELECT 1 FROM outside_files WHERE entry = id AND changed)
            OR id IN (SELECT json_extract(details, '$.home_turn') FROM entries WHERE {_TURNS_ELSEWHERE})
        """
        return self._newest_first(f"+undone IS NULL AND ({did_something})", self.workspace)

    def passed_over(self) -> set[int]:
        """The entries at which an undo has stopped, because nothing of them could be taken back."""
        query = "SELECT value FROM entries, json_each(details, '$.passed_over') WHERE workspace = ? AND kind = ?"
        return {id for (id,) in self._db.execute(query, (self.workspace, RESTORE))}

    def first_owned_by(self, process: str) -> int:
        """The number of the first entry of a shell or an agent, or 0."""
        query = "SELECT min(id) FROM entries WHERE workspace = ? AND owner = ?"
        return int(self._db.execute(query, (self.workspace, process)).fetchone()[0] or 0)

    def undone_entries(self) -> Iterator[Entry]:
        """Newest first."""
        return self._newest_first("id IN (SELECT id FROM entries WHERE undone > 0)")

    def outside_entries(self, first_checkpoint: int) -> set[int]:
        """The numbers of the outside entries that were found at this checkpoint or a later one."""
        query = "SELECT id FROM entries WHERE +workspace = ? AND +kind = ? AND after >= ?"
        return {id for (id,) in self._db.execute(query, (self.workspace, OUTSIDE, first_checkpoint))}

    def last_heard_from_agents(self) -> dict[str, float]:
        """For each agent, when its newest prompt or tool call began."""
        query = (
            "SELECT json_extract(details, '$.agent') AS agent, began, max(id) FROM entries"
            " WHERE workspace = ? AND kind IN (?, ?) GROUP BY agent"
        )
        return {agent: began for agent, began, _ in self._db.execute(query, (self.workspace, PROMPT, TOOL))}

    def last_heard_from_editors(self) -> dict[str, float]:
        """For each editor, when the newest change that it announced was found."""
        query = (
            "SELECT json_extract(details, '$.editor') AS editor, began, max(id) FROM entries"
            " WHERE workspace = ? AND kind = ? AND editor NOT NULL GROUP BY editor"
        )
        return {editor: began for editor, began, _ in self._db.execute(query, (self.workspace, OUTSIDE))}

    def last_agent_entry(self, until: float) -> Entry | None:
        """The last prompt or tool call that had begun by a time."""
        return next(self._newest_first("kind IN (?, ?) AND began <= ?", PROMPT, TOOL, until), None)

    def had_open_call(self, when: float) -> bool:
        """Whether an agent's tool call was running at a time, in any workspace.

        A hook may let a call start before it writes the entry, so one that is still open gets ten seconds' leeway.
        """
        query = (
            "SELECT 1 FROM entries WHERE kind = ?1"
            " AND (?2 BETWEEN began AND ended OR (ended IS NULL AND began - 10 <= ?2)) LIMIT 1"
        )
        return self._db.execute(query, (TOOL, when)).fetchone() is not None

    def with_states(self, most: int = -1) -> list[Entry]:
        """Oldest first: the latest entries that captured a `[[state]]`, in any workspace, since those may share one."""
        return list(self._query("WHERE json_type(details, '$.states') NOT NULL ORDER BY id DESC LIMIT ?", most))[::-1]

    def attachments(self) -> dict[int, list[bytes]]:
        """For each checkpoint of any workspace, the vault blobs of the entries that begin or end at it."""
        query = "SELECT before, after, value FROM entries, json_each(details, '$.blobs')"
        found: dict[int, list[bytes]] = defaultdict(list)
        for before, after, hash in self._db.execute(query):
            for checkpoint in {before, after} - {None}:
                found[checkpoint].append(bytes.fromhex(hash))
        return found

    def checkpoint_names(self) -> dict[int, str]:
        """For each checkpoint of any workspace, what a user would call it: `12`, or else `12^`."""
        before = self._db.execute("SELECT before, min(id) || '^' FROM entries GROUP BY before")
        after = self._db.execute("SELECT after, min(id) || '' FROM entries GROUP BY after")
        return dict(before) | dict(after)

    # Places in the journal

    def moment_before(self, entry: Entry) -> Moment:
        return Moment(entry.id, entry.began, is_start=True)

    def moment_after(self, entry: Entry) -> Moment:
        """For an entry that is still running, its beginning."""
        if entry.ended is None or entry.kind == SAVE:
            return self.moment_before(entry)
        (last_begun,) = self._db.execute("SELECT last_begun FROM entries WHERE id = ?", (entry.id,)).fetchone()
        return Moment(last_begun or entry.id, entry.ended)

    def moment_of(self, checkpoint: Checkpoint) -> Moment:
        query = "SELECT coalesce(max(id), 0) FROM entries WHERE before < ? AND workspace = ?"
        return Moment(self._db.execute(query, (checkpoint.id, checkpoint.workspace)).fetchone()[0], checkpoint.time)

    def last_ended_at(self, checkpoint: int) -> int:
        """The number of the newest entry that had ended by a checkpoint, or 0."""
        query = "SELECT coalesce(max(id), 0) FROM entries WHERE after <= ? AND +workspace = ?"
        return int(self._db.execute(query, (checkpoint, self.workspace)).fetchone()[0])

    def moment_at(self, when: float) -> Moment:
        """For a checkpoint that the journal does not know, of which only the time is left to go by."""
        last = next(self._newest_first("began <= ?", when), None)
        return Moment(last.id if last else 0, when)

    # How much the journal saw

    def has_missed_from(self, entry: int) -> bool:
        """Whether a checkpoint was missed at this entry or a later one."""
        return self._has("missed AND id >= ?", entry)

    def coverage(self, since: Moment, hooks_on_since: float | None) -> str:
        """How much of what ran after a moment was recorded: `full`, `some` or `none`."""
        running = self.running()

        def has_later(condition: str) -> bool:
            return self._has(f"id >= ?2 AND (ended IS NULL OR {rows.ENDED} > (?2, ?3)) AND {condition}", *since.order)

        missed = self._has(f"missed AND {rows.ENDED} > (?, ?)", *since.order) or any(each.missed for each in running)
        is_running = any(entry.kind in (COMMAND, TOOL) for entry in running)
        if not (missed or is_running or has_later(f"+kind IN ('{COMMAND}', '{TOOL}')")):
            return "none"
        # What a line did beyond the files is unknown if the shell did not give us its text.
        if missed or has_later("json_extract(details, '$.unread')"):
            return "some"
        hooked = any(entry.hooked for entry in running) or has_later("hooked")
        is_unbroken = hooks_on_since is not None and max(hooks_on_since, self.forgotten_before()) <= since.time
        return "full" if hooked and is_unbroken else "some"

    def observed(self, since: Moment, among: Collection[int] = ()) -> str | None:
        """Whether the commands after a moment, or else those `among` some entries, were observed.

        It is `full`, `some` or `none`, or None if there were no commands. An edit tool says what it writes, so it does
        not count. Nor does a command that never ran, or that only ran other entries.
        """
        which = f"id IN ({', '.join(map(str, among))})" if among else f"(ended IS NULL OR {rows.ENDED} > (?, ?))"
        query = f"""
            SELECT DISTINCT coalesce(json_extract(details, '$.observed'), 'none') FROM entries
            WHERE workspace = ? AND {which} AND +kind IN ('{COMMAND}', '{TOOL}') AND role != '{HOST}'
            AND json_type(details, '$.files') IS NULL
            AND coalesce(json_extract(details, '$.gate'), '') NOT IN ('denied', 'declined')
        """
        levels = [level for (level,) in self._db.execute(query, (self.workspace, *(() if among else since.order)))]
        return "some" if len(levels) > 1 else next(iter(levels), None)

    def forgotten_before(self) -> float:
        """The time before which gc has deleted entries."""
        return float(self.facts.get(FORGOTTEN_BEFORE) or 0)

    # Following the journal as it grows

    def revision(self) -> int:
        """A number that changes whenever another process has written to the journal."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def fingerprints(self) -> dict[int, int]:
        """For each entry, a number that changes when anything about the entry does."""
        settled = "(SELECT count(settled) FROM effects WHERE entry = id)"
        query = f"SELECT id, ended, after, role, missed, undone, details, {settled} FROM entries WHERE workspace = ?"
        return {row[0]: hash(row) for row in self._db.execute(query, (self.workspace,))}


def _storable(name: str) -> str:
    return name.encode(errors="replace").decode()
