"""All that the worktrees of one repository share: the database, the vault, git's objects, our refs and the locks."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.refs import Refs
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store import connections, database, network
from git_ckpt.store.hashes import hash_of, verified
from git_ckpt.store.items import Item
from git_ckpt.store.lock import Locks
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.presence import Presence
from git_ckpt.store.state import State
from git_ckpt.store.vault import Vault

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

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
    """Every change is made under the worktree's lock. `around_transaction` is entered for each transaction."""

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
        self.size_to_publish = 0  # of the git tier's files that this process has stored, until the daemon resets it
        self.before_writing: Callable[[], None] = lambda: None  # called just before the write lock is taken
        self.before_commit: Callable[[], None] = lambda: None
        self.before_others_write: Callable[[], None] = lambda: None  # after each commit, with the write lock still held
        self.after_commit: list[Callable[[], None]] = []  # run, under the worktree's lock, if this transaction commits
        self.on_forget: list[Callable[[], None]] = []  # called to empty other caches whenever ours are
        self._around_transaction = around_transaction
        self._is_in_transaction = False
        self._write_lock = ExitStack()  # holds it while a transaction is writing
        self._memo: dict[str, tuple[object, Any]] = {}
        self._git = repo.git
        self._scratch: TemporaryDirectory[str] | None = None

        self.locks = Locks(self.directory, repo.own_dir, lambda: self.progress("Waiting for another git ckpt", 0, 0))
        self.is_read_only = self.locks.refusal is not None  # as in an agent's sandbox. Only previews work then.
        with ExitStack() as opened:
            opened.callback(self.locks.close)
            if not self.is_read_only and os.stat(self.directory).st_mode & 0o077:
                os.chmod(self.directory, 0o700)  # someone made it by hand, to put config.toml in it
            self.db = (connections.connect_to_read if self.is_read_only else connections.connect)(self.directory)
            opened.pop_all()
        self.presence = Presence(self.directory, is_shared=self.db.is_shared)
        self.db.around_write = self._writing
        self._changes_synced = self.db.total_changes
        self._database_identity = self._identify_database()
        self.locked = self.locks.locked
        self.try_lock = self.locks.try_lock
        self.alone = self.locks.alone
        self.vault = Vault(f"{self.directory}/vault", self.db, self._committing_at_once)
        self.manifests = Manifests(self.vault)
        self.objects = ObjectReader(repo)
        self.blobs = Blobs(self.vault, self.objects, repo.oid_size)
        self.refs = Refs(repo, self.locks.for_children)
        self.facts = database.Facts(self.db)
        self.private = database.PrivatePaths(self.db)
        self.content_reasons = database.ContentReasons(self.db)

    def close(self) -> None:
        self.objects.close()
        self.vault.finish(None)
        self.locks.close()
        self.db.close()
        if self._scratch:
            self._scratch.cleanup()
            self.repo.git = self._git

    def clock(self) -> int:
        """The time that the file system would stamp on a file now, which can lag behind the system's clock."""
        return time.time_ns() if self.is_read_only else files.clock(self.locks.worktree.fd)

    def be_present(self) -> None:
        """Call it before storing one of this side's processes as an owner, so that other sides take it to be alive."""
        if not (self.is_preview or self.is_read_only):
            self.presence.hold()

    def scratch_directory(self) -> str | None:
        """Where temporary files go while we lack the worktree's lock. None if we have it.

        If the store is read-only, git's new objects go to `objects` in there too, from the first call on.
        """
        if self.locks.worktree.is_held:
            return None
        if self._scratch is None:
            from tempfile import TemporaryDirectory

            self._scratch = TemporaryDirectory(prefix="git-ckpt-")
            if self.is_read_only:
                os.mkdir(objects := f"{self._scratch.name}/objects")
                self.repo.git = self.repo.git.writing_objects_to(objects).also_reading(
                    f"{self.repo.common_dir}/objects"
                )
                self.objects.use(self.repo.git)
        return self._scratch.name

    def _identify_database(self) -> files.Signature:
        """Its inode. A read-only connection may not see later commits, so for one of those any write counts."""
        path = f"{self.directory}/{database.FILE_NAME}"
        if self.is_read_only:
            return files.signature(path) + files.signature(f"{path}-wal")
        return files.signature(path)[:1]

    @property
    def is_outdated(self) -> bool:
        """Whether the database that we have open has since been deleted, replaced, or shared with another machine."""
        has_other_mode = not self.is_read_only and network.is_marked(self.directory) != self.db.is_shared
        return has_other_mode or self._identify_database() != self._database_identity

    @property
    def in_transaction(self) -> bool:
        return self._is_in_transaction or self.db.in_transaction

    @contextmanager
    def transaction(self, *, durable: bool = False, preview: bool = False) -> Iterator[None]:
        """Makes changes to the journal and the vault all or nothing. An inner transaction joins the outer one.

        Other worktrees have to wait from its first write to the journal until it ends, so do long work before that.
        New content is on disk when it ends; `durable` syncs the journal even if there is none. A `preview` takes no
        lock and is always discarded, which lets a dry run do all that the real run would.
        """
        if self.in_transaction:
            with self._nested_preview() if preview else nullcontext():
                yield
        elif preview:
            with self._around_transaction(), self._preview():
                yield
        else:
            with self.locked(), self._around_transaction():
                try:
                    with self._real_transaction(durable=durable):
                        yield
                finally:
                    follow_ups, self.after_commit = self.after_commit, []
                for follow_up in follow_ups:
                    follow_up()

    def start_writing(self) -> None:
        """The first write does this. Call it sooner to read, and then change, what other worktrees also change."""
        if self.db.is_writing:
            return
        postponed = self.db.postponed
        assert postponed is not None
        if self.is_preview:
            self.db.work_on_copy()
        else:
            self.vault.prepare()
            while len(postponed.reasons) > database.ROWS_AT_ONCE:
                some = dict(postponed.reasons.popitem() for _ in range(database.ROWS_AT_ONCE))
                with self._committing_at_once():
                    self.content_reasons.add(some)
            self._begin()
        self.db.postponed = None
        postponed.write(self.db)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.transaction():
            self.start_writing()
            yield

    def _check_is_current(self) -> None:
        if self.is_outdated:  # with the old index's pack sizes, we would truncate newer blobs
            raise CkptError("the journal was deleted or replaced meanwhile", "try again")

    def _begin(self) -> None:
        self.before_writing()
        self._write_lock.enter_context(self.locks.write.held())
        self._check_is_current()
        self.db.execute("BEGIN IMMEDIATE")

    def _stop_writing(self) -> None:
        with suppress(sqlite3.Error):
            self.db.rollback()  # which does nothing after a commit
        self._write_lock.close()

    @contextmanager
    def _real_transaction(self, *, durable: bool) -> Iterator[None]:
        self._check_is_current()
        self._is_in_transaction, self.db.postponed = True, database.Postponed()
        committed: bool | None = False  # None while the outcome is unknown
        try:
            yield
            if self.db.is_writing or self.db.postponed or self.vault.has_added:
                self.start_writing()
                durable |= self.vault.flush()
                self.before_commit()
                committed = None
                self.db.execute("COMMIT")
                self.before_others_write()
                self._write_lock.close()
            if durable:
                self._sync()
            committed = True
        finally:
            self._is_in_transaction, self.db.postponed = False, None
            self._stop_writing()
            if not committed:
                self.forget_caches()
            self.vault.finish(committed)

    def commit_so_far(self) -> None:
        """Lets other worktrees write during slow work. The transaction goes on, but can no longer take this back."""
        if self.is_preview or not self.db.is_writing:
            return
        committed: bool | None = False
        try:
            has_content = self.vault.flush()
            self.before_commit()
            committed = None
            self.db.execute("COMMIT")
            self.before_others_write()
            self._write_lock.close()
            if has_content:
                self._sync()
            committed = True
        finally:
            self.vault.finish(committed)
        self.db.postponed = database.Postponed()

    @contextmanager
    def _committing_at_once(self) -> Iterator[None]:
        """In a transaction that has not written yet, commits a few rows that do no harm if the rest is rolled back."""
        postponed, self.db.postponed = self.db.postponed, None
        try:
            self._begin()
            yield
            self.before_commit()
            self.db.execute("COMMIT")
            self.before_others_write()
        finally:
            self._stop_writing()
            self.db.postponed = postponed
        os.sched_yield()  # to whoever was waiting for the lock, which we may be about to take again

    @contextmanager
    def _preview(self) -> Iterator[None]:
        self._is_in_transaction = self.is_preview = True
        self.db.postponed = database.Postponed()
        try:
            with self.vault.previewing():
                yield
        finally:
            self._is_in_transaction = self.is_preview = False
            self.db.postponed = None
            self.db.discard_copy()
            self.after_commit = []
            self.forget_caches()

    @contextmanager
    def _nested_preview(self) -> Iterator[None]:
        """Rolls back what is done inside it, and leaves the outer transaction as it was."""
        was_preview = self.is_preview
        follow_ups = self.after_commit.copy()
        self.start_writing()
        self.vault.index()
        with self.vault.previewing():
            self.db.execute("SAVEPOINT preview")
            self.is_preview = True
            try:
                yield
            finally:
                self.is_preview = was_preview
                self.after_commit = follow_ups
                if self.db.is_writing:  # after some errors SQLite has rolled all of it back by itself
                    self.db.execute("ROLLBACK TO preview")
                    self.db.execute("RELEASE preview")
                self.forget_caches()

    def sync(self) -> None:
        """Puts on disk every transaction that has been committed through this store."""
        if not self.in_transaction:
            self._sync()

    def _sync(self) -> None:
        if self.db.total_changes != self._changes_synced and not self.is_read_only:
            database.make_durable(self.directory)
            self._changes_synced = self.db.total_changes

    def data_version(self) -> int:
        """It changes whenever another process has committed."""
        return int(self.db.execute("PRAGMA data_version").fetchone()[0])

    @contextmanager
    def keeping_writers_out(self) -> Iterator[None]:
        """For one of many brief steps that change the database's file, and none of its rows."""
        with self.locks.write.held():
            yield
        self.locks.let_others_in()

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
