"""What of a checkpoint can be put in another directory, and what would not work there."""

import hashlib
import os
from collections.abc import Iterable, Iterator

from git_ckpt import paths
from git_ckpt.git.repository import Repository
from git_ckpt.restore.report import Gap
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.store import Store

UNPORTABLE = "unportable"

# A copy of such a directory would go on using, and changing, the original. Each is known by a name in it.
_TIED_TO_PLACE = {
    b"pyvenv.cfg": "a virtual environment",
    b"conda-meta": "a conda environment",
    b"CMakeCache.txt": "a CMake build directory",
}
_NOT_SEARCHED = {b"node_modules", b".git"}


def _tie(manifests: Manifests, item: Item) -> str | None:
    node = manifests.node(item.hash)
    found = next((what for name, what in _TIED_TO_PLACE.items() if node.get(name)), None)
    # One that is not ignored is in the git tier. A project that only holds such a file has other names.
    return found if found and (not node.sums[Tier.GIT] or (node.get(b"pyvenv.cfg") and node.get(b"bin"))) else None


def obstacles(manifests: Manifests, manifest: bytes, directory: bytes = b"") -> Iterator[tuple[bytes, Gap | None]]:
    """The topmost paths that a fork goes without. One that is skipped leaves no gap."""
    for name, item in manifests.node(manifest).items():
        if item.is_stored and not item.is_directory:
            continue
        path, files = paths.join(directory, name), manifests.totals(item).files
        if item.is_skipped:
            yield path, None
        elif not any(files[: Tier.WATCHED]) and (files[Tier.WATCHED] or item.reason == Reason.WATCH_PATTERN):
            reason = manifests.reason_for(item, Tier.WATCHED)
            yield path, Gap("watched", path, f"it is not stored ({WORDS[reason]}); {how_to_rebuild(path, reason)}")
        elif name == b".git" and files[Tier.WATCHED]:
            yield path, Gap("nested", path, "not all of this .git is stored")
        elif what := _tie(manifests, item):
            reason_text = f"it is {what}, which holds absolute paths; {how_to_rebuild(path, item.reason)}"
            yield path, Gap(UNPORTABLE, path, reason_text)
        elif any(files[Tier.WATCHED :]) or _NOT_SEARCHED.isdisjoint(path.split(b"/")):
            yield from obstacles(manifests, item.hash, path)


def relinked(
    repo: Repository, store: Store, items: Iterable[tuple[bytes, Item | None]], old: str, new: str
) -> dict[bytes, Item]:
    """Those links that name a path below `old` absolutely, as they would be for `new`. Runs inside a transaction."""
    found, top = {}, os.fsencode(old)
    for path, item in items:
        if (
            item
            and item.kind == Kind.SYMLINK
            and item.is_stored
            and paths.is_within(link := store.blobs.read(item), top)
        ):
            link = os.fsencode(new) + link[len(top) :]
            oid = hashlib.new(repo.object_format, b"blob %d\0%s" % (len(link), link)).digest().ljust(32, b"\0")
            found[path] = item._replace(
                size=len(link), hash=store.vault.put(link), oid=oid if item.tier == Tier.GIT else item.oid
            )
    return found


def strip(manifests: Manifests, manifest: bytes) -> tuple[bytes, list[Gap]]:
    """The manifest of just what a fork gets. Runs inside a transaction."""
    found = dict(obstacles(manifests, manifest))
    return manifests.patch(manifest, dict.fromkeys(found)), [gap for gap in found.values() if gap]
