"""Copies of states and commits that no longer hold some paths."""

import os
from functools import cache

from blake3 import blake3

from git_ckpt import paths
from git_ckpt.git.index import Index
from git_ckpt.git.process import nul_joined, nul_split
from git_ckpt.git.reader import TREE, Commit, TreeItem
from git_ckpt.git.writer import ObjectWriter
from git_ckpt.pathspec import Pathspec
from git_ckpt.store.commits import state_hash
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace


class Scrubber:
    """Each method returns what it was given if that holds none of the paths. Use it inside a transaction.

    In a manifest the path becomes watched, so that a restore leaves it alone and says so. In a tree it
    becomes what the checkpoint's HEAD has, which is the user's own history and not ours to rewrite.
    """

    def __init__(self, ws: Workspace, pathspec: Pathspec, writer: ObjectWriter) -> None:
        self._ws = ws
        self._pathspec = pathspec
        self._writer = writer
        # Fingerprints still tell versions apart, but with the key forgotten they confirm no guess.
        self._key = os.urandom(32)
        self._stages: set[bytes] = set()
        self.state = cache(self._state)
        self._manifest = cache(self._scrub_manifest)
        self._tree = cache(self._scrub_tree)
        self.paths: set[bytes] = set()
        self.hashes: set[bytes] = set()  # of the content that was taken out
        self.heads: set[str] = set()

    def _state(self, hash: bytes) -> bytes:
        ws = self._ws
        state = State.load(ws.vault, hash)
        index = state.staged.load(ws.vault)
        extras = nul_joined([line for line in nul_split(index.extras) if not self._takes_stage(line)])
        staged = StoredIndex.store(ws.vault, Index(self._root(index.tree, state.head.commit), extras))
        scrubbed = state._replace(manifest=self._manifest(b"", state.manifest), staged=staged)
        return hash if scrubbed == state else scrubbed.store(ws.vault)

    def _takes_stage(self, line: bytes) -> bool:
        fields, _, path = line.partition(b"\t")
        tag, _, oid, _ = fields.split(b" ")
        if tag == b"N" or not self._pathspec.matches(path):
            return False
        self._stages.add(oid)
        return True

    def _scrub_manifest(self, directory: bytes, manifest: bytes) -> bytes:
        edits: dict[bytes, Item | None] = {}
        for name, item in self._ws.manifests.node(manifest).items():
            path = paths.join(directory, name)
            if item.is_directory:
                if item.hash != EMPTY and self._may_hold(path):
                    edits[name] = item._replace(hash=self._manifest(path, item.hash))
            elif item.tier <= Tier.VAULT and item.kind != Kind.UNLISTED and self._pathspec.matches(path):
                edits[name] = Item(item.kind, Reason.PURGED, item.mode, hash=blake3(item.hash, key=self._key).digest())
                self.paths.add(path)
                self.hashes.update([item.hash] if item.size else ())
        return self._ws.manifests.edit(manifest, edits) if edits else manifest

    def _may_hold(self, directory: bytes) -> bool:
        return self._pathspec.may_match_below(directory) or self._pathspec.matches(directory)

    def _root(self, tree: str, head: str | None) -> str:
        commit = self._ws.objects.commit(head) if head else None
        self.heads.update([commit.oid] if commit else ())
        return self._tree(b"", tree, commit.tree if commit else None) or self._writer.add_tree({})

    def _scrub_tree(self, directory: bytes, tree: str, committed: str | None) -> str | None:
        if tree == committed:
            return tree
        before, theirs = self._ws.objects.tree(tree), self._ws.objects.tree(committed)
        items: dict[bytes, TreeItem | None] = {**before}
        for name, (mode, oid) in before.items():
            path, other = paths.join(directory, name), theirs.get(name)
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
        """Also for a checkpoint whose state the vault has lost."""
        hash = state_hash(commit)
        index = self._ws.objects.commit(commit.parents[1]) if len(commit.parents) > 1 else None
        if hash is None or not commit.parents:
            return commit.oid
        state, head = self.state(hash) if self._ws.vault.has(hash) else hash, commit.parents[0]
        parents = commit.parents
        if index:
            keepers = [self._without_stages(each) for each in index.parents[1:]]
            copy = self._copy(index, self._root(index.tree, head), [head, *keepers], index.message)
            parents = [head, copy, *commit.parents[2:]]
        return self._copy(
            commit, self._root(commit.tree, head), parents, commit.message.replace(hash.hex(), state.hex())
        )

    def _without_stages(self, oid: str) -> str:
        keeper = self._ws.objects.commit(oid)
        if keeper is None:
            return oid
        stages = self._ws.objects.tree(keeper.tree)
        left = {name: item for name, item in stages.items() if name not in self._stages}
        return oid if left == stages else self._copy(keeper, self._writer.add_tree(left), [], keeper.message)

    def _copy(self, commit: Commit, tree: str, parents: list[str], message: str) -> str:
        if (tree, parents, message) == (commit.tree, commit.parents, commit.message):
            return commit.oid
        return self._writer.add_commit(tree, parents, message, commit.time)
