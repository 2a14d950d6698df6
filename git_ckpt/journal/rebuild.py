"""Creates the journal. If an earlier one was lost, what the refs and the vault still know is put into it."""

from collections.abc import Iterator
from typing import NamedTuple

from git_ckpt.errors import DamageError, NewerFormatError
from git_ckpt.git.objects import Commit, ObjectReader
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store import database
from git_ckpt.store.commits import Saved, describe, owner_of, state_hash
from git_ckpt.store.database import Database, Facts, PrivatePaths
from git_ckpt.store.items import Item, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault

REBUILT = "rebuilt"  # a fact of the repository, until fsck has reported it
_PRIVATE = (Reason.IGNORED, Reason.WAS_PRIVATE, Reason.PRIVATE_COPY)


class _Found(NamedTuple):
    """A published checkpoint, as its commit describes it."""

    workspace: str
    time: int
    state: bytes
    commit: str


class _FoundSave(NamedTuple):
    workspace: str
    save: Saved
    state: bytes


def create(store: Store) -> None:
    """The caller holds the lock."""
    database.begin_creating(store.db, use_wal=not store.db.is_shared)
    store.vault.reindex()
    if store.refs.list(NAMESPACE):
        _fill_from_refs(store.db, store.vault, store.refs, store.objects)
    store.db.execute("COMMIT")


def _fill_from_refs(db: Database, vault: Vault, refs: Refs, objects: ObjectReader) -> None:
    """Fills an empty journal: every published checkpoint, and an entry for each save under its old number.

    Otherwise a gc would take those checkpoints for strays, and a new save could get an old one's number and ref.
    """
    automatic: list[_Found] = []
    saves: list[_FoundSave] = []
    for ref, oid in refs.list(NAMESPACE).items():
        owner = owner_of(ref)
        if owner is None:
            continue
        workspace, saved_name = owner
        db.execute("INSERT OR IGNORE INTO workspaces VALUES (?, ?)", (workspace, workspace.rpartition("-")[0]))
        if saved_name:
            for commit, state in _checkpoints_among(objects, [oid]):
                saves.append(_FoundSave(workspace, describe(ref, commit), state))
        else:
            for commit, state in _checkpoints_among(objects, _oldest_first(refs, ref, oid)):
                if vault.has(state):
                    automatic.append(_Found(workspace, commit.time, state, commit.oid))

    # A save's checkpoint may have left the reflog. It is then older than all that are on it.
    on_reflog = {(each.workspace, each.state) for each in automatic}
    only_saved = [
        _Found(workspace, int(save.time), state, save.commit)
        for workspace, save, state in sorted(saves, key=lambda each: each.save.time)
        if (workspace, state) not in on_reflog and vault.has(state)
    ]
    last_ids: dict[str, int | None] = {}
    last_states: dict[str, bytes] = {}
    for each in only_saved + automatic:
        row = (each.workspace, last_ids.get(each.workspace), each.time, each.state, each.commit)
        last_ids[each.workspace] = db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        last_states[each.workspace] = each.state
    for workspace, save, state in sorted(saves, key=lambda each: each.save.id or 0):
        _add_save(db, workspace, save, state)
    for state in last_states.values():
        _remember_private(db, vault, state)
    if automatic or saves:
        Facts(db).set(REBUILT, True)


def _oldest_first(refs: Refs, ref: str, tip: str) -> list[str]:
    """The commits on a ref's reflog, ending with its tip even if the reflog lacks that."""
    logged = [each.commit for each in reversed(refs.logged(ref))]
    return logged if logged[-1:] == [tip] else [*logged, tip]


def _checkpoints_among(objects: ObjectReader, oids: list[str]) -> Iterator[tuple[Commit, bytes]]:
    """Each commit that is a checkpoint in a format that we know, with the hash of its state."""
    for commit in filter(None, map(objects.commit, oids)):
        try:
            state = state_hash(commit)
        except NewerFormatError:
            continue
        if state:
            yield commit, state


def _add_save(db: Database, workspace: str, save: Saved, state: bytes) -> None:
    """Adds the entry of a save under its old number, unless that is missing, absurd or taken."""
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
    added = Journal(db, workspace).add(entry)
    db.execute("UPDATE entries SET id = ? WHERE id = ?", (save.id, added.id))
    db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'entries'", (save.id,))


def _remember_private(db: Database, vault: Vault, state: bytes) -> None:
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
