"""Makes what a checkpoint borrows from git outlast a power cut, at a cost that follows what git has written."""

from collections.abc import Callable, Collection

from git_ckpt.git import durability
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.database import Facts
from git_ckpt.store.store import Store

# Facts: the time on the file system's clock before which all was synced.
_OBJECTS = "objects_synced"  # the repository's
_STATE = "git_state_synced"  # each workspace's


def has_synced_before(journal: Journal) -> bool:
    return journal.facts.get(_STATE) is not None


def sync_all(store: Store, journal: Journal) -> None:
    """Call it after git's state was read, in the transaction that records it."""
    sync_objects(store)
    _catch_up(store, journal.facts, _STATE, lambda since: durability.sync_state(store.repo, since))


def sync_objects(store: Store, own: Collection[str] = ()) -> None:
    """`own` are objects that we have just written, and so synced. After this call they no longer count as new."""
    _catch_up(store, store.facts, _OBJECTS, lambda since: durability.sync_objects(store.repo, since, own))


def _catch_up(store: Store, facts: Facts, key: str, sync: Callable[[int], None]) -> None:
    now, since = files.clock(store.lock.fd), facts.get(key) or 0
    sync(since if since <= now else 0)  # if the clock has stepped back, no timestamp says what is new
    facts.set(key, now)
