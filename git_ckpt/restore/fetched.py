"""Checkpoints from other machines. Such a one is only a git tree, and nothing in it is trusted."""

import json
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.git.head import Head
from git_ckpt.git.objects import Commit
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes
from git_ckpt.restore.foreign_trees import ForeignTrees
from git_ckpt.restore.report import Gap
from git_ckpt.scope.tiers import MOST_PATH
from git_ckpt.store.commits import FORMAT, REMOTES
from git_ckpt.store.items import Item, Reason, Tier, same_content
from git_ckpt.store.manifest import EMPTY, Manifests
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace

LEFT_OUT = "Left-Out"  # the trailer that `push` puts in place of the manifest's hash


class Fetched(NamedTuple):
    state: State
    time: float
    left_out: frozenset[bytes] | None  # what stayed on the other machine; None if it did not say


def names(refs: Refs) -> list[str]:
    """Each fetched checkpoint, as `REMOTE/NAME`."""
    return [ref.removeprefix(REMOTES).replace("/saved/", "/") for ref in refs.list(f"{REMOTES}*/saved/*")]


def ref_of(name: str) -> str:
    """Where the checkpoint `REMOTE/NAME` is."""
    remote, _, last = name.rpartition("/")
    return f"{REMOTES}{remote}/saved/{last}"


def is_foreign(refs: Refs, commit: Commit, ref: str | None) -> bool:
    """Whether a commit came from elsewhere, so that a manifest which it names is not to be believed."""
    if commit.trailer(LEFT_OUT) is not None:
        return True
    if ref and ref.startswith(NAMESPACE):
        return ref.startswith(REMOTES)
    holders = [name for name, oid in refs.list(NAMESPACE).items() if oid == commit.oid]
    return bool(holders) and all(name.startswith(REMOTES) for name in holders)


def load(ws: Workspace, commit: Commit, label: str) -> Fetched:
    version = commit.trailer("Format") or ""
    if version.isascii() and version.isdigit() and int(version[:9]) > FORMAT:
        raise NewerFormatError(f"checkpoint {label}", version[:9])
    parents = [ws.store.objects.commit(parent) for parent in commit.parents[:2]]
    if version != str(FORMAT) or len(parents) < 2 or not (parents[0] and parents[1]):
        raise CkptError(f"'{label}' is a commit but not a checkpoint")
    left_out, tip = _left_out(commit), ws.journal.checkpoints.tip()
    with ws.store.transaction():
        trees = ForeignTrees(ws.repo, ws.store, ws.config, label, left_out or frozenset())
        trees.check(parents[1].tree)
        trees.check(commit.tree)
        manifest = trees.manifest(commit.tree, ws.store.state(tip).manifest if tip and tip.state else EMPTY)
    is_unborn = parents[0].time == 0 and not parents[0].parents
    head = Head(None if is_unborn else parents[0].oid, _branch(ws.repo, commit))
    if head == (None, None):
        raise CkptError(f"checkpoint {label} is malformed: it has neither a commit nor a branch")
    state = State(manifest, head, StoredIndex(parents[1].tree, ""), "", {}, frozenset())
    return Fetched(state, min(commit.time, time.time()), left_out)


def _left_out(commit: Commit) -> frozenset[bytes] | None:
    try:
        listed = json.loads(commit.trailer(LEFT_OUT) or "")
        return frozenset(as_bytes(path) for path in listed if path) if isinstance(listed, list) else None
    except (ValueError, AttributeError, RecursionError):
        return None


def _branch(repo: Repository, commit: Commit) -> str | None:
    name = commit.trailer("Branch") or ""
    if not name.startswith("refs/heads/") or "\0" in name or len(name) > MOST_PATH:
        return None
    return name if repo.git.text("check-ref-format", "--normalize", name, accept=(0, 1)) == name else None


def missing(fetched: Fetched, exists_here: Callable[[bytes], object] = lambda _: False) -> Iterator[Gap]:
    """A gap for each path that did not travel."""
    if fetched.left_out is None:
        yield Gap("missing", None, "its ignored files stayed on the machine that saved it, which did not name them")
    for path in sorted(fetched.left_out or ()):
        outcome = "; yours is left as it is" if exists_here(path) else ""
        yield Gap("missing", path, f"it stayed on the machine that saved the checkpoint{outcome}")


def laid_over(ws: Workspace, current: State, fetched: Fetched) -> tuple[State, list[Gap]]:
    """The current state with the fetched files in place of its git tier, and what that leaves missing."""
    manifests = ws.store.manifests
    overlay = _Overlay(manifests, fetched.left_out)
    with ws.store.transaction():
        manifest = overlay.directory(b"", current.manifest, fetched.state.manifest)
    gaps = [*missing(fetched, lambda path: manifests.lookup(current.manifest, path)), *overlay.gaps]
    return fetched.state._replace(manifest=manifest, nested=current.nested, included=current.included), gaps


class _Overlay:
    """Replaces what git holds of our files with theirs. Our ignored files stay, since theirs did not travel."""

    def __init__(self, manifests: Manifests, left_out: frozenset[bytes] | None) -> None:
        self._manifests = manifests
        self._left_out = left_out
        self.gaps: list[Gap] = []

    def directory(self, path: bytes, ours: bytes, theirs: bytes) -> bytes:
        differences = self._manifests.compare(ours, theirs)
        edits = {name: self._choose(paths.join(path, name), own, other) for name, own, other in differences}
        return self._manifests.edit(ours, edits)

    def _choose(self, path: bytes, ours: Item | None, theirs: Item | None) -> Item | None:
        if ours is None or path in (self._left_out or ()) or paths.is_beyond(path):
            return ours or theirs
        if ours.is_directory and theirs and theirs.is_directory:
            return ours.with_node(self.directory(path, ours.hash, theirs.hash))
        if theirs and theirs.kind == ours.kind and not (ours.mode ^ theirs.mode) & 0o100:
            theirs = theirs._replace(mode=ours.mode)  # a tree knows only whether a file is executable

        if ours.is_directory and self._may_hold_replaceable_files(ours):
            # They have no such directory. Ours loses what git holds, and goes if nothing else is in it.
            ours = ours.with_node(self.directory(path, ours.hash, EMPTY))
            if ours.tier == Tier.GIT and not any(self._manifests.totals(ours).files[: Tier.SKIPPED]):
                return theirs
        elif self._is_replaceable(ours) and (not ours.is_directory or (theirs and ours.hash == EMPTY)):
            return theirs
        if theirs and not same_content(ours, theirs):
            reason = "something that git does not hold is in its place, and is left as it is"
            self.gaps.append(Gap("ignored", path, reason))
        return ours

    def _may_hold_replaceable_files(self, directory: Item) -> bool:
        files = self._manifests.totals(directory).files
        return bool(files[Tier.GIT] or (directory.tier == Tier.GIT and files[Tier.VAULT]))

    def _is_replaceable(self, item: Item) -> bool:
        """A filtered file is not ignored, so the checkpoint would have named it as left out had it been there."""
        return item.tier == Tier.GIT or (item.reason == Reason.FILTERED and self._left_out is not None)
