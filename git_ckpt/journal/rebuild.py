"""Creates the journal. If an earlier one was lost, what the refs and the vault still know is put into it."""

import sqlite3

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.objects import Commit, ObjectReader
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store import database
from git_ckpt.store.commits import Saved, describe, owner_of, state_hash
from git_ckpt.store.database import Facts, PrivatePaths
from git_ckpt.store.items import Item, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault, reindex

REBUILT = "rebuilt"  # a fact of the repository, until fsck has reported it
_PRIVATE = (Reason.IGNORED, Reason.WAS_PRIVATE)


def create(store: Store) -> None:
    """The caller holds the lock."""
    database.begin_creating(store.db)
    reindex(store.vault)
    if store.refs.list(NAMESPACE):
        _fill_from_refs(store.db, store.vault, store.refs, store.objects)
    store.db.execute("COMMIT")


def _fill_from_refs(db: sqlite3.Connection, vault: Vault, refs: Refs, objects: ObjectReader) -> None:
    """Fills an empty journal: every published checkpoint, and an entry for each save under its old number.

    Otherwise a gc would take those checkpoints for strays, and a new save could get an old one's number and ref.
    """
    found: list[tuple[int, str, bytes, str]] = []
    saved: list[tuple[str, Saved, bytes]] = []
    for ref, oid in refs.list(NAMESPACE).items():
        if not (owner := owner_of(ref)):
            continue
        workspace, name = owner
        db.execute("INSERT OR IGNORE INTO workspaces VALUES (?, ?)", (workspace, workspace.rpartition("-")[0]))
        logged = [] if name else [each.commit for each in reversed(refs.logged(ref))]
        for each in logged if logged[-1:] == [oid] else [*logged, oid]:
            if (commit := objects.commit(each)) and (state := _state_of(commit)):
                if name:
                    saved.append((workspace, describe(ref, commit), state))
                elif vault.has(state):
                    found.append((commit.time, workspace, state, commit.oid))

    # A save's checkpoint may have left the reflog. It is then older than all that are on it.
    logged_states = {(workspace, state) for _, workspace, state, _ in found}
    earliest = [
        (int(save.time), workspace, state, save.commit)
        for workspace, save, state in sorted(saved, key=lambda each: each[1].time)
        if (workspace, state) not in logged_states and vault.has(state)
    ]
    tips: dict[str, tuple[int | None, bytes]] = {}
    for when, workspace, state, oid in earliest + found:
        row = (workspace, tips.get(workspace, (None,))[0], when, state, oid)
        tips[workspace] = db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid, state
    for workspace, save, state in sorted(saved, key=lambda each: each[1].id or 0):
        _add_save(db, workspace, save, state)
    for _, state in tips.values():
        _remember_private(db, vault, state)
    if found or saved:
        Facts(db).set(REBUILT, True)


def _state_of(commit: Commit) -> bytes | None:
    try:
        return state_hash(commit)
    except NewerFormatError:
        return None


def _add_save(db: sqlite3.Connection, workspace: str, save: Saved, state: bytes) -> None:
    if save.id is None or save.id >= 1 << 53 or db.execute("SELECT 1 FROM entries WHERE id = ?", (save.id,)).fetchone():
        return
    query = "SELECT id FROM checkpoints WHERE workspace = ? AND state = ? ORDER BY abs(time - ?) LIMIT 1"
    (checkpoint,) = db.execute(query, (workspace, state, save.time)).fetchone() or (None,)
    entry = SaveEntry(
        command=f"git ckpt save {save.name}" if save.name else "git ckpt save",
        began=save.time,
        ended=save.time,
        before=checkpoint,
        after=checkpoint,
        name=save.name,
        message=save.message,
        commit=save.commit,
    )
    db.execute("UPDATE entries SET id = ? WHERE id = ?", (save.id, Journal(db, workspace).add(entry).id))
    db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'entries'", (save.id,))


def _remember_private(db: sqlite3.Connection, vault: Vault, state: bytes) -> None:
    """What was in the vault must not go to git just because the journal no longer says that it was ignored."""
    manifests = Manifests(vault)

    def enter(_: bytes, item: Item) -> bool:
        return item.reason not in _PRIVATE and manifests.totals(item).files[Tier.VAULT] > 0

    try:
        for path, item in manifests.walk(State.load(vault, state).manifest, enter):
            if item.reason in _PRIVATE:
                PrivatePaths(db).add(path)
    except DamageError:  # fsck will say so
        pass
