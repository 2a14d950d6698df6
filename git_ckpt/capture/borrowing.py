"""Makes what a checkpoint borrows from git outlast a power cut, at a cost that follows what git has written."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from git_ckpt import paths
from git_ckpt.git import durability
from git_ckpt.git.objects import ObjectWriter
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.database import Facts
from git_ckpt.store.hashes import verified
from git_ckpt.store.items import FILE, PLAIN, Tier
from git_ckpt.store.store import Store

# Facts: the time on the file system's clock before which all was synced.
_OBJECTS = "objects_synced"  # the repository's
_STATE = "git_state_synced"  # each workspace's


def has_synced_before(journal: Journal) -> bool:
    return journal.facts.get(_STATE) is not None


def sync_all(store: Store, journal: Journal, manifest: bytes) -> None:
    """Call it after the workspace was found to hold `manifest`, in the transaction that records that."""
    with _since_last(store, store.facts, _OBJECTS) as since:
        if emptied := durability.sync_objects(store.repo, since):
            _write_again(store, manifest, emptied)
    with _since_last(store, journal.facts, _STATE) as since:
        durability.sync_state(store.repo, since)


def sync_objects(store: Store, own: Collection[str]) -> None:
    """`own` are objects that we have just written, and so synced. After this call they no longer count as new."""
    with _since_last(store, store.facts, _OBJECTS) as since:
        durability.sync_objects(store.repo, since, own)


@contextmanager
def _since_last(store: Store, facts: Facts, key: str) -> Iterator[int]:
    """Gives the time from which the caller must sync, and afterwards sets the fact to the time when it began."""
    now, since = store.clock(), facts.get(key) or 0
    yield since if since <= now else 0  # if the clock has stepped back, no timestamp says what is new
    facts.set(key, now)


def _write_again(store: Store, manifest: bytes, emptied: Collection[str]) -> None:
    """Mends staged blobs that a power cut has emptied, from their files. git would never write them again."""
    root, manifests = os.fsencode(store.repo.root), store.manifests
    with ObjectWriter(store.repo) as writer:
        for path, item in manifests.walk(manifest, lambda _, each: manifests.totals(each).files[Tier.GIT] > 0):
            if item.kind == FILE and item.reason == PLAIN and store.blobs.oid(item) in emptied:
                chunks = files.chunks(os.fsdecode(os.path.join(root, path)))
                changed = f"{paths.quoted(path)} changed while git's empty object for it was being mended"
                writer.add_blob(store.blobs.oid(item), item.size, verified(chunks, item.hash, changed))
