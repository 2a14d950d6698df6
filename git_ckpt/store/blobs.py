"""The content of stored items, from the vault or from git, whichever has it."""

from collections.abc import Iterator, Sequence

from git_ckpt.git.objects import ObjectReader
from git_ckpt.store.hashes import hash_of, verified
from git_ckpt.store.items import Item
from git_ckpt.store.vault import Vault


class Blobs:
    def __init__(self, vault: Vault, objects: ObjectReader, oid_size: int) -> None:
        self._vault = vault
        self._objects = objects
        self._oid_size = oid_size

    def oid(self, item: Item) -> str:
        return item.oid[: self._oid_size].hex()

    def chunks(self, item: Item) -> Iterator[bytes]:
        """They have been checked against the item's hash by the time that they end."""
        if not item.is_in_git or self._vault.has(item.hash):
            yield from self._vault.chunks(item.hash)
        else:
            yield from verified(self._objects.chunks(oid := self.oid(item)), item.hash, f"git object {oid} is corrupt")

    def read(self, item: Item) -> bytes:
        return b"".join(self.chunks(item))

    def read_many(self, items: Sequence[Item]) -> dict[bytes, bytes]:
        """By hash, those of some hundred small items that can be had at one go, and are whole."""
        found = self._vault.read_packed([item.hash for item in items])
        if len(found) < len(items):
            in_git = {self.oid(item): item.hash for item in items if item.is_in_git and item.hash not in found}
            blobs = ((in_git[oid], data) for oid, data in self._objects.read_many(in_git).items())
            found.update((hash, data) for hash, data in blobs if hash_of(data) == hash)
        return found
