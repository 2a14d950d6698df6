"""Lets old automatic checkpoints go, and frees what only they held. Runs inside a transaction."""

import json
import math
import time
from collections.abc import Iterable

from git_ckpt.capture.publish import state_hash
from git_ckpt.errors import DamageError
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.journal.entries import RESTORE
from git_ckpt.store.checkpoints import Checkpoint
from git_ckpt.store.database import INTENT
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

SAFETY_DAYS = 14
DAY = 86_400


class Marks:
    """The blobs that some states need. Each state costs what differs from the one marked before it."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._sizes = ws.vault.sizes()
        self._last = EMPTY
        self.unmarked = set(self._sizes)
        self.size = 0
        self._keep(ws.vault.fresh)

    def _keep(self, hashes: Iterable[bytes]) -> None:
        for hash in hashes:
            if hash in self.unmarked:
                self.unmarked.remove(hash)
                self.size += self._sizes[hash]

    def state(self, hash: bytes, limit: float = math.inf) -> bool:
        """Marks a state, if all that is marked then fits the limit. The git tier's content is git's to keep."""
        state = State.load(self._ws.vault, hash)
        differences = self._ws.manifests.diff(self._last, state.manifest)
        needed = {new.hash for _, _, new in differences if new and (new.is_directory or new.tier == Tier.VAULT)}
        needed.update((hash, state.manifest, bytes.fromhex(state.staged.extras)))
        needed &= self.unmarked
        if needed and self.size + sum(self._sizes[each] for each in needed) > limit:
            return False
        self._keep(needed)
        self._last = state.manifest
        return True

    def unpublished(self, hash: bytes, base: bytes | None) -> None:
        """Marks whatever content a state has that its base has not."""
        old, new = (State.load(self._ws.vault, each).manifest if each else EMPTY for each in (base, hash))
        self._keep(item.hash for _, _, item in self._ws.manifests.diff(old, new) if item)


def _intents(ws: Workspace) -> list[tuple[bytes, bytes]]:
    rows = ws.db.execute("SELECT value FROM facts WHERE key = ?", (INTENT,))
    return [
        (bytes.fromhex(each["safety"]), bytes.fromhex(each["goal"])) for each in (json.loads(row[0]) for row in rows)
    ]


def referenced_states(ws: Workspace) -> set[bytes]:
    """The states that some ref of ours, or an unfinished restore, names."""
    commits = (ws.objects.commit(oid) for oid in ws.refs.list(NAMESPACE).values())
    hashes = {state_hash(commit) for commit in commits if commit}.union(*_intents(ws))
    return {hash for hash in hashes if hash and ws.vault.has(hash)}


def protected(ws: Workspace) -> set[int]:
    """Each workspace's newest checkpoint, those around running entries and recent restores, and unpublished ones."""
    query = """
        SELECT max(id) FROM checkpoints GROUP BY workspace
        UNION SELECT id FROM checkpoints WHERE commit_id IS NULL
        UNION SELECT before FROM entries WHERE ended IS NULL OR (kind = ?1 AND began > ?2)
        UNION SELECT after FROM entries WHERE kind = ?1 AND began > ?2
    """
    return {id for (id,) in ws.db.execute(query, (RESTORE, time.time() - SAFETY_DAYS * DAY))}


def mark_kept(ws: Workspace) -> tuple[Marks, list[Checkpoint]]:
    """Marks what must stay. Also returns the checkpoints that may go, newest first."""
    marks, states, ids = Marks(ws), referenced_states(ws), protected(ws)
    live = ws.checkpoints.select("state NOT NULL ORDER BY id DESC")
    by_id, expendable, kept = {each.id: each for each in live}, [], set()
    for checkpoint in live:
        assert checkpoint.state is not None
        if not checkpoint.commit:
            base = by_id.get(checkpoint.previous or 0)
            marks.unpublished(checkpoint.state, base.state if base else None)
        if checkpoint.id in ids or checkpoint.state in states:
            kept.add(checkpoint.state)
        else:
            expendable.append(checkpoint)
    for safety, goal in _intents(ws):
        marks.unpublished(goal, safety)
    for hash in states | kept:
        marks.state(hash)
    return marks, expendable


def sweep(ws: Workspace, marks: Marks, dropped: Iterable[Checkpoint], tolerated_waste: float = 0.2) -> None:
    for checkpoint in dropped:
        ws.checkpoints.mark_gone(checkpoint.id)
    ws.vault.remove(marks.unmarked)
    ws.vault.compact(tolerated_waste)
    ws.manifests.node.cache_clear()


def keep_within(marks: Marks, candidates: list[Checkpoint], size: int) -> list[Checkpoint]:
    """Marks the newest candidates that fit in `size` bytes in all, and returns the rest."""
    for position, checkpoint in enumerate(candidates):
        assert checkpoint.state is not None
        if not marks.state(checkpoint.state, size):
            return candidates[position:]
    return []


def make_room(ws: Workspace, needed: int) -> None:
    """Drops the oldest automatic checkpoints, if that frees `needed` bytes. History is not given up in vain."""
    size, vain = ws.vault.size(), ws.facts.get("no_room")
    if needed > size or (vain and needed >= vain[0] and time.time() < vain[1]):
        return
    try:
        marks, expendable = mark_kept(ws)
        if marks.size > size - needed:
            ws.facts.set("no_room", [needed, time.time() + 300])
            return
        # A tenth more, or a full vault would go through this at every command.
        dropped = keep_within(marks, expendable, int((size - needed) * 0.9))
    except DamageError:  # what a damaged checkpoint holds is not known, so nothing may go
        return
    sweep(ws, marks, dropped, tolerated_waste=0.02)
