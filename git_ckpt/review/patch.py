"""The differences between two manifests as git would show them, vault files included.

The changed files go into a private temporary object directory, and git compares them there. It is not inside the
repository, which may be read-only.
"""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from git_ckpt import paths
from git_ckpt.git.objects import EXECUTABLE, GITLINK, REGULAR, SYMLINK, TREE, ObjectReader, ObjectWriter, TreeItem
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.process import nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.review.comparison import selects
from git_ckpt.scope import included
from git_ckpt.sizes import MIB, format_size
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import Difference, Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

_MOST_SHOWN = 64 * MIB
_FOLD_OVER = 3
_REQUEST = re.compile(rb"^[0-9a-f]{40,64} [0-9a-f]{40,64}\n", re.MULTILINE)  # git repeats it before each answer


def differences(manifests: Manifests, old: State, new: State, pathspec: Pathspec) -> list[Difference]:
    return [change for change in included.changes(manifests, old, new) if selects(pathspec, change[0])]


def since_head(repo: Repository, store: Store, state: State, commit: str, pathspec: Pathspec) -> list[Difference]:
    """How a checkpoint differs from its HEAD.

    git has no older version of a vault file to compare with. Those that stand alone, like `.env`, are
    shown as new. Whole directories of them are shown only if the pathspec asks for something.
    """
    raw = nul_split(repo.git.run("diff-tree", "-r", "-z", "--no-renames", f"{commit}^1", commit))
    changes: list[Difference] = []
    for description, path in zip(raw[::2], raw[1::2], strict=True):
        mode, _, oid, _, _ = description[1:].split()
        if pathspec.matches(path) and int(mode, 8) != GITLINK:
            old = _from_git(store.objects, int(mode, 8), oid.decode()) if int(mode, 8) else None
            new = store.manifests.lookup(state.manifest, path)
            if old and new and _mode(old) == _mode(new):
                old = old._replace(mode=new.mode)  # git does not know the other bits
            changes.append((path, old, new if new and not new.is_directory else None))

    def enter(path: bytes, item: Item) -> bool:
        is_wanted = pathspec.may_match_below(path) if pathspec else item.tier != Tier.VAULT
        return is_wanted and store.manifests.totals(item).files[Tier.VAULT] > 0 and not path.endswith(b"/.git")

    for path, item in store.manifests.walk(state.manifest, enter):
        is_untracked_file = item.tier == Tier.VAULT and not item.is_directory and item.reason != Reason.FILTERED
        if is_untracked_file and selects(pathspec, path):
            changes.append((path, None, item))
    return sorted((change for change in changes if change[1] or change[2]), key=lambda change: change[0])


def _from_git(objects: ObjectReader, mode: int, oid: str) -> Item:
    hash, size = measure(objects.chunks(oid))
    kind = Kind.SYMLINK if mode == SYMLINK else Kind.FILE
    return Item(kind, Reason.PLAIN, mode & 0o777, size, 0, hash, bytes.fromhex(oid))


def action(old: Item | None, new: Item | None) -> str:
    if old and new and old.is_directory != new.is_directory:  # as in git, it is the file that comes or goes
        return "create" if old.is_directory else "delete"
    return "modify" if old and new else "create" if new else "delete"


def remark(path: bytes, old: Item | None, new: Item | None) -> str | None:
    """What a patch cannot show about a change."""
    items = [item for item in (old, new) if item]
    if path.endswith(b"/.git"):
        return "nested repository " + ("added" if new else "removed")
    if not all(item.is_stored or item.is_directory for item in items):
        why = "thinned" if any(item.reason == Reason.THINNED for item in items) else "watched"
        return f"{why}, so not stored; " + ("changed" if old and new else "added" if new else "removed")
    if (size := max(item.size for item in items)) > _MOST_SHOWN:
        return f"differs, and at {format_size(size)} is too large to show"
    if old and new and old.kind == new.kind and old.mode != new.mode and (old.is_directory or _mode(old) == _mode(new)):
        return f"mode {old.mode:04o} became {new.mode:04o}"
    if len(items) == 1 and items[0].is_directory:
        return "empty directory " + ("added" if new else "removed")
    return None


def _mode(item: Item) -> int:
    return SYMLINK if item.kind == Kind.SYMLINK else EXECUTABLE if item.mode & 0o100 else REGULAR


@contextmanager
def trees(worktree: Worktree, store: Store, changes: Sequence[Difference]) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Two trees with the changed files' old and new content, and the variables with which git can read them."""
    with _pairs_of_trees(worktree.repo, store, [changes]) as ([(old, new)], variables):
        yield old, new, variables


@contextmanager
def _pairs_of_trees(
    repo: Repository, store: Store, batch: Sequence[Sequence[Difference]]
) -> Iterator[tuple[list[tuple[str, str]], dict[str, str]]]:
    with tempfile.TemporaryDirectory(prefix="git-ckpt-") as scratch:
        pairs = []
        with ObjectWriter(repo, scratch) as writer:
            for changes in batch:
                shown = list(filter(_can_be_shown, changes))
                old = _tree(repo, store, writer, [(path, item) for path, item, _ in shown])
                new = _tree(repo, store, writer, [(path, item) for path, _, item in shown])
                pairs.append((old, new))
        yield pairs, {"GIT_OBJECT_DIRECTORY": scratch}


def _can_be_shown(change: Difference) -> bool:
    path, *items = change
    return not path.endswith(b"/.git") and all(
        item is None or item.is_directory or (item.is_stored and item.size <= _MOST_SHOWN) for item in items
    )


def _tree(repo: Repository, store: Store, writer: ObjectWriter, items: Sequence[tuple[bytes, Item | None]]) -> str:
    root: dict[bytes, Any] = {}
    for done, (path, item) in enumerate(items):
        store.progress("Comparing", done, len(items))
        if item and not item.is_directory:
            if paths.is_beyond(path):  # a tree has no absolute names
                path = os.path.relpath(path, os.fsencode(repo.root))
            *directories, name = path.split(b"/")
            level = root
            for directory in directories:
                level = level.setdefault(directory, {})
            level[name] = _mode(item), writer.add_bytes(store.blobs.read(item))

    def write(level: dict[bytes, Any]) -> str:
        entries: dict[bytes, TreeItem] = {
            name: (TREE, write(each)) if isinstance(each, dict) else each for name, each in level.items()
        }
        return writer.add_tree(entries)

    return write(root)


def render(worktree: Worktree, store: Store, changes: Sequence[Difference], options: Sequence[str]) -> bytes:
    """git's output for the changes. `options` are those of `git diff-tree`."""
    return render_each(worktree, store, [changes], options)[0]


def render_each(
    worktree: Worktree, store: Store, batch: Sequence[Sequence[Difference]], options: Sequence[str]
) -> list[bytes]:
    """The same for several lists of changes, from one git process."""
    if not any(batch):
        return [b""] * len(batch)
    with _pairs_of_trees(worktree.repo, store, batch) as (pairs, variables):
        requests = "".join(f"{old} {new}\n" for old, new in pairs).encode()
        arguments = ("diff-tree", "--stdin", "-r", "-M", "--no-ext-diff", "--no-textconv", *options)
        output = worktree.repo.git.run(*arguments, stdin=requests, env=variables)
    return _REQUEST.split(output)[1:]


def without_ignored_directories(
    manifests: Manifests, states: Sequence[State], changes: Sequence[Difference]
) -> tuple[list[Difference], dict[bytes, list[Difference]]]:
    """Sets apart the changes in each ignored directory that has more than a few. `states` are those compared."""

    @cache
    def ignored_root(directory: bytes) -> bytes | None:
        if not directory:
            return None
        items = (manifests.lookup(state.manifest, directory) for state in states)
        is_ignored = any(item and item.reason == Reason.IGNORED for item in items)
        return ignored_root(paths.parent(directory)) or (directory if is_ignored else None)

    by_root: dict[bytes | None, list[Difference]] = defaultdict(list)
    for change in changes:
        is_in_git = any(item and item.tier == Tier.GIT for item in change[1:])
        by_root[None if is_in_git else ignored_root(paths.parent(change[0]))].append(change)
    folded = {root: members for root, members in by_root.items() if root and len(members) > _FOLD_OVER}
    rest = [change for root, members in by_root.items() if root not in folded for change in members]
    return sorted(rest, key=lambda change: change[0]), folded
