"""Replays a checkpoint's work on another commit.

The fork already holds the checkpoint's files, and the difference between the two commits is merged into them.
The result is the same as replaying the work, and it costs only as much as that difference.
"""

import os
import stat
from collections.abc import Sequence

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git import head
from git_ckpt.git.index import Staging
from git_ckpt.git.objects import GITLINK, TREE, ObjectReader
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.restore import goals, protocol
from git_ckpt.restore.foreign_trees import checkout_mode
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace


def commit_named(repo: Repository, name: str) -> str:
    commit = None if name.startswith("-") else head.resolve(repo.git, f"{name}^{{commit}}")
    if commit is None:
        raise CkptError(f"'{name}' is not a branch or a commit")
    return commit


def commits_left_behind(repo: Repository, base: str | None, onto: str) -> int:
    """How many of the commits that the work was built on are missing from `onto`."""
    return int(repo.git.text("rev-list", "--count", base, f"^{onto}", "--")) if base else 0


def replay(fork: Workspace, base: str | None, onto: str, name: str) -> Sequence[Gap]:
    """`fork` has HEAD at `onto`, which the user calls `name`, and files that were made on `base`."""
    base_tree = _tree_of(fork.repo, fork.store.objects, base)
    onto_tree = _tree_of(fork.repo, fork.store.objects, onto)
    changed = fork.store.objects.differing(base_tree, onto_tree)
    if not changed:
        return ()

    def aim(current: State) -> Goal:
        merge = Merge(fork.worktree, fork.store)
        at_base = _checked_out(fork.repo, fork.store, base_tree, changed, current.manifest)
        at_onto = _checked_out(fork.repo, fork.store, onto_tree, changed, current.manifest)
        state = current._replace(manifest=merge.run(at_base, current.manifest, at_onto))
        if merge.conflicts:
            raise CkptError(
                f"cannot replay the work onto '{name}': both have changed {paths.listed(merge.conflicts)}",
                "nothing was made",
                f"to settle that by hand, 'git ckpt promote' the checkpoint and rebase the commit onto '{name}'",
            )
        return goals.of_state("fork", f"--onto {name}", state)

    report = protocol.restore(fork, aim)
    with fork.store.transaction():  # it is part of making the fork, so there is no earlier state for `undo` to go to
        if entry := fork.journal.get(report.entry):
            fork.journal.update(entry, undone=entry.id)
    return report.gaps


def _tree_of(repo: Repository, objects: ObjectReader, name: str | None) -> str:
    """A commit's tree, or the empty tree for an unborn HEAD."""
    commit = objects.commit(name) if name else None
    return commit.tree if commit else repo.git.text("hash-object", "-t", "tree", "--stdin")


def _checked_out(repo: Repository, store: Store, tree: str, wanted: Sequence[bytes], like: bytes) -> bytes:
    """A manifest of some of a tree's files as a checkout gives them, filters and line endings applied.

    A tree holds only the executable bit, so the other permission bits are taken from the manifest `like`.
    """
    in_tree = {path: store.objects.lookup(tree, path) for path in wanted}
    present = [path for path, found in in_tree.items() if found and found[0] not in (TREE, GITLINK)]
    edits: dict[bytes, Item | None] = {}
    for directory in set().union(*map(paths.ancestors, present)):
        known = store.manifests.lookup(like, directory)
        mode = known.mode if known and known.is_directory else checkout_mode(True)
        edits[directory] = Item(Kind.DIRECTORY, Reason.PLAIN, mode, hash=EMPTY)
    with Staging(repo, tree) as staging:
        staging.git("checkout-index", names=present)
        for path in present:
            edits[path] = _store_file(store.vault, os.path.join(staging.root, path), store.manifests.lookup(like, path))
    return store.manifests.patch(EMPTY, edits)


def _store_file(vault: Vault, place: bytes, like: Item | None) -> Item:
    mode = files.mode_of(os.lstat(place))
    if stat.S_ISLNK(mode):
        kind, data = Kind.SYMLINK, os.readlink(place)
    else:
        with open(place, "rb") as file:
            kind, data = Kind.FILE, file.read()
    if like and like.kind == kind and like.mode & stat.S_IXUSR == mode & stat.S_IXUSR:
        mode = like.mode
    return Item(kind, Reason.PINNED, stat.S_IMODE(mode), len(data), 0, vault.put(data))
