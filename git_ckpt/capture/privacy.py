"""Keeps private content out of git's objects when it turns up under a name that git does not ignore.

Content is private if it was first stored in the vault for a reason other than its size, as an ignored `.env` is. A
file that holds such content is a *copy*, however it came about. It stays in the vault until it is staged.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture.walk import Unread, Walk
from git_ckpt.errors import DamageError
from git_ckpt.journal.journal import Journal
from git_ckpt.scan.reader import Reader, Request
from git_ckpt.scan.table import Stat
from git_ckpt.store.items import FILE, NO_HASH, PLAIN, Item, Reason, Tier
from git_ckpt.store.manifest import EMPTY, as_root, below
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

NEWLY_IGNORED = "newly_ignored"  # a fact: a file of the git tier has become ignored, and no save has said so yet
_CAUGHT_UP = "content_reasons"  # a fact: the reasons of this workspace's private content are on record

_NOT_PRIVATE = (None, Reason.PLAIN, Reason.LARGE)
_SHORTEST = 4  # bytes. Anything shorter, such as `{}`, is the same in unrelated files.
# Limits on the search for a copy that no hash on record gives away.
_MOST_COMPARED = 64 << 10  # bytes in a file whose lines are compared
_MOST_PAIRS = 2000  # of a new file and one that has gone
_MOST_IN_DIRECTORY = 1000  # files


class Staged(NamedTuple):
    tree: str  # the index
    changed: Collection[bytes]  # the paths whose entry has changed since the last checkpoint


def catch_up(store: Store, journal: Journal, previous: State | None) -> None:
    """Records what is private in a journal that an earlier release made, or that was rebuilt."""
    if journal.facts.get(_CAUGHT_UP):
        return
    manifests = store.manifests
    with suppress(DamageError):
        found = manifests.walk(
            previous.manifest if previous else EMPTY, lambda _, item: manifests.totals(item).files[Tier.VAULT] > 0
        )
        store.content_reasons.add({item.hash: item.reason for _, item in found if _is_private_file(item)})
    journal.facts.set(_CAUGHT_UP, True)


def withhold_copies(
    worktree: Worktree, store: Store, journal: Journal, walk: Walk, base: bytes, manifest: bytes, index: Staged
) -> bytes:
    """Returns `manifest` with each copy moved from the git tier to the vault. The walk led to it from `base`."""
    stored = [
        (file, item)
        for file in walk.unread
        if (item := walk.edits.get(file.path)) and item.kind == FILE and item.is_stored
    ]
    _record_reasons(store, walk, stored)
    if any(item.reason == Reason.IGNORED and _was_in_git(file) for file, item in stored):
        journal.facts.set(NEWLY_IGNORED, True)

    # Content that is unchanged or staged is git's already. All the rest has just been put in the vault.
    candidates = [
        (file, item)
        for file, item in stored
        if item.reason == PLAIN
        and not (file.previous and file.previous.is_in_git and file.previous.hash == item.hash)
        and store.vault.has(item.hash)
    ]
    finder = _CopyFinder(worktree, store, walk, base, manifest, index, len(candidates))
    copies: dict[bytes, Item] = {}
    for file, item in candidates:
        if finder.is_copy(file, item):
            copies[file.path] = item._replace(reason=Reason.PRIVATE_COPY, mtime=file.stat.mtime, oid=NO_HASH)
            if not store.objects.lookup(index.tree, file.path):
                store.private.add(file.path)
    store.content_reasons.replace({item.hash: item.reason for item in copies.values() if _is_private_file(item)})
    return store.manifests.patch(manifest, copies)


def _is_private_file(item: Item) -> bool:
    return item.kind == FILE and item.is_stored and item.reason not in _NOT_PRIVATE and item.size >= _SHORTEST


def _was_in_git(file: Unread) -> bool:
    return file.previous is not None and file.previous.is_in_git


def _record_reasons(store: Store, walk: Walk, stored: list[tuple[Unread, Item]]) -> None:
    """Where a source and an ignored file have the same content, the one that had it first decides.

    A build or an install copies sources into an ignored directory, and that must not make them private. But a file
    that is ignored by itself, such as `.env`, or that has just become ignored, always makes its content private.
    """
    first: dict[bytes, int] = {}
    overriding: dict[bytes, int] = {}
    for file, item in sorted(
        stored, key=lambda each: (each[0].stat.mtime, each[0].stat.ctime, each[1].reason == PLAIN)
    ):
        if item.size < _SHORTEST:
            continue
        first.setdefault(item.hash, item.reason)
        if item.reason == Reason.IGNORED:
            directory = walk.item(paths.parent(file.path))
            if _was_in_git(file) or (directory and directory.is_in_git):
                overriding[item.hash] = item.reason
    store.content_reasons.add(first)
    store.content_reasons.replace(overriding)


class _CopyFinder:
    """Serves one pass of a capture, which asks it about `count` files."""

    def __init__(
        self, worktree: Worktree, store: Store, walk: Walk, base: bytes, manifest: bytes, index: Staged, count: int
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._walk = walk
        self._base = base
        self._manifest = manifest
        self._index = index
        self._count = count
        self._watched_hashes: dict[int, set[bytes]] = {}  # by size

    def is_copy(self, file: Unread, item: Item) -> bool:
        if not (self._is_still_copy(file) or self._has_private_content(file, item)):
            return False
        # What the index has, under any name, is no secret: `.env` often begins as a copy of `.env.example`.
        staged = self._store.objects.lookup(self._index.tree, file.path)
        oid = self._store.blobs.oid(item)
        return not (staged and staged[1] == oid) and oid.encode() not in self._staged_ids

    def _is_still_copy(self, file: Unread) -> bool:
        """Editing a copy does not make it public. Staging it does, but not with `git add -N`."""
        if file.previous is None or file.previous.reason != Reason.PRIVATE_COPY:
            return False
        return not (file.path in self._index.changed and self._store.objects.lookup(self._index.tree, file.path))

    def _has_private_content(self, file: Unread, item: Item) -> bool:
        if item.size < _SHORTEST:
            return False
        if self._store.content_reasons.get(item.hash) not in _NOT_PRIVATE:
            return True
        if file.previous or self._store.objects.lookup(self._index.tree, file.path):
            return False
        return self._matches_watched_file(file, item) or self._is_edited_copy(file.path, item)

    @property
    def _staged_ids(self) -> set[bytes]:
        tree = self._index.tree
        return self._store.remembered("staged ids", tree, lambda: self._store.objects.ids_in(tree))

    def _files_below(self, path: bytes, item: Item, tier: Tier) -> Iterator[tuple[bytes, Item]]:
        """The files of a tier at or below a path, except in directories that are large and not in the git tier."""
        manifests = self._store.manifests

        def enter(_: bytes, directory: Item) -> bool:
            count = manifests.totals(directory).files[tier]
            return count > 0 and (directory.is_in_git or count <= _MOST_IN_DIRECTORY)

        found = manifests.walk(below(item), enter, path) if item.is_directory and enter(path, item) else [(path, item)]
        return ((each, file) for each, file in found if file.kind == FILE and file.tier == tier)

    def _removed(self, tier: Tier) -> list[tuple[bytes, Item]]:
        """The files of a tier that have gone since the last pass."""
        gone = [path for path, item in self._walk.edits.items() if item is None]
        items = ((path, self._store.manifests.lookup(self._base, path)) for path in gone)
        return [file for path, item in items if item for file in self._files_below(path, item, tier)]

    # A watched file has no hash on record.

    def _matches_watched_file(self, file: Unread, item: Item) -> bool:
        if (item.size, file.stat.mtime) in self._removed_watched_stats:  # a rename keeps both
            return True
        if item.size not in self._watched_hashes:
            self._watched_hashes[item.size] = set(self._hashes_of(self._watched_by_size.get(item.size, [])))
        return item.hash in self._watched_hashes[item.size]

    @cached_property
    def _removed_watched_stats(self) -> set[tuple[int, int]]:
        if not self._store.manifests.totals(as_root(self._base)).files[Tier.WATCHED]:
            return set()
        return {(item.size, item.mtime) for _, item in self._removed(Tier.WATCHED)}

    @cached_property
    def _watched_by_size(self) -> dict[int, list[bytes]]:
        by_size = defaultdict(list)
        for path, item in self._files_below(b"", as_root(self._manifest), Tier.WATCHED):
            by_size[item.size].append(path)
        return by_size

    def _hashes_of(self, watched: list[bytes]) -> Iterator[bytes]:
        reader = Reader(self._worktree.root_fd, self._worktree.repo.hasher, LARGE)
        for path in watched:
            with suppress(OSError):
                stat = Stat.of(os.lstat(path, dir_fd=self._worktree.root_fd))
                yield reader.read(Request(path, stat, False)).hash

    # A file can be renamed or copied, and edited too, between two checkpoints.

    def _is_edited_copy(self, path: bytes, item: Item) -> bool:
        """Whether a new file takes a private file's place under a longer name, or has most of such a file's lines."""
        originals = []
        for namesake, original in self._namesakes(path):
            is_gone = self._walk.edits.get(namesake, original) is None
            if is_gone and b"." in paths.split(namesake)[1]:  # not a program `main` beside a new `main.c`
                return True
            originals.append(original)
        if len(self._removed_private) * self._count <= _MOST_PAIRS:
            originals += self._removed_private
        originals = [each for each in originals if each.size <= _MOST_COMPARED]
        if not originals or item.size > _MOST_COMPARED:
            return False
        lines = self._lines(item)
        return any(2 * _length(self._lines(each) & lines) > _length(self._lines(each)) for each in originals)

    def _namesakes(self, path: bytes) -> Iterator[tuple[bytes, Item]]:
        """The private files after which a new one is named, as `.env.bak` and `old.env` are after `.env`."""
        directory, name = paths.split(path)
        node = self._store.manifests.node(below(self._store.manifests.lookup(self._base, directory)))
        if not node.sums[Tier.VAULT]:
            return
        for cut in range(1, len(name)):
            if not (name[cut - 1 : cut].isalnum() and name[cut : cut + 1].isalnum()):
                for part in (name[:cut], name[cut:]):
                    if (item := node.get(part)) and _is_private_file(item):
                        yield paths.join(directory, part), item

    @cached_property
    def _removed_private(self) -> list[Item]:
        return [item for _, item in self._removed(Tier.VAULT) if _is_private_file(item)]

    def _lines(self, item: Item) -> set[bytes]:
        """None are known of content that a full vault has just dropped, or that is damaged."""
        with suppress(DamageError):
            return set(self._store.vault.read(item.hash).splitlines())
        return set()


def _length(lines: set[bytes]) -> int:
    return sum(map(len, lines))
