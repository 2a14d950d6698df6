"""Saves the content of outside files in the vault, within its budgets."""

from collections.abc import Callable, Iterator

from git_ckpt.errors import DamageError
from git_ckpt.journal.outside_files import Unsaved, Version
from git_ckpt.outside import versions
from git_ckpt.store.hashes import measure, verified
from git_ckpt.store.vault import Vault

Read = Callable[[], Iterator[bytes]]  # gives content from its beginning, each time that it is called


class NotSavedError(Exception):
    def __init__(self, reason: Unsaved) -> None:
        super().__init__(reason.value)
        self.reason = reason


class Saver:
    """Serves one transaction, in which it reads at most `most` bytes of files.

    `take_room` takes so many bytes from the vault's budget, and says whether it had them.
    """

    def __init__(self, vault: Vault, most: int, take_room: Callable[[int], bool]) -> None:
        self._vault = vault
        self.most = self._left = most
        self._take_room = take_room

    def save(self, version: Version, read: Read) -> Version:
        """Returns the version with its hash, or raises `NotSavedError`."""
        if versions.is_special(version):
            raise NotSavedError(Unsaved.SPECIAL)
        if versions.is_directory(version):
            return version
        if version.size > self._left:
            raise NotSavedError(Unsaved.OVER_BUDGET)
        hash, size = measure(_readable(read()))
        if not self._vault.has(hash):
            if not self._take_room(size):
                raise NotSavedError(Unsaved.OVER_BUDGET)
            self._vault.add_chunks(hash, _readable(verified(read(), hash, "it changed while it was read")))
        self._left -= size
        self._vault.fresh.add(hash)  # making room for the next file must not take this one
        return version._replace(hash=hash.hex())


def _readable(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A failure to read concerns one file. A failure to write the vault must end the transaction."""
    try:
        yield from chunks
    except (OSError, DamageError):
        raise NotSavedError(Unsaved.UNREADABLE) from None
