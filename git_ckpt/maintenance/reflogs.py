"""Brings the automatic checkpoints' reflogs into line with the journal, so that git keeps only what is live.

A thinned checkpoint gets a new commit, which takes the place of its old one. A dropped checkpoint's line goes.
"""

from collections.abc import Collection, Mapping
from functools import cache

from git_ckpt import paths
from git_ckpt.capture import thinning
from git_ckpt.git.objects import TREE, Commit, ObjectWriter, TreeItem
from git_ckpt.git.refs import Refs
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.store.commits import auto_ref, state_hash
from git_ckpt.store.state import State
from git_ckpt.store.store import Store


def trim(refs: Refs, journal: Journal) -> None:
    """Takes the checkpoints that are gone off the reflogs. The store is `alone`."""
    live = {each.commit for each in journal.checkpoints.live_in_repository()}
    for workspace in journal.workspaces():
        refs.unlog(auto_ref(workspace), lambda each: each.commit not in live)


def write_thinned_commits(store: Store, journal: Journal) -> dict[Checkpoint, str]:
    """The new commit of each checkpoint whose state is no longer the one that its commit names."""
    written = {}
    with ObjectWriter(store.repo) as writer:
        rewriter = _Rewriter(store, writer)
        for checkpoint in journal.checkpoints.live_in_repository():
            commit = store.objects.commit(checkpoint.commit) if checkpoint.commit else None
            if commit and checkpoint.state and state_hash(commit) not in (None, checkpoint.state):
                written[checkpoint] = rewriter.commit(commit, checkpoint.state)
    return written


class _Rewriter:
    """In a commit's tree, the index's version stands in for a thinned file, as for any that the git tier lacks."""

    def __init__(self, store: Store, writer: ObjectWriter) -> None:
        self._store = store
        self._writer = writer
        self._tree = cache(self._rewrite_tree)

    def commit(self, commit: Commit, hash: bytes) -> str:
        state, old_hash = State.load(self._store.vault, hash), state_hash(commit)
        assert old_hash is not None
        tree = self._tree(commit.tree, state.staged.tree, frozenset(thinning.thinned_paths(self._store, state)))
        message = commit.message.replace(old_hash.hex(), hash.hex())
        return self._writer.add_commit(tree or self._writer.add_tree({}), commit.parents, message, commit.time)

    def _rewrite_tree(self, tree: str, staged: str | None, thinned: Collection[bytes]) -> str | None:
        """`thinned` are paths below this tree. None if nothing is left in it."""
        before, in_index = self._store.objects.tree(tree), self._store.objects.tree(staged)
        items: dict[bytes, TreeItem | None] = {**before}
        for name in {paths.names(path)[0] for path in thinned} & before.keys():
            other = in_index.get(name)
            is_other_a_tree = other is not None and other[0] == TREE
            if before[name][0] != TREE:
                if name in thinned:
                    items[name] = None if is_other_a_tree else other
                continue
            below = frozenset(path[len(name) + 1 :] for path in thinned if path.startswith(name + b"/"))
            inner = self._tree(before[name][1], other[1] if other and is_other_a_tree else None, below)
            items[name] = (TREE, inner) if inner else None
        if items == before:
            return tree
        left = {name: item for name, item in items.items() if item}
        return self._writer.add_tree(left) if left else None


def replacements(journal: Journal, logged: Collection[str], new: Mapping[Checkpoint, str]) -> dict[str, str | None]:
    """What is to take the place of each logged commit that must not stay. None stands for nothing."""
    live = {each.commit for each in journal.checkpoints.live_in_repository()}.union(new.values())
    replaced = {checkpoint.commit: commit for checkpoint, commit in new.items()}
    return {oid: replaced.get(oid) for oid in logged if oid in replaced or oid not in live}


def relog_in_reftable(
    store: Store, ref: str, replacements: Mapping[str, str | None], effort: float, patience: float
) -> None:
    """git alone can write a reftable. It appends the new commits, and deletes a line by its position.

    So hooks are kept out, except while the oldest lines expire.
    """
    refs = store.refs
    if added := [each for logged in reversed(refs.logged(ref)) if (each := replacements.get(logged.commit))]:
        with store.locks.between_hooks(patience):
            refs.update([(ref, commit) for commit in (*added, refs.list(ref)[ref])], logged=True)
    refs.unlog(ref, lambda each: each.commit in replacements, effort=0)
    if any(each.commit in replacements for each in refs.logged(ref)):
        with store.locks.between_hooks(patience):
            refs.unlog(ref, lambda each: each.commit in replacements, effort=effort)
