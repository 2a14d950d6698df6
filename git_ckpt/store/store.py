"""All that the worktrees of one repository share: the database, the vault, git's objects, our refs and the lock."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Protocol, TypeVar, cast

from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.refs import Refs
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store import database
from git_ckpt.store.hashes import hash_of, verified
from git_ckpt.store.items import Item
from git_ckpt.store.lock import Lock
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.vault import Vault

T = TypeVar("T")

# Called during long work with what it is, how much is done, and how much there is (0 if that is not known).
Progress = Callable[[str, int, int], None]


class HasState(Protocol):
    @property
    def state(self) -> bytes | None: ...


class Blobs:
    """Reads the content of stored items, from the vault or from git, whichever has it."""

    def __init__(self, vault: Vault, objects: ObjectReader, oid_size: int) -> None:
        self._vault = vault
        self._objects = objects
        self._oid_size = oid_size

    def oid(self, item: Item) -> str:
        return item.oid[: self._oid_size].hex()

    def chunks(self, item: Item) -> Iterator[bytes]:
        """Damage is raised by the end at the latest, so use nothing before then."""
        if not item.is_in_git or self._vault.has(item.hash):
            yield from self._vault.chunks(item.hash)
        else:
            oid = self.oid(item)
            yield from verified(self._objects.chunks(oid), item.hash, f"git object {oid} is corrupt")

    def read(self, item: Item) -> bytes:
        return b"".join(self.chunks(item))

    def read_many(self, items: Sequence[Item]) -> dict[bytes, bytes]:
        """The content of up to a few hundred small items, by hash. Large, missing and damaged ones are left out."""
        found = self._vault.read_packed([item.hash for item in items])
        if len(found) < len(items):
            hashes = {self.oid(item): item.hash for item in items if item.is_in_git and item.hash not in found}
            for oid, data in self._objects.read_many(hashes).items():
                if hash_of(data) == hashes[oid]:
                    found[hashes[oid]] = data
        return found


class Store:
    """Every change is made under the one lock. `around_transaction` is entered for the length of each transaction."""

    def __init__(
        self,
        repo: Repository,
        progress: Progress | None = None,
        around_transaction: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.repo = repo  # the worktree from which git is run
        self.directory = repo.store_dir
        self.progress: Progress = progress or (lambda *_: None)
        self.is_preview = False  # the current transaction will be rolled back
        self.before_commit: Callable[[], None] = lambda: None
        self.after_commit: list[Callable[[], None]] = []  # run, still under the lock, if this transaction commits
        self.on_forget: list[Callable[[], None]] = []  # called to empty other caches whenever ours are
        self._around_transaction = around_transaction
        self._memo: dict[str, tuple[object, Any]] = {}

        os.makedirs(self.directory, 0o700, exist_ok=True)
        if os.stat(self.directory).st_mode & 0o077:  # someone made it by hand, to put config.toml in it
            os.chmod(self.directory, 0o700)
        self.db = database.connect(self.directory)
        self._changes_synced = self.db.total_changes
        self._database_inode = self._inode_of_database()
        self.lock = Lock(self.directory, lambda: self.progress("Waiting for another git ckpt", 0, 0))
        self.locked = self.lock.held
        self.try_lock = self.lock.try_to_take
        self.vault = Vault(f"{self.directory}/vault", self.db)
        self.manifests = Manifests(self.vault)
        self.objects = ObjectReader(repo)
        self.blobs = Blobs(self.vault, self.objects, repo.oid_size)
        self.refs = Refs(repo, self.lock.fd)
        self.facts = database.Facts(self.db)
        self.private = database.PrivatePaths(self.db)
        self.content_reasons = database.ContentReasons(self.db)

    def close(self) -> None:
        self.objects.close()
        self.vault.finish(None)
        self.db.close()
        os.close(self.lock.fd)

    def _inode_of_database(self) -> files.Signature:
        return files.signature(f"{self.directory}/{database.FILE_NAME}")[:1]

    @property
    def is_outdated(self) -> bool:
        """Whether the database that we have open has since been deleted, or replaced by fsck."""
        return self._inode_of_database() != self._database_inode

    @property
    def in_transaction(self) -> bool:
        return self.db.in_transaction

    @contextmanager
    def transaction(self, *, durable: bool = False, preview: bool = False) -> Iterator[None]:
        """Makes changes to the journal and the vault all or nothing. An inner transaction joins the outer one.

        New content is on disk when this ends; `durable` syncs the journal even if there is none. A `preview`
        is always rolled back, which lets a dry run do all that the real run would.
        """
        if self.in_transaction:
            with self._nested_preview() if preview else nullcontext():
                yield
            return
        with self.locked(), self._around_transaction():
            if self.is_outdated:  # with the old index's pack sizes, we would truncate newer blobs
                raise CkptError("the journal was deleted or replaced meanwhile", "try again")
            self.db.execute("BEGIN IMMEDIATE")
            self.is_preview = preview
            committed: bool | None = False  # None while the outcome is unknown
            try:
                yield
                if not preview:
                    durable |= self.vault.flush()
                    self.before_commit()
                    committed = None
                    self.db.execute("COMMIT")
                    if durable:
                        self.sync()
                    committed = True
            finally:
                self.is_preview = False
                follow_ups = self.after_commit
                self.after_commit = []
                if not committed:
                    with suppress(sqlite3.Error):  # after some errors SQLite has rolled back by itself
                        self.db.execute("ROLLBACK")
                    self.forget_caches()
                self.vault.finish(committed)
            if committed:
                for follow_up in follow_ups:
                    follow_up()

    @contextmanager
    def _nested_preview(self) -> Iterator[None]:
        """Rolls back what is done inside it, and leaves the outer transaction as it was."""
        was_preview = self.is_preview
        follow_ups = self.after_commit.copy()
        with self.vault.rolled_back():
            self.db.execute("SAVEPOINT preview")
            self.is_preview = True
            try:
                yield
            finally:
                self.is_preview = was_preview
                self.after_commit = follow_ups
                if self.in_transaction:  # after some errors SQLite has rolled all of it back by itself
                    self.db.execute("ROLLBACK TO preview")
                    self.db.execute("RELEASE preview")
                self.forget_caches()

    def sync(self) -> None:
        """Puts on disk every transaction that has been committed through this store."""
        if self.db.total_changes != self._changes_synced and not self.in_transaction:
            database.make_durable(self.directory)
            self._changes_synced = self.db.total_changes

    def release_free_pages(self) -> None:
        """Shrinks the database's file after rows were deleted."""
        self.db.executescript("PRAGMA incremental_vacuum")

    def forget_caches(self) -> None:
        self.manifests.forget()
        self.objects.forget_trees()
        self._memo.clear()
        for forget in self.on_forget:
            forget()

    def remembered(self, key: str, signature: object, compute: Callable[[], T]) -> T:
        """Caches a value for as long as `signature` stays the same, and no transaction is rolled back."""
        if key not in self._memo or self._memo[key][0] != signature:
            self._memo[key] = signature, compute()
        return cast("T", self._memo[key][1])

    def state(self, checkpoint: HasState) -> State:
        if checkpoint.state is None:
            raise CkptError("that checkpoint is gone: it expired, or was dropped or purged")
        state = State.load(self.vault, checkpoint.state)
        if self.manifests.node(state.manifest).get(b".git"):
            raise DamageError("a manifest holds the workspace's own '.git'")
        return state
