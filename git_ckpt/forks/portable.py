"""Decides which parts of a checkpoint can be put in another directory, and adapts them to it."""

import os
import time
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.forks import respelling, venvs
from git_ckpt.git.repository import Repository
from git_ckpt.restore.report import Gap
from git_ckpt.scan.reader import blob_id
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import Manifests, as_root
from git_ckpt.store.store import Store

UNPORTABLE = "unportable"

# A copy of one of these directories would go on using, and changing, the original. The key is a name found in it.
_TIED_TO_PLACE = {
    venvs.CONFIG: "a virtual environment",
    b"conda-meta": "a conda environment",
    b"CMakeCache.txt": "a CMake build directory",
}
_LINK_FARM = b"__editable__."  # setuptools' strict editable install: a directory of absolute links to the sources
_OID_FIELD = 32  # bytes; a manifest pads a SHA-1 to the size of a SHA-256
_NOT_SEARCHED = {b"node_modules", b".git"}

Contents = dict[bytes, tuple[Item, bytes]]  # by path: an item, and the content that it is to have instead


class Survey(NamedTuple):
    """What a directory holds that cannot just be copied."""

    left_out: dict[bytes, Gap | None]  # the topmost paths that a fork does not get. A skipped one is no gap.
    environments: dict[bytes, Item]  # the virtual environments that it gets, with their paths rewritten
    link_farms: dict[bytes, Item]

    @property
    def gaps(self) -> list[Gap]:
        return [gap for gap in self.left_out.values() if gap]


class Surveyor:
    """Surveys manifests for a fork at `root`. After the first, each costs only what differs."""

    def __init__(self, manifests: Manifests, root: str, *, is_fetched: bool = False) -> None:
        self._manifests = manifests
        self._with_environments = not is_fetched and respelling.can_be_spelled(root)
        self._survey = cache(self._survey_directory)

    def survey(self, manifest: bytes) -> Survey:
        return self._survey(b"", manifest)

    def _survey_directory(self, directory: bytes, manifest: bytes) -> Survey:
        survey = Survey({}, {}, {})
        for name, item in self._manifests.node(manifest).items():
            if item.is_stored and not item.is_directory:
                continue
            path = paths.join(directory, name)
            if item.is_skipped:
                survey.left_out[path] = None
            elif gap := self._why_left_out(path, item):
                survey.left_out[path] = gap
            elif _tied_to_place(self._manifests, item):
                survey.environments[path] = item  # its caches stay in the manifest, but are never written
            elif name.startswith(_LINK_FARM):
                survey.link_farms[path] = item
            elif any(self._manifests.totals(item).files[Tier.WATCHED :]) or _NOT_SEARCHED.isdisjoint(path.split(b"/")):
                inside = self._survey(path, item.hash)
                survey.left_out.update(inside.left_out)
                survey.environments.update(inside.environments)
                survey.link_farms.update(inside.link_farms)
        return survey

    def _why_left_out(self, path: bytes, item: Item) -> Gap | None:
        files = self._manifests.totals(item).files  # by tier
        has_stored_files = any(files[: Tier.WATCHED])
        if not has_stored_files and (files[Tier.WATCHED] or item.reason == Reason.WATCH_PATTERN):
            reason = self._manifests.reason_for(item, Tier.WATCHED)
            return Gap("watched", path, f"it is not stored ({WORDS[reason]}); {how_to_rebuild(path, reason)}")
        if path.endswith(b"/.git") and files[Tier.WATCHED]:
            return Gap("nested", path, "not all of this .git is stored")
        if (mark := _tied_to_place(self._manifests, item)) is None:
            return None
        if mark == venvs.CONFIG and self._with_environments and not files[Tier.WATCHED]:
            return None
        why = "is not all stored" if files[Tier.WATCHED] else "holds absolute paths"
        return Gap(UNPORTABLE, path, f"it is {_TIED_TO_PLACE[mark]}, which {why}; {how_to_rebuild(path, item.reason)}")


class Adapter:
    """Adapts manifests from `old_root` to the worktree `repo`. After the first, each costs only what differs.

    With `all_links`, every absolute symlink into `old_root` is redirected, and not only those of Python's installs.
    """

    def __init__(
        self, repo: Repository, store: Store, old_root: str, *, all_links: bool = False, is_fetched: bool = False
    ) -> None:
        self._repo = repo
        self._store = store
        self._manifests = store.manifests
        self._old_root = old_root
        self._all_links = all_links
        self.survey = Surveyor(store.manifests, repo.root, is_fetched=is_fetched).survey
        self._links = cache(self._find_links)
        self._environment = cache(self._respell_environment)

    def adapt(self, manifest: bytes) -> tuple[bytes, list[Gap]]:
        """The manifest of just what the fork gets, and the gaps that this leaves. Call it in a transaction."""
        survey = self.survey(manifest)
        edits = {**with_contents(self._repo, self._store, self.rewritten(manifest)), **dict.fromkeys(survey.left_out)}
        return self._manifests.patch(manifest, edits), survey.gaps

    def rewritten(self, manifest: bytes) -> Contents:
        """The files and links that hold something else in the fork."""
        survey = self.survey(manifest)
        found: Contents = {}
        for directory, item in ({b"": as_root(manifest)} if self._all_links else survey.link_farms).items():
            found.update(self._links(directory, item.hash))
        for directory, item in survey.environments.items():
            found.update(self._environment(directory, item))
        return found

    def _find_links(self, directory: bytes, manifest: bytes) -> Contents:
        node = self._manifests.node(manifest)
        links = ((paths.join(directory, name), item) for name, item in node.items() if item.kind == Kind.SYMLINK)
        found = redirected_links(self._store, links, self._old_root, self._repo.root)
        for name, item in node.directories():
            found.update(self._links(paths.join(directory, name), item.hash))
        return found

    def _respell_environment(self, directory: bytes, environment: Item) -> Contents:
        moves = venvs.moves_for(self._store, directory, environment, self._old_root, self._repo.root)
        return {
            path: (item, content)
            for path, item in venvs.with_paths(self._manifests, directory, environment)
            if (content := venvs.moved_content(self._store, path, item, moves))
        }


def _tied_to_place(manifests: Manifests, directory: Item) -> bytes | None:
    """The name that marks a directory as one that holds absolute paths."""
    node = manifests.node(directory.hash)
    # A project may just contain a file of such a name. So a directory that is not ignored counts only if it is
    # unmistakably a virtual environment.
    is_virtual_environment = node.get(venvs.CONFIG) and node.get(b"bin")
    if manifests.totals(directory).files[Tier.GIT] and not is_virtual_environment:
        return None
    return next(filter(node.get, _TIED_TO_PLACE), None)


def redirected_links(
    store: Store, items: Iterable[tuple[bytes, Item | None]], old_root: str, new_root: str
) -> Contents:
    """The absolute symlinks into `old_root`, with their targets in `new_root`."""
    old, new = os.fsencode(old_root), os.fsencode(new_root)
    redirected = {}
    for path, item in items:
        if item and item.kind == Kind.SYMLINK and item.is_stored:
            target = store.blobs.read(item)
            if paths.is_within(target, old):
                redirected[path] = item, new + target.removeprefix(old)
    return redirected


def with_contents(repo: Repository, store: Store, contents: Contents) -> dict[bytes, Item]:
    """Stores the contents, and returns their items. Call it in a transaction.

    A rewritten file gets a new mtime, by which Python knows that any bytecode for it is stale.
    """
    items = {}
    for path, (item, data) in contents.items():
        oid = blob_id(repo.hasher, data).ljust(_OID_FIELD, b"\0") if item.tier == Tier.GIT else item.oid
        mtime = time.time_ns() if item.mtime and item.kind == Kind.FILE else item.mtime
        items[path] = item._replace(size=len(data), mtime=mtime, hash=store.vault.put(data), oid=oid)
    return items
