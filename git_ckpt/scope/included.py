"""What `scope.include` adds to checkpoints: paths beyond the workspace, which go by their absolute names.

A manifest holds them below `/`. The directories on the way down to a root are passages: nothing else of
them is known, and no restore touches them. A state lists its roots, present or not, since only there
does a missing path mean that it did not exist.
"""

import os
from collections.abc import Collection

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.git.repository import Repository
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY, Difference, Manifests
from git_ckpt.store.state import State

PASSAGE = Item(Kind.DIRECTORY, Reason.PASSAGE, hash=EMPTY)


def roots(repo: Repository, config: Config, known: Collection[bytes] = ()) -> tuple[bytes, ...]:
    """The topmost paths that the settings include now. `known` are those of the last checkpoint."""
    found = set()
    for text in config["scope.include"]:
        path = os.fsencode(os.path.normpath(os.path.join(repo.root, os.path.expanduser(text))))
        directory, name = os.path.split(path)
        target = os.path.realpath(path)
        found |= {os.path.join(os.path.realpath(directory), name), target}  # a link, and what it points at
        if paths.is_sqlite(target) or target + b"-wal" in known:
            found.update(target + suffix for suffix in paths.SQLITE_SUFFIXES)
    found = {path for path in found if path != paths.TOP and not any(paths.is_within(path, top) for top in own(repo))}
    return tuple(sorted(path for path in found if found.isdisjoint(paths.ancestors(path))))


def own(repo: Repository) -> set[bytes]:
    """The workspace and its git directories, which an included directory above them leaves out."""
    return {os.fsencode(each) for each in (repo.root, repo.git_dir, repo.common_dir)}


def passages(roots: Collection[bytes]) -> set[bytes]:
    """The directories above the roots."""
    return {directory for root in roots for directory in paths.ancestors(root)}


def covers(state: State, path: bytes) -> bool:
    """Whether the state would know of this path, if it was there."""
    return not paths.is_beyond(path) or any(paths.is_within(path, root) for root in state.included)


def shared(a: State, b: State) -> set[bytes]:
    """The topmost paths beyond the workspace that both states cover."""
    return {root for root in (*a.included, *b.included) if covers(a, root) and covers(b, root)}


def fitted(manifests: Manifests, state: State, to: State) -> State:
    """`state`, changed to cover the same paths beyond the workspace as `to`, so that the two can be compared.

    What only `state` covers is left out. What only `to` covers is taken from `to`.
    """
    if not (state.included or to.included or manifests.lookup(state.manifest, paths.TOP)):
        return state
    edits: dict[bytes, Item | None] = {paths.TOP: None, **dict.fromkeys(passages(to.included), PASSAGE)}
    edits.update((root, manifests.lookup(to.manifest, root)) for root in to.included)
    for root in shared(state, to):
        at, nearest = manifests.nearest(state.manifest, root)
        if at != root and nearest.kind == Kind.UNLISTED:
            continue
        edits[root] = item = manifests.lookup(state.manifest, root)
        for directory in paths.ancestors(root) if item else ():  # inside a wider root, its parents may be gone
            if not (edits.get(directory) or manifests.lookup(to.manifest, directory)):
                edits[directory] = Item(Kind.DIRECTORY, Reason.INCLUDED, 0o700, hash=EMPTY)
    nested = {root: head for root, head in to.nested.items() if not covers(state, root)}
    return state._replace(
        manifest=manifests.patch(state.manifest, edits),
        nested=nested | {root: head for root, head in state.nested.items() if covers(to, root)},
        unsettled=frozenset(path for path in state.unsettled if covers(to, path)),
        included=to.included,
    )


def without(manifests: Manifests, state: State) -> State:
    """The workspace alone, for a state that is to be carried somewhere else."""
    return fitted(manifests, state, state._replace(included=()))


def changes(manifests: Manifests, old: State, new: State) -> list[Difference]:
    """The differences between two states. A path that only entered or left the scope is not one."""
    return manifests.changes(fitted(manifests, old, new).manifest, new.manifest)
