"""Decides which checkpoints must stay, and frees the vault blobs that only the others held.

It is a mark and sweep, inside a transaction. gc uses it, and so does a checkpoint that finds the vault full.
"""

import math
import re
import time
from collections.abc import Collection, Iterable, Iterator

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.store.commits import REMOTES, auto_ref, state_hash
from git_ckpt.store.database import INTENT
from git_ckpt.store.git_state import GitState
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import EMPTY, Difference, below
from git_ckpt.store.splitting import Trees
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault

SAFETY_DAYS = 14
DAY = 86_400

_CLOCK_READINGS = "clock_readings"  # a fact of the repository: the time at the last few gcs, at least a day apart
_READINGS_KEPT = 4
_NO_ROOM = "no_room"  # a fact: how many bytes could not be freed, and until when not to try again
_RETRY_SECONDS = 300
_PATIENCE = 0.5  # seconds for which a checkpoint that needs room waits for other worktrees to finish theirs

# A blob that an entry lists, and that begins with this line, lists further blobs: one hex hash a line.
BLOB_LIST = b"ckpt-blobs 1\n"
_HEX_HASH = re.compile(r"[0-9a-fA-F]{64}")


# A clock that is safe to expire by


def believed_time(store: Store, journal: Journal) -> float:
    """The time by which history may expire unasked. In daily use it is the clock's.

    It runs at most a few days ahead of the oldest recent reading. So a leap of the clock is believed only once
    gcs on several different days have seen it, and after a long absence expiry is merely a few days late.
    """
    readings = _clock_readings(store, journal)
    return min(time.time(), readings[0] + len(readings) * DAY)


def note_clock(store: Store, journal: Journal) -> None:
    store.facts.set(_CLOCK_READINGS, _clock_readings(store, journal))


def _clock_readings(store: Store, journal: Journal) -> list[float]:
    """Oldest first, with today's. Readings in the future are dropped: the clock has come back from them."""
    now = time.time()
    readings = [each for each in store.facts.get(_CLOCK_READINGS) or () if each <= now]
    if not readings:
        oldest = journal.checkpoints.oldest_in_repository()
        readings = [min(oldest.time, now) if oldest else now]
    if now - readings[-1] >= DAY:
        readings.append(now)
    return readings[-_READINGS_KEPT:]


# What a state needs


def with_listed(vault: Vault, hashes: Iterable[bytes], known: Collection[bytes] = ()) -> set[bytes]:
    """Some blobs and all that they list, directly or not. Those in `known` are neither read nor returned."""
    found = set()
    pending = list(hashes)
    while pending:
        hash = pending.pop()
        if hash not in found and hash not in known:
            found.add(hash)
            pending += _listed_in(vault, hash)
    return found


def _listed_in(vault: Vault, hash: bytes) -> list[bytes]:
    if not vault.has(hash):
        return []
    chunks = vault.chunks(hash)
    first = next(chunks, b"")
    if not first.startswith(BLOB_LIST):
        return []
    words = b"".join((first, *chunks)).decode("latin-1").split()
    return [bytes.fromhex(word) for word in words if _HEX_HASH.fullmatch(word)]


def differences(store: Store, old: bytes, new: bytes, directory: bytes = b"") -> Iterator[Difference]:
    """As `Manifests.diff`, but a node that the vault has lost counts as empty."""
    old, new = (each if each == EMPTY or store.vault.has(each) else EMPTY for each in (old, new))
    for name, a, b in store.manifests.compare(old, new):
        path = paths.join(directory, name)
        yield path, a, b
        if below(a) != below(b):
            yield from differences(store, below(a), below(b), path)


class Marks:
    """The blobs that some states need. Each state costs what differs from the one marked before it."""

    def __init__(self, store: Store, journal: Journal) -> None:
        self._store = store
        self._trees = Trees(store.vault)
        self._sizes = store.vault.sizes()
        self._attachments = journal.attachments()
        self._outside_files = journal.outside_files.blobs()
        self._listed = with_listed(store.vault, store.vault.fresh)
        self._git_states: set[bytes | None] = set()  # those whose blobs are marked
        self._last = EMPTY
        self.unmarked = set(self._sizes)
        self.size = 0
        self._keep(self._listed)

    def _keep(self, hashes: Iterable[bytes]) -> None:
        for hash in self._trees.with_parts(hashes, self.unmarked):
            self.unmarked.remove(hash)
            self.size += self._sizes[hash]

    def _load(self, hash: bytes | None) -> State | None:
        return State.load(self._store.vault, hash) if hash and hash in self._sizes else None

    def mark_state(self, hash: bytes, checkpoint: int = 0, limit: float = math.inf) -> bool:
        """Marks a state and a checkpoint's attachments, if all that is marked then fits the limit.

        Content in the git tier is not marked, since git has it once the checkpoint is published.
        """
        self._store.progress("Finding what is in use", len(self._sizes) - len(self.unmarked), len(self._sizes))
        listed = with_listed(self._store.vault, self._attachments.get(checkpoint, ()), self._listed)
        needed = {hash, *listed, *self._outside_files.get(checkpoint, ())}
        if state := self._load(hash):
            items = (item for _, _, item in differences(self._store, self._last, state.manifest) if item)
            needed.update(item.hash for item in items if item.is_directory or item.tier == Tier.VAULT)
            needed.update((state.manifest, bytes.fromhex(state.staged.extras)))
            if state.git and state.git in self._sizes and state.git not in self._git_states:
                needed.update((state.git, *GitState.load(self._store.vault, state.git).blobs()))
        needed = self._trees.with_parts(needed, self.unmarked)
        if needed and self.size + sum(self._sizes[each] for each in needed) > limit:
            return False
        self._keep(needed)
        self._listed |= listed
        if state:
            self._git_states.add(state.git)
            self._last = state.manifest
        return True

    def mark_new_content(self, hash: bytes, base: bytes | None) -> None:
        """Marks the content of every tier that a state has and its base lacks. It is for one that git lacks too."""
        changes = differences(self._store, self._manifest_of(base), self._manifest_of(hash))
        self._keep(item.hash for _, _, item in changes if item)

    def _manifest_of(self, hash: bytes | None) -> bytes:
        state = self._load(hash)
        return state.manifest if state else EMPTY


# What must stay


def intents(store: Store, leaving_out: Collection[str] = ()) -> list[tuple[bytes, bytes]]:
    """The safety state and the goal of each unfinished restore, in any workspace."""
    facts = [each for workspace, each in store.facts.in_each_workspace(INTENT).items() if workspace not in leaving_out]
    return [(bytes.fromhex(each["safety"]), bytes.fromhex(each["goal"])) for each in facts]


def local_refs(refs: Refs) -> dict[str, str]:
    """Our refs, less the fetched ones: those have no state in this vault, whatever their commits claim."""
    return {ref: oid for ref, oid in refs.list(NAMESPACE).items() if not ref.startswith(REMOTES)}


def referenced_states(store: Store, abandoned: Collection[str] = ()) -> dict[bytes, str]:
    """The states that some ref of ours names, each with a commit of it."""
    doomed = {auto_ref(workspace) for workspace in abandoned}
    commits = (store.objects.commit(oid) for ref, oid in local_refs(store.refs).items() if ref not in doomed)
    return {hash: commit.oid for commit in commits if commit and (hash := state_hash(commit))}


def protected(store: Store, journal: Journal, now: float | None = None) -> set[int]:
    """Each workspace's newest checkpoint, those around running entries and recent restores, and unpublished ones."""
    if now is None:
        now = believed_time(store, journal)
    return journal.checkpoints.protected(restores_since=now - SAFETY_DAYS * DAY)


def mark_kept(
    store: Store, journal: Journal, abandoned: Collection[str] = (), now: float | None = None
) -> tuple[Marks, list[Checkpoint]]:
    """Marks what must stay. Also returns the checkpoints that may go, newest first.

    Of an `abandoned` workspace, only what was saved must stay.
    """
    marks = Marks(store, journal)
    protected_ids = protected(store, journal, now)
    unfinished = intents(store, abandoned)
    states = set(referenced_states(store, abandoned)).union(*unfinished)
    live = journal.checkpoints.live_in_repository()[::-1]
    by_id = {each.id: each for each in live}
    expendable = []
    for checkpoint in live:
        assert checkpoint.state is not None
        is_abandoned = checkpoint.workspace in abandoned
        is_kept = checkpoint.state in states or (checkpoint.id in protected_ids and not is_abandoned)
        if not checkpoint.commit and (is_kept or not is_abandoned):
            base = by_id.get(checkpoint.previous or 0)
            marks.mark_new_content(checkpoint.state, base.state if base else None)
        if is_kept:
            marks.mark_state(checkpoint.state, checkpoint.id)
        else:
            expendable.append(checkpoint)
    for safety, goal in unfinished:
        marks.mark_new_content(goal, safety)
    for hash in states - {each.state for each in live}:
        marks.mark_state(hash)
    return marks, expendable


# Letting the rest go


def sweep(
    store: Store, journal: Journal, marks: Marks, dropped: Iterable[Checkpoint], tolerated_waste: float = 0.2
) -> None:
    """Drops some checkpoints, and removes every blob that is not marked."""
    for checkpoint in dropped:
        journal.checkpoints.mark_gone(checkpoint.id)
    store.vault.remove(marks.unmarked)
    store.content_reasons.remove(marks.unmarked)
    store.vault.compact(tolerated_waste)
    store.manifests.forget()


def keep_within(marks: Marks, candidates: list[Checkpoint], size: float) -> list[Checkpoint]:
    """Marks the newest candidates that fit in `size` bytes in all, and returns the rest."""
    for position, checkpoint in enumerate(candidates):
        assert checkpoint.state is not None
        if not marks.mark_state(checkpoint.state, checkpoint.id, size):
            return candidates[position:]
    return []


def make_room(store: Store, journal: Journal, needed: int) -> None:
    """Drops the oldest automatic checkpoints to free `needed` bytes. If they cannot free that many, none goes."""
    size = store.vault.size()
    if needed > size or _has_just_failed(journal, needed) or not store.locks.try_to_be_alone(_PATIENCE):
        return
    try:
        marks, expendable = mark_kept(store, journal)
        if marks.size > size - needed:
            journal.facts.set(_NO_ROOM, [needed, time.time() + _RETRY_SECONDS])
            return
        # A tenth more, or a full vault would go through this at every command.
        dropped = keep_within(marks, expendable, int((size - needed) * 0.9))
    except CkptError:  # what a damaged or newer checkpoint holds is not known, so nothing may go
        return
    sweep(store, journal, marks, dropped, tolerated_waste=0.02)


def _has_just_failed(journal: Journal, needed: int) -> bool:
    least_that_failed, retry_at = journal.facts.get(_NO_ROOM) or (math.inf, 0)
    return bool(needed >= least_that_failed and 0 < retry_at - time.time() <= _RETRY_SECONDS)
