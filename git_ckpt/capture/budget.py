"""Decides which files there is room and time to store, and in which order."""

import os
import time
from collections import Counter, defaultdict

from git_ckpt import paths
from git_ckpt.capture.walk import Unread, Walk
from git_ckpt.config.loader import Config
from git_ckpt.git.objects import ObjectReader
from git_ckpt.scope.tiers import Patterns
from git_ckpt.store.items import PLAIN, Item, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE

_SMALL = 64 << 10  # a file like .env, ignored by itself, is stored even when the vault is full


def _room_on_disk(store: Store, config: Config) -> int:
    disk = os.statvfs(store.repo.common_dir)
    reserve = disk.f_blocks * config["vault.keep_free_percent"] / 100
    return int((disk.f_bavail - reserve) * disk.f_frsize)


def room(store: Store, config: Config) -> tuple[int, Reason]:
    """How many more bytes the vault may take, and what sets that limit."""
    on_disk = _room_on_disk(store, config)
    return min((config["vault.max_size"] - store.vault.size(), Reason.VAULT_FULL), (on_disk, Reason.DISK_FULL))


def weight(manifests: Manifests, item: Item | None) -> int:
    """The size that counts against an ignored root's budget."""
    sizes = manifests.totals(item).sizes
    return sizes[Tier.VAULT] + sizes[Tier.WATCHED]


def divert_bulk(objects: ObjectReader, config: Config, walk: Walk, index_tree: str) -> None:
    """Sends bulky sets of untracked files to the vault, since whatever is in the git tier is always stored.

    It picks the deepest directory that holds more than `scope.max_size` of them, so sources beside that stay in git.
    """
    most = config["scope.max_size"]
    if sum(file.stat.size for file in walk.unread if file.reason == PLAIN) <= most:
        return
    untracked: dict[bytes, list[int]] = defaultdict(list)  # positions in `walk.unread`, by directory
    for at, file in enumerate(walk.unread):
        if file.reason == PLAIN and not objects.lookup(index_tree, file.path):
            untracked[paths.parent(file.path)].append(at)
    directories = {b"", *untracked}.union(*map(paths.ancestors, untracked))
    for bulky in sorted(directories, key=paths.depth, reverse=True):
        inside = untracked.pop(bulky, [])
        if sum(walk.unread[at].stat.size for at in inside) <= most:
            untracked[paths.parent(bulky)] += inside
            continue
        for at in inside:
            walk.unread[at] = walk.unread[at]._replace(reason=Reason.LARGE)
        parents = {paths.parent(walk.unread[at].path) for at in inside} - {b""}
        for directory in parents.union(*map(paths.ancestors, parents)):
            if paths.is_within(directory, bulky) and not objects.lookup(index_tree, directory):
                walk.reassign(directory, Reason.LARGE)


class Budget:
    """The room and time that one pass may use.

    `scope.max_size` applies to each *root*, which is a topmost path in the vault: `.env`, or all of `node_modules`.
    """

    def __init__(self, store: Store, config: Config, walk: Walk, base: bytes, captured: Patterns) -> None:
        self._store = store
        self._config = config
        self._walk = walk
        self._captured = captured  # `scope.capture`, to which `scope.max_size` does not apply
        self._max_size = config["scope.max_size"]
        self._deadline = time.monotonic() + config["scope.max_seconds"]
        self._roots: dict[bytes, bytes | None] = {b"": None}
        self.measure()

        # Each root's weight after this pass: what it was in `base`, plus new content, less old and deleted content.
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

    @property
    def is_overdrawn(self) -> bool:
        """Whether the vault is larger than `vault.max_size` already."""
        return self.room < 0 and self._limit == Reason.VAULT_FULL

    def is_over(self, file: Unread) -> bool:
        """Whether a file, or the root that it is in, is larger than `scope.max_size`."""
        size = file.stat.size if file.reason == PLAIN else self._sizes[self._root(file.path)]
        return size > self._max_size and not self._captured.covering(file.path, False)

    def priority(self, file: Unread) -> int:
        """Sources come first, then the smallest roots."""
        return -1 if file.reason == PLAIN else self._sizes[self._root(file.path)]

    def _is_always_stored(self, file: Unread) -> bool:
        return file.reason == PLAIN or (file.stat.size <= _SMALL and self._root(file.path) == file.path)

    def is_late(self, file: Unread) -> bool:
        """Whether `scope.max_seconds` has passed, so that this file is to be only watched."""
        return time.monotonic() > self._deadline and not self._is_always_stored(file)

    def need(self, file: Unread) -> int:
        """The room to ask for. A large file is stored in parts, and most of those are usually there already.

        If it was rewritten after all, the vault is overdrawn until the next checkpoint. A nearly full disk must not be.
        """
        size, previous = file.stat.size, file.previous
        shares_parts = size > LARGE and previous and previous.tier == Tier.VAULT and previous.size > LARGE
        if previous and shares_parts and size <= self._room_on_disk:
            return max(size - previous.size, 0) + _SMALL
        return size

    def spend(self, file: Unread, hash: bytes) -> Reason | None:
        """Takes room for a file's content. If there is no room, returns the reason for only watching the file."""
        if file.reason == PLAIN:
            self._store.size_to_publish += file.stat.size
        need = self.need(file)
        if need > self.room and not self._is_always_stored(file):
            return None if self._store.vault.has(hash) else self._limit
        if self.room > 1 << 30 or not self._store.vault.has(hash):  # far from the limit, a rough count will do
            self.room -= need
            self._room_on_disk -= file.stat.size
        return None

    def measure(self) -> None:
        """Call it again after some room was freed."""
        self._room_on_disk = _room_on_disk(self._store, self._config)
        self.room, self._limit = room(self._store, self._config)
