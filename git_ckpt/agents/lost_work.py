"""Finds the uncommitted work that a tool call destroyed, and that its conversation had not made itself.

*Work* is what a file holds that HEAD does not. The cheap tests come first, because this runs in the hook after a call.
"""

import os
import re
import stat
from collections.abc import Collection
from functools import cache, cached_property
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.git.state import STASH
from git_ckpt.journal.entries import AgentEntry, RestoreEntry, ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.scope.survey import can_be_rebuilt
from git_ckpt.sizes import KIB
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

_MOST_COMPARED = 20  # overwritten files whose lines are compared
_MOST_BYTES = 256 * KIB  # in each of them
_COMMITS = re.compile(r"\bgit\b[^;&|\n]*\scommit\b")
# Ignored files and directories that tools write again by themselves.
_BY_PRODUCT = re.compile(
    rb"(?:\.(?:[oad]|so|py[co]|class|map|log|out|tmp|pid|tsbuildinfo|egg-info|DS_Store)|coverage|cache|-wal|-shm)(?:/|$)"
)


class Lost(NamedTuple):
    deleted: Collection[bytes] = ()
    overwrote: Collection[bytes] = ()


def find(store: Store, journal: Journal, call: ToolEntry, *, only_deleted: bool) -> Lost:
    before, after = _state_at(store, journal, call.before), _state_at(store, journal, call.after)
    if before is None or after is None:
        return Lost()
    return _Search(store, journal, call, before, after).run(only_deleted=only_deleted)


def _state_at(store: Store, journal: Journal, id: int | None) -> State | None:
    checkpoint = journal.checkpoints.get(id)
    return store.state(checkpoint) if checkpoint and checkpoint.state else None


class _Search:
    def __init__(self, store: Store, journal: Journal, call: ToolEntry, before: State, after: State) -> None:
        self._store = store
        self._journal = journal
        self._call = call
        self._before, self._after = before, after
        self._is_own = cache(self._is_of_this_conversation)
        self._state_before = cache(self._read_state_before)

    def run(self, *, only_deleted: bool) -> Lost:
        changes = self._store.manifests.changes(self._before.manifest, self._after.manifest)
        moved = {new.hash for _, _, new in changes if new}
        replaced = {
            path: (old, new)
            for path, old, new in changes
            if old and old.kind == Kind.FILE and old.is_stored and old.size and old.hash not in moved
            if not (new and only_deleted) and (old.is_in_git or self._is_worth_keeping(path, is_deleted=not new))
        }
        if not replaced:
            return Lost()
        own_changes = self._own_changes()
        is_in_git_now = self._has_stashed_or_committed(own_changes)
        uncommitted = [
            path
            for path, (old, _) in replaced.items()
            if path in own_changes and not paths.is_beyond(path)
            if not (old.is_in_git and (is_in_git_now or self._is_committed(path, old)))
        ]
        deleted, overwrote, compared = [], [], 0
        for path, theirs in self._as_others_left(uncommitted).items():
            old, new = replaced[path]
            if theirs.is_in_git and self._is_committed(path, theirs):
                continue
            if new is None or new.kind != Kind.FILE:
                deleted.append(path)
            elif theirs.hash == old.hash and new.is_in_git and self._is_committed(path, new):
                overwrote.append(path)
            elif compared < _MOST_COMPARED and max(theirs.size, old.size, new.size) <= _MOST_BYTES:
                compared += 1
                if self._drops_most_work(path, theirs, old, new):
                    overwrote.append(path)
            elif new.size < min(theirs.size, old.size) / 2:
                overwrote.append(path)
        return Lost(deleted, overwrote)

    def _is_worth_keeping(self, path: bytes, *, is_deleted: bool) -> bool:
        """For a file in the vault. Builds and programs rewrite those all the time, so a change must be by name."""
        if can_be_rebuilt(path) or _BY_PRODUCT.search(path):
            return False
        return is_deleted or os.fsdecode(paths.split(path)[1]) in self._call.command

    def _is_of_this_conversation(self, id: int) -> bool:
        entry, call = self._journal.get(id), self._call
        if isinstance(entry, RestoreEntry):
            return entry.caller == call.caller_name
        return isinstance(entry, AgentEntry) and entry.caller_name == call.caller_name

    def _own_changes(self) -> set[bytes]:
        """The paths that the call changed, less those that someone else may have."""
        found: set[bytes] = set()
        for checkpoint, _, changed in self._journal.changes.of_entry(self._call.id):
            rivals = [each.paths for each in self._journal.changes.at(checkpoint) if not self._is_own(each.entry)]
            found |= set(changed).difference(*rivals)
        return found

    def _has_stashed_or_committed(self, own_changes: Collection[bytes]) -> bool:
        has_moved_a_ref = any(path.startswith(paths.of_git_state("refs/")) for path in own_changes)
        has_committed = has_moved_a_ref and _COMMITS.search(self._call.command) is not None
        return has_committed or paths.of_git_state(STASH) in own_changes

    @cached_property
    def _head_tree(self) -> str | None:
        head = self._before.head.commit
        commit = self._store.objects.commit(head) if head else None
        return commit.tree if commit else None

    def _committed_blob(self, path: bytes) -> str | None:
        found = self._store.objects.lookup(self._head_tree, path)
        return found[1] if found and stat.S_ISREG(found[0]) else None

    def _is_committed(self, path: bytes, item: Item) -> bool:
        return self._committed_blob(path) == self._store.blobs.oid(item)

    def _as_others_left(self, wanted: Collection[bytes]) -> dict[bytes, Item]:
        """Each file as it was before this conversation's last run of changes to it. Those that it made are left out."""
        if not wanted:
            return {}
        history = self._journal.changes.mentioning(os.path.commonpath(list(wanted)))
        earlier = [each for each in history if each.checkpoint <= (self._call.before or 0)]
        remaining, taken_over_at = set(wanted), {}
        # Newest first. Where a checkpoint has several candidates, the others' come first.
        for checkpoint, entry, changed in sorted(
            earlier, key=lambda each: (-each.checkpoint, self._is_own(each.entry))
        ):
            if self._is_own(entry):
                taken_over_at.update(dict.fromkeys(remaining.intersection(changed), checkpoint))
            else:
                remaining.difference_update(changed)
        found = {}
        for path in wanted:
            state = self._state_before(taken_over_at[path]) if path in taken_over_at else self._before
            item = self._store.manifests.lookup(state.manifest, path) if state else None
            if item and item.kind == Kind.FILE and item.is_stored and item.reason != Reason.FILTERED:
                found[path] = item
        return found

    def _read_state_before(self, id: int) -> State | None:
        checkpoint = self._journal.checkpoints.get(id)
        return _state_at(self._store, self._journal, checkpoint.previous) if checkpoint else None

    def _drops_most_work(self, path: bytes, theirs: Item, old: Item, new: Item) -> bool:
        """Whether most of the lines that others added, and that were still there, are gone. Spacing does not count."""
        blobs, blob = self._store.blobs, self._committed_blob(path)
        committed = b"".join(self._store.objects.chunks(blob)) if blob else b""
        work = (_lines(blobs.read(theirs)) & _lines(blobs.read(old))) - _lines(committed)
        return len(work - _lines(blobs.read(new))) > len(work) / 2


def _lines(content: bytes) -> set[bytes]:
    return set(content.translate(None, b" \t").splitlines()) - {b""}
