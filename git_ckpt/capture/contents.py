"""Reads changed files and puts their content where it is safe."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from stat import S_IMODE

from git_ckpt import paths
from git_ckpt.capture.budget import Budget
from git_ckpt.capture.walk import GONE, Unread, kind_of, watched_item
from git_ckpt.errors import DamageError
from git_ckpt.scan.reader import Content, Earlier, Reader, Request
from git_ckpt.scan.table import Stat
from git_ckpt.store import splitting
from git_ckpt.store.items import PLAIN, Item, Reason
from git_ckpt.store.lists import Part
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

_ATTEMPTS = 3
_REFUSED = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)


class Contents:
    """Stores files for one pass. The results are `items`, `stats`, `changed` and `torn`.

    Content goes into the vault, and the git tier's moves on to git when it is published. With
    `index_tree`, content that git has already is borrowed instead: what is staged at the same path,
    and what the previous item held. Without a `budget`, everything is stored.
    """

    def __init__(
        self, worktree: Worktree, store: Store, budget: Budget | None = None, index_tree: str | None = None
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._budget = budget
        self._index_tree = index_tree
        self._reader = Reader(worktree.root_fd, worktree.repo.hasher, LARGE)
        self.items: dict[bytes, Item | None] = {}
        self.stats: dict[bytes, Stat] = {}  # of each file as it was read; kept only without a budget
        self.changed: set[bytes] = set()  # files that changed or went at any time after they were listed
        self.torn: set[bytes] = set()  # those of them whose item may be nothing that the file ever held

    def store(self, unread: Sequence[Unread]) -> None:
        requests = [
            Request(
                path,
                stat,
                reason == PLAIN,
                old.hash if old and old.is_in_git else None,
                Earlier(old.hash, old.size, splitting.start_of_last_span(old.size))
                if old and stat.size > LARGE
                else None,
            )
            for path, stat, reason, old in unread
        ]
        databases, total, done = [], sum([file.stat.size for file in unread]) + len(unread), 0
        for file, request, content in zip(unread, requests, self._reader.read_all(requests), strict=True):
            if file.reason != PLAIN and self._budget and self._budget.is_late(file):
                break
            if content:
                self._keep(file, content)
            else:
                content = self._store_alone(file, request)
            # A large file's content is not at hand, so any of those may be a database.
            if content and (content.data is None or content.data[:16] == paths.SQLITE_MAGIC):
                databases.append(file.path)
            done += file.stat.size + 1
            if file.stat.size > LARGE or done == total or len(self.items) % 64 == 0:
                self._store.progress("Saving", done, total)
        for file in unread[len(self.items) :]:
            self.items[file.path] = watched_item(file.stat, Reason.OUT_OF_TIME)
        self._check_databases(unread, databases)
        self.changed |= self.torn

    def _store_alone(self, file: Unread, request: Request) -> Content | None:
        """Stores a file that a batch could not read: a link, or one that has changed since it was listed."""
        try:
            for attempt in range(1, _ATTEMPTS + 1):
                content = self._reader.read(request)
                if content.is_stable or attempt == _ATTEMPTS:
                    break
            if not content.is_stable:
                self.torn.add(file.path)
            self._keep(file, content)
        except OSError as error:
            # Errors from reading carry the file's name. A full or failing vault is not this file's fault.
            if error.filename != file.path or error.errno not in (*GONE, *_REFUSED, errno.EINVAL):
                raise
            if error.errno in _REFUSED:
                self.items[file.path] = watched_item(file.stat, Reason.UNREADABLE)
            else:
                self.items[file.path] = None
                self.changed.add(file.path)
                if os.access(file.path, os.F_OK, dir_fd=self._worktree.root_fd):
                    self.torn.add(file.path)
            return None
        return content

    def _keep(self, file: Unread, content: Content) -> None:
        """Stores what was read, unless git has it or the budget refuses, and records the file's item."""
        path, _, reason, previous = file
        stat, hash, oid = content[:3]
        unchanged = reason == PLAIN and previous is not None and previous.hash == hash and previous.is_in_git
        if unchanged and previous:
            oid = previous.oid
        is_borrowed = reason == PLAIN and self._index_tree and (unchanged or self._is_staged(path, oid))
        if not is_borrowed:
            if self._budget and (demotion := self._budget.spend(file, hash)):
                self.items[path] = watched_item(stat, demotion)
                return
            stored = self._add(file, content)
            # Without a budget this is about to be the only copy, and it may rest on blobs that were there already.
            if not self._budget and self._store.vault.remove_if_damaged(stored.hash):
                stored = self._add(file, stored._replace(resumption=None))
            if stored is not content:
                stat, hash, oid = stored[:3]
        if stat is not file.stat and not stat.same(file.stat):
            self.changed.add(path)
        if reason == PLAIN and not oid:  # it shrank as it was read, so it has no blob id
            reason = Reason.PINNED

        mtime = 0 if reason == PLAIN else stat.mtime
        self.items[path] = Item(kind_of(stat), reason, S_IMODE(stat.mode), stat.size, mtime, hash, oid.ljust(32, b"\0"))
        if not self._budget:
            self.stats[path] = stat

    def _is_staged(self, path: bytes, oid: bytes) -> bool:
        staged = self._store.objects.lookup(self._index_tree, path)
        return staged is not None and staged[1] == oid.hex()

    def _add(self, file: Unread, content: Content) -> Content:
        """Returns what was stored. A large file is read again, and may have changed."""
        vault = self._store.vault
        if content.data is not None:
            vault.add(content.hash, content.data)
            return content
        if vault.has(content.hash) or self._add_growth(file, content):
            return content
        splitter = splitting.Splitter(vault)
        content = self._reader.read(Request(file.path, content.stat, file.reason == PLAIN), splitter.feed)
        if content.data is None:
            splitter.finish(content.hash)
        else:
            vault.add(content.hash, content.data)
        if not content.is_stable:
            self.torn.add(file.path)
        return content

    def _add_growth(self, file: Unread, content: Content) -> bool:
        """Stores a file that has only grown, from the earlier version's spans and its own end. False if it cannot."""
        if not (content.resumption and file.previous):
            return False
        spans = []
        with suppress(DamageError):
            spans = splitting.leading_spans(self._store.vault, Part(file.previous.hash, file.previous.size))
        if not spans:
            return False
        splitter = splitting.Splitter(self._store.vault, spans)
        if self._reader.read_rest(file.path, content.resumption, content.stat.size, splitter.feed) != content.hash:
            return False
        splitter.finish(content.hash)
        return True

    def _check_databases(self, unread: Sequence[Unread], candidates: list[bytes]) -> None:
        """A SQLite database and its log agree only if neither changed while the other was read."""
        if not candidates:
            return
        listed = {file.path: file.stat for file in unread}
        for database in candidates:
            unit = [path for path in paths.sqlite_unit(database) if path in listed and not path.endswith(b"-shm")]
            if len(unit) > 1 and not all(self._is_as_listed(path, listed[path]) for path in unit):
                self.torn.update(unit)

    def _is_as_listed(self, path: bytes, stat: Stat) -> bool:
        try:
            return stat.same(Stat.of(os.lstat(path, dir_fd=self._worktree.root_fd)))
        except OSError:
            return False
