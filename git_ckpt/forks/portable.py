"""Decides which parts of a checkpoint can be put in another directory, and adapts absolute symlinks to it."""

import os
from collections.abc import Iterable, Iterator

from git_ckpt import paths
from git_ckpt.git.repository import Repository
from git_ckpt.restore.report import Gap
from git_ckpt.scan.reader import blob_id
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.store import Store

UNPORTABLE = "unportable"

# A copy of one of these directories would go on using, and changing, the original. The key is a name found in it.
_TIED_TO_PLACE = {
    b"pyvenv.cfg": "a virtual environment",
    b"conda-meta": "a conda environment",
    b"CMakeCache.txt": "a CMake build directory",
}
_OID_FIELD = 32  # bytes; a manifest pads a SHA-1 to the size of a SHA-256
_NOT_SEARCHED = {b"node_modules", b".git"}


def _tied_to_place(manifests: Manifests, directory: Item) -> str | None:
    """What kind of directory this is, if it is one that holds absolute paths."""
    node = manifests.node(directory.hash)
    # A project may just contain a file of such a name. So a directory that is not ignored counts only if it is
    # unmistakably a virtual environment.
    is_virtual_environment = node.get(b"pyvenv.cfg") and node.get(b"bin")
    if node.sums[Tier.GIT] and not is_virtual_environment:
        return None
    return next((kind for name, kind in _TIED_TO_PLACE.items() if node.get(name)), None)


def left_out(manifests: Manifests, manifest: bytes, directory: bytes = b"") -> Iterator[tuple[bytes, Gap | None]]:
    """The topmost paths that a fork does not get, each with the gap to report. A skipped path has none."""
    for name, item in manifests.node(manifest).items():
        if item.is_stored and not item.is_directory:
            continue
        path = paths.join(directory, name)
        files = manifests.totals(item).files  # by tier
        has_stored_files = any(files[: Tier.WATCHED])
        if item.is_skipped:
            yield path, None
        elif not has_stored_files and (files[Tier.WATCHED] or item.reason == Reason.WATCH_PATTERN):
            reason = manifests.reason_for(item, Tier.WATCHED)
            yield path, Gap("watched", path, f"it is not stored ({WORDS[reason]}); {how_to_rebuild(path, reason)}")
        elif name == b".git" and files[Tier.WATCHED]:
            yield path, Gap("nested", path, "not all of this .git is stored")
        elif what := _tied_to_place(manifests, item):
            reason_text = f"it is {what}, which holds absolute paths; {how_to_rebuild(path, item.reason)}"
            yield path, Gap(UNPORTABLE, path, reason_text)
        elif any(files[Tier.WATCHED :]) or _NOT_SEARCHED.isdisjoint(path.split(b"/")):
            yield from left_out(manifests, item.hash, path)


def redirected_links(
    repo: Repository, store: Store, items: Iterable[tuple[bytes, Item | None]], old_root: str, new_root: str
) -> dict[bytes, Item]:
    """New items for the absolute symlinks into `old_root`, pointing into `new_root`. Call it in a transaction."""
    old, new = os.fsencode(old_root), os.fsencode(new_root)
    redirected = {}
    for path, item in items:
        if not (item and item.kind == Kind.SYMLINK and item.is_stored):
            continue
        target = store.blobs.read(item)
        if paths.is_within(target, old):
            target = new + target.removeprefix(old)
            oid = blob_id(repo.hasher, target).ljust(_OID_FIELD, b"\0") if item.tier == Tier.GIT else item.oid
            redirected[path] = item._replace(size=len(target), hash=store.vault.put(target), oid=oid)
    return redirected


def strip(manifests: Manifests, manifest: bytes) -> tuple[bytes, list[Gap]]:
    """The manifest of just what a fork gets, and the gaps that this leaves. Call it in a transaction."""
    found = dict(left_out(manifests, manifest))
    return manifests.patch(manifest, dict.fromkeys(found)), [gap for gap in found.values() if gap]
