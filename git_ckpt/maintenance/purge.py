"""Copies of states and commits that no longer hold some paths."""

import math
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

from blake3 import blake3

from git_ckpt import paths
from git_ckpt.capture import checkpoint, retention
from git_ckpt.capture.keeper import keeper_of
from git_ckpt.capture.publish import publish
from git_ckpt.errors import CkptError
from git_ckpt.git.index import Index
from git_ckpt.git.objects import TREE, Commit, ObjectWriter, TreeItem
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.process import nul_joined, nul_split
from git_ckpt.git.refs import NAMESPACE, Logged
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import gc, worktrees
from git_ckpt.restore.intent import WAYS_OUT
from git_ckpt.store import commits
from git_ckpt.store.commits import auto_ref, saved_ref, state_hash
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace


class Scrubber:
    """Each method returns what it was given if that holds none of the paths. Use it inside a transaction.

    In a manifest the path becomes watched, so that a restore leaves it alone and says so. In a tree it
    becomes what the checkpoint's HEAD has, which is the user's own history and not ours to rewrite.
    """

    def __init__(self, store: Store, pathspec: Pathspec, writer: ObjectWriter) -> None:
        self._store = store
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
        state = State.load(self._store.vault, hash)
        index = state.staged.load(self._store.vault)
        extras = nul_joined([line for line in nul_split(index.extras) if not self._takes_stage(line)])
        staged = StoredIndex.store(self._store.vault, Index(self._root(index.tree, state.head.commit), extras))
        scrubbed = state._replace(manifest=self._manifest(b"", state.manifest), staged=staged)
        return hash if scrubbed == state else scrubbed.store(self._store.vault)

    def _takes_stage(self, line: bytes) -> bool:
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
            elif item.tier <= Tier.VAULT and item.kind != Kind.UNLISTED and self._pathspec.matches(path):
                edits[name] = Item(item.kind, Reason.PURGED, item.mode, hash=blake3(item.hash, key=self._key).digest())
                self.paths.add(path)
                self.hashes.update([item.hash] if item.size else ())
        return self._store.manifests.edit(manifest, edits) if edits else manifest

    def _may_hold(self, directory: bytes) -> bool:
        return self._pathspec.may_match_below(directory) or self._pathspec.matches(directory)

    def _root(self, tree: str, head: str | None) -> str:
        commit = self._store.objects.commit(head) if head else None
        self.heads.update([commit.oid] if commit else ())
        return self._tree(b"", tree, commit.tree if commit else None) or self._writer.add_tree({})

    def _scrub_tree(self, directory: bytes, tree: str, committed: str | None) -> str | None:
        if tree == committed:
            return tree
        before, theirs = self._store.objects.tree(tree), self._store.objects.tree(committed)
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
        index = self._store.objects.commit(commit.parents[1]) if len(commit.parents) > 1 else None
        if hash is None or not commit.parents:
            return commit.oid
        state, head = self.state(hash) if self._store.vault.has(hash) else hash, commit.parents[0]
        parents = commit.parents
        if keeper := keeper_of(self._store.objects, commit):  # it can hold branches that have been deleted since
            self.heads.add(keeper.oid)
        if index:
            keepers = [self._without_stages(each) for each in index.parents[1:]]
            copy = self._copy(index, self._root(index.tree, head), [head, *keepers], index.message)
            parents = [head, copy, *commit.parents[2:]]
        return self._copy(
            commit, self._root(commit.tree, head), parents, commit.message.replace(hash.hex(), state.hex())
        )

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


# Takes paths out of every checkpoint, and finds out where their content still is.
#
# New states and commits are stored first, then the refs and the journal move to them, and the old ones go
# last. A purge that is killed has lost nothing, and running it again finishes it.


class Purged(NamedTuple):
    paths: list[bytes]
    checkpoints: int
    saved: list[str]  # the refs that moved, other than the automatic ones
    # What remains:
    in_workspace: list[bytes]
    in_index: list[bytes]
    in_history: list[bytes]
    copies: list[bytes]  # other paths, in some checkpoint, with the same content


def purge(ws: Workspace, pathspec: Pathspec, *, dry_run: bool = False) -> Purged:
    with ws.store.locked():
        if retention.intents(ws.store):
            raise CkptError("a restore is unfinished, here or in another worktree", WAYS_OUT)
        if not dry_run:
            publish(ws.repo, ws.store, ws.journal)
        refs, live = retention.local_refs(ws.store.refs), ws.journal.checkpoints.live_in_repository()
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory()) if dry_run else None
            stack.enter_context(ws.store.transaction(durable=True, preview=dry_run))
            scrubber = Scrubber(ws.store, pathspec, stack.enter_context(ObjectWriter(ws.repo, scratch)))
            old = map(ws.store.objects.commit, {*refs.values(), *(each.commit for each in live if each.commit)})
            commits = {each.oid: scrubber.commit(each) for each in old if each}
            live = [each for each in live if not each.commit or each.commit in commits]  # git has pruned the others
            states = {each.state: scrubber.state(each.state) for each in live if each.state}
            left = {
                *states.values(),
                *map(scrubber.state, filter(ws.store.vault.has, retention.referenced_states(ws.store))),
            }
            copies = _copies(ws.store, left, scrubber.hashes)

        moved = {ref: commits[oid] for ref, oid in refs.items() if commits.get(oid, oid) != oid}
        changed = [each for each in live if each.state and states[each.state] != each.state]
        if not dry_run:
            _move_to(ws, live, states, commits, moved)
            _drop_the_old(ws.repo, ws.store, ws.journal, moved)
        named = sorted(scrubber.paths)
        return Purged(
            named,
            len(changed),
            [ref for ref in moved if not _is_automatic(ref)],
            [path for path in named if os.path.lexists(os.path.join(os.fsencode(ws.repo.root), path))],
            [path for path in nul_split(ws.repo.git.run("ls-files", "-z")) if pathspec.matches(path)],
            _in_history(ws.repo, pathspec, scrubber.heads),
            copies,
        )


def _is_automatic(ref: str) -> bool:
    owner = commits.owner_of(ref)
    return owner is not None and owner[1] is None


def _move_to(
    ws: Workspace,
    live: list[Checkpoint],
    states: Mapping[bytes, bytes],
    commits: Mapping[str, str],
    moved: Mapping[str, str],
) -> None:
    automatic = [auto_ref(workspace) for workspace in ws.journal.workspaces()]
    added = {ref: _log_again(ws.store, ref, commits) for ref in automatic}
    if saved := [(ref, commit) for ref, commit in moved.items() if not _is_automatic(ref)]:
        ws.store.refs.update(saved)

    with ws.store.transaction(durable=True):
        kept = {each.id for each in live}
        for each in ws.journal.checkpoints.live_in_repository():
            assert each.state is not None
            state, new_commit = (
                (states[each.state], commits.get(each.commit or "", each.commit)) if each.id in kept else (None, "")
            )
            ws.journal.checkpoints.set_state(each.id, state)
            ws.journal.checkpoints.set_commit(each.id, new_commit)
        for workspace in ws.journal.workspaces():
            journal = ws.journal.of_workspace(workspace)
            for entry in list(journal.entries_of(SaveEntry)):
                commit = ws.store.objects.commit(saved_ref(workspace, entry.name or entry.id))
                if commit and commit.trailer("Entry") == str(entry.id):
                    journal.update(entry, commit=commit.oid)
            if any(old != new for old, new in states.items()):
                ws.journal.of_workspace(workspace).facts.set(checkpoint.START_OVER, True)
    for ref, count in added.items():
        if count:
            ws.store.refs.unlog(ref, partial(_is_beyond, count))


def _log_again(store: Store, ref: str, commits: Mapping[str, str]) -> int:
    """Logs the new commits after the old, unchanged ones too so as to keep the order. Returns how many."""
    log = store.refs.logged(ref)
    old = [
        each for each in (*(each.commit for each in reversed(log)), *store.refs.list(ref).values()) if each in commits
    ]
    if all(commits[each] == each for each in old):
        return 0
    # An entry keeps the ref's old value too, and reftable never rewrites that of the oldest. So it must be harmless.
    if (tip := store.objects.commit(commits[old[-1]])) and tip.parents:
        store.refs.update([(ref, tip.parents[-1])], logged=True)
    before = len(store.refs.logged(ref))
    store.refs.update([(ref, commits[each]) for each in old], logged=True)
    return len(store.refs.logged(ref)) - before


def _is_beyond(count: int, logged: Logged) -> bool:
    return logged.position >= count


def _drop_the_old(repo: Repository, store: Store, journal: Journal, moved: Collection[str]) -> None:
    gc.trim_reflogs(store.refs, journal)
    for ref in retention.local_refs(store.refs):  # with core.logAllRefUpdates=always, the others have reflogs too
        if not _is_automatic(ref) and (ref in moved or repo.settings.get("core.logallrefupdates") == "always"):
            store.refs.unlog(ref, lambda _: True)
    with store.transaction():
        marks, expendable = retention.mark_kept(store, journal)
        retention.keep_within(marks, expendable, math.inf)
        retention.sweep(store, journal, marks, (), tolerated_waste=0)
    worktrees.remove_leftovers(repo, store.vault)
    store.forget_caches()


def _copies(store: Store, states: Iterable[bytes], hashes: Collection[bytes]) -> list[bytes]:
    found: set[bytes] = set()
    last = EMPTY
    for state in states if hashes else ():
        manifest = State.load(store.vault, state).manifest
        found.update(path for path, _, item in store.manifests.diff(last, manifest) if item and item.hash in hashes)
        last = manifest
    return sorted(found)


def _in_history(repo: Repository, pathspec: Pathspec, heads: Collection[str]) -> list[bytes]:
    """The paths that the user's own commits hold, on any of their refs or behind any checkpoint."""
    tops = {paths.parent(spec.prefix) if spec.prefix != spec.path else spec.path for spec in pathspec.included}
    tops = {top for top in tops if not paths.is_beyond(top)} if tops else {b""}
    if not tops:
        return []
    limits = [] if b"" in tops else sorted(map(os.fsdecode, tops))
    options = (
        "--format=",
        "--name-only",
        "-z",
        "--no-renames",
        "--no-show-signature",
        "--full-history",
        "--root",
        "-c",
    )
    output = repo.git.run(
        *("--literal-pathspecs", "log", *options, f"--exclude={NAMESPACE}*", "--all", "--stdin", "--", *limits),
        stdin="".join(f"{head}\n" for head in heads).encode(),
    )
    return sorted({path for path in nul_split(output) if path and pathspec.matches(path)})
