"""A workspace and its repository's store, opened together. Every operation starts from one."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from git_ckpt.config import loader
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint, Checkpoints
from git_ckpt.journal.entries import Journal
from git_ckpt.platform import files, threads
from git_ckpt.store import database
from git_ckpt.store.commits import auto_ref, saved_ref
from git_ckpt.store.identity import identify
from git_ckpt.store.lock import Lock
from git_ckpt.store.vault import Vault

if TYPE_CHECKING:
    # `log` and its like need none of these, so each is loaded when it is first used.
    from git_ckpt.git.index import IndexFile
    from git_ckpt.scan.table import StatTable
    from git_ckpt.store.blobs import Blobs
    from git_ckpt.store.manifest import Manifests
    from git_ckpt.store.state import State

T = TypeVar("T")

# Told of long work: what it is, how much is done, and of how much (0 if that is not known).
Progress = Callable[[str, int, int], None]


class Workspace:
    """Use it in a `with`. One lock serves the whole repository, and every change is made under it."""

    def __init__(self, repo: Repository, progress: Progress | None = None, *, lenient: bool = False) -> None:
        self.repo = repo
        self.progress: Progress = progress or (lambda *_: None)
        self.store_dir, self.own_dir = repo.store_dir, repo.own_dir
        self.is_preview = False
        self.after_commit: list[Callable[[], None]] = []  # run, still locked, if this transaction commits
        self.is_lenient = lenient  # about a broken settings file
        self._settings = loader.Follower(repo)
        self.holding_config = self._settings.holding  # as each transaction does
        self._memo: dict[str, tuple[object, Any]] = {}
        self._loading_table: Callable[[], StatTable] | None = None

        for directory in (self.store_dir, self.own_dir):
            os.makedirs(directory, 0o700, exist_ok=True)
        if os.stat(self.store_dir).st_mode & 0o077:  # someone made it by hand, for config.toml
            os.chmod(self.store_dir, 0o700)
        self.db = database.connect(self.store_dir)
        self._journal_inode = self._find_journal()
        self.root_fd = os.open(repo.root, os.O_RDONLY | os.O_DIRECTORY)
        self._lock = Lock(self.store_dir, lambda: self.progress("Waiting for another git ckpt", 0, 0))
        self.locked, self.try_lock = self._lock.held, self._lock.try_to_take
        self.vault = Vault(f"{self.store_dir}/vault", self.db)
        self.objects = ObjectReader(repo)
        self.refs = Refs(repo, self._lock.fd)
        try:
            self._prepare_database()
            self.id = identify(repo, self.db, self._lock)
        except BaseException:
            self.close()
            raise
        self.auto_ref = auto_ref(self.id)
        self.saved_prefix = saved_ref(self.id)
        self.checkpoints = Checkpoints(self.db, self.id)
        self.journal = Journal(self.db, self.id)
        self.facts = database.Facts(self.db, self.id)
        self.shared_facts = database.Facts(self.db)
        self.private = database.PrivatePaths(self.db)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.objects.close()
        self.vault.finish(None)
        self.db.close()
        os.close(self.root_fd)
        os.close(self._lock.fd)

    def _find_journal(self) -> files.Signature:
        return files.signature(f"{self.store_dir}/{database.FILE_NAME}")[:1]

    @property
    def is_outdated(self) -> bool:
        """Whether the journal that we have open has since been deleted, or replaced by fsck."""
        return self._find_journal() != self._journal_inode

    def _prepare_database(self) -> None:
        if database.version(self.db) == database.FORMAT:
            return
        with self.locked():
            if not (version := database.version(self.db)):
                self._create_database()
            elif version < database.FORMAT:
                from git_ckpt.journal import migration

                migration.upgrade(self.db)

    def _create_database(self) -> None:
        from git_ckpt.store import vault

        database.begin_creating(self.db)
        vault.reindex(self.vault)  # the vault may have outlived an earlier journal
        if self.refs.list(NAMESPACE):
            from git_ckpt.journal import rebuild

            rebuild.from_refs(self.db, self.vault, self.refs, self.objects)
        self.db.execute("COMMIT")

    @property
    def config(self) -> loader.Config:
        """The settings as they are now, unless they are being held still."""
        return self._settings.current(lenient=self.is_lenient)

    @cached_property
    def manifests(self) -> "Manifests":
        from git_ckpt.store.manifest import Manifests

        return Manifests(self.vault)

    @cached_property
    def blobs(self) -> "Blobs":
        from git_ckpt.store.blobs import Blobs

        return Blobs(self.vault, self.objects, self.repo.oid_size)

    @cached_property
    def index(self) -> "IndexFile":
        from git_ckpt.git.index import IndexFile

        return IndexFile(self.repo, self.objects)

    @cached_property
    def table(self) -> "StatTable":
        loading, self._loading_table = self._loading_table, None
        return loading() if loading else self._load_table()

    def _load_table(self) -> "StatTable":
        from git_ckpt.scan.table import StatTable

        return StatTable.load(self.root_fd, f"{self.own_dir}/table")

    @contextmanager
    def scanning_ahead(self) -> Iterator[None]:
        """Holds the lock, and begins the first checkpoint's scan on a thread, while Python loads the code for it."""

        def scanned() -> "StatTable":
            table = self._load_table()
            table.now = self.clock()
            table.ahead = table.scan()
            return table

        with self.locked():
            self._loading_table = threads.meanwhile(scanned)
            try:
                yield
            finally:
                if (self._loading_table is not None or "table" in vars(self)) and self.table.ahead is not None:
                    self.forget_caches()  # nobody has heard what it found

    def save_table(self) -> None:
        """Keeps the stat table for the next process. It is only a cache, so failing to is no error."""
        table = self.__dict__.get("table")
        if table and table.manifest and not self.db.in_transaction:
            with self.locked(), suppress(OSError):
                table.save(f"{self.own_dir}/table")

    def clock(self) -> int:
        """The time as the file system would stamp it now, which can lag the system's clock."""
        os.utime(self._lock.fd)
        return os.fstat(self._lock.fd).st_ctime_ns

    @contextmanager
    def transaction(self, *, durable: bool = False, preview: bool = False) -> Iterator[None]:
        """Makes changes to the journal and the vault all or nothing. An inner one joins the outer.

        New content is on disk when this ends; `durable` asks that even without any. A `preview` is
        always rolled back, which lets a dry run do all that the real one would.
        """
        if self.db.in_transaction:
            yield
            return
        with self.locked(), self.holding_config():
            if self.is_outdated:  # going by its index, we would cut new blobs off the vault's packs
                raise CkptError("the journal was deleted or replaced meanwhile", "try again")
            self.db.execute("BEGIN IMMEDIATE")
            self.is_preview = preview
            committed: bool | None = False
            try:
                yield
                if not preview:
                    durable |= self.vault.flush()
                    committed = None
                    self.db.execute("COMMIT")
                    if durable:
                        database.make_durable(self.store_dir)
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

    def forget_caches(self) -> None:
        self.__dict__.pop("table", None)
        self.manifests.forget()
        self.objects.forget_trees()
        self._memo.clear()

    def remembered(self, key: str, signature: object, compute: Callable[[], T]) -> T:
        """What a long-lived process need not work out again while `signature` stays the same."""
        if key not in self._memo or self._memo[key][0] != signature:
            self._memo[key] = signature, compute()
        return cast("T", self._memo[key][1])

    def state(self, checkpoint: Checkpoint) -> "State":
        from git_ckpt.store.state import State

        if checkpoint.state is None:
            raise CkptError("that checkpoint is gone: it expired, or was dropped or purged")
        state = State.load(self.vault, checkpoint.state)
        if self.manifests.node(state.manifest).get(b".git"):
            raise DamageError("a manifest holds the workspace's own '.git'")
        return state
