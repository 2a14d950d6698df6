"""Makes of a checkpoint the commit that `git add --all` and `git commit` would have made then."""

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
from git_ckpt.store import commits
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
        state, parents = target.state, _parents(ws.store.vault, target)
        ref, old = _branch(ws.repo, target, branch)
        selection = _Selection(ws.repo, ws.store, state, commit.tree)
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
    signing = ["-S"] * (ws.repo.is_on("commit.gpgsign", False) if sign is None else sign)
    options = [*signing, *(word for parent in parents for word in ("-p", parent))]
    done = ws.repo.git.as_user("commit-tree", *options, tree, stdin=os.fsencode(message.strip() + "\n"))
    if done.returncode:
        raise failure("git could not make the commit", done.stderr)
    made = done.stdout.decode().strip()
    branches.point(ws.repo, ref, made, old, f"promote {branches.slug(target.label)}")
    return Promoted(made, ref, parents, ws.store.objects.differing(base.tree, tree), selection.left_out, selection.gaps)


def _parents(vault: Vault, target: Target) -> list[str]:
    state = target.state
    for path, records in state.staged.load(vault).unusual().items():
        if records[0].stage != b"0":
            raise CkptError(f"cannot promote checkpoint {target.label}: {paths.quoted(path)} is unmerged in it")
    operation, *merged = state.operation.split() or [""]
    return [*filter(None, [state.head.commit]), *(merged if operation == "merge" else ())]


def _branch(repo: Repository, target: Target, name: str | None) -> tuple[str, str | None]:
    """The branch for the commit, and where it is now. One that exists only ever moves forward, by this commit."""
    tip = head.resolve(repo.git, ref := branches.checked(repo, name)) if name is not None else None
    if tip is None:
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
    """What differs from a checkpoint's index, and belongs in a commit. `tree` is the checkpoint's own."""

    def __init__(self, repo: Repository, store: Store, state: State, tree: str) -> None:
        self._repo = repo
        self._store = store
        self._state = state
        self.left_out: list[tuple[bytes, str]] = []
        self.gaps = [
            Gap("unsettled", path, "it changed while the checkpoint was being taken") for path in state.unsettled
        ]
        self._removed: list[bytes] = []
        self._added: dict[bytes, Item] = {}
        for path in store.objects.differing(state.staged.tree, tree):
            item = store.manifests.lookup(state.manifest, path)
            if item and item.tier == Tier.GIT and not item.is_directory:
                self._added[path] = item
            else:
                self._removed.append(path)
        for path, item in self._outside_git():
            self._consider(path, item)

        untracked = [path for path, item in self._added.items() if not self._staged(path, item)]
        for path in rules.ignored(repo, untracked):
            del self._added[path]
            self.left_out.append((path, "is ignored now"))

    def _staged(self, path: bytes, item: Item) -> TreeItem | None:
        return if_same_shape(self._store.objects.lookup(self._state.staged.tree, path), item)

    def _outside_git(self) -> Iterator[tuple[bytes, Item]]:
        def enter(path: bytes, item: Item) -> bool:
            totals = self._store.manifests.totals(item).files
            is_mixed = bool(totals[Tier.VAULT] or totals[Tier.WATCHED])
            return (
                is_mixed and item.reason != Reason.NESTED and (item.tier == Tier.GIT or bool(self._staged(path, item)))
            )

        for path, item in self._store.manifests.walk(self._state.manifest, enter):
            is_entered = item.is_directory and enter(path, item)
            if item.tier in (Tier.VAULT, Tier.WATCHED) and not is_entered and not paths.is_beyond(path):
                yield path, item

    def _consider(self, path: bytes, item: Item) -> None:
        staged = self._staged(path, item)
        is_content = item.is_stored and item.kind in (Kind.FILE, Kind.SYMLINK)
        if staged and staged[0] == GITLINK:
            if (
                (now := self._state.nested.get(path))
                and now != NO_HEAD
                and not now.matches(now._replace(commit=staged[1]))
            ):
                self.gaps.append(
                    Gap("nested", path, f"the commit has it as it was staged, but it was on {now.describe()}")
                )
        elif staged and not is_content:
            reason = f"the commit has it as it was staged, since it is not stored ({WORDS[item.reason]})"
            self.gaps.append(Gap("watched", path, reason))
        elif is_content and (
            staged or (item.reason in (Reason.FILTERED, Reason.LARGE) and path not in self._store.private)
        ):
            self._added[path] = item
        elif item.reason != Reason.IGNORED:
            self.left_out.append((path, WORDS[item.reason]))

    def _context(self) -> dict[bytes, Item]:
        """What git needs around the added files: the attributes, and for a filter, whatever script it may be."""
        manifest = self._state.manifest
        if any(item.tier == Tier.VAULT for item in self._added.values()):
            everything = self._store.manifests.walk(
                manifest, lambda _, item: self._store.manifests.totals(item).files[Tier.GIT] > 0
            )
            return {path: item for path, item in everything if item.tier == Tier.GIT and not item.is_directory}
        directories = {b""}.union(*map(paths.ancestors, self._added))
        found = (
            (path := paths.join(each, _ATTRIBUTES), self._store.manifests.lookup(manifest, path))
            for each in directories
        )
        return {path: item for path, item in found if item and item.kind == Kind.FILE and item.is_stored}

    def tree(self) -> str:
        with Staging(self._repo, self._state.staged.tree) as staging:
            for path, item in (self._context() | self._added).items():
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
