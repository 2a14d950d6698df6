"""Reads changed files and puts their content where it is safe."""

import errno
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from stat import S_IMODE

from git_ckpt import paths
from git_ckpt.capture.walk import GONE, Unread, Walk, kind_of, watched_item
from git_ckpt.config.loader import Config
from git_ckpt.git.objects import ObjectReader
from git_ckpt.scan.reader import Content, Reader, Request
from git_ckpt.scan.table import Stat
from git_ckpt.scope.tiers import Patterns
from git_ckpt.store.items import PLAIN, Item, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

# Decides what there is room and time to store, and in which order.

_SMALL = 64 << 10  # a file like .env, ignored by itself, is stored even when the vault is full


def room(store: Store, config: Config) -> tuple[int, Reason]:
    """How many more bytes the vault may take, and what sets that limit."""
    disk = os.statvfs(store.directory)
    reserve = disk.f_blocks * config["vault.keep_free_percent"] / 100
    on_disk = int((disk.f_bavail - reserve) * disk.f_frsize)
    return min((config["vault.max_size"] - store.vault.size(), Reason.VAULT_FULL), (on_disk, Reason.DISK_FULL))


def weight(manifests: Manifests, item: Item | None) -> int:
    """The size that counts against an ignored root's budget."""
    sizes = manifests.totals(item).sizes
    return sizes[Tier.VAULT] + sizes[Tier.WATCHED]


def divert_bulk(objects: ObjectReader, config: Config, walk: Walk, index_tree: str) -> None:
    """Sends heaps of untracked files to the vault, since the git tier has no budget.

    A heap is the deepest directory with more than `scope.max_size` of them, so sources beside it stay in git.
    """
    most = config["scope.max_size"]
    if sum(file.stat.size for file in walk.unread if file.reason == PLAIN) <= most:
        return
    untracked: dict[bytes, list[int]] = defaultdict(list)  # positions in `walk.unread`, by directory
    for at, file in enumerate(walk.unread):
        if file.reason == PLAIN and not objects.lookup(index_tree, file.path):
            untracked[paths.parent(file.path)].append(at)
    directories = {b"", *untracked}.union(*map(paths.ancestors, untracked))
    for heap in sorted(directories, key=paths.depth, reverse=True):
        inside = untracked.pop(heap, [])
        if sum(walk.unread[at].stat.size for at in inside) <= most:
            untracked[paths.parent(heap)] += inside
            continue
        for at in inside:
            walk.unread[at] = walk.unread[at]._replace(reason=Reason.LARGE)
        parents = {paths.parent(walk.unread[at].path) for at in inside} - {b""}
        for directory in parents.union(*map(paths.ancestors, parents)):
            if paths.is_within(directory, heap) and not objects.lookup(index_tree, directory):
                walk.reassign(directory, Reason.LARGE)


class Budget:
    """Serves one capture. A root is a topmost path in the vault: `.env`, or all of `node_modules`."""

    def __init__(self, store: Store, config: Config, walk: Walk, base: bytes, exempt: Patterns) -> None:
        self._store = store
        self._config = config
        self._walk = walk
        self._exempt = exempt
        self._max_size = config["scope.max_size"]
        self._deadline = time.monotonic() + config["scope.max_seconds"]
        self._roots: dict[bytes, bytes | None] = {b"": None}
        self.room, self._limit = room(store, config)

        self._sizes: Counter[bytes] = Counter()
        for path, stat, reason, previous in walk.unread:
            if reason != PLAIN:
                self._sizes[self._root(path)] += stat.size - (weight(store.manifests, previous) if previous else 0)
        for root in self._sizes:
            self._sizes[root] += weight(store.manifests, store.manifests.lookup(base, root))
        for path, item in walk.edits.items():
            if item is None and self._root(path) in self._sizes:
                self._sizes[self._root(path)] -= weight(store.manifests, store.manifests.lookup(base, path))

    def _root(self, path: bytes) -> bytes:
        return self._directory_root(path.rpartition(b"/")[0]) or path

    def _directory_root(self, directory: bytes) -> bytes | None:
        if directory not in self._roots:
            item = self._walk.item(directory)
            own = directory if item and item.tier == Tier.VAULT else None
            self._roots[directory] = self._directory_root(paths.parent(directory)) or own
        return self._roots[directory]

    def is_over(self, file: Unread) -> bool:
        size = file.stat.size if file.reason == PLAIN else self._sizes[self._root(file.path)]
        return size > self._max_size and not self._exempt.covering(file.path, False)

    def priority(self, file: Unread) -> int:
        """Sources come first, then the smallest roots."""
        return -1 if file.reason == PLAIN else self._sizes[self._root(file.path)]

    def _is_exempt(self, file: Unread) -> bool:
        return file.reason == PLAIN or (file.stat.size <= _SMALL and self._root(file.path) == file.path)

    def is_late(self, file: Unread) -> bool:
        return time.monotonic() > self._deadline and not self._is_exempt(file)

    def spend(self, file: Unread, hash: bytes) -> Reason | None:
        """Takes room for content. Returns the reason to demote the file instead, if there is none."""
        if file.stat.size > self.room and not self._is_exempt(file):
            return None if self._store.vault.has(hash) else self._limit
        if self.room > 1 << 30 or not self._store.vault.has(hash):  # far from the limit, a rough count will do
            self.room -= file.stat.size
        return None

    def measure(self) -> None:
        self.room, self._limit = room(self._store, self._config)


_ATTEMPTS = 3
_REFUSED = (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG)


class Contents:
    """Stores files for one capture. The results are `items`, `stats`, `unsettled` and `vanished`.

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
        self.unsettled: set[bytes] = set()
        self.vanished: set[bytes] = set()

    def store(self, unread: Sequence[Unread]) -> None:
        requests = [
            Request._make((path, stat, reason == PLAIN, old.hash if old and old.is_in_git else None))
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
            if content and (content.data is None or content.data[:16] == paths.SQLITE_MAGIC):
                databases.append(file.path)
            done += file.stat.size + 1
            if file.stat.size > LARGE or done == total or not len(self.items) % 64:
                self._store.progress("Saving", done, total)
        for file in unread[len(self.items) :]:
            self.items[file.path] = watched_item(file.stat, Reason.OUT_OF_TIME)
        self._check_databases(unread, databases)

    def _store_alone(self, file: Unread, request: Request) -> Content | None:
        """For links, large files, and files that changed after they were listed."""
        try:
            for attempt in range(1, _ATTEMPTS + 1):
                content = self._reader.read(request)
                if content.is_stable or attempt == _ATTEMPTS:
                    break
            if not content.is_stable:
                self.unsettled.add(file.path)
            self._keep(file, content)
        except OSError as error:
            # Errors from reading carry the file's name. A full or failing vault is not this file's fault.
            if error.filename != file.path or error.errno not in (*GONE, *_REFUSED, errno.EINVAL):
                raise
            if error.errno in _REFUSED:
                self.items[file.path] = watched_item(file.stat, Reason.UNREADABLE)
            else:
                self.items[file.path] = None
                self.vanished.add(file.path)
                if os.access(file.path, os.F_OK, dir_fd=self._worktree.root_fd):
                    self.unsettled.add(file.path)
            return None
        return content

    def _keep(self, file: Unread, content: Content) -> None:
        path, _, reason, previous = file
        stat, hash, oid, _, _ = content
        unchanged = reason == PLAIN and previous is not None and previous.hash == hash and previous.is_in_git
        if unchanged and previous:
            oid = previous.oid
        if not (reason == PLAIN and self._index_tree and (unchanged or self._is_staged(path, oid))):
            if self._budget and (demotion := self._budget.spend(file, hash)):
                self.items[path] = watched_item(stat, demotion)
                return
            if not self._budget:  # this is about to be the only copy
                self._store.vault.remove_if_damaged(hash)
            if content.data is None and not self._store.vault.has(hash):
                stat, hash, oid, _, _ = content = self._copy_large(Request(path, stat, reason == PLAIN))
            if content.data is not None:
                self._store.vault.add(hash, content.data)
        if reason == PLAIN and not oid:  # it shrank as it was read, so it is unsettled too
            reason = Reason.PINNED

        mtime = 0 if reason == PLAIN else stat.mtime
        self.items[path] = Item._make(
            (kind_of(stat), reason, S_IMODE(stat.mode), stat.size, mtime, hash, oid.ljust(32, b"\0"))
        )
        if not self._budget:
            self.stats[path] = stat

    def _is_staged(self, path: bytes, oid: bytes) -> bool:
        staged = self._store.objects.lookup(self._index_tree, path)
        return staged is not None and staged[1] == oid.hex()

    def _copy_large(self, request: Request) -> Content:
        with self._store.vault.staging() as fd:
            content = self._reader.read(request, copy_to=fd)
            if content.data is None:
                self._store.vault.adopt(fd, content.hash)
        if not content.is_stable:
            self.unsettled.add(request.path)
        return content

    def _check_databases(self, unread: Sequence[Unread], candidates: list[bytes]) -> None:
        """A SQLite database and its log agree only if neither changed while the other was read."""
        if not candidates:
            return
        listed = {file.path: file.stat for file in unread}
        for database in candidates:
            unit = [path for path in paths.sqlite_unit(database) if path in listed and not path.endswith(b"-shm")]
            if len(unit) > 1 and not all(self._is_as_listed(path, listed[path]) for path in unit):
                self.unsettled.update(unit)

    def _is_as_listed(self, path: bytes, stat: Stat) -> bool:
        try:
            return stat.same(Stat.of(os.lstat(path, dir_fd=self._worktree.root_fd)))
        except OSError:
            return False
