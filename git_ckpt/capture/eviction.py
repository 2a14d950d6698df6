"""Chooses what goes when automatic checkpoints outgrow the budget, and keeps the record of it that `status` shows.

Old versions of the files that churn go first, and only then the oldest checkpoints.
"""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import retention, thinning
from git_ckpt.capture.retention import Marks
from git_ckpt.capture.thinning import Version
from git_ckpt.errors import CkptError
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.journal import Journal
from git_ckpt.store.database import Facts
from git_ckpt.store.store import Store

_EVICTED = "evicted"  # a fact of the repository
_MOST_PATHS = 20  # in it
_NO_ROOM = "no_room"  # a fact: how many bytes could not be freed, and until when not to try again
_RETRY_SECONDS = 300
_PATIENCE = 0.5  # seconds for which a checkpoint that needs room waits for other worktrees to finish theirs


class Choice(NamedTuple):
    dropped: list[Checkpoint]
    thinned: list[Version]  # each with only those of its checkpoints that stay


def choose(store: Store, journal: Journal, marks: Marks, candidates: Sequence[Checkpoint], limit: float) -> Choice:
    """Marks as much of the candidates, which are newest first, as fits in `limit` bytes in all. Returns the rest."""
    versions = _churning(store, journal, marks, candidates, limit)

    # However full of history the budget is, the last change to a file that churns can be undone.
    latest = {each.path: each for each in reversed(versions)}
    half_the_room = marks.size + (limit - marks.size) / 2
    for version in latest.values():
        marks.mark_item(version.item, half_the_room, is_published=version.is_published)

    marks.passed_over = {(each.path, each.item.hash, each.item.tier) for each in versions}
    dropped = retention.keep_within(marks, candidates, limit)
    staying = {each.id for each in candidates}.difference(each.id for each in dropped)
    thinned: list[Version] = []
    thinned_paths = set()
    for version in versions:
        version.checkpoints = [each for each in version.checkpoints if each.id in staying]
        most = 0 if version.path in thinned_paths else limit  # so that what is left of a file's history has no holes
        if version.checkpoints and not marks.mark_item(version.item, most, is_published=version.is_published):
            thinned.append(version)
            thinned_paths.add(version.path)
    return Choice(dropped, thinned)


def _churning(
    store: Store, journal: Journal, marks: Marks, candidates: Sequence[Checkpoint], limit: float
) -> list[Version]:
    if not candidates or marks.size_of_everything() <= limit:
        return []
    ids = {each.id for each in candidates}
    live = journal.checkpoints.live_in_repository()
    versions = thinning.old_versions(store, live)
    versions = [each for each in versions if any(checkpoint.id in ids for checkpoint in each.checkpoints)]
    costs = marks.costs_of((each.item, each.is_published) for each in versions)
    return thinning.churning(store, versions, costs, limit)


def make_room(store: Store, journal: Journal, needed: int) -> None:
    """Frees `needed` bytes of the vault in the middle of a checkpoint. If that many cannot be freed, nothing goes."""
    size = store.vault.size()
    if needed > size or _has_just_failed(journal, needed) or not store.locks.try_to_be_alone(_PATIENCE):
        return
    try:
        marks, expendable = retention.mark_kept(store, journal)
        if marks.size > size - needed:
            journal.facts.set(_NO_ROOM, [needed, time.time() + _RETRY_SECONDS])
            return
        # A tenth more, or a full vault would go through this at every command.
        choice = choose(store, journal, marks, expendable, max((size - needed) * 0.9, marks.size))
    except CkptError:  # what a damaged or newer checkpoint holds is not known, so nothing may go
        return
    for checkpoint, versions in thinning.by_checkpoint(choice.thinned).items():
        journal.checkpoints.set_state(checkpoint.id, thinning.thinned_state(store, checkpoint, versions))
    for checkpoint in choice.dropped:
        journal.checkpoints.mark_gone(checkpoint.id)
    note(store.facts, choice)
    if choice.thinned:  # the states have changed
        marks = retention.mark_everything(store, journal)
    retention.sweep(store, marks.unmarked)
    store.vault.compact(0.02)


def _has_just_failed(journal: Journal, needed: int) -> bool:
    least_that_failed, retry_at = journal.facts.get(_NO_ROOM) or (math.inf, 0)
    return bool(needed >= least_that_failed and 0 < retry_at - time.time() <= _RETRY_SECONDS)


# The record of what went


class Went(NamedTuple):
    """Old versions at or below one path, or with no path, whole checkpoints."""

    path: str | None
    number: int
    until: float  # when the newest of the checkpoints that were affected had been taken


def evicted(facts: Facts, since: float = -math.inf) -> list[Went]:
    """What the budget has taken out of checkpoints that were taken after a time."""
    return [went for went in map(Went._make, facts.get(_EVICTED) or ()) if went.until > since]


def note(facts: Facts, choice: Choice) -> None:
    added = [Went(None, 1, each.time) for each in choice.dropped]
    for version in choice.thinned:
        added.append(Went(paths.as_text(version.root), 1, max(each.time for each in version.checkpoints)))
    if added:
        _keep_record(facts, [*evicted(facts), *added])


def forget_before(facts: Facts, cutoff: float) -> None:
    """What would have expired by now is no longer missed."""
    _keep_record(facts, evicted(facts, cutoff))


def _keep_record(facts: Facts, records: Iterable[Went]) -> None:
    totals: dict[str | None, Went] = {}
    for path, number, until in records:
        before = totals.get(path, Went(path, 0, until))
        totals[path] = Went(path, before.number + number, max(before.until, until))
    newest_first = sorted(totals.values(), key=lambda each: (each.path is not None, -each.until))
    facts.set(_EVICTED, newest_first[:_MOST_PATHS] or None)
