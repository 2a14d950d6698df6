"""All that the worktrees of one repository share: the database, the vault, git's objects, our refs and the lock."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Protocol, TypeVar, cast

from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.refs import Refs
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store import database
from git_ckpt.store.blobs import Blobs
from git_ckpt.store.lock import Lock
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.vault import Vault

T = TypeVar("T")

# Is told of long work: what it is, how much is done, and how much there is (0 if that is not known).
Progress = Callable[[str, int, int], None]


class HasState(Protocol):
    @property
    def state(self) -> bytes | None: ...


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
        self.after_commit: list[Callable[[], None]] = []  # run, still under the lock, if this transaction commits
        self.on_forget: list[Callable[[], None]] = []  # empty the caches that others build on ours
        self._around_transaction = around_transaction
        self._memo: dict[str, tuple[object, Any]] = {}

        os.makedirs(self.directory, 0o700, exist_ok=True)
        if os.stat(self.directory).st_mode & 0o077:  # someone made it by hand, to put config.toml in it
            os.chmod(self.directory, 0o700)
        self.db = database.connect(self.directory)
        self._database_inode = self._find_database()
        self.lock = Lock(self.directory, lambda: self.progress("Waiting for another git ckpt", 0, 0))
        self.locked, self.try_lock = self.lock.held, self.lock.try_to_take
        self.vault = Vault(f"{self.directory}/vault", self.db)
        self.manifests = Manifests(self.vault)
        self.objects = ObjectReader(repo)
        self.blobs = Blobs(self.vault, self.objects, repo.oid_size)
        self.refs = Refs(repo, self.lock.fd)
        self.facts = database.Facts(self.db)
        self.private = database.PrivatePaths(self.db)

    def close(self) -> None:
        self.objects.close()
        self.vault.finish(None)
        self.db.close()
        os.close(self.lock.fd)

    def _find_database(self) -> files.Signature:
        return files.signature(f"{self.directory}/{database.FILE_NAME}")[:1]

    @property
    def is_outdated(self) -> bool:
        """Whether the database that we have open has since been deleted, or replaced by fsck."""
        return self._find_database() != self._database_inode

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
            if self.is_outdated:  # going by the old index, we would cut new blobs off the vault's packs
                raise CkptError("the journal was deleted or replaced meanwhile", "try again")
            self.db.execute("BEGIN IMMEDIATE")
            self.is_preview = preview
            committed: bool | None = False  # None while the outcome is unknown
            try:
                yield
                if not preview:
                    durable |= self.vault.flush()
                    committed = None
                    self.db.execute("COMMIT")
                    if durable:
                        database.make_durable(self.directory)
                    committed = True
            finally:
                self.is_preview = False
                follow_ups, self.after_commit = self.after_commit, []
                if not committed:
                    with suppress(sqlite3.Error):  # after some errors SQLite has rolled back by itself
                        self.db.execute("ROLLBACK")
                    self.forget_caches()
                self.vault.finish(committed)
            for follow_up in follow_ups if committed else ():
                follow_up()

    @contextmanager
    def _nested_preview(self) -> Iterator[None]:
        """Rolls back what is done inside it, and leaves the outer transaction as it was."""
        if self.is_preview:
            yield
            return
        follow_ups, self.after_commit = self.after_commit, []
        with self.vault.rolled_back():
            self.db.execute("SAVEPOINT preview")
            self.is_preview = True
            try:
                yield
            finally:
                self.is_preview, self.after_commit = False, follow_ups
                self.db.execute("ROLLBACK TO preview")
                self.db.execute("RELEASE preview")
                self.forget_caches()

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
