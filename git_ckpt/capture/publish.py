"""Turns checkpoints into commits that plain git can read, and points our refs at them.

A checkpoint is safe as soon as it is in the vault. Publishing comes later, usually for several at once.
"""

import fcntl
from contextlib import nullcontext
from functools import lru_cache
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import borrowing
from git_ckpt.capture.keeper import Keepers
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.objects import EXECUTABLE, GITLINK, REGULAR, SYMLINK, TREE, Commit, ObjectWriter, TreeItem
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import UNPUBLISHABLE, Checkpoint
from git_ckpt.journal.entries import Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.store import git_tier
from git_ckpt.store.commits import commit_message, state_hash
from git_ckpt.store.git_state import GitState
from git_ckpt.store.items import FILE, PLAIN, Item, Kind, Tier
from git_ckpt.store.manifest import EMPTY, Node
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

_REF_UPDATES_AT_ONCE = 8  # git syncs each, and a hook may be waiting for the lock


class _Published(NamedTuple):
    """A state, with the tree and the parents of its commit."""

    state: State
    tree: str
    parents: list[str]


class _Sources(NamedTuple):
    """One directory of a state."""

    manifest: bytes
    staged: str | None  # its tree in the index
    tree: str | None = None  # the tree that was published for it


def publish(repo: Repository, store: Store, journal: Journal, *, start_over: bool = False) -> None:
    """Publishes this workspace's checkpoints that are only in the vault so far.

    With `start_over`, no object of an earlier checkpoint is reused.
    """
    while publish_some(repo, store, journal, start_over=start_over):
        start_over = False


def publish_some(repo: Repository, store: Store, journal: Journal, *, start_over: bool = False) -> bool:
    """Stops once it has written enough for gc to pack. Returns whether more may be waiting.

    Unless the caller holds the worktree's lock, the objects are written without it, and hooks go on meanwhile.
    """
    if store.is_preview or not journal.checkpoints.unpublished():
        return False
    with nullcontext() if store.locks.worktree.is_held else store.locks.publishing.held(fcntl.LOCK_SH):
        waiting = journal.checkpoints.unpublished()
        commits: dict[Checkpoint, str] = {}
        with ObjectWriter(repo) as writer:
            publisher = Publisher(repo, store, journal, writer, start_over=start_over)
            for checkpoint in waiting:
                try:
                    commits[checkpoint] = publisher.add(checkpoint)
                except DamageError:  # git has pruned something that it borrowed. The vault keeps the rest.
                    commits[checkpoint] = UNPUBLISHABLE
                if writer.size >= git_tier.MOST_UNPACKED_SIZE:
                    break
        borrowing.sync_objects(store, writer.written)
        is_done = _move_ref(store, journal, list(commits.items()), writer)
    return not is_done or len(commits) < len(waiting)


def _move_ref(store: Store, journal: Journal, commits: list[tuple[Checkpoint, str]], writer: ObjectWriter) -> bool:
    """Returns False if someone has published, thinned or dropped one of the checkpoints since they were read."""
    step = max(len(commits), 1) if store.locks.worktree.is_held else _REF_UPDATES_AT_ONCE
    for start in range(0, len(commits), step):
        some = commits[start : start + step]
        with store.transaction():
            if any(journal.checkpoints.get(checkpoint.id) != checkpoint for checkpoint, _ in some):
                return False
            if updates := [(journal.auto_ref, commit) for _, commit in some if commit]:
                store.refs.update(updates, logged=True)
            for checkpoint, commit in some:
                journal.checkpoints.set_commit(checkpoint.id, commit)
            if start + step >= len(commits):  # any sooner, and gc would take the rest of a pack for garbage
                git_tier.record_written(store.facts, writer)
        store.locks.let_others_in()
    return True


def labelled_commit(
    repo: Repository,
    store: Store,
    journal: Journal,
    checkpoint: Checkpoint,
    subject: str,
    when: float,
    **trailers: object,
) -> str:
    """A commit of a checkpoint with a message of its own, for the caller to point a ref at."""
    publish(repo, store, journal)
    published = journal.checkpoints.get(checkpoint.id)
    commit = store.objects.commit(published.commit) if published and published.commit else None
    if commit is None or checkpoint.state is None:
        raise CkptError("git has pruned objects that this checkpoint needs", "try again")
    message = commit_message(subject, store.state(checkpoint).head, {"Manifest": checkpoint.state.hex(), **trailers})
    with ObjectWriter(repo) as writer:
        return writer.add_commit(commit.tree, commit.parents, message, when)


def label(ws: Workspace, entry: Entry, ref: str, subject: str, task: str | None = None) -> str:
    """Points a ref at the checkpoint after an entry, and notes the commit in the entry. The caller holds the lock."""
    checkpoint = ws.journal.checkpoints.get(entry.after)
    assert checkpoint is not None
    commit = labelled_commit(ws.repo, ws.store, ws.journal, checkpoint, subject, entry.began, Entry=entry.id)
    ws.store.sync()  # a ref must not outlast its entry, whose number would be given out again
    ws.store.refs.update([(ref, commit)])
    with ws.store.transaction():
        ws.journal.update(entry, task=task, commit=commit)
    return commit


class Publisher:
    """Writes consecutive checkpoints, each at the cost of what differs from the one before."""

    def __init__(
        self, repo: Repository, store: Store, journal: Journal, writer: ObjectWriter, *, start_over: bool = False
    ) -> None:
        self._repo = repo
        self._store = store
        self._writer = writer
        self._trusts_mode = repo.is_on("core.filemode", True)
        self._has_links = repo.is_on("core.symlinks", True)  # without, git checks a link out as a plain file
        self._gits_names = lru_cache(maxsize=1024)(self._find_gits_names)
        self._new_trees: dict[str, dict[bytes, TreeItem]] = {}  # git cannot read these back yet
        self._sparse: set[bytes] = set()  # outside the sparse checkout of the state being written
        self._maybe_toggled: set[bytes] = set()  # may have entered or left the checkout since the last state
        self._blobs_written = 0
        referenced = None if start_over else store.objects.commit(journal.auto_ref)
        self._last = self._published(referenced)
        self._keepers = Keepers(store.vault, store.objects, writer, referenced)

    def _published(self, commit: Commit | None) -> _Published | None:
        """The newest published checkpoint. Its ref keeps its objects, so they may be reused."""
        if commit and (hash := state_hash(commit)) and self._store.vault.has(hash):
            return _Published(State.load(self._store.vault, hash), commit.tree, commit.parents)
        return None

    def add(self, checkpoint: Checkpoint) -> str:
        """Writes a checkpoint's commit, and returns its id."""
        assert checkpoint.state is not None
        state = self._store.state(checkpoint)
        last = self._last
        if last and last.state.borrowed == state.borrowed:
            parents = last.parents
        else:
            parents = self._parents(state, checkpoint.time)
        self._note_sparse(state, last.state if last else None)
        old = _Sources(last.state.manifest, last.state.staged.tree, last.tree) if last else None
        tree = self._tree(b"", _Sources(state.manifest, state.staged.tree), old) or self._writer.add_tree({})
        self._last = _Published(state, tree, parents)
        message = commit_message(
            f"checkpoint on {state.head.describe()}", state.head, {"Manifest": checkpoint.state.hex()}
        )
        return self._writer.add_commit(tree, parents, message, checkpoint.time)

    def _parents(self, state: State, when: float) -> list[str]:
        """HEAD, and a commit of the index. That has more parents, to keep a conflict's blobs and the refs' commits."""
        writer = self._writer
        unusual = state.staged.load(self._store.vault).unusual()
        stages = {
            record.oid: (REGULAR, record.oid.decode())
            for records in unusual.values()
            for record in records
            if record.stage != b"0" and int(record.mode, 8) != GITLINK
        }
        borrowed = [state.staged.tree, *filter(None, [state.head.commit]), *(oid for _, oid in stages.values())]
        if missing := self._store.objects.missing(borrowed):
            raise DamageError(f"git object {min(missing)} is missing")
        if not self._store.objects.tree(state.staged.tree):
            writer.add_tree({})  # git answers for the empty tree without having it
        head = state.head.commit or writer.add_commit(writer.add_tree({}), [], "no commit yet\n", 0)
        keepers = [writer.add_commit(writer.add_tree(stages), [], "conflict stages\n", when)] if stages else []
        git = GitState.load(self._store.vault, state.git) if state.git else GitState()
        if keeper := self._keepers.add(git, state.head.commit, when):
            keepers.append(keeper)
        index = writer.add_commit(state.staged.tree, [head, *keepers], f"index on {state.head.describe()}\n", when)
        return [head, index]

    def _note_sparse(self, state: State, last: State | None) -> None:
        """A path outside a sparse checkout is absent from the workspace, but it was not deleted."""
        self._sparse = self._outside_checkout(state)
        self._maybe_toggled = set()
        if last and last.staged.extras != state.staged.extras:
            self._maybe_toggled = self._sparse | self._outside_checkout(last)

    def _outside_checkout(self, state: State) -> set[bytes]:
        """The skip-worktree paths and every directory above them, the root included."""
        unusual = state.staged.load(self._store.vault).unusual()
        found = {path for path, records in unusual.items() if records[0].tag in b"Ss"}
        directories = set(map(paths.parent, found))
        return found.union(directories, *map(paths.ancestors, directories), [b""] if found else [])

    def _read(self, tree: str | None, manifest: bytes) -> dict[bytes, TreeItem]:
        """A tree's items, by their names as the manifest of the same directory spells them."""
        items = self._new_trees[tree] if tree in self._new_trees else self._store.objects.tree(tree)
        return _renamed(items, {gits: on_disk for on_disk, gits in self._gits_names(manifest).items()})

    def _find_gits_names(self, manifest: bytes) -> dict[bytes, bytes]:
        """How git spells those names of a directory that it spells otherwise. No two become one."""
        if not self._repo.composes_names:
            return {}
        names = self._store.manifests.node(manifest).names
        taken, by_composed = set(names), {paths.composed(name): name for name in names}
        return {name: composed for composed, name in by_composed.items() if composed not in taken}

    def _tree(self, directory: bytes, new: _Sources, old: _Sources | None) -> str | None:
        """The tree of one directory, or None if nothing in it belongs in git."""
        is_index_same = old is not None and old.staged == new.staged and directory not in self._maybe_toggled
        if old and is_index_same and old.manifest == new.manifest:
            return old.tree
        node = self._store.manifests.node(new.manifest)
        if new.staged is None and not node.sums[Tier.GIT]:
            return None
        staged = self._read(new.staged, new.manifest)
        known = self._read(old.tree, old.manifest) if old else {}

        # Start from the last tree or from the index, and work out only the names that may differ from it.
        is_spelled_alike = old and self._gits_names(old.manifest) == self._gits_names(new.manifest)
        if old and is_index_same and is_spelled_alike and directory not in self._sparse:
            items = dict(known)
            names = [(name, item) for name, _, item in self._store.manifests.compare(old.manifest, new.manifest)]
        else:
            items = self._as_staged(node, staged)
            names = [(name, node.at(position)) for position, name in enumerate(node.names) if name not in items]
        for name, item in names:
            if item is None:
                found = None
            elif item.kind != FILE and item.is_directory:
                found = self._subtree(directory, name, item.hash, staged, old)
            elif item.reason == PLAIN:
                found = self._blob(item, staged.get(name), known.get(name))
            else:  # if it is tracked, but kept elsewhere, the index's version stands in for it
                found = if_same_shape(staged.get(name), item)
            if found:
                items[name] = found
            else:
                items.pop(name, None)
        if directory in self._sparse:
            items.update(self._not_checked_out(directory, node, staged, old))

        if not items or items == staged:
            return new.staged if items else None
        if old and is_spelled_alike and items == known:
            return old.tree
        items = _renamed(items, self._gits_names(new.manifest))
        tree = self._writer.add_tree(items)
        self._new_trees[tree] = items
        return tree

    def _not_checked_out(
        self, directory: bytes, node: Node, staged: dict[bytes, TreeItem], old: _Sources | None
    ) -> dict[bytes, TreeItem]:
        """What the index has in a directory, and the sparse checkout leaves out."""
        items = {}
        for name in staged.keys() - set(node.names):
            if paths.join(directory, name) not in self._sparse:
                continue
            if staged[name][0] != TREE:
                items[name] = staged[name]
            elif subtree := self._subtree(directory, name, EMPTY, staged, old):
                items[name] = subtree
        return items

    def _as_staged(self, node: Node, staged: dict[bytes, TreeItem]) -> dict[bytes, TreeItem]:
        """The files that go into a tree just as the index has them, which in a first save is nearly all."""
        oid_size = self._repo.oid_size
        items = {}
        for name, item in node.items():
            if item.kind == FILE and item.reason == PLAIN:
                tree_item = (EXECUTABLE if item.mode & 0o100 else REGULAR, item.oid[:oid_size].hex())
                if staged.get(name) == tree_item:
                    items[name] = tree_item
        return items

    def _subtree(
        self, directory: bytes, name: bytes, manifest: bytes, staged: dict[bytes, TreeItem], old: _Sources | None
    ) -> TreeItem | None:
        before = None
        item = self._store.manifests.node(old.manifest).get(name) if old else None
        if old and item and item.is_directory:
            old_staged, old_tree = (_tree_in(self._read(each, old.manifest), name) for each in (old.staged, old.tree))
            before = _Sources(item.hash, old_staged, old_tree)
        if tree := self._tree(paths.join(directory, name), _Sources(manifest, _tree_in(staged, name)), before):
            return TREE, tree
        return staged[name] if name in staged and staged[name][0] == GITLINK else None

    def _blob(self, item: Item, staged: TreeItem | None, known: TreeItem | None) -> TreeItem:
        """Writes a file's blob, unless the index or the last tree has it already."""
        oid = self._store.blobs.oid(item)
        if not (staged and staged[1] == oid) and not (known and known[1] == oid):
            self._writer.add_blob(oid, item.size, self._store.blobs.chunks(item))
            self._blobs_written += 1
            self._store.progress("Writing git objects", self._blobs_written, 0)
        if item.kind != FILE or (not self._has_links and staged and staged[0] == SYMLINK):
            return SYMLINK, oid
        if self._trusts_mode:
            return EXECUTABLE if item.mode & 0o100 else REGULAR, oid
        return EXECUTABLE if staged and staged[0] == EXECUTABLE else REGULAR, oid


def if_same_shape(staged: TreeItem | None, item: Item) -> TreeItem | None:
    """What is staged at an item's path, unless one of them is a directory and the other is not."""
    is_directory = item.kind in (Kind.DIRECTORY, Kind.UNLISTED)
    return staged if staged and (staged[0] in (TREE, GITLINK)) == is_directory else None


def _renamed(items: dict[bytes, TreeItem], names: dict[bytes, bytes]) -> dict[bytes, TreeItem]:
    return {names.get(name, name): item for name, item in items.items()} if names else items


def _tree_in(items: dict[bytes, TreeItem], name: bytes) -> str | None:
    mode, oid = items.get(name, (0, None))
    return oid if mode == TREE else None
