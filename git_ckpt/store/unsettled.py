"""What a state's unsettled paths mean. They are those that kept changing while its checkpoint was being taken.

- `a/b` says that this path, and anything below it, may have been different, absent or present.
- `a/.` says that names came or went in the directory `a`, so a name that it lacks may have been there.
- `.git/index`, `.git/HEAD`, `.git/refs`, `.git/config` and the like stand for those parts of git state.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from git_ckpt import paths
from git_ckpt.store.manifest import Manifests, below
from git_ckpt.store.state import State

REFS = paths.of_git_state("refs")
_NAMES = b"."
_MOST_IN_ONE_DIRECTORY = 50


def names_in(directory: bytes) -> bytes:
    return paths.join(directory, _NAMES)


def is_names(path: bytes) -> bool:
    return paths.split(path)[1] == _NAMES


def top_of(unsettled_path: bytes) -> bytes:
    """The path at or below which the doubt lies."""
    return paths.parent(unsettled_path) if is_names(unsettled_path) else unsettled_path


def covering(manifests: Manifests, state: State, path: bytes) -> bytes | None:
    """The one of a state's unsettled paths that makes its record of `path` unreliable, if any does."""
    if not state.unsettled:
        return None
    for each in (path, *paths.ancestors(path)):
        if each in state.unsettled:
            return each
    holder, _ = manifests.nearest(state.manifest, path)
    return names_in(holder) if holder != path and names_in(holder) in state.unsettled else None


def among(manifests: Manifests, state: State, other: State, selected: Callable[[bytes], bool]) -> frozenset[bytes]:
    """Those of a state's unsettled paths that matter when only some paths are taken from it into `other`."""
    found = set(filter(selected, state.unsettled))
    for each in state.unsettled - found:
        top = top_of(each)
        nodes = {below(manifests.lookup(side.manifest, top)) for side in (state, other)}
        inside = (path for node in nodes for path, _ in manifests.walk(node, directory=top))
        if any(selected(path) and covering(manifests, state, path) == each for path in inside):
            found.add(each)
    return frozenset(found)


def condensed(manifests: Manifests, manifest: bytes, found: Collection[bytes]) -> frozenset[bytes]:
    """A short list that covers the same paths, so that `rm -r` of a big tree is not recorded file by file."""
    counts = Counter(map(paths.parent, found))
    crowded = {directory for directory, count in counts.items() if directory and count > _MOST_IN_ONE_DIRECTORY}
    every = crowded.union(found)

    def is_implied(path: bytes) -> bool:
        if not every.isdisjoint(paths.ancestors(path)):
            return True
        has_unknown_names = not is_names(path) and names_in(paths.parent(path)) in every
        return has_unknown_names and manifests.lookup(manifest, path) is None

    return frozenset(path for path in every if not is_implied(path))


def restorable(state: State, current: State) -> Iterable[bytes]:
    """A state's unsettled paths, less those inside a nested `.git` that exists, which a restore never rewinds."""
    kept = [root + b"/.git" for root in current.nested]
    return [path for path in sorted(state.unsettled) if not any(paths.is_within(path, each) for each in kept)]


def describe(path: bytes) -> str:
    what = "files came or went in this directory" if is_names(path) else "it changed"
    return f"{what} while the checkpoint was being taken"
