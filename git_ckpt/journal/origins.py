"""Decides which entries may have made each change. The evidence is timing: see docs/internals/origins.md."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import (
    BACKGROUND,
    COMMAND,
    FOREGROUND,
    HOST,
    RESTORE,
    CommandEntry,
    Entry,
    OutsideEntry,
)
from git_ckpt.journal.journal import E, Journal
from git_ckpt.paths import is_git_state

_OUTSIDE = 0  # stands for the outside entry until it is known to be needed
_RECENT_CHECKPOINTS = 3
_RECENT_SECONDS = 600
_BRIEF_SECONDS = 300


class Witness(NamedTuple):
    """What the taker of a checkpoint knows beyond which entries are running."""

    ending: Collection[int] = ()  # entries that this checkpoint ends
    is_doubtful: bool = False  # a boundary was not seen, so something outside may have had a turn as well
    restore: int | None = None  # a restore, and exactly what it wrote
    restored: Collection[bytes] = ()


def attribute(journal: Journal, checkpoint: Checkpoint, changed: Sequence[bytes], witness: Witness) -> None:
    """Records the candidates for each path that `checkpoint` found changed."""
    running = journal.running()
    parents = {entry.parent for entry in running}
    active = [entry for entry in running if entry.role != HOST and entry.id not in parents]
    named = defaultdict(list)
    for entry in active:
        for path in entry.named_paths:
            named[path].append(entry.id)
    present = [
        entry
        for entry in active
        if not entry.named_paths
        and (entry.id in witness.ending or (entry.role == FOREGROUND and entry.kind != RESTORE))
    ]
    general = [entry.id for entry in present]
    if witness.is_doubtful or all(entry.role == BACKGROUND for entry in present):
        general.append(_OUTSIDE)
    kept_changing = _kept_changing(journal, checkpoint, [e for e in active if e.role == BACKGROUND])

    by_entry: dict[int, list[bytes]] = defaultdict(list)
    if witness.restore:
        by_entry[witness.restore] = [path for path in changed if path in witness.restored]
        changed = [path for path in changed if path not in witness.restored]
    for id in general:
        by_entry[id] += [path for path in changed if path not in named] if named else changed
    for path in (named.keys() | kept_changing.keys()).intersection(changed):
        for id in named.get(path) or kept_changing[path]:
            by_entry[id].append(path)
    for id, found in by_entry.items():
        if found:
            journal.changes.add(checkpoint.id, id or _add_outside(journal, checkpoint), found)


def apply_observation(journal: Journal, entry: Entry, wrote: Callable[[bytes], bool | None]) -> None:
    """Replaces what timing said of an entry that has ended with what the observer saw.

    `wrote` says whether the entry's processes changed a path, or None if the observer cannot tell.
    """
    found: dict[int, dict[int, list[bytes]]] = defaultdict(dict)
    for checkpoint, candidate, changed in journal.changes.since(entry.before):
        found[checkpoint][candidate] = [path for path in changed if not is_git_state(path)]
    for id, by_entry in found.items():
        answers = {path: wrote(path) for path in set().union(*by_entry.values())}
        own = {path for path, answer in answers.items() if answer}
        not_own = {path for path, answer in answers.items() if answer is False}
        unclaimed = set(not_own)
        for other in journal.get_many(by_entry.keys() - {entry.id}).values():
            unclaimed.difference_update(by_entry[other.id])
            if other.kind == RESTORE or other.named_paths or other.parent == entry.id:
                own.difference_update(by_entry[other.id])
            else:
                journal.changes.remove(id, other.id, own)
        journal.changes.remove(id, entry.id, not_own)
        journal.changes.add(id, entry.id, own)
        if unclaimed and (checkpoint_found := journal.checkpoints.get(id)):
            journal.changes.add(id, _add_outside(journal, checkpoint_found), unclaimed)


def _add_outside(journal: Journal, checkpoint: Checkpoint) -> int:
    when = checkpoint.time
    entry = OutsideEntry(began=when, ended=when, before=checkpoint.previous, after=checkpoint.id)
    return journal.add(entry).id


def _kept_changing(journal: Journal, checkpoint: Checkpoint, background: list[Entry]) -> dict[bytes, set[int]]:
    """For each path, the background commands that seem to keep changing it.

    That is those that were lately its candidates. A path that nobody in the foreground accounts for,
    twice running, is laid at every background command's door as well.
    """
    if not background:
        return {}
    recent = journal.checkpoints.leading_to(checkpoint, _RECENT_CHECKPOINTS, _RECENT_SECONDS)
    if not recent:
        return {}
    since, ids = recent[-1].id, {entry.id for entry in background}
    outside = journal.outside_entries(since)
    claims, unexplained = defaultdict(set), defaultdict(list)
    for at, entry, paths in journal.changes.since(since - 1):
        for path in paths if entry in ids else ():
            claims[path].add(entry)
        for path in paths if entry in outside else ():
            unexplained[path].append(at)
    for path, when in unexplained.items():
        if len(when) > 1 and path not in claims:
            claims[path] = {entry.id for entry in background if (entry.before or 0) < when[0]}
    return claims


def enclosing(running: Sequence[Entry], lineage: Iterable[str]) -> list[Entry]:
    """The running entries that a process is inside of, innermost first."""
    if not running:
        return []
    return [entry for owner in lineage for entry in reversed(running) if entry.owner == owner and entry.kind == COMMAND]


def send_to_background(journal: Journal, others: Iterable[Entry]) -> None:
    """Something unrelated to these entries has begun, so those that are commands have been left running."""
    for entry in others:
        if isinstance(entry, CommandEntry) and entry.role != HOST and entry.passed < 2:
            journal.update(entry, role=BACKGROUND, passed=entry.passed + 1)


def reconsider_background(journal: Journal, entry: E) -> E:
    """A command that ends soon after one other began was no server. The two merely overlapped."""
    was_passed_once = isinstance(entry, CommandEntry) and entry.passed == 1
    if entry.role != BACKGROUND or not was_passed_once or time.time() - entry.began > _BRIEF_SECONDS:
        return entry
    settled = {each.id for each in journal.entries(after=entry.id) if each.named_paths or each.kind == RESTORE}
    for checkpoint, other, paths in journal.changes.since(entry.before):
        if other not in settled:
            journal.changes.add(checkpoint, entry.id, paths)
    return journal.update(entry, role=FOREGROUND)


def mark_unconfirmed(journal: Journal, entry: Entry, is_sibling: Callable[[Entry], bool]) -> bool:
    """For a tool call that may never have run: its changes may be someone else's.

    Changes that it shares with parallel calls are credited to those. The rest are marked as either its own or
    an outside edit, and the result says whether there are any of those.
    """
    is_unsure = False
    for id, _, own in journal.changes.of_entry(entry.id):
        alone = set(own)
        for _, other, paths in journal.changes.at(id):
            if other == entry.id:
                continue
            alone.difference_update(paths)
            if (rival := journal.get(other)) and is_sibling(rival):
                journal.changes.remove(id, entry.id, paths)
        if alone and (checkpoint := journal.checkpoints.get(id)):
            journal.changes.add(id, _add_outside(journal, checkpoint), alone)
            is_unsure = True
    return is_unsure
