"""Recognises files whose content is stored already, so that they need no tier, no budget and no room in the vault.

That is nearly every file in a first save, whose content git has, or after a `touch`. Each is still read and hashed.
A file that turns out to hold something else is handed back to the walk.
"""

from collections.abc import Iterator, Mapping
from stat import S_IMODE, S_ISREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.git import rules
from git_ckpt.scan.reader import Reader, Request
from git_ckpt.scan.table import Stat
from git_ckpt.scope.tiers import Classifier
from git_ckpt.store.items import FILE, PLAIN, Item
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

Stats = Mapping[bytes, Stat]  # by name, within one directory
Expected = Item | str  # a file's previous item, or else the id of its staged blob


class _Group(NamedTuple):
    """The files to be checked in one directory."""

    directory: bytes
    requests: dict[bytes, Request]  # by name
    expected: Mapping[bytes, Expected]


class Checked(NamedTuple):
    """The result for one directory."""

    directory: bytes
    items: dict[bytes, Item]  # the matching files that need a new item: they are new, or have a new mode or mtime
    unmatched: list[tuple[bytes, Stat, Item | None]]  # the other files: name, stat and previous item


class KnownContent:
    """Each `expect_` method queues some files and returns their names. `check` then hashes all of them."""

    def __init__(self, worktree: Worktree, store: Store, config: Config, classifier: Classifier) -> None:
        self._repo = worktree.repo
        self._store = store
        self._classifier = classifier
        self._reader = Reader(worktree.root_fd, worktree.repo.hasher, LARGE)
        self._max_size = min(LARGE, config["scope.max_size"])
        self._groups: list[_Group] = []
        self.count = 0

    def expect_staged(self, directory: bytes, stats: Stats) -> list[bytes]:
        """For new files in a directory of the git tier, which probably hold what the index has for them."""
        return self._queue(directory, stats, self._classifier.plainly_tracked(directory), wants_oid=True)

    def expect_unchanged(self, directory: bytes, stats: Stats, previous: Mapping[bytes, Item]) -> list[bytes]:
        """For files that keep their tier. Those that have also kept their size were probably only touched."""
        same_size = {name: item for name, item in previous.items() if item.size == stats[name].size and item.is_stored}
        return self._queue(directory, stats, same_size, wants_oid=False)

    def _queue(
        self, directory: bytes, stats: Stats, expected: Mapping[bytes, Expected], *, wants_oid: bool
    ) -> list[bytes]:
        prefix = paths.join(directory, b"")
        requests = {
            name: Request(prefix + name, stat, wants_oid)
            for name, stat in stats.items()
            if name in expected and S_ISREG(stat.mode) and stat.size <= self._max_size
        }
        if requests:
            self._groups.append(_Group(directory, requests, expected))
            self.count += len(requests)
        return list(requests)

    def check(self) -> Iterator[Checked]:
        """Yields each directory's result, while threads hash the files of the next ones."""
        requests = [request for group in self._groups for request in group.requests.values()]
        # A file with a filter belongs in the vault, even if it holds just what is staged.
        filtered = rules.ask_filtered(self._repo, [request.path for request in requests if request.wants_oid])()
        digests, done = self._reader.hash_all(requests), 0
        for group in self._groups:
            result = Checked(group.directory, {}, [])
            for name, request in group.requests.items():
                expected, digest = group.expected[name], next(digests)
                previous = expected if isinstance(expected, Item) else None
                item = _item_if_as_expected(request.stat, expected, *digest) if digest else None
                if item is None or request.path in filtered:
                    result.unmatched.append((name, request.stat, previous))
                elif item != previous:
                    result.items[name] = item
            done += len(group.requests)
            self._store.progress("Reading", done, self.count)
            yield result


def _item_if_as_expected(stat: Stat, expected: Expected, hash: bytes, oid: bytes) -> Item | None:
    if isinstance(expected, str):
        matches, reason, oid = oid.hex() == expected, PLAIN, oid.ljust(32, b"\0")
    else:
        matches, reason, oid = hash == expected.hash, expected.reason, expected.oid
    mtime = 0 if reason == PLAIN else stat.mtime
    return Item(FILE, reason, S_IMODE(stat.mode), stat.size, mtime, hash, oid) if matches else None
