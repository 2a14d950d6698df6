"""Decides which checkpoints must stay, and frees the vault blobs that only the others held.

It is a mark and sweep. gc uses it, and so does a checkpoint that finds the vault full.
"""

import math
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from git_ckpt import paths
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.store.commits import REMOTES, auto_ref, state_hash
from git_ckpt.store.database import INTENT
from git_ckpt.store.git_state import GitState
from git_ckpt.store.git_tier import UNMEASURED, GitSizes
from git_ckpt.store.items import Item, Tier
from git_ckpt.store.manifest import EMPTY, Difference, below
from git_ckpt.store.splitting import Trees
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault

SAFETY_DAYS = 14
DAY = 86_400

_CLOCK_READINGS = "clock_readings"  # a fact of the repository: the time at the last few gcs, at least a day apart
_READINGS_KEPT = 4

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
    """The blobs that some states need. Each state costs what differs from the one marked before it.

    `size` also counts what the states need of `git`, our objects there.
    """

    def __init__(self, store: Store, journal: Journal, git: GitSizes = UNMEASURED) -> None:
        self._store = store
        self._journal = journal
        self._version = store.data_version()
        self._trees = Trees(store.vault)
        self._sizes = store.vault.sizes()  # before the journal is read: whatever is added later is never swept
        self.newest = journal.checkpoints.highest_id()  # later checkpoints are for `catch_up`
        self._attachments = journal.attachments()
        self._outside_files = journal.outside_files.blobs()
        self._listed = with_listed(store.vault, store.vault.fresh)
        self._git_states: set[bytes | None] = set()  # those whose blobs are marked
        self._last = {False: EMPTY, True: EMPTY}  # the last manifest marked, without and with the git tier's content
        self._git = git
        self._unmarked_in_git = set(git.blobs)
        self.unmarked = set(self._sizes)
        self.passed_over: Collection[tuple[bytes, bytes, int]] = ()  # by path, hash and tier: see `mark_item`
        self.size = 0
        self.size_in_git = 0
        self._keep(self._listed)

    def size_of_everything(self) -> int:
        return sum(self._sizes.values()) + self._git.total

    def unmarked_newest_first(self) -> list[bytes]:
        """So a blob comes before those that it lists."""
        return [hash for hash in reversed(self._sizes) if hash in self.unmarked]

    def _keep(self, hashes: Iterable[bytes], oids: Iterable[str] = (), limit: float = math.inf, more: int = 0) -> bool:
        """Marks blobs of the vault and of git, and counts `more` bytes of git's, if all that then fits the limit."""
        hashes, oids = self._trees.with_parts(hashes, self.unmarked), self._unmarked_in_git.intersection(oids)
        in_git = sum(self._git.blobs[each] for each in oids) + more
        added = sum(self._sizes[each] for each in hashes) + in_git
        if added and self.size + added > limit:
            return False
        self.unmarked -= hashes
        self._unmarked_in_git -= oids
        self.size += added
        self.size_in_git += in_git
        return True

    def _load(self, hash: bytes | None) -> State | None:
        return State.load(self._store.vault, hash) if hash and self._store.vault.has(hash) else None

    def mark_checkpoint(self, checkpoint: Checkpoint, limit: float = math.inf) -> bool:
        """Marks its state and its attachments, if all that is marked then fits the limit."""
        assert checkpoint.state is not None
        listed = with_listed(self._store.vault, self._attachments.get(checkpoint.id, ()), self._listed)
        attached = {*listed, *self._outside_files.get(checkpoint.id, ())}
        if not self.mark_state(checkpoint.state, attached, limit, is_published=bool(checkpoint.commit)):
            return False
        self._listed |= listed
        return True

    def mark_state(
        self, hash: bytes, attached: Iterable[bytes] = (), limit: float = math.inf, *, is_published: bool = True
    ) -> bool:
        """The vault's copy of content in the git tier is needed only until the state is published."""
        self._store.progress("Finding what is in use", len(self._sizes) - len(self.unmarked), len(self._sizes))
        needed, oids = {hash, *attached}, []
        if state := self._load(hash):
            for path, _, item in differences(self._store, self._last[not is_published], state.manifest):
                if item is None or (self.passed_over and (path, item.hash, item.tier) in self.passed_over):
                    continue
                if item.is_directory or item.tier == Tier.VAULT or (item.is_in_git and not is_published):
                    needed.add(item.hash)
                elif item.is_in_git and self._unmarked_in_git:
                    oids.append(self._store.blobs.oid(item))
            needed.update((state.manifest, bytes.fromhex(state.staged.extras)))
            if state.git and state.git not in self._git_states and self._store.vault.has(state.git):
                needed.update((state.git, *GitState.load(self._store.vault, state.git).blobs()))
        share = self._git.rest // max(self._git.checkpoints, 1) if is_published else 0
        if not self._keep(needed, oids, limit, share):
            return False
        if state:
            self._git_states.add(state.git)
            self._last[not is_published] = state.manifest
        return True

    def _places_of(self, item: Item, *, is_published: bool) -> tuple[list[bytes], list[str]]:
        if item.is_in_git and is_published:
            return [], [self._store.blobs.oid(item)]
        return [item.hash], []

    def mark_item(self, item: Item, limit: float, *, is_published: bool) -> bool:
        """Marks a file's content, if it fits the limit. `mark_state` leaves what is `passed_over` to this."""
        return self._keep(*self._places_of(item, is_published=is_published), limit)

    def costs_of(self, items: Iterable[tuple[Item, bool]]) -> list[int]:
        """What marking each file, published or not, would add after those before it. Nothing is marked."""
        before = self.unmarked.copy(), self._unmarked_in_git.copy(), self.size, self.size_in_git
        costs = []
        for item, is_published in items:
            size = self.size
            self.mark_item(item, math.inf, is_published=is_published)
            costs.append(self.size - size)
        self.unmarked, self._unmarked_in_git, self.size, self.size_in_git = before
        return costs

    def mark_new_state(self, hash: bytes, base: bytes | None) -> None:
        """Marks all that a state has, in any tier, and its `base` lacks. The base must be marked already."""
        state = self._load(base)
        last, passed_over = self._last[True], self.passed_over
        self._last[True], self.passed_over = state.manifest if state else EMPTY, ()
        self.mark_state(hash, is_published=False)
        self._last[True], self.passed_over = last, passed_over

    def catch_up(self) -> None:
        """Marks what other processes have recorded since the last call."""
        version, self._version = self._version, self._store.data_version()
        if version == self._version:
            return
        self._keep(self._trees.parts_of_new_lists())
        checkpoints = self._journal.checkpoints
        for checkpoint in checkpoints.live_after(self.newest):
            assert checkpoint.state is not None
            previous = checkpoints.get(checkpoint.previous)
            self.mark_new_state(checkpoint.state, previous.state if previous else None)
            self.newest = checkpoint.id
        for safety, goal in intents(self._store):
            self.mark_new_state(goal, safety)
        attachments, outside_files = self._journal.attachments(), self._journal.outside_files.blobs()
        listed = with_listed(self._store.vault, _added(self._attachments, attachments), self._listed)
        self._listed |= listed
        self._keep([*listed, *_added(self._outside_files, outside_files)])
        self._attachments, self._outside_files = attachments, outside_files


def _added(old: Mapping[int, list[bytes]], new: Mapping[int, list[bytes]]) -> list[bytes]:
    """The blobs of each checkpoint whose list has changed."""
    return [hash for checkpoint, hashes in new.items() if hashes != old.get(checkpoint) for hash in hashes]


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
    """Each workspace's newest checkpoint, and those around running entries and recent restores."""
    if now is None:
        now = believed_time(store, journal)
    return journal.checkpoints.protected(restores_since=now - SAFETY_DAYS * DAY)


def mark_kept(
    store: Store,
    journal: Journal,
    abandoned: Collection[str] = (),
    now: float | None = None,
    git: GitSizes = UNMEASURED,
) -> tuple[Marks, list[Checkpoint]]:
    """Marks what must stay. Also returns the checkpoints that may go, newest first.

    Of an `abandoned` workspace, only what was saved must stay.
    """
    marks = Marks(store, journal, git)
    live = [each for each in reversed(journal.checkpoints.live_in_repository()) if each.id <= marks.newest]
    # The newest of these may have a successor by now, and `catch_up` builds on it.
    protected_ids = protected(store, journal, now).union({each.workspace: each.id for each in live[::-1]}.values())
    unfinished = intents(store, abandoned)
    states = set(referenced_states(store, abandoned)).union(*unfinished)
    expendable = []
    for checkpoint in live:
        if checkpoint.state in states or (checkpoint.id in protected_ids and checkpoint.workspace not in abandoned):
            marks.mark_checkpoint(checkpoint)
        else:
            expendable.append(checkpoint)
    for safety, goal in unfinished:
        marks.mark_new_state(goal, safety)
    for hash in states - {each.state for each in live}:
        marks.mark_state(hash)
    return marks, expendable


def mark_everything(store: Store, journal: Journal) -> Marks:
    marks, expendable = mark_kept(store, journal)
    keep_within(marks, expendable, math.inf)
    return marks


def keep_within(marks: Marks, candidates: Sequence[Checkpoint], size: float) -> list[Checkpoint]:
    """Marks the newest candidates that fit in `size` bytes in all, and returns the rest."""
    for position, checkpoint in enumerate(candidates):
        if not marks.mark_checkpoint(checkpoint, size):
            return list(candidates[position:])
    return []


def sweep(store: Store, unmarked: Collection[bytes]) -> None:
    """Removes blobs, inside a transaction. The store is `alone`."""
    store.vault.remove(unmarked)
    store.content_reasons.remove(unmarked)
    store.manifests.forget()
