"""The one way that a checkpoint is taken."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from stat import S_IFDIR, S_IFREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import cached_reads, git_state, retention
from git_ckpt.capture.budget import Budget, divert_bulk, weight
from git_ckpt.capture.contents import Contents
from git_ckpt.capture.publish import publish
from git_ckpt.capture.walk import Unread, Walk, look_beyond, watched_item
from git_ckpt.config.loader import Config
from git_ckpt.errors import DamageError
from git_ckpt.git.head import read_operation
from git_ckpt.journal import origins
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.origins import Witness
from git_ckpt.platform import files, processes
from git_ckpt.scan.table import STAT, Listing, Stat
from git_ckpt.scope import included
from git_ckpt.scope.tiers import Classifier
from git_ckpt.store.items import DIRECTORY, FILE, PASSING, PLAIN, Item, Kind, Reason, Tier
from git_ckpt.store.manifest import EMPTY, Manifests, Node, as_root
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

# Directories that we have just made. Their small files were read back as they were written.


class Written(NamedTuple):
    path: bytes
    item: Item
    finished: int  # the file system's clock after the last write, and before the directory got its name


def vouch(worktree: Worktree, manifests: Manifests, written: Written) -> list[bytes]:
    """Fills the stat table for all of it. Returns the paths that may not be as its item has them."""
    nodes, pending = {}, [(written.path, written.item.hash)]
    while pending:
        directory, manifest = pending.pop()
        nodes[directory] = node = manifests.node(manifest)
        pending += [(paths.join(directory, name), item.hash) for name, item in node.directories()]
    now, worktree.table.now = worktree.table.now, written.finished  # so whatever has changed since then is racy
    listings = worktree.table.scan(nodes.keys())
    worktree.table.now = now
    doubtful = [listing.directory for listing in listings if listing.error]
    for listing in listings:
        doubtful += (paths.join(listing.directory, name) for name in _doubtful(listing, nodes[listing.directory]))
    return doubtful


def _doubtful(listing: Listing, node: Node) -> Iterator[bytes]:
    """Links and large files are among them, since the C core has not read those back."""
    seen = dict(zip(listing.names, STAT.iter_unpack(listing.stats), strict=True))
    for name, (kind, reason, mode, size, mtime, _, _) in node.items():
        _, seen_size, seen_mtime, _, seen_mode, is_racy = seen.pop(name, (0, 0, 0, 0, 0, 0))
        if kind == FILE:
            is_same = seen_mode == S_IFREG | mode and seen_size == size <= LARGE and not is_racy
            if not (is_same and (seen_mtime == mtime or reason == PLAIN)):
                yield name
        elif kind != DIRECTORY or seen_mode != S_IFDIR | mode:
            yield name
    yield from seen


# Works out the state of the workspace, storing what is new. Runs inside a transaction.


class Hints(NamedTuple):
    """What someone who was watching knows of the changes since the stat table was last brought up to date."""

    is_complete: bool  # if so, nothing else is scanned
    paths: Collection[bytes] = ()  # to read again, whatever their stat says
    trees: Collection[bytes] = ()  # directories to list again with all below them
    before_listing: Callable[[Collection[bytes]], None] | None = None
    included: tuple[bytes, ...] | None = None  # roots to use, whatever the settings have become
    written: Collection[Written] = ()  # ignored directories, all of whose content is in the vault


FULL_SCAN = Hints(is_complete=False)


def observe(ws: Workspace, previous: State | None, hints: Hints, *, start_over: bool = False) -> State:
    """`previous` is the newest checkpoint's state. With `start_over`, nothing stored for it is relied on."""
    head, operation = cached_reads.read_head(ws.repo, ws.store), read_operation(ws.repo)
    staged = cached_reads.read_index(ws.worktree, ws.store.vault, ws.journal, None if start_over else previous)
    known_git = previous.git if previous and not start_over else None
    git = git_state.capture(ws.worktree, ws.store, ws.journal, known_git, thorough=hints is FULL_SCAN)
    base = previous.manifest if previous and not start_over else EMPTY
    restaged = set()
    if previous and not start_over and staged != previous.staged:
        restaged = ws.worktree.index.changed_paths(previous.staged.load(ws.store.vault), staged.load(ws.store.vault))

    rules_changed = cached_reads.rules_changed(ws)
    classifier = Classifier(ws.worktree, ws.store, ws.config, staged, restaged)
    written = () if start_over else hints.written
    known, base = base, ws.store.manifests.patch(base, {each.path: each.item for each in written})
    walk = Walk(ws.worktree, ws.store, ws.config, classifier, base)
    ws.worktree.table.now = ws.worktree.clock()
    table_was_valid = _align_table(ws.worktree, ws.store.manifests, walk, known)
    for each in written:
        for path in (each.path, *vouch(ws.worktree, ws.store.manifests, each)):
            walk.reread(path)
        if not classifier.is_uniform(each.path):
            walk.retier_below(each.path)
    is_full = not (hints.is_complete and table_was_valid)
    for path in (*hints.paths, *(previous.unsettled if previous else ())):
        walk.reread(path)
    for directory in [b""] if rules_changed else hints.trees:
        walk.retier_below(directory)
    for path in restaged.union(*map(paths.ancestors, restaged)):
        walk.retier(path)
    if is_full:
        for path in _worth_retrying(ws.store.manifests, ws.config, base):
            walk.retier(path)
    reach = (
        included.roots(ws.repo, ws.config, previous.included if previous else ())
        if hints.included is None
        else hints.included
    )
    look_beyond(ws.worktree, ws.store.manifests, ws.journal, walk, base, reach)
    walk.run(full=is_full, before_listing=hints.before_listing)

    edits, unsettled = walk.edits, set()
    if walk.unread:
        contents = _store(ws, walk, base, classifier, staged.tree)
        edits.update(contents.items)
        unsettled = contents.unsettled
        ws.worktree.table.suspects |= contents.vanished
    ws.worktree.table.manifest = manifest = ws.store.manifests.patch(base, edits)

    roots = {*(previous.nested if previous else ()), *(path[:-5] for path in edits if path.endswith(b"/.git"))}
    nested = [root for root in sorted(roots) if ws.store.manifests.lookup(manifest, root + b"/.git")]
    state = State(
        manifest,
        head,
        staged,
        operation,
        cached_reads.nested_heads(ws.repo, ws.journal, nested),
        frozenset(unsettled),
        reach,
        git,
    )
    # A root that has just shrunk below its budget is only now known to have.
    if is_full and (shrunk := {*_worth_retrying(ws.store.manifests, ws.config, manifest)} - edits.keys()):
        return observe(ws, state, hints._replace(is_complete=True, paths=shrunk, trees=(), written=()))
    return state


def _align_table(worktree: Worktree, manifests: Manifests, walk: Walk, base: bytes) -> bool:
    """The table vouches for one manifest. Where the base differs from that, paths are read again."""
    table = worktree.table
    suspects, table.suspects = table.suspects, set()
    try:
        if table.manifest is not None and base != EMPTY:
            for path, old, new in manifests.diff(table.manifest, base):
                if not (old and new and old.is_directory and old.with_node(new.hash) == new):
                    suspects.add(path)
            for path in suspects:
                walk.reread(path)
            return True
    except DamageError:  # the table's manifest has expired
        pass
    table.forget(b"")
    walk.look_in(b"")
    return False


def _worth_retrying(manifests: Manifests, config: Config, base: bytes) -> Iterable[bytes]:
    """Paths that were demoted for a reason which may have passed."""
    most = config["scope.max_size"]

    def enter(_: bytes, item: Item) -> bool:
        return manifests.totals(item).passing > 0 and not (item.tier == Tier.VAULT and weight(manifests, item) > most)

    if manifests.totals(as_root(base)).passing:
        for path, item in manifests.walk(base, enter):
            if item.reason in PASSING and item.size <= most:
                yield path


def _store(ws: Workspace, walk: Walk, base: bytes, classifier: Classifier, index_tree: str) -> Contents:
    divert_bulk(ws.store.objects, ws.config, walk, index_tree)
    budget = Budget(ws.store, ws.config, walk, base, classifier.capture)
    admitted = []
    for file in walk.unread:
        if budget.is_over(file):
            walk.edits[file.path] = watched_item(file.stat, Reason.OVER_BUDGET)
        else:
            admitted.append(file)
    admitted.sort(key=budget.priority)

    wanted = sum(file.stat.size for file in admitted if file.reason != PLAIN)
    if wanted > max(budget.room, 0) and not ws.store.is_preview:
        retention.make_room(ws.store, ws.journal, wanted - budget.room)
        budget.measure()
    contents = Contents(ws.worktree, ws.store, budget, index_tree)
    contents.store(admitted)
    return contents


def pin(worktree: Worktree, store: Store, state: State, wanted: Iterable[bytes]) -> tuple[State, dict[bytes, Stat]]:
    """Puts files into the vault as they are now, whatever their stat, tier or size.

    Returns the state that holds them, and each one's stat as it was read. A path that could not be
    read has no stat.
    """
    unread = []
    for path in wanted:
        old = store.manifests.lookup(state.manifest, path)
        try:
            stat = Stat.of(os.lstat(path, dir_fd=worktree.root_fd))
        except OSError:
            continue
        is_stored = old and old.is_stored and old.kind != Kind.DIRECTORY
        unread.append(Unread(path, stat, old.reason if old and is_stored else Reason.PINNED, old))
    contents = Contents(worktree, store)
    contents.store(unread)
    manifest = store.manifests.patch(state.manifest, {path: contents.items[path] for path in contents.stats})
    return state._replace(manifest=manifest, unsettled=state.unsettled | contents.unsettled), contents.stats


# A fact. While it is set, the next checkpoint relies on nothing that was stored before.
START_OVER = "start_over"


def take(
    ws: Workspace,
    hints: Hints = FULL_SCAN,
    witness: Witness = Witness(),
    changed_meanwhile: Callable[[], Collection[bytes]] | None = None,
) -> Checkpoint:
    """Returns the checkpoint of the workspace as it is, which is the newest one if nothing changed.

    `changed_meanwhile` is called once the content is read, and names the paths that cannot be vouched for.
    """
    with ws.store.transaction():
        tip = ws.journal.checkpoints.tip()
        previous = ws.store.remembered("tip", tip.state, lambda: ws.store.state(tip)) if tip and tip.state else None
        start_over = bool(ws.journal.facts.get(START_OVER)) or not cached_reads.is_anchored(
            ws.repo, ws.store, ws.journal
        )
        if tip is None and not ws.store.is_preview:
            # Publishing adds this to git's config. Done only then, it would make the next checkpoint differ.
            ws.store.refs.keep_reflogs()
        state = observe(ws, previous, hints, start_over=start_over)
        if changed_meanwhile:
            state = state._replace(unsettled=state.unsettled.union(changed_meanwhile()))

        orphans = [entry for entry in ws.journal.running() if not processes.is_alive(entry.owner)]
        if unseen := [entry.id for entry in orphans if entry.id not in witness.ending]:
            witness = witness._replace(ending=[*witness.ending, *unseen], is_doubtful=True)
        is_same = state == previous and not start_over
        checkpoint = tip if tip and is_same else add(ws.store, ws.journal, state, witness, even_if_same=start_over)
        for entry in orphans:
            if entry.id in unseen:
                ws.journal.update(entry, ended=time.time(), after=checkpoint.id)
        if start_over:
            ws.journal.facts.set(START_OVER, None)
        _admit_miss(ws.worktree, ws.store, ws.journal, checkpoint)
        # Only a ref keeps git from pruning the objects of the index, HEAD or a branch once the user moves on.
        if start_over or not previous or previous.borrowed != state.borrowed:
            ws.store.after_commit.append(lambda: publish(ws.repo, ws.store, ws.journal, start_over=start_over))
        return checkpoint


def _admit_miss(worktree: Worktree, store: Store, journal: Journal, checkpoint: Checkpoint) -> None:
    """A hook that gets no checkpoint leaves an empty file, which is all that it can be sure to manage."""
    marker = f"{worktree.own_dir}/missed"
    if seen := files.signature(marker):
        now = time.time()
        hole = OutsideEntry(began=now, ended=now, before=checkpoint.id, after=checkpoint.id, missed=True)
        if journal.facts.get("missed") != list(seen):
            journal.facts.set("missed", seen)
            journal.add(hole)
        store.after_commit.append(lambda: files.remove_if_present(marker) if files.signature(marker) == seen else None)


def add(
    store: Store, journal: Journal, state: State, witness: Witness = Witness(), *, even_if_same: bool = False
) -> Checkpoint:
    """Puts a state on the timeline, and records where its changes came from."""
    tip, hash = journal.checkpoints.tip(), state.store(store.vault)
    if tip and tip.state == hash and not even_if_same:
        return tip
    checkpoint = journal.checkpoints.add(hash)
    if tip and tip.state:
        old = store.state(tip)
        changed = changed_paths(store.manifests, old, state) + git_state.changed_paths(store, journal, tip, old, state)
        if changed:
            origins.attribute(journal, checkpoint, changed, witness)
    return checkpoint


def changed_paths(manifests: Manifests, old: State, new: State) -> list[bytes]:
    if old.included != new.included:  # a path that comes into scope was not created, nor one that leaves it deleted
        old = included.fitted(manifests, old, new)
    changed = [path for path, _, _ in manifests.changes(old.manifest, new.manifest)]
    changed += [root + b"/.git" for root, head in new.nested.items() if not old.nested.get(root, head).matches(head)]
    if old.staged != new.staged:
        changed.append(paths.INDEX)
    if old.head != new.head:
        changed.append(paths.HEAD)
    return changed
