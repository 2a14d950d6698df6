"""What belongs to one worktree alone: its files, its index, and the cache of how its files last looked."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.index import IndexFile
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files, sides, threads
from git_ckpt.scan.early import EarlyScan
from git_ckpt.scan.table import StatTable
from git_ckpt.store.commits import MAIN
from git_ckpt.store.store import Store


class Worktree:
    def __init__(self, repo: Repository, store: Store) -> None:
        self.repo = repo
        self.own_dir = repo.own_dir
        self.index = IndexFile(repo, store.objects, store.scratch_directory)
        # Each machine sees its own inode numbers, and would read every file again after another's scan.
        self.table_path = f"{self.own_dir}/table-{sides.ours().host}" if store.db.is_shared else f"{self.own_dir}/table"
        self._store = store
        self._table: StatTable | None = None
        self._loading_table: Callable[[], StatTable] | None = None
        self._loading_since = 0
        self.root_fd = os.open(repo.root, os.O_RDONLY | os.O_DIRECTORY)
        store.on_forget.append(self._forget_table)

    def close(self) -> None:
        os.close(self.root_fd)

    def workspace_id(self) -> str:
        """A linked worktree's id is more than its name, because git reuses the name of one that was removed."""
        if not self.repo.is_linked:
            return MAIN
        path = f"{self.own_dir}/id"
        if not files.read_if_present(path):
            if self._store.is_read_only:
                return "unregistered"  # it has no history, and gets none
            with self._store.locked():
                if not files.read_if_present(path):
                    stem = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(self.repo.root))[:40].strip("-")
                    files.replace(path, f"{stem or 'worktree'}-{os.urandom(4).hex()}".encode())
        id = (files.read_if_present(path) or b"").decode(errors="replace").strip()
        if not re.fullmatch(r"[\w-]+", id, re.ASCII):
            raise CkptError(f"'{path}' is damaged", "remove it, and this worktree gets a new id")
        return id

    def clock(self) -> int:
        """The time that the file system would stamp on a file now, which can lag behind the system's clock."""
        return self._store.clock()

    @property
    def table(self) -> StatTable:
        if self._table is None:
            loading, self._loading_table = self._loading_table, None
            self._table = loading() if loading else self._load_table()
        return self._table

    def scanned_ahead_at(self) -> int | None:
        """When the scan began that the next checkpoint will use, if there is one. This does not wait for it."""
        if self._table is None and self._loading_table:
            return self._loading_since
        return self.table.now if self.table.ahead is not None else None

    def _load_table(self) -> StatTable:
        return StatTable.load(self.root_fd, self.table_path)

    def _forget_table(self) -> None:
        self._table = None

    def save_table(self) -> None:
        """Keeps the stat table for the next process. It is only a cache, so a failure is no error."""
        if self._table and self._table.manifest and not self._store.in_transaction and self._store.try_lock():
            with self._store.locked(), suppress(OSError):
                self._table.save(self.table_path)

    @contextmanager
    def scanning_ahead(self, early: EarlyScan | None = None, *, dry_run: bool = False) -> Iterator[None]:
        """Holds the lock, and has the next checkpoint's scan run on a thread while Python loads the code for it."""

        def scanned() -> StatTable:
            table = self._load_table()
            table.scan_ahead(self._loading_since)
            return table

        with self._store.locked(dry_run=dry_run):
            if self._table is None:
                if early and not self._store.db.is_shared and early.counts(self.repo, self._store.locks.worktree.fd):
                    self._loading_since, self._loading_table = early.began, early.wait
                else:
                    self._loading_since = self.clock()
                    self._loading_table = threads.meanwhile(scanned)
            try:
                yield
            finally:
                if (self._loading_table or self._table) and self.table.ahead is not None:
                    self._forget_table()  # the scan updated it, but no checkpoint recorded what the scan found
