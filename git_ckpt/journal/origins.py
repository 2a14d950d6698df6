"""Keeps the record of which entries may have made each change. `git_ckpt.attribution` decides who they are.

A *candidate* is an entry that may have made a change. An outside entry stands for everything that is not recorded.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import BACKGROUND, COMMAND, HOST, RESTORE, CommandEntry, Entry, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.paths import is_git_state


class End(NamedTuple):
    """How a command was seen to end."""

    entry: int
    time: float
    was_stopped: bool  # by a signal or a time limit, and not by having finished


class Witness(NamedTuple):
    """What the taker of a checkpoint knows beyond which entries are running."""

    ending: Collection[int] = ()  # entries that this checkpoint ends
    end: End | None = None  # of the one among them whose end was seen
    is_doubtful: bool = False  # a boundary was not seen, so something outside may have had a turn as well
    touched: Collection[bytes] = ()  # every name that the daemon saw change, however briefly it existed
    restore: int | None = None  # a restore, and exactly what it wrote
    restored: Collection[bytes] = ()


class Outside(NamedTuple):
    """The fields of an outside entry that is yet to be made."""

    may_be_edits: bool = False
    shows_editor: bool = False
    editor: str = ""


UNEXPLAINED = Outside()


def add_outside(journal: Journal, checkpoint: Checkpoint, kind: Outside = UNEXPLAINED) -> int:
    """Adds an entry for changes that a checkpoint found, and returns its number."""
    when = checkpoint.time
    entry = OutsideEntry(began=when, ended=when, before=checkpoint.previous, after=checkpoint.id, **kind._asdict())
    return journal.add(entry).id


def is_settled(candidate: Entry) -> bool:
    """Whether an entry has its changes by better evidence than timing."""
    if isinstance(candidate, OutsideEntry):
        return bool(candidate.editor) or candidate.shows_editor
    return candidate.kind == RESTORE or bool(candidate.named_paths)


def give(
    journal: Journal, checkpoint: int, entry: int, changed: Collection[bytes], sharing: Collection[int] = ()
) -> None:
    """Makes an entry the candidate for some of a checkpoint's changes, in place of all others but `sharing`."""
    for _, other, _ in journal.changes.at(checkpoint):
        if other != entry and other not in sharing:
            release(journal, checkpoint, other, changed)
    journal.changes.add(checkpoint, entry, changed)


def release(journal: Journal, checkpoint: int, entry: int, changed: Collection[bytes]) -> None:
    """Takes changes from a candidate. An outside entry that is left with none goes too."""
    journal.changes.remove(checkpoint, entry, changed)
    found = journal.get(entry)
    if isinstance(found, OutsideEntry) and not found.undone and not journal.changes.paths_of(entry):
        journal.remove(found)


def apply_observation(journal: Journal, entry: Entry, wrote: Callable[[bytes], bool | None]) -> None:
    """Replaces what timing said of an entry that has ended with what the observer saw.

    `wrote` says whether the entry's processes changed a path, or None if the observer cannot tell.
    """
    found: dict[int, dict[int, list[bytes]]] = defaultdict(dict)
    for checkpoint, candidate, changed in journal.changes.between(entry.before, entry.after):
        found[checkpoint][candidate] = [path for path in changed if not is_git_state(path)]
    for id, by_entry in found.items():
        answers = {path: wrote(path) for path in set().union(*by_entry.values())}
        own = {path for path, answer in answers.items() if answer}
        not_own = {path for path, answer in answers.items() if answer is False}
        unclaimed = set(not_own)
        for other in journal.get_many(by_entry.keys() - {entry.id}).values():
            unclaimed.difference_update(by_entry[other.id])
            if is_settled(other) or other.parent == entry.id:
                own.difference_update(by_entry[other.id])
        journal.changes.remove(id, entry.id, not_own)
        give(journal, id, entry.id, own)
        if unclaimed and (checkpoint_found := journal.checkpoints.get(id)):
            journal.changes.add(id, add_outside(journal, checkpoint_found), unclaimed)


def mark_unconfirmed(journal: Journal, entry: Entry, is_sibling: Callable[[Entry], bool]) -> bool:
    """For a tool call that may never have run: its changes may be someone else's.

    Changes that it shares with parallel calls are credited to those. The rest are marked as either its own or
    an outside edit, and the result says whether there are any of those.
    """
    is_unsure = False
    for id, _, own in journal.changes.of_entry(entry.id):
        alone = set(own)
        for _, other, changed in journal.changes.at(id):
            if other == entry.id:
                continue
            alone.difference_update(changed)
            if (rival := journal.get(other)) and is_sibling(rival):
                journal.changes.remove(id, entry.id, changed)
        if alone and (checkpoint := journal.checkpoints.get(id)):
            journal.changes.add(id, add_outside(journal, checkpoint), alone)
            is_unsure = True
    return is_unsure


# The roles of running entries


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
