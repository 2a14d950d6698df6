"""Manifests: Merkle trees of items, one node for each directory, kept in the vault.

A manifest is named by its root node's hash. Editing and comparing cost what differs, not what exists.
"""

import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, chain, pairwise, starmap
from operator import add
from typing import NamedTuple, cast
from zlib import crc32

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.platform.native import lib, output
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import DIRECTORY, PASSING, SKIPPED, Item, Kind, Reason, Tier, same_content
from git_ckpt.store.vault import Vault

# docs/internals/formats.md gives the layout of a node.
_MAGIC = b"CKN1"
_HEADER = struct.Struct("<4sI9q")
_RECORD = struct.Struct("<BBHqq32s32s")
# The values allowed at four offsets of a record: the kind, the reason, and the top bytes of the mode and the size.
_VALID_BYTES = ((0, bytes(Kind)), (1, bytes(Reason)), (3, bytes(range(0o20))), (11, bytes(range(128))))
MOST_WHOLE_NODE = 16 << 10  # a node over this size is stored in pieces
_LARGEST_PIECE = 64  # records

Edits = Mapping[bytes, Item | None]  # None removes
Difference = tuple[bytes, Item | None, Item | None]  # a name or path, its old item and its new one


class Node:
    """One directory's items, sorted by name."""

    __slots__ = ("data", "names", "sums")

    def __init__(self, data: bytes) -> None:
        if lib.ckpt_manifest_check(data, len(data)):
            raise DamageError("a manifest is malformed, or holds a name that leaves its directory")
        _, count, *self.sums = _HEADER.unpack_from(data)
        self.data = data
        self.names = data[_HEADER.size + count * _RECORD.size :].split(b"\0")[:-1]
        records = data[_HEADER.size : _HEADER.size + count * _RECORD.size]
        if any(records[offset :: _RECORD.size].translate(None, valid) for offset, valid in _VALID_BYTES):
            raise DamageError("a manifest holds an impossible kind, reason, mode or size")
        git = self.get(b".git")
        if git and git.tier == Tier.GIT:
            raise DamageError("a manifest holds a '.git' that is not a nested repository's")

    def at(self, position: int) -> Item:
        return Item(*_RECORD.unpack_from(self.data, _HEADER.size + position * _RECORD.size))

    def get(self, name: bytes) -> Item | None:
        position = bisect_left(self.names, name)
        return self.at(position) if position < len(self.names) and self.names[position] == name else None

    def records(self) -> memoryview:
        return memoryview(self.data)[_HEADER.size : _HEADER.size + len(self.names) * _RECORD.size]

    def items(self) -> Iterator[tuple[bytes, Item]]:
        return zip(self.names, starmap(Item, _RECORD.iter_unpack(self.records())), strict=True)

    def directories(self) -> list[tuple[bytes, Item]]:
        kinds = self.records()[:: _RECORD.size].tobytes()
        return [(self.names[at], self.at(at)) for at, kind in enumerate(kinds) if kind == DIRECTORY]

    def pieces(self) -> list[bytes]:
        """A wide node's data, cut so that a change to one item touches few pieces. Empty for any other node."""
        if len(self.data) <= MOST_WHOLE_NODE:
            return []
        cuts = _cuts(self.names)
        names_start = _HEADER.size + len(self.names) * _RECORD.size
        name_sizes = [0, *accumulate(map(len, self.names))]
        offsets = [0, *(_HEADER.size + cut * _RECORD.size for cut in [0, *cuts])]
        offsets += [names_start + name_sizes[cut] + cut for cut in cuts]
        return [self.data[start:end] for start, end in pairwise(offsets)]

    def edited(self, edits: Edits, sums: Iterable[int]) -> bytes:
        """The data of a node that has some names changed."""
        if self.names:
            names, records = self._spliced(edits)
        else:
            names = sorted([name for name, item in edits.items() if item])
            records = b"".join(starmap(_RECORD.pack, cast("Iterable[Item]", map(edits.__getitem__, names))))
        return b"".join((_HEADER.pack(_MAGIC, len(names), *sums), records, b"\0".join([*names, b""])))

    def _spliced(self, edits: Edits) -> tuple[list[bytes], bytes]:
        names, records = self.names.copy(), bytearray(self.records())
        for name, item in sorted(edits.items()):
            position = bisect_left(names, name)
            start = end = position * _RECORD.size
            if position < len(names) and names[position] == name:
                end += _RECORD.size
                del names[position]
            if item:
                names.insert(position, name)
            records[start:end] = _RECORD.pack(*item) if item else b""
        return names, bytes(records)

    def compare(self, new: "Node") -> list[Difference]:
        """The names whose items differ."""
        if not self.names:
            return [(name, None, item) for name, item in new.items()]
        pairs = output(lib.ckpt_manifest_diff, self.data, len(self.data), new.data, len(new.data))
        return [
            (self.names[i] if i >= 0 else new.names[j], self.at(i) if i >= 0 else None, new.at(j) if j >= 0 else None)
            for i, j in struct.iter_unpack("=ii", pairs)
        ]


def _cuts(names: list[bytes]) -> list[int]:
    """Where each piece ends. A stretch that is too long is cut before the name with the lowest checksum.

    So a name that comes or goes does not shift the other pieces.
    """
    checksums = list(map(crc32, names))
    cuts = []
    stretches = [(0, len(names))]
    while stretches:
        start, end = stretches.pop()
        if end - start <= _LARGEST_PIECE:
            cuts.append(end)
        else:
            cut = checksums.index(min(checksums[start + 1 : end]), start + 1)
            stretches += [(cut, end), (start, cut)]
    return cuts


def pieces_if_node(data: bytes) -> list[bytes]:
    """As `Node.pieces`, for any blob."""
    try:
        return Node(data).pieces() if data.startswith(_MAGIC) else []
    except DamageError:
        return []


EMPTY_NODE = Node(_HEADER.pack(_MAGIC, 0, *[0] * 9))
EMPTY = hash_of(EMPTY_NODE.data)  # the manifest of an empty directory


class Totals(NamedTuple):
    """Everything at or below an item. Directories that were entered are not counted."""

    files: tuple[int, ...]  # by tier
    sizes: tuple[int, ...]
    passing: int  # how many are watched for a temporary reason


def as_root(manifest: bytes) -> Item:
    """A manifest as the item of the workspace's root."""
    return Item(Kind.DIRECTORY, 0, hash=manifest)


def below(item: Item | None) -> bytes:
    """The manifest of what an item holds: nothing, unless it is a directory."""
    return item.hash if item and item.kind == DIRECTORY else EMPTY


class Manifests:
    """Reads, edits and compares the manifests in a vault."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._just_stored: dict[bytes, Node] = {}
        self.node = lru_cache(maxsize=8192)(self._load)
        # A restore asks three times about a directory that it makes.
        self._cached_leaves = lru_cache(maxsize=1)(self._leaves)

    def forget(self) -> None:
        self.node.cache_clear()
        self._cached_leaves.cache_clear()

    def _load(self, manifest: bytes) -> Node:
        if manifest == EMPTY:
            return EMPTY_NODE
        return self._just_stored.get(manifest) or Node(self._vault.read(manifest))

    def _store(self, data: bytes) -> bytes:
        """A new node goes straight into the cache, since its parent is about to ask for its sums."""
        node = Node(data)
        manifest = self._vault.put(data, node.pieces())
        self._just_stored = {manifest: node}
        self.node(manifest)
        self._just_stored = {}
        return manifest

    def lookup(self, manifest: bytes, path: bytes) -> Item | None:
        item: Item | None = as_root(manifest)
        for name in paths.names(path):
            item = self.node(below(item)).get(name)
        return item

    def spelling_of(self, manifest: bytes, composed: bytes) -> bytes:
        """The manifest's own spelling of a path that git has composed, as far as the manifest has that path."""
        if composed.isascii():
            return composed
        path = b""
        for name in paths.names(composed):
            node = self.node(below(self.lookup(manifest, path)))
            others = (each for each in node.names if paths.composed(each) == name)
            path = paths.join(path, name if node.get(name) else next(others, name))
        return path

    def nearest(self, manifest: bytes, path: bytes) -> tuple[bytes, Item]:
        """The item at a path, or else at its nearest ancestor that has one."""
        while (item := self.lookup(manifest, path)) is None:
            path = paths.parent(path)
        return path, item

    def reason_for(self, item: Item, tier: int) -> int:
        """The reason of the first path in a tier, at or below an item. There must be such a path."""
        inside = (each for _, each in self.walk(below(item)))
        return next(each.reason for each in chain([item], inside) if each.tier == tier)

    def totals(self, item: Item | None) -> Totals:
        sums = self._sums([item] if item else [])
        return Totals(tuple(sums[:4]), tuple(sums[4:8]), sums[8])

    def _sums(self, items: Iterable[Item]) -> list[int]:
        """As in a node's header: files by tier, then bytes by tier, then paths with a temporary reason."""
        sums = [0] * 9
        for kind, reason, _, size, _, hash, _ in items:
            if kind == DIRECTORY:
                sums = list(map(add, sums, self.node(hash).sums))
            else:
                sums[reason >> 4] += 1
                sums[4 + (reason >> 4)] += size
                if reason in PASSING:
                    sums[8] += 1
        return sums

    def edit(self, manifest: bytes, edits: Edits) -> bytes:
        """Stores one node with some names changed."""
        node = self.node(manifest)
        replaced = [old for name in edits if (old := node.get(name))] if node.names else []
        added = self._sums(filter(None, edits.values()))
        removed = self._sums(replaced)
        sums = [total + more - less for total, more, less in zip(node.sums, added, removed, strict=True)]
        data = node.edited(edits, sums)
        if data == node.data:
            return manifest
        return EMPTY if data == EMPTY_NODE.data else self._store(data)

    def patch(self, manifest: bytes, edits: Edits) -> bytes:
        """Stores a manifest with some paths changed. An edit below something that is not a directory is ignored."""
        by_directory: dict[bytes, dict[bytes, Item | None]] = defaultdict(dict)
        for path, item in edits.items():
            directory, name = paths.split(path)
            by_directory[directory][name] = item
        leads_to_edits: dict[bytes, set[bytes]] = defaultdict(set)
        for path in by_directory:
            while path:
                path, name = paths.split(path)
                if name in leads_to_edits[path]:
                    break
                leads_to_edits[path].add(name)

        def visit(directory: bytes, manifest: bytes) -> bytes:
            here = by_directory.pop(directory, {})
            for name in leads_to_edits.get(directory, ()):
                item = here[name] if name in here else self.node(manifest).get(name)
                if item and item.is_directory:
                    here[name] = item.with_node(visit(paths.join(directory, name), item.hash))
            return self.edit(manifest, here)

        return visit(b"", manifest) if edits else manifest

    def compare(self, old: bytes, new: bytes) -> list[Difference]:
        """The names whose items differ between two nodes."""
        return [] if old == new else self.node(old).compare(self.node(new))

    def diff(self, old: bytes, new: bytes, directory: bytes = b"") -> Iterator[Difference]:
        """Every path whose item differs in any way, parents first."""
        for name, a, b in self.compare(old, new):
            path = paths.join(directory, name)
            yield path, a, b
            if (a and a.kind == DIRECTORY) or (b and b.kind == DIRECTORY):
                yield from self.diff(below(a), below(b), path)

    def changes(self, old: bytes, new: bytes) -> list[Difference]:
        """What a person would say changed: files, empty directories and directories' modes.

        Skipped paths are left out, and a nested `.git` counts as one path that comes or goes.
        """
        found: list[Difference] = []

        def visit(directory: bytes, old: bytes, new: bytes) -> None:
            for name, a, b in self.compare(old, new):
                path = paths.join(directory, name)
                if (a and a.is_skipped) or (b and b.is_skipped):
                    continue
                if not (a and b):
                    leaves = self._cached_leaves(path, a or b) if below(a or b) != EMPTY else [(path, a or b)]
                    found.extend([(each, item, None) if a else (each, None, item) for each, item in leaves])
                elif name != b".git":
                    both_directories = a.is_directory and b.is_directory
                    is_same = a.mode == b.mode if both_directories else _looks_unchanged(a, b)
                    if not is_same:
                        found.append((path, a, b))
                    if Kind.UNLISTED not in (a.kind, b.kind):
                        visit(path, below(a), below(b))

        visit(b"", old, new)
        return found

    def _leaves(self, path: bytes, item: Item | None) -> list[tuple[bytes, Item | None]]:
        """The paths that count as changed when an item comes or goes."""
        if path.rpartition(b"/")[2] == b".git":
            return [(path, item)]
        leaves = []
        prefix = paths.join(path, b"")
        for name, each in self.node(below(item)).items():
            if each.kind == DIRECTORY:
                leaves += self._leaves(prefix + name, each)
            elif each.reason < SKIPPED:
                leaves.append((prefix + name, each))
        return leaves or [(path, item)]

    def walk(
        self, manifest: bytes, enter: Callable[[bytes, Item], bool] | None = None, directory: bytes = b""
    ) -> Iterator[tuple[bytes, Item]]:
        """Every path, parents first, going into those directories that `enter` allows."""
        for name, item in self.node(manifest).items():
            path = paths.join(directory, name)
            yield path, item
            if item.kind == DIRECTORY and (enter is None or enter(path, item)):
                yield from self.walk(item.hash, enter, path)


def _looks_unchanged(a: Item | None, b: Item | None) -> bool:
    if a and b and a.is_stored != b.is_stored and Reason.THINNED not in (a.reason, b.reason):
        # Content on one side and a stat on the other: only what both record can be compared.
        is_same_time = a.mtime == b.mtime or not (a.mtime and b.mtime)
        return is_same_time and (a.kind, a.mode, a.size) == (b.kind, b.mode, b.size)
    return same_content(a, b)
