"""The one way that a checkpoint is taken."""

import os
import time
from collections.abc import Iterable, Sequence

from git_ckpt import paths
from git_ckpt.attribution import announcements, changes
from git_ckpt.attribution.writes import Interval
from git_ckpt.capture import borrowing, cached_reads, git_state, losses, misses
from git_ckpt.capture.contents import Contents
from git_ckpt.capture.hints import FULL_SCAN, Hints
from git_ckpt.capture.publish import publish
from git_ckpt.capture.settle import settled_state
from git_ckpt.capture.walk import Unread
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.origins import Witness
from git_ckpt.platform import sides
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.items import Kind, Reason
from git_ckpt.store.manifest import Difference, Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

START_OVER = "start_over"  # a fact: while it is set, the next checkpoint relies on nothing that was stored before
_ROOT = "root"  # a fact: where the workspace was at each side's last checkpoint
_MOST_SIDES = 16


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
    return state._replace(manifest=manifest, unsettled=state.unsettled | contents.torn), contents.stats


def take(ws: Workspace, hints: Hints = FULL_SCAN, witness: Witness = Witness()) -> Checkpoint:
    """Returns the checkpoint of the workspace as it is, which is the newest one if nothing changed."""
    if hints.is_quiet:
        return ws.journal.checkpoints.newest()
    with ws.store.transaction():
        tip = ws.journal.checkpoints.tip()
        previous = ws.store.remembered("tip", tip.state, lambda: ws.store.state(tip)) if tip and tip.state else None
        is_anchored = cached_reads.is_anchored(ws.repo, ws.store, ws.journal)
        start_over = not is_anchored or bool(ws.journal.facts.get(START_OVER))
        if tip is None and not ws.store.is_preview:
            # Publishing adds this to git's config. Done only then, it would make the next checkpoint differ.
            ws.store.refs.keep_reflogs()
        announced = announcements.waiting(ws.worktree.own_dir)
        witness = witness._replace(touched=hints.paths)
        state = settled_state(ws, previous, hints, start_over=start_over)

        # An entry whose process has died without a hook ends here. Other changes may have followed its own.
        # So does one that began before the workspace was copied or moved, since its end hook goes to the old place.
        has_moved = _has_moved(ws.journal, ws.repo.root)
        orphans = [
            entry
            for entry in ws.journal.running()
            if (has_moved and sides.of_owner(entry.owner) == sides.ours())
            or not ws.store.presence.is_alive(entry.owner)
        ]
        if unseen := [entry.id for entry in orphans if entry.id not in witness.ending]:
            witness = witness._replace(ending=[*witness.ending, *unseen], is_doubtful=True)
        borrows_anew = start_over or not previous or previous.borrowed != state.borrowed
        if (borrows_anew or not borrowing.has_synced_before(ws.journal)) and not ws.store.is_preview:
            borrowing.sync_all(ws.store, ws.journal, state.manifest)
        has_lost_reflogs = ws.spare.has_lost_reflogs()
        removed = losses.removed_worktrees(ws.store, ws.journal) if tip else []
        if removed:  # another worktree may be about to record them
            ws.store.start_writing()
            removed = losses.removed_worktrees(ws.store, ws.journal)
        adopted = losses.record_removals(ws.journal, removed, tip.id) if tip and removed else []
        witness = witness._replace(ending=[*witness.ending, *(entry.id for entry in adopted)])
        lost = losses.journal_paths(removed, reflogs=has_lost_reflogs)

        if tip and state == previous and not (start_over or lost):
            checkpoint = tip
        else:
            checkpoint = add(ws.store, ws.journal, state, witness, even_if_same=True, lost=lost)
        announcements.apply(ws.store, ws.journal, announced)
        for entry in (*adopted, *(each for each in orphans if each.id in unseen)):
            ws.journal.update(entry, ended=time.time(), after=checkpoint.id)
        if has_lost_reflogs:
            ws.store.after_commit.append(lambda: ws.spare.claim_lost_reflogs(checkpoint.id))
        if removed or (previous and previous.nested != state.nested):
            ws.spare.note_git_change()
        if start_over:
            ws.journal.facts.set(START_OVER, None)
        misses.admit(ws.worktree, ws.store, ws.journal, checkpoint)
        # Only a ref keeps git from pruning the objects of the index, HEAD or a branch once the user moves on.
        if borrows_anew:
            ws.store.after_commit.append(lambda: publish(ws.repo, ws.store, ws.journal, start_over=start_over))
        return checkpoint


def _has_moved(journal: Journal, root: str) -> bool:
    """Whether this side took its last checkpoint in another place."""
    side, roots = str(sides.ours()), journal.facts.get(_ROOT) or {}
    roots = {side: roots} if isinstance(roots, str) else roots  # the first release knew of one side
    last = roots.get(side)
    if last != root:
        journal.facts.set(_ROOT, dict([*roots.items()][-_MOST_SIDES:]) | {side: root})
    return last not in (None, root)


def add(
    store: Store,
    journal: Journal,
    state: State,
    witness: Witness = Witness(),
    *,
    even_if_same: bool = False,
    lost: Sequence[bytes] = (),
) -> Checkpoint:
    """Puts a state on the timeline, and records where its changes came from. Those include what was `lost`."""
    tip, hash = journal.checkpoints.tip(), state.store(store.vault)
    if tip and tip.state == hash and not even_if_same:
        return tip
    now, by_candidate = time.time(), {}
    if tip and tip.state:
        old = store.state(tip)
        differences = _changed_files(store.manifests, old, state)
        in_git = changed_heads_and_index(old, state) + git_state.changed_paths(store, journal, tip, old, state)
        in_git += lost
        if differences or in_git:
            interval = Interval(store.repo.root, store.manifests, old.manifest, tip.time, now, witness.touched)
            by_candidate = changes.attribute(journal, now, interval, differences, in_git, witness)
    checkpoint = journal.checkpoints.add(hash, now)
    changes.record(journal, checkpoint, by_candidate)
    return checkpoint


def _changed_files(manifests: Manifests, old: State, new: State) -> list[Difference]:
    if old.included != new.included:  # a path that comes into scope was not created, nor one that leaves it deleted
        old = included.fitted(manifests, old, new)
    return manifests.changes(old.manifest, new.manifest)


def changed_heads_and_index(old: State, new: State) -> list[bytes]:
    changed = [root + b"/.git" for root, head in new.nested.items() if not old.nested.get(root, head).matches(head)]
    if old.staged != new.staged:
        changed.append(paths.INDEX)
    if old.head != new.head:
        changed.append(paths.HEAD)
    return changed
