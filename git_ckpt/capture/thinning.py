"""Finds the files that churn, and takes their old versions out of automatic checkpoints.

A *thinned* item keeps its hash, size and mode, and becomes watched. So a restore knows whether the file is still the
same, and otherwise reports a gap. The rest of the checkpoint stays as it was.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from git_ckpt import paths
from git_ckpt.capture.retention import differences
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.store.items import FILE, NO_HASH, Item, Reason, Tier
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

_LEAST_VERSIONS = 3  # of a file that churns
_LEAST_SHARE = 0.05  # of the budget, which the old versions of a file or an ignored directory take if it churns

_Key = tuple[bytes, bytes, int]  # of a version: its path, hash and tier


@dataclass
class Version:
    """What a path held until other content replaced it. The last content of a deleted file is no such version."""

    path: bytes
    item: Item
    root: bytes = b""  # the ignored directory that it is in, or else the path
    checkpoints: list[Checkpoint] = field(default_factory=list)  # those that hold it

    @property
    def is_published(self) -> bool:
        return all(each.commit for each in self.checkpoints)

    @property
    def newest(self) -> int:
        return max(each.id for each in self.checkpoints)


def old_versions(store: Store, live: Iterable[Checkpoint]) -> list[Version]:
    """Those of the files that have had several, newest first. `live` is oldest first."""
    versions: dict[_Key, Version] = {}
    final: set[_Key] = set()
    contents: dict[bytes, set[bytes]] = defaultdict(set)  # the hashes that each path has had, thinned ones too
    for _, timeline in groupby(sorted(live, key=lambda each: each.workspace), lambda each: each.workspace):
        checkpoints = [each for each in timeline if each.state and store.vault.has(each.state)]
        manifests = [store.state(each).manifest for each in checkpoints]
        since: dict[bytes, int] = {}  # the position at which each path last changed
        unreplaced: dict[bytes, _Key] = {}  # what each file held when it went, until it comes back
        for position, (last, manifest) in enumerate(pairwise(manifests), 1):
            for path, old, new in differences(store, last, manifest):
                if old and old.kind == FILE and old.is_stored and b"/.git/" not in path:
                    key = unreplaced[path] = path, old.hash, old.tier
                    if key not in versions:
                        versions[key] = Version(path, old)
                    versions[key].checkpoints += checkpoints[since.get(path, 0) : position]
                if new and _is_known_file(new):
                    unreplaced.pop(path, None)
                contents[path].update(each.hash for each in (old, new) if each and _is_known_file(each))
                since[path] = position
        final.update(unreplaced.values())
    found = [each for key, each in versions.items() if key not in final and len(contents[each.path]) >= _LEAST_VERSIONS]
    for version in found:
        version.root = _root(store, store.state(version.checkpoints[0]).manifest, version.path)
    return sorted(found, key=lambda each: -each.newest)


def _is_known_file(item: Item) -> bool:
    return item.kind == FILE and (item.is_stored or item.reason == Reason.THINNED)


def _root(store: Store, manifest: bytes, path: bytes) -> bytes:
    for directory in sorted(paths.ancestors(path), key=len):
        if (item := store.manifests.lookup(manifest, directory)) and item.tier == Tier.VAULT:
            return directory
    return path


def churning(store: Store, versions: Sequence[Version], costs: Sequence[int], budget: float) -> list[Version]:
    """The versions that are worth thinning. Each of `costs` is what one version adds to the newer ones."""
    by_root: Counter[bytes] = Counter()
    for version, cost in zip(versions, costs, strict=True):
        by_root[version.root] += cost
    heavy = (each for each in versions if by_root[each.root] >= budget * _LEAST_SHARE)
    return [each for each in heavy if not _was_staged(store, each)]


def _was_staged(store: Store, version: Version) -> bool:
    """A checkpoint's index keeps such a version in any case."""
    if not version.item.is_in_git:
        return False
    oid = store.blobs.oid(version.item)
    trees = {store.state(each).staged.tree for each in version.checkpoints}
    return any((staged := store.objects.lookup(tree, version.path)) and staged[1] == oid for tree in trees)


def by_checkpoint(versions: Iterable[Version]) -> dict[Checkpoint, list[Version]]:
    """The versions that each checkpoint holds, oldest checkpoint first."""
    found: dict[Checkpoint, list[Version]] = defaultdict(list)
    for version in versions:
        for checkpoint in version.checkpoints:
            found[checkpoint].append(version)
    return dict(sorted(found.items(), key=lambda each: each[0].id))


def thinned_state(store: Store, checkpoint: Checkpoint, versions: Iterable[Version]) -> bytes:
    """Stores the state of a checkpoint without these versions, and returns its hash."""
    state = store.state(checkpoint)
    items = ((each.path, store.manifests.lookup(state.manifest, each.path)) for each in versions)
    edits = {path: item._replace(reason=Reason.THINNED, oid=NO_HASH) for path, item in items if item}
    return state._replace(manifest=store.manifests.patch(state.manifest, edits)).store(store.vault)


def thinned_paths(store: Store, state: State) -> Iterator[bytes]:
    manifests = store.manifests
    found = manifests.walk(state.manifest, lambda _, item: manifests.totals(item).files[Tier.WATCHED] > 0)
    return (path for path, item in found if item.reason == Reason.THINNED)
