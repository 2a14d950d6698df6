"""Makes a new journal from the refs and the vault, when the old one is lost."""

import fcntl
import os
import sqlite3
from contextlib import closing

from git_ckpt import files
from git_ckpt.capture import saves
from git_ckpt.capture.publish import state_hash
from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.reader import Commit
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import CKPT, SAVE, Entry, Journal
from git_ckpt.store import database
from git_ckpt.store.items import Item, Reason, Tier
from git_ckpt.store.state import State
from git_ckpt.upkeep import worktrees
from git_ckpt.workspace import Workspace

SET_ASIDE = f"{database.FILE_NAME}.damaged"
REBUILT = "rebuilt"  # a fact of the repository, until fsck has reported it
_PRIVATE = (Reason.IGNORED, Reason.WAS_PRIVATE)
_TABLES = ("workspaces", "facts", "checkpoints", "entries", "changes", "effects", "private", "packs", "blobs")
_MALFORMED = """
    SELECT 1 FROM facts WHERE NOT json_valid(value)
    UNION ALL SELECT 1 FROM entries WHERE NOT json_valid(details) OR typeof(command) != 'blob'
    UNION ALL SELECT 1 FROM checkpoints WHERE state NOT NULL AND (typeof(state) != 'blob' OR length(state) != 32)
"""


def journal_fault(repo: Repository) -> str | None:
    """What is wrong with the journal's file, if anything."""
    directory = f"{repo.common_dir}/ckpt"
    if not os.path.exists(f"{directory}/{database.FILE_NAME}"):
        return None
    try:
        with closing(database.connect(directory)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                return str(verdict).splitlines()[-1]
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not database.version(db):
                return "it has lost its format number" if tables else None
            if missing := set(_TABLES) - tables:
                return f"it has no table '{min(missing)}'"
            return "it has a malformed row" if db.execute(_MALFORMED).fetchone() else None
    except UnicodeDecodeError:
        return "it holds garbled text"
    except sqlite3.DatabaseError as error:
        # A journal that is locked, or on a disk that is full or failing, is not thereby damaged.
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(("no such", "unsupported")):
            raise
        return str(error)


def set_aside_if_damaged(repo: Repository) -> str | None:
    """Returns the fault, if there was one. Opening the workspace then makes a new journal."""
    directory = f"{repo.common_dir}/ckpt"
    if not os.path.isdir(directory):
        return None
    with open(f"{directory}/lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if fault := journal_fault(repo):
            # The database goes last: until it has, it is still found damaged, and no new one meets its log.
            for suffix in ("-shm", "-wal", ""):
                files.remove_if_present(f"{directory}/{SET_ASIDE}{suffix}")
                if os.path.exists(path := f"{directory}/{database.FILE_NAME}{suffix}"):
                    os.rename(path, f"{directory}/{SET_ASIDE}{suffix}")
            files.sync(directory)
        return fault


def from_refs(ws: Workspace) -> None:
    """Fills an empty journal: every published checkpoint, and an entry for each save under its old number.

    Otherwise a gc would take those checkpoints for strays, and a new save could get an old one's number and ref.
    """
    found: list[tuple[int, str, bytes, str]] = []
    saved: list[tuple[str, saves.Saved, bytes]] = []
    for ref, oid in ws.refs.list(NAMESPACE).items():
        if not (owner := worktrees.owner_of(ref)):
            continue
        workspace, name = owner
        ws.db.execute("INSERT OR IGNORE INTO workspaces VALUES (?, ?)", (workspace, workspace.rpartition("-")[0]))
        logged = [] if name else [each.commit for each in reversed(ws.refs.logged(ref))]
        for each in logged if logged[-1:] == [oid] else [*logged, oid]:
            if (commit := ws.objects.commit(each)) and (state := _state_of(commit)):
                if name:
                    saved.append((workspace, saves.describe(ref, commit), state))
                elif ws.vault.has(state):
                    found.append((commit.time, workspace, state, commit.oid))

    # A save's checkpoint may have left the reflog. It is then older than all that are on it.
    logged_states = {(workspace, state) for _, workspace, state, _ in found}
    earliest = [
        (int(save.time), workspace, state, save.commit)
        for workspace, save, state in sorted(saved, key=lambda each: each[1].time)
        if (workspace, state) not in logged_states and ws.vault.has(state)
    ]
    tips: dict[str, tuple[int | None, bytes]] = {}
    for when, workspace, state, oid in earliest + found:
        row = (workspace, tips.get(workspace, (None,))[0], when, state, oid)
        tips[workspace] = ws.db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid, state
    for workspace, save, state in sorted(saved, key=lambda each: each[1].id or 0):
        _add_save(ws, workspace, save, state)
    for _, state in tips.values():
        _remember_private(ws, state)
    if found or saved:
        database.Facts(ws.db, "").set(REBUILT, True)


def _state_of(commit: Commit) -> bytes | None:
    try:
        return state_hash(commit)
    except NewerFormatError:
        return None


def _add_save(ws: Workspace, workspace: str, save: saves.Saved, state: bytes) -> None:
    if (
        save.id is None
        or save.id >= 1 << 53
        or ws.db.execute("SELECT 1 FROM entries WHERE id = ?", (save.id,)).fetchone()
    ):
        return
    query = "SELECT id FROM checkpoints WHERE workspace = ? AND state = ? ORDER BY abs(time - ?) LIMIT 1"
    (checkpoint,) = ws.db.execute(query, (workspace, state, save.time)).fetchone() or (None,)
    command = "git ckpt save" + f" {save.name}" * bool(save.name)
    details = {"name": save.name, "message": save.message, "commit": save.commit}
    entry = Entry(SAVE, CKPT, command, "", save.time, save.time, before=checkpoint, after=checkpoint, details=details)
    ws.db.execute("UPDATE entries SET id = ? WHERE id = ?", (save.id, Journal(ws.db, workspace).add(entry).id))
    ws.db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'entries'", (save.id,))


def _remember_private(ws: Workspace, state: bytes) -> None:
    """What was in the vault must not go to git just because the journal no longer says that it was ignored."""

    def enter(_: bytes, item: Item) -> bool:
        return item.reason not in _PRIVATE and ws.manifests.totals(item).files[Tier.VAULT] > 0

    try:
        for path, item in ws.manifests.walk(State.load(ws.vault, state).manifest, enter):
            if item.reason in _PRIVATE:
                ws.db.execute("INSERT OR IGNORE INTO private VALUES (?)", (path,))
    except DamageError:  # fsck will say so
        pass
