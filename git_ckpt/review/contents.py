"""Reads many versions of files, some of which may be lost."""

from collections.abc import Iterable, Iterator, Sequence

from git_ckpt.errors import DamageError
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.sizes import MIB
from git_ckpt.store.items import Item
from git_ckpt.store.state import State
from git_ckpt.store.store import Blobs, Store

MOST_READ = 64 * MIB  # of one file
_BATCH_FILES, _BATCH_BYTES = 400, 16 * MIB


def state_of(store: Store, checkpoint: Checkpoint | None) -> State | None:
    """None if the checkpoint is gone, or cannot be read."""
    if not (checkpoint and checkpoint.state):
        return None
    try:
        # Going back through the journal, the state before one entry is usually that after the next one read.
        return store.remembered("last reviewed state", checkpoint.state, lambda: store.state(checkpoint))
    except DamageError:
        return None


def read_each(blobs: Blobs, items: Sequence[Item | None]) -> Iterator[bytes | None]:
    """The content of each item, or None if it is not stored, lost or too large. Where no file is, it is empty."""
    for batch in _batches(items):
        found = blobs.read_many([item for item in batch if item and _is_readable(item)])
        for item in batch:
            if item is None or item.is_directory:
                yield b""
            elif not _is_readable(item):
                yield None
            else:
                yield found[item.hash] if item.hash in found else _read(blobs, item)


def lost(store: Store, items: Iterable[Item]) -> set[bytes]:
    """The hashes of those stored files whose content neither the vault nor git has any more."""
    not_in_vault = [item for item in items if item.is_stored and not (item.is_directory or store.vault.has(item.hash))]
    pruned = store.objects.with_spare.missing([store.blobs.oid(item) for item in not_in_vault if item.is_in_git])
    return {item.hash for item in not_in_vault if not item.is_in_git or store.blobs.oid(item) in pruned}


def _is_readable(item: Item) -> bool:
    return item.is_stored and not item.is_directory and item.size <= MOST_READ


def _read(blobs: Blobs, item: Item) -> bytes | None:
    try:
        return blobs.read(item)
    except DamageError:
        return None


def _batches(items: Sequence[Item | None]) -> Iterator[Sequence[Item | None]]:
    start = size = 0
    for end, item in enumerate(items, 1):
        size += item.size if item else 0
        if end - start == _BATCH_FILES or size >= _BATCH_BYTES or end == len(items):
            yield items[start:end]
            start, size = end, 0
