"""Drops checkpoints: automatic ones by age, count and size, with their entries, or a single one on request.

The journal is changed first and the reflog after it, so a gc that is killed only leaves some work for the next.
"""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.capture import retention
from git_ckpt.capture.publish import publish
from git_ckpt.capture.retention import DAY
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.journal import expiry
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SAVE, SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import leftovers, worktrees
from git_ckpt.maintenance.schedule import LAST_GC, is_due
from git_ckpt.store.commits import auto_ref
from git_ckpt.store.database import INTENT
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.restore.revisions import Target

_REMOVED_SINCE = "removed_since"  # a fact of a workspace: when a gc first found its worktree gone
_TOLERATED_WASTE = 0.2  # the fraction of a pack that an automatic gc leaves unused, to save rewriting it
_REFLOG_EFFORT = 2_000_000  # lines, which take git a second or two


class Collected(NamedTuple):
    dropped: int  # checkpoints
    kept: int
    forgotten: int  # entries
    worktrees: list[str]  # removed ones whose automatic checkpoints have now gone
    size_before: int  # of the vault
    size: int


class _GivingWay(Exception):
    pass


def run_if_due(ws: Workspace, is_in_the_way: Callable[[], bool] = lambda: False) -> CkptError | None:
    """Never waits for the lock. A failure is returned, not raised, and is not tried again until the next is due.

    Marking takes seconds in a long history. It stops as soon as `is_in_the_way()`, and the gc is then still due.
    """
    report = ws.store.progress

    def progress(label: str, done: int, total: int) -> None:
        if is_in_the_way():
            raise _GivingWay
        report(label, done, total)

    try:
        if is_due(ws.store, ws.journal, ws.config) and ws.store.try_lock():
            with ws.store.locked():
                if not ws.store.locks.try_to_be_alone():
                    return None
                last_run = ws.store.facts.get(LAST_GC)
                ws.store.progress = progress
                _note_run(ws.store, ws.journal)
                try:
                    collect(ws, automatic=True)
                except _GivingWay:
                    ws.store.facts.set(LAST_GC, last_run)
    except (CkptError, OSError, sqlite3.Error) as error:
        return explain(error) or CkptError(str(error))
    finally:
        ws.store.progress = report
    return None


def _note_run(store: Store, journal: Journal) -> None:
    store.facts.set(LAST_GC, [time.time(), journal.checkpoints.highest_id()])
    retention.note_clock(store, journal)


def collect(ws: Workspace, *, dry_run: bool = False, automatic: bool = False) -> Collected:
    """An `automatic` gc is one that nobody asked for. It does less work, and doubts a clock that has leapt."""
    store, journal = ws.store, ws.journal
    with store.alone():
        size_before = store.vault.size()
        clock = time.time()
        now = retention.believed_time(store, journal) if automatic else clock
        if not dry_run:
            leftovers.remove_all(ws.repo, store.vault)
            # An unpublished checkpoint cannot be dropped. But if the disk is too full to publish, gc must go on.
            with suppress(CkptError, OSError, sqlite3.OperationalError):
                publish(ws.repo, store, journal)
        with store.transaction(preview=dry_run):
            abandoned = _abandoned(ws.repo, journal, now - ws.config["gc.max_days"] * DAY, clock)
            if not dry_run:
                _delete_auto_refs(store.refs, abandoned)
            expired, horizons = _expired(journal, ws.config, abandoned, now)
            marks, expendable = retention.mark_kept(store, journal, abandoned, now)
            dropped = _choose_dropped(store, ws.config, marks, expendable, expired, automatic)
            _reuse_saved_commits(store, journal, expired, abandoned, now)
            # This frees only whole files, which takes no room on a full disk.
            retention.sweep(store, journal, marks, dropped, tolerated_waste=1)
            forgotten = sum(expiry.forget(store, workspace, horizon) for workspace, horizon in horizons.items())
            for workspace in abandoned:
                expiry.retire(store, workspace, keeping_fact=_REMOVED_SINCE)
            kept = len(journal.checkpoints.live_in_repository())
            _note_run(store, journal)
        ended = sorted({each.workspace for each in dropped}.intersection(abandoned))
        if dry_run:
            return Collected(len(dropped), kept, forgotten, ended, size_before, marks.size)

        trim_reflogs(store.refs, journal, _REFLOG_EFFORT if automatic else 10 * _REFLOG_EFFORT)
        with store.transaction():
            has_room = store.vault.size() <= ws.config["vault.max_size"]
            store.vault.compact(_TOLERATED_WASTE if automatic and has_room else 0)
        store.release_free_pages()
        if dropped or not automatic:
            ws.spare.tidy(thorough=True)
        return Collected(len(dropped), kept, forgotten, ended, size_before, store.vault.size())


def trim_reflogs(refs: Refs, journal: Journal, effort: float = math.inf) -> None:
    """Takes the checkpoints that are gone off the reflogs, so that git may prune their commits."""
    live = {each.commit for each in journal.checkpoints.live_in_repository()}
    for workspace in journal.workspaces():
        refs.unlog(auto_ref(workspace), lambda each: each.commit not in live, effort=effort)


def _abandoned(repo: Repository, journal: Journal, cutoff: float, clock: float) -> set[str]:
    """Workspaces whose worktree has been gone since the cutoff. Until then, its last state may still be wanted."""
    abandoned = set()
    present = worktrees.present(repo, journal)
    for workspace in journal.workspaces():
        facts = journal.of_workspace(workspace).facts
        if workspace in present:
            facts.set(_REMOVED_SINCE, None)
            continue
        since = min(facts.get(_REMOVED_SINCE) or clock, clock)
        facts.set(_REMOVED_SINCE, since)
        if since <= cutoff:
            abandoned.add(workspace)
    return abandoned


def _delete_auto_refs(refs: Refs, workspaces: Collection[str]) -> None:
    if workspaces and (names := refs.list(*(auto_ref(each) for each in workspaces))):
        refs.delete(*names)


def _times_left(checkpoints: Sequence[Checkpoint]) -> dict[int, float]:
    """When the workspace left each checkpoint's state, which is when the next one was taken.

    A wrong clock may have stamped any of them, so their order decides. A time that is earlier than one before it
    is moved up to that. A time in the future is replaced by the next that is not, and until there is one, omitted.
    """
    tomorrow = time.time() + DAY
    times: dict[int, float] = {}
    latest = 0.0
    undated = []
    for checkpoint in checkpoints:
        if checkpoint.previous is not None:
            undated.append(checkpoint.previous)
        if checkpoint.time <= tomorrow:
            latest = max(latest, checkpoint.time)
            times.update(dict.fromkeys(undated, latest))
            undated.clear()
    return times


def _expired(
    journal: Journal, config: Config, abandoned: Collection[str], now: float
) -> tuple[list[Checkpoint], dict[str, float]]:
    """The live checkpoints past gc.max_days or gc.max_count, and the time up to which each workspace's entries are.

    A checkpoint ages from when the workspace left it, since the state before today's mistake may be months old.
    """
    cutoff = now - config["gc.max_days"] * DAY
    everything = journal.checkpoints.all_in_repository()
    times_left = _times_left(everything)
    horizons = {each: math.inf if each in abandoned else cutoff for each in journal.workspaces()}
    expired = []
    newer: Counter[str] = Counter()
    for checkpoint in (each for each in reversed(everything) if each.state):
        workspace = checkpoint.workspace
        is_old = times_left.get(checkpoint.id, math.inf) <= cutoff
        is_surplus = newer[workspace] >= int(config["gc.max_count"])
        if is_old or is_surplus or workspace in abandoned:
            expired.append(checkpoint)
        if is_surplus:
            horizons[workspace] = max(horizons.get(workspace, cutoff), times_left.get(checkpoint.id, cutoff))
        newer[workspace] += 1
    return expired, horizons


def _choose_dropped(
    store: Store,
    config: Config,
    marks: retention.Marks,
    expendable: Sequence[Checkpoint],
    expired: Sequence[Checkpoint],
    automatic: bool,
) -> list[Checkpoint]:
    """Those that have expired, that git has pruned or that do not fit in the vault. The others are marked."""
    expired_ids = {each.id for each in expired}
    pruned = store.objects.with_spare.missing(
        [each.commit for each in expendable if each.commit and each.id not in expired_ids]
    )
    dropped = [each for each in expendable if each.id in expired_ids or each.commit in pruned]
    candidates = [each for each in expendable if each.id not in expired_ids and each.commit not in pruned]
    limit = config["vault.max_size"]
    if automatic and marks.size > limit:  # what must stay is too much by itself, so dropping the rest would not help
        limit = math.inf
    return dropped + retention.keep_within(marks, candidates, limit)


def _reuse_saved_commits(
    store: Store, journal: Journal, expired: Sequence[Checkpoint], abandoned: Collection[str], now: float
) -> None:
    """An expired checkpoint that stays because it was saved takes the save's commit, so it can leave the reflog."""
    if not expired:
        return
    saved = retention.referenced_states(store, abandoned=journal.workspaces())  # which leaves out every auto ref
    if not saved:
        return
    protected = retention.protected(store, journal, now)
    ref_tips = set(store.refs.list(NAMESPACE).values())
    for checkpoint in expired:
        needs_own_commit = checkpoint.id in protected or checkpoint.commit in ref_tips
        if checkpoint.state in saved and (checkpoint.workspace in abandoned or not needs_own_commit):
            journal.checkpoints.set_commit(checkpoint.id, saved[checkpoint.state])


def drop(repo: Repository, store: Store, journal: Journal, target: "Target") -> None:
    """Drops one checkpoint. Its content stays until a gc finds that nothing else needs it."""
    checkpoint, entry = target.checkpoint, target.entry
    if target.ref:
        store.refs.delete(target.ref)
        if isinstance(entry, SaveEntry):  # any other only loses a name that it was given
            with store.transaction():
                journal.update(entry, dropped=True)
        return
    if entry and entry.kind == SAVE and not target.is_before:
        raise CkptError(f"checkpoint {target.label} is not saved any more")
    if checkpoint is None or checkpoint.workspace != journal.workspace:
        raise CkptError(f"checkpoint {target.label} is not one of this workspace's")
    if journal.facts.get(INTENT):
        raise CkptError(f"cannot drop checkpoint {target.label}: a restore is unfinished")
    if checkpoint.id == journal.checkpoints.newest().id:
        raise CkptError(f"cannot drop checkpoint {target.label}: it is the newest, and the next is built on it")
    from git_ckpt.restore.revisions import published

    commit = published(repo, store, journal, target)
    with store.transaction():
        journal.checkpoints.mark_gone(checkpoint.id)
    store.refs.unlog(journal.auto_ref, lambda each: each.commit == commit)
