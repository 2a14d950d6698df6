"""Makes copies of states, trees and commits that no longer hold some paths. `purge` puts them in use."""

import os
from functools import cache

from blake3 import blake3

from git_ckpt import paths
from git_ckpt.capture.keeper import keeper_of
from git_ckpt.git.index import Index
from git_ckpt.git.objects import TREE, Commit, ObjectWriter, TreeItem
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.process import nul_joined, nul_split
from git_ckpt.store.commits import state_hash
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store


def _has_content_hash(item: Item) -> bool:
    return (item.is_stored and item.kind != Kind.UNLISTED) or item.reason == Reason.THINNED


class Scrubber:
    """Each method returns what it was given if that holds none of the paths. Use it inside a transaction.

    In a manifest the path becomes watched, so that a restore leaves it alone and says so. In a tree it
    becomes what the checkpoint's HEAD has, which is the user's own history and not ours to rewrite.
    """

    def __init__(self, store: Store, pathspec: Pathspec, writer: ObjectWriter) -> None:
        self._store = store
        self._pathspec = pathspec
        self._writer = writer
        # Hashes are keyed with this, so they still tell versions apart but cannot confirm a guess at the content.
        self._key = os.urandom(32)
        self._stages: set[bytes] = set()  # the ids of the conflict stages that were taken out
        self.state = cache(self._scrub_state)
        self._manifest = cache(self._scrub_manifest)
        self._tree = cache(self._scrub_tree)
        self.paths: set[bytes] = set()
        self.hashes: set[bytes] = set()  # of the content that was taken out
        self.heads: set[str] = set()  # commits of the user's history that checkpoints keep

    def _scrub_state(self, hash: bytes) -> bytes:
        state = State.load(self._store.vault, hash)
        index = state.staged.load(self._store.vault)
        extras = nul_joined([line for line in nul_split(index.extras) if not self._take_out_record(line)])
        staged = StoredIndex.store(self._store.vault, Index(self._root_tree(index.tree, state.head.commit), extras))
        scrubbed = state._replace(manifest=self._manifest(b"", state.manifest), staged=staged)
        return hash if scrubbed == state else scrubbed.store(self._store.vault)

    def _take_out_record(self, line: bytes) -> bool:
        """Whether a record of the index's extras is to go. If so, its blob is noted."""
        fields, _, path = line.partition(b"\t")
        tag, _, oid, _ = fields.split(b" ")
        if tag == b"N" or not self._pathspec.matches(path):
            return False
        self._stages.add(oid)
        return True

    def _scrub_manifest(self, directory: bytes, manifest: bytes) -> bytes:
        edits: dict[bytes, Item | None] = {}
        for name, item in self._store.manifests.node(manifest).items():
            path = paths.join(directory, name)
            if item.is_directory:
                if item.hash != EMPTY and self._may_hold(path):
                    edits[name] = item._replace(hash=self._manifest(path, item.hash))
            elif _has_content_hash(item) and self._pathspec.matches(path):
                edits[name] = Item(item.kind, Reason.PURGED, item.mode, hash=blake3(item.hash, key=self._key).digest())
                self.paths.add(path)
                if item.size:
                    self.hashes.add(item.hash)
        return self._store.manifests.edit(manifest, edits) if edits else manifest

    def _may_hold(self, directory: bytes) -> bool:
        return self._pathspec.may_match_below(directory) or self._pathspec.matches(directory)

    def _root_tree(self, tree: str, head: str | None) -> str:
        commit = self._store.objects.commit(head) if head else None
        if commit:
            self.heads.add(commit.oid)
        return self._tree(b"", tree, commit.tree if commit else None) or self._writer.add_tree({})

    def _scrub_tree(self, directory: bytes, tree: str, committed: str | None) -> str | None:
        if tree == committed:
            return tree
        before = self._store.objects.tree(tree)
        in_head = self._store.objects.tree(committed)
        items: dict[bytes, TreeItem | None] = {**before}
        for name, (mode, oid) in before.items():
            path = paths.join(directory, name)
            other = in_head.get(name)
            if mode == TREE and self._may_hold(path):
                inner = self._tree(path, oid, other[1] if other and other[0] == TREE else None)
                items[name] = (TREE, inner) if inner else None
            elif mode != TREE and self._pathspec.matches(path) and other != (mode, oid):
                items[name] = other if other and other[0] != TREE else None
                self.paths.add(path)
        if items == before:
            return tree
        left = {name: item for name, item in items.items() if item}
        return self._writer.add_tree(left) if left else None

    def commit(self, commit: Commit) -> str:
        """Scrubs a checkpoint's commit. It works even if the vault has lost the state."""
        hash = state_hash(commit)
        index = self._store.objects.commit(commit.parents[1]) if len(commit.parents) > 1 else None
        if hash is None or not commit.parents:
            return commit.oid
        state = self.state(hash) if self._store.vault.has(hash) else hash
        head = commit.parents[0]
        parents = commit.parents
        if keeper := keeper_of(self._store.objects, commit):  # it can hold branches that have been deleted since
            self.heads.add(keeper.oid)
        if index:
            keepers = [self._without_stages(each) for each in index.parents[1:]]
            copy = self._copy(index, self._root_tree(index.tree, head), [head, *keepers], index.message)
            parents = [head, copy, *commit.parents[2:]]
        message = commit.message.replace(hash.hex(), state.hex())
        return self._copy(commit, self._root_tree(commit.tree, head), parents, message)

    def _without_stages(self, oid: str) -> str:
        keeper = self._store.objects.commit(oid)
        if keeper is None:
            return oid
        stages = self._store.objects.tree(keeper.tree)
        left = {name: item for name, item in stages.items() if name not in self._stages}
        return oid if left == stages else self._copy(keeper, self._writer.add_tree(left), [], keeper.message)

    def _copy(self, commit: Commit, tree: str, parents: list[str], message: str) -> str:
        if (tree, parents, message) == (commit.tree, commit.parents, commit.message):
            return commit.oid
        return self._writer.add_commit(tree, parents, message, commit.time)
