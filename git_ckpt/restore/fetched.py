"""Checkpoints from other machines. Such a one is only a git tree, and nothing in it is trusted."""

import json
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.git.head import Head
from git_ckpt.git.objects import GITLINK, SYMLINK, TREE, Commit
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes
from git_ckpt.restore.report import Gap
from git_ckpt.scope.tiers import MOST_DEPTH, MOST_PATH, is_reserved
from git_ckpt.store.commits import FORMAT, REMOTES
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Item, Kind, Reason, Tier, same_content
from git_ckpt.store.manifest import EMPTY, below
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

# Makes a manifest of a git tree that came from elsewhere, once it is known to be safe to write.

_MOST_NAME, _MOST_LINK = 255, 4095


def checkout_mode(is_executable: bool) -> int:
    """The permission bits that git would give a new file here."""
    mask = os.umask(0o077)
    os.umask(mask)
    return (0o777 if is_executable else 0o666) & ~mask


class Trees:
    def __init__(self, repo: Repository, store: Store, config: Config, label: str, left_out: frozenset[bytes]) -> None:
        self._repo = repo
        self._store = store
        self._label = label
        self._left_out = left_out
        self._most = config["scope.max_files"]
        self._modes = checkout_mode(False), checkout_mode(True)
        self._counts: dict[tuple[str, int, int], int] = {}

    def _refusal(self, problem: str) -> CkptError:
        return CkptError(f"refusing checkpoint {self._label}: {problem}", "nothing was changed")

    def check(self, tree: str, directory: bytes = b"") -> int:
        """Refuses a tree that could write where it must not. Returns how many paths it holds."""
        from dulwich.errors import ObjectFormatException
        from dulwich.objects import parse_tree

        # A few trees that name each other over and over can stand for billions of paths.
        key = tree, len(directory), paths.depth(directory)
        if key in self._counts:
            return self._counts[key]
        if len(directory) > MOST_PATH or paths.depth(directory) > MOST_DEPTH:
            raise self._refusal("its directories nest too deeply")
        try:
            items = list(parse_tree(b"".join(self._store.objects.chunks(tree)), self._repo.oid_size))
        except (ObjectFormatException, ValueError):
            raise self._refusal(f"tree {tree[:12]} is malformed") from None
        total, seen = 0, set()
        for name, mode, oid in items:
            path = paths.join(directory, name)
            is_odd = name in (b"", b".", b"..", paths.TEMPORARY) or b"/" in name or len(name) > _MOST_NAME
            if is_odd or is_reserved(name, mode) or mode & 0o170000 not in (TREE, GITLINK, SYMLINK, 1 << 15):
                raise self._refusal(f"it holds the unsafe path {paths.quoted(path)}")
            if name in seen:
                raise self._refusal(f"it holds {paths.quoted(path)} twice")
            seen.add(name)
            total += 1 + (self.check(oid.decode(), path) if mode & 0o170000 == TREE else 0)
            if total > self._most:
                raise self._refusal("it holds more paths than 'scope.max_files'")
        self._counts[key] = total
        return total

    def manifest(self, tree: str, known: bytes, directory: bytes = b"") -> bytes:
        """The manifest of a checked tree. A blob that `known` has at the same path is not read again."""
        node, items = self._store.manifests.node(known), {}
        for name, (mode, oid) in self._store.objects.tree(tree).items():
            path, kind = paths.join(directory, name), mode & 0o170000
            if path in self._left_out:  # what the tree has there only stands in for it
                continue
            if kind in (TREE, GITLINK):
                inside = self.manifest(oid, below(node.get(name)), path) if kind == TREE else EMPTY
                items[name] = Item(Kind.DIRECTORY, Reason.PLAIN, self._modes[True], hash=inside)
            else:
                items[name] = self._blob(path, mode, oid, node.get(name))
        return self._store.manifests.edit(EMPTY, items)

    def _blob(self, path: bytes, mode: int, oid: str, known: Item | None) -> Item:
        kind, bits = (Kind.SYMLINK, 0o777) if mode == SYMLINK else (Kind.FILE, self._modes[bool(mode & 0o100)])
        if known and known.kind == kind and known.tier == Tier.GIT and self._store.blobs.oid(known) == oid:
            return known._replace(mode=bits)
        hash, size = measure(self._store.objects.chunks(oid))
        if kind == Kind.SYMLINK and not (
            0 < size <= _MOST_LINK and b"\0" not in b"".join(self._store.objects.chunks(oid))
        ):
            raise self._refusal(f"the link {paths.quoted(path)} has no valid target")
        return Item(kind, Reason.PLAIN, bits, size, 0, hash, bytes.fromhex(oid).ljust(32, b"\0"))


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
        trees = Trees(ws.repo, ws.store, ws.config, label, left_out or frozenset())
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


def missing(fetched: Fetched, *, ws: Workspace | None = None, local: bytes = EMPTY) -> Iterator[Gap]:
    """A gap for each path that did not travel. `local` is the manifest of the workspace that gets the rest."""
    if fetched.left_out is None:
        yield Gap("missing", None, "its ignored files stayed on the machine that saved it, which did not name them")
    for path in sorted(fetched.left_out or ()):
        outcome = "; yours is left as it is" if ws and ws.store.manifests.lookup(local, path) else ""
        yield Gap("missing", path, f"it stayed on the machine that saved the checkpoint{outcome}")


def laid_over(ws: Workspace, current: State, fetched: Fetched) -> tuple[State, list[Gap]]:
    """The current state with the fetched files in place of its git tier, and what that leaves missing."""
    gaps = list(missing(fetched, ws=ws, local=current.manifest))
    left_out = fetched.left_out or frozenset()

    def directory(path: bytes, ours: bytes, theirs: bytes) -> bytes:
        differences = ws.store.manifests.compare(ours, theirs)
        return ws.store.manifests.edit(ours, {name: choose(paths.join(path, name), a, b) for name, a, b in differences})

    def gives_way(item: Item) -> bool:
        """A filtered file is not ignored, so it would have been named as left out had it been there."""
        return item.tier == Tier.GIT or (item.reason == Reason.FILTERED and fetched.left_out is not None)

    def choose(path: bytes, ours: Item | None, theirs: Item | None) -> Item | None:
        if ours is None or path in left_out or paths.is_beyond(path):
            return ours or theirs
        if ours.is_directory and theirs and theirs.is_directory:
            return ours.with_node(directory(path, ours.hash, theirs.hash))
        if theirs and theirs.kind == ours.kind and not (ours.mode ^ theirs.mode) & 0o100:
            theirs = theirs._replace(mode=ours.mode)  # a tree knows no other bit
        files = ws.store.manifests.totals(ours).files
        if ours.is_directory and (files[Tier.GIT] or (ours.tier == Tier.GIT and files[Tier.VAULT])):
            ours = ours.with_node(directory(path, ours.hash, EMPTY))
            totals = ws.store.manifests.totals(ours)
            if ours.tier == Tier.GIT and not any(totals.files[: Tier.SKIPPED]):
                return theirs
        elif gives_way(ours) and (not ours.is_directory or (theirs and ours.hash == EMPTY)):
            return theirs
        if theirs and not same_content(ours, theirs):
            gaps.append(Gap("ignored", path, "something that git does not hold is in its place, and is left as it is"))
        return ours

    with ws.store.transaction():
        manifest = directory(b"", current.manifest, fetched.state.manifest)
    return fetched.state._replace(manifest=manifest, nested=current.nested, included=current.included), gaps
