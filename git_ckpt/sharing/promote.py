"""Turns a checkpoint into the commit that `git add --all` and `git commit` would have made at that time."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture.publish import if_same_shape
from git_ckpt.errors import CkptError
from git_ckpt.git import branches, head, rules
from git_ckpt.git.head import NO_HEAD
from git_ckpt.git.index import Staging
from git_ckpt.git.objects import GITLINK, TreeItem
from git_ckpt.git.process import failure
from git_ckpt.git.repository import Repository
from git_ckpt.restore import revisions
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.scope.survey import WORDS
from git_ckpt.store import commits, unsettled
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace

_ATTRIBUTES = b".gitattributes"


class Promoted(NamedTuple):
    commit: str
    branch: str  # a full ref name
    parents: Sequence[str]
    changed: Sequence[bytes]
    left_out: Sequence[tuple[bytes, str]]  # what `git add --all` might have taken, each with why it did not go in
    gaps: Sequence[Gap]  # tracked paths that the commit may not have as the workspace had them


def promote(
    ws: Workspace, name: str, branch: str | None, message: str | None, *, sign: bool | None, allow_empty: bool
) -> Promoted:
    with ws.store.locked():
        target = revisions.resolve(ws, name)
        commit = revisions.commit_of(ws.repo, ws.store, ws.journal, target)
        parents = _parents(ws.store.vault, target)
        ref, old_tip = _branch(ws.repo, target, branch)
        selection = _Selection(ws.repo, ws.store, target.state, commit.tree)
        tree = selection.tree()
    base = ws.store.objects.commit(commit.parents[0])
    assert base is not None
    if tree == base.tree and len(parents) < 2 and not allow_empty:
        raise CkptError(
            f"nothing to promote: checkpoint {target.label} has no change since its HEAD, ignored files aside",
            "--allow-empty makes the commit even so",
        )
    if message is None:
        message = (target.ref and commits.describe(target.ref, commit).message) or f"Checkpoint {target.label}"
    if not message.strip():
        raise CkptError("the commit message is empty")

    # The lock is free by now: a signer may wait for a passphrase, and hooks must not wait for that.
    made = _commit_as_user(ws.repo, tree, parents, message, sign)
    branches.point(ws.repo, ref, made, old_tip, f"promote {branches.slug(target.label)}")
    return Promoted(made, ref, parents, ws.store.objects.differing(base.tree, tree), selection.left_out, selection.gaps)


def _commit_as_user(repo: Repository, tree: str, parents: Sequence[str], message: str, sign: bool | None) -> str:
    if sign is None:
        sign = repo.is_on("commit.gpgsign", False)
    options = ["-S"] if sign else []
    for parent in parents:
        options += ["-p", parent]
    done = repo.git.as_user("commit-tree", *options, tree, stdin=os.fsencode(message.strip() + "\n"))
    if done.returncode:
        raise failure("git could not make the commit", done.stderr)
    return done.stdout.decode().strip()


def _parents(vault: Vault, target: Target) -> list[str]:
    """The checkpoint's HEAD and, during a merge, what was being merged. Unmerged paths are refused, as by git."""
    state = target.state
    for path, records in state.staged.load(vault).unusual().items():
        if records[0].stage != b"0":
            raise CkptError(f"cannot promote checkpoint {target.label}: {paths.quoted(path)} is unmerged in it")
    parents = [state.head.commit] if state.head.commit else []
    operation, _, merged = state.operation.partition(" ")
    return parents + merged.split() if operation == "merge" else parents


def _branch(repo: Repository, target: Target, name: str | None) -> tuple[str, str | None]:
    """The branch for the commit, and its tip if it exists. An existing branch only moves forward by this commit."""
    ref = branches.checked(repo, name) if name is not None else None
    tip = head.resolve(repo.git, ref) if ref else None
    if ref is None or tip is None:
        return branches.new(repo, name, f"ckpt-{branches.slug(target.label)}"), None
    if head.is_checked_out(repo.git, ref):
        raise CkptError(
            f"branch '{name}' already exists and is checked out, so moving it would disturb that workspace",
            "promote to a new branch, and merge that",
        )
    if tip != target.state.head.commit:
        raise CkptError(
            f"branch '{name}' already exists, and is not where HEAD was at checkpoint {target.label}",
            "choose another name with -b",
        )
    return ref, tip


class _Selection:
    """Chooses the differences from a checkpoint's index that belong in a commit. `tree` is the checkpoint's tree."""

    def __init__(self, repo: Repository, store: Store, state: State, tree: str) -> None:
        self._repo = repo
        self._store = store
        self._state = state
        self.left_out: list[tuple[bytes, str]] = []
        self.gaps = [Gap("unsettled", path, unsettled.describe(path)) for path in state.unsettled]
        self._removed: list[bytes] = []
        self._added: dict[bytes, Item] = {}
        for path in store.objects.differing(state.staged.tree, tree):
            on_disk = store.manifests.spelling_of(state.manifest, path) if repo.composes_names else path
            item = store.manifests.lookup(state.manifest, on_disk)
            if item and item.tier == Tier.GIT and not item.is_directory:
                self._added[path] = item
            else:
                self._removed.append(path)
        for path, item in self._outside_git_tier():
            self._consider(path, item)

        untracked = [path for path, item in self._added.items() if not self._staged(path, item)]
        for path in rules.ignored(repo, untracked):
            del self._added[path]
            self.left_out.append((path, "is ignored now"))

    def _gits_name(self, path: bytes) -> bytes:
        return paths.composed(path) if self._repo.composes_names else path

    def _staged(self, path: bytes, item: Item) -> TreeItem | None:
        return if_same_shape(self._store.objects.lookup(self._state.staged.tree, path), item)

    def _outside_git_tier(self) -> Iterator[tuple[bytes, Item]]:
        """The topmost paths in the vault or watched tiers, which the checkpoint's tree does not have."""

        def enter(path: bytes, item: Item) -> bool:
            files = self._store.manifests.totals(item).files
            if not (files[Tier.VAULT] or files[Tier.WATCHED]) or item.reason == Reason.NESTED:
                return False
            return item.tier == Tier.GIT or bool(self._staged(path, item))

        for path, item in self._store.manifests.walk(self._state.manifest, enter):
            is_entered = item.is_directory and enter(path, item)
            if item.tier in (Tier.VAULT, Tier.WATCHED) and not is_entered and not paths.is_beyond(path):
                yield path, item

    def _consider(self, path: bytes, item: Item) -> None:
        """Adds such a path, or says why the commit does not have it."""
        staged = self._staged(path, item)
        is_content = item.is_stored and item.kind in (Kind.FILE, Kind.SYMLINK)
        if staged and staged[0] == GITLINK:
            now = self._state.nested.get(path, NO_HEAD)
            if now != NO_HEAD and not now.matches(now._replace(commit=staged[1])):
                reason = f"the commit has it as it was staged, but it was on {now.describe()}"
                self.gaps.append(Gap("nested", path, reason))
        elif staged and not is_content:
            reason = f"the commit has it as it was staged, since it is not stored ({WORDS[item.reason]})"
            self.gaps.append(Gap("watched", path, reason))
        elif staged and item.reason == Reason.PRIVATE_COPY:
            self.gaps.append(Gap("watched", path, "the commit has it as it was staged, since its content is private"))
        elif is_content and (staged or self._would_git_add(path, item)):
            self._added[self._gits_name(path)] = item
        elif item.reason != Reason.IGNORED:
            self.left_out.append((path, WORDS[item.reason]))

    def _would_git_add(self, path: bytes, item: Item) -> bool:
        """Whether an untracked file is in the vault only because of its size or a filter, and is no secret."""
        harmless = (Reason.FILTERED, Reason.LARGE)
        is_copy = self._store.content_reasons.get(item.hash) not in (None, Reason.PLAIN, *harmless)
        return item.reason in harmless and path not in self._store.private and not is_copy

    def _supporting_files(self) -> dict[bytes, Item]:
        """What git needs beside the added files: their attributes, and any script that a filter might run."""
        manifests, manifest = self._store.manifests, self._state.manifest
        may_be_filtered = any(item.tier == Tier.VAULT for item in self._added.values())
        if may_be_filtered:
            everything = manifests.walk(manifest, lambda _, item: manifests.totals(item).files[Tier.GIT] > 0)
            return {
                self._gits_name(path): item
                for path, item in everything
                if item.tier == Tier.GIT and not item.is_directory
            }
        directories = {b""}.union(*map(paths.ancestors, self._added))
        candidates = [paths.join(directory, _ATTRIBUTES) for directory in directories]
        found = {path: manifests.lookup(manifest, manifests.spelling_of(manifest, path)) for path in candidates}
        return {path: item for path, item in found.items() if item and item.kind == Kind.FILE and item.is_stored}

    def tree(self) -> str:
        """Has git stage the chosen files in a scratch directory, so that attributes and filters apply."""
        with Staging(self._repo, self._state.staged.tree) as staging:
            for path, item in (self._supporting_files() | self._added).items():
                self._write(os.path.join(staging.root, path), item)
            staging.git("update-index", "--force-remove", names=self._removed)
            staging.git("update-index", "--add", "--replace", names=self._added)
            return staging.git("write-tree")

    def _write(self, place: bytes, item: Item) -> None:
        """The paths come from one manifest, so none leads through a link that another has made."""
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if item.kind == Kind.SYMLINK:
            os.symlink(self._store.blobs.read(item), place)
            return
        with open(place, "xb") as file:
            file.writelines(self._store.blobs.chunks(item))
            os.fchmod(file.fileno(), item.mode & 0o777 | 0o600)
