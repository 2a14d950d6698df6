"""Finds which checkpoints could not be restored, and why. Changes nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt.capture import retention
from git_ckpt.errors import DamageError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.process import GitError
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.store import commits
from git_ckpt.store.commits import MAIN, state_hash
from git_ckpt.store.git_state import GitState
from git_ckpt.store.hashes import is_whole
from git_ckpt.store.items import Item, Tier
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault


class Subject(NamedTuple):
    """A checkpoint to check. It has a `ref` if it was found by one, and otherwise the journal's `checkpoint`."""

    name: str  # as a command takes it
    state: bytes | None
    commit: str | None
    ref: str | None = None
    checkpoint: Checkpoint | None = None


class Damaged(NamedTuple):
    subject: Subject
    lost: dict[bytes, Item]  # paths whose content or listing is lost
    faults: list[str]  # whatever else is wrong
    has_broken_commit: bool = False


def subjects(store: Store, journal: Journal) -> list[Subject]:
    """Saved checkpoints, then the others. One that git has pruned after a `git reflog expire` is gone, not damaged."""
    found = []
    refs = retention.local_refs(store.refs)
    for ref, oid in refs.items():
        commit = store.objects.commit(oid)
        state = state_hash(commit) if commit else None
        workspace, saved_name = commits.owner_of(ref) or (None, None)
        if workspace and saved_name:
            found.append(Subject(_qualified(journal, workspace, saved_name), state, oid, ref))
        elif not workspace and (commit is None or state):  # such as a task's handoff
            found.append(Subject(ref.removeprefix(NAMESPACE), state, oid, ref))

    live = sorted(journal.checkpoints.live_in_repository(), key=lambda each: each.workspace)
    tips = {each.workspace: each.id for each in live}
    pruned = store.objects.missing([each.commit for each in live if each.commit]) - set(refs.values())
    names = journal.checkpoint_names()
    for each in live:
        if each.commit in pruned and each.id != tips[each.workspace]:
            continue
        if each.id in names:
            name = _qualified(journal, each.workspace, names[each.id])
        else:
            name = each.commit[:12] if each.commit else "(unnamed)"
        has_commit = each.commit and each.commit not in pruned
        found.append(Subject(name, each.state, each.commit if has_commit else None, checkpoint=each))
    return found


def _qualified(journal: Journal, workspace: str, name: str) -> str:
    return name if workspace == journal.workspace else f"{workspace or MAIN}/{name}"


def find(repo: Repository, store: Store, journal: Journal, among: Sequence[Subject]) -> list[Damaged]:
    """A blob that is in the vault's index counts as whole, so verify the blobs first."""
    broken = _broken_commits(repo, store.objects, sorted({each.commit for each in among if each.commit}))
    in_git: dict[bytes, bool] = {}  # whether git has each piece of content whole
    # For the git tier, a copy in the vault is enough only until the checkpoint is published. Then gc removes it.
    checkers = {is_published: _ContentChecker(store, in_git, is_published) for is_published in (False, True)}
    attachments, outside_files = journal.attachments(), journal.outside_files.blobs()
    found = []
    for done, subject in enumerate(among):
        store.progress("Checking checkpoints", done, len(among))
        lost: dict[bytes, Item] = {}
        faults: list[str] = []
        try:
            if subject.state:
                state = State.load(store.vault, subject.state)
                lost = checkers[bool(subject.commit)].lost_in(state.manifest)
                faults += _faults_of(store, state, subject)
            elif subject.commit not in broken:
                faults.append("its ref is not at a checkpoint")
        except DamageError as error:
            faults.append(f"its record is lost: {error.message}")
        attached = attachments.get(subject.checkpoint.id, []) if subject.checkpoint else []
        if not all(map(store.vault.has, retention.with_listed(store.vault, attached))):
            faults.append("a conversation or capture that goes with it is lost")
        if subject.checkpoint and not all(map(store.vault.has, outside_files.get(subject.checkpoint.id, ()))):
            faults.append("a file from outside the workspace that goes with it is lost")
        if subject.commit in broken:
            faults.append(f"git lacks objects of its commit {subject.commit[:12]}")
        if lost or faults:
            found.append(Damaged(subject, lost, faults, subject.commit in broken))
    return found


def _faults_of(store: Store, state: State, subject: Subject) -> Iterator[str]:
    if state.manifest != EMPTY and not store.vault.has(state.manifest):
        yield "its list of files is lost"
    elif store.manifests.node(state.manifest).get(b".git"):
        yield "its list of files holds the workspace's own '.git'"
    tree, extras = state.staged
    has_extras = not extras or store.vault.has(bytes.fromhex(extras))
    has_tree = subject.commit or _has_tree(store.objects, tree)  # a commit's trees are checked with the commit
    if not (has_extras and has_tree):
        yield "its index is lost"
    if state.git and not _has_git_state(store.vault, state.git):
        yield "its record of git's refs and settings is lost"


def _has_git_state(vault: Vault, hash: bytes) -> bool:
    return vault.has(hash) and all(map(vault.has, GitState.load(vault, hash).blobs()))


def _has_tree(objects: ObjectReader, oid: str) -> bool:
    try:
        objects.tree(oid)
    except DamageError:
        return False
    return True


class _ContentChecker:
    """Checks one manifest after another. It looks only at what differs from the last, so content is read once."""

    def __init__(self, store: Store, in_git: dict[bytes, bool], is_published: bool) -> None:
        self._store = store
        self._in_git = in_git
        self._is_published = is_published
        self._last = EMPTY
        self._lost: dict[bytes, Item] = {}

    def lost_in(self, manifest: bytes) -> dict[bytes, Item]:
        lost = self._lost.copy()
        for path, _, item in retention.differences(self._store, self._last, manifest):
            lost.pop(path, None)
            if item and not self._is_whole(item):
                lost[path] = item
        self._last = manifest
        self._lost = lost
        return lost

    def _is_whole(self, item: Item) -> bool:
        if item.is_directory or item.tier == Tier.VAULT:
            return item.hash == EMPTY or self._store.vault.has(item.hash)
        if item.tier != Tier.GIT or (not self._is_published and self._store.vault.has(item.hash)):
            return True
        if item.hash not in self._in_git:
            self._in_git[item.hash] = is_whole(self._store.objects.chunks(self._store.blobs.oid(item)), item.hash)
        return self._in_git[item.hash]


def _broken_commits(repo: Repository, objects: ObjectReader, oids: Sequence[str]) -> set[str]:
    """The commits that lack a parent, or any object of their tree or index. Older history is for `git fsck`."""
    commits = {oid: objects.commit(oid) for oid in oids}
    parts = {oid: [oid, *commit.parents[1:]] for oid, commit in commits.items() if commit}
    lost_heads = objects.missing([*{commit.parents[0] for commit in commits.values() if commit and commit.parents}])

    def bisect(some: Sequence[str]) -> set[str]:
        names = "".join(f"{part}\n" for oid in some for part in parts[oid]).encode()
        try:
            repo.git.run(
                "rev-list", "--objects", "--no-walk", "--quiet", "--missing=allow-promisor", "--stdin", stdin=names
            )
        except GitError:
            half = len(some) // 2
            return bisect(some[:half]) | bisect(some[half:]) if half else set(some)
        return set()

    headless = {oid for oid, commit in commits.items() if commit is None or lost_heads.intersection(commit.parents)}
    return headless | (bisect(list(parts)) if parts else set())
