"""Finds what a server or a build watcher wrote while a command ran, so that undoing the command leaves it alone.

Such a writer need not be in the journal. It is known by writing in the same place before the command and after it.
A *place* is a log, an ignored directory, or a file that a checkpoint could not settle.
"""

import os
from collections.abc import Iterable
from dataclasses import replace

from git_ckpt import paths
from git_ckpt.journal.changes import Changes
from git_ckpt.journal.entries import BACKGROUND, OUTSIDE, RESTORE
from git_ckpt.journal.journal import Journal
from git_ckpt.restore.actions import Action, databases_among, works_on_a_database
from git_ckpt.store import unsettled
from git_ckpt.store.items import Reason
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store


def leave_out(store: Store, journal: Journal, action: Action) -> Action:
    """The action, with the bystanders' changes moved to `others`."""
    found = _find(store, journal, action)
    if not found:
        return action
    data = databases_among(found)
    doubted = set() if works_on_a_database(journal, action.entries) else data
    left = found - data
    own = action.limited_to(lambda path: path not in left).doubting(doubted)
    return replace(own, others=action.others | left, is_whole=action.is_whole)


def _find(store: Store, journal: Journal, action: Action) -> set[bytes]:
    changed, manifests = action.paths | action.unsure_paths, store.manifests
    first, last = journal.checkpoints.get(action.first.before), journal.checkpoints.get(action.last.after)
    if action.first.kind in (OUTSIDE, RESTORE) or action.first.missed or not changed:
        return set()
    if not (first and first.state and last and last.state):
        return set()
    before, after = store.state(first), store.state(last)
    commands = " ".join(entry.command for entry in action.entries)

    def places(written: Iterable[bytes], *, of_any_file: bool = False) -> set[bytes]:
        found = set()
        for path in written:
            if directory := _ignored_directory(manifests, after, path):
                found.add(directory)
            elif of_any_file or (paths.is_log(path) and _has_grown(manifests, before, after, path)):
                found.add(path)
        return {place for place in found if os.fsdecode(paths.split(place)[1]) not in commands}

    earlier = _by_others(journal, action, journal.changes.at(first.id))
    busy = places(earlier) | places(before.unsettled, of_any_file=True)
    if not busy:
        return set()
    later = _by_others(journal, action, journal.changes.since(last.id)) | after.unsettled
    busy &= places(later, of_any_file=True)
    return {
        path
        for path in changed
        if not busy.isdisjoint((path, *paths.ancestors(path)))
        and (path in later or unsettled.covering(manifests, before, path))
    }


def _by_others(journal: Journal, action: Action, changes: Iterable[Changes]) -> set[bytes]:
    """The paths among these changes that no recorded command made, or one that was left running."""
    own, found = {entry.id for entry in action.entries}, set[bytes]()
    for _, id, changed in changes:
        entry = journal.get(id)
        if entry and id not in own and (entry.kind == OUTSIDE or entry.role == BACKGROUND):
            found.update(changed)
    return found


def _ignored_directory(manifests: Manifests, state: State, path: bytes) -> bytes | None:
    """The topmost ignored directory that is a path or holds it."""
    for directory in reversed([path, *paths.ancestors(path)]):
        item = manifests.lookup(state.manifest, directory)
        if item and item.is_directory and item.reason == Reason.IGNORED:
            return directory
    return None


def _has_grown(manifests: Manifests, before: State, after: State, path: bytes) -> bool:
    old, new = manifests.lookup(before.manifest, path), manifests.lookup(after.manifest, path)
    return bool(old and new and old.size < new.size)
