"""Splits the large blobs and wide nodes that earlier releases stored whole, so that their versions share parts.

Each step is a short transaction. A blob's parts are stored first, and its list takes its place only when all of them
are there. The caller keeps other gcs out, since until then nothing refers to those parts.
"""

from contextlib import suppress

from git_ckpt.errors import DamageError
from git_ckpt.store import splitting
from git_ckpt.store.manifest import MOST_WHOLE_NODE, pieces_if_node
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE

_OWN_FILE = 0  # the pack of a blob that has a file of its own


def convert(store: Store) -> None:
    """What is damaged stays as it is, for fsck to find. The old packs are left for compression to empty."""
    vault = store.vault
    for pack in [_OWN_FILE, *filter(vault.is_old, vault.uncompressed_packs())]:
        blobs = {hash: place.size for hash, place in vault.blobs_in(pack).items() if place.size > MOST_WHOLE_NODE}
        for done, (hash, size) in enumerate(blobs.items()):
            store.progress("Converting the vault", done, len(blobs))
            if not vault.has_room_to_copy(size):
                continue
            with suppress(DamageError):
                if pack == _OWN_FILE or size > LARGE:
                    _split_in_steps(store, hash)
                else:
                    _split_at_once(store, hash)


def _split_at_once(store: Store, hash: bytes) -> None:
    data = store.vault.read(hash)
    pieces = pieces_if_node(data)
    if pieces or len(data) > splitting.MOST_WHOLE:
        with store.transaction():
            _check_is_wanted(store, hash)
            if pieces:
                splitting.add_pieces(store.vault, hash, pieces)
            else:
                splitter = splitting.Splitter(store.vault)
                splitter.feed(data)
                splitter.finish(hash)
        store.locks.let_others_in()


def _split_in_steps(store: Store, hash: bytes) -> None:
    vault = store.vault
    splitter = splitting.Splitter(vault)
    for chunk in vault.chunks(hash):
        with store.transaction():
            _check_is_wanted(store, hash)
            splitter.feed(chunk)
        store.locks.let_others_in()
    with store.transaction():
        _check_is_wanted(store, hash)
        # A checkpoint that needed room may have removed some.
        if all(vault.has(span.hash) for span in splitter.spans):
            splitter.finish(hash)
            vault.remove_own_file(hash)


def _check_is_wanted(store: Store, hash: bytes) -> None:
    if not store.vault.has(hash):
        raise DamageError("it was removed meanwhile")
