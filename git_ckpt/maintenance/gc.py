"""Thins automatic checkpoints by age, count and size, and forgets the entries that went with them.

The journal goes first and the reflog follows it, so a gc that is killed has only left some for the next one.
"""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.capture import retention
from git_ckpt.capture.publish import publish
from git_ckpt.capture.retention import DAY
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SAVE, SaveEntry
from git_ckpt.journal.expiry import forget, retire
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import worktrees
from git_ckpt.restore.revisions import Target, published
from git_ckpt.store import vault
from git_ckpt.store.commits import auto_ref
from git_ckpt.store.database import INTENT
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

_LAST_GC = "last_gc"  # a fact of the repository: the time, and the newest checkpoint's id then
_REMOVED_SINCE = "removed_since"  # a fact of a workspace: when a gc first found its worktree gone
_TOLERATED_WASTE = 0.2
_REFLOG_EFFORT = 2_000_000  # lines, which take git a second or two


class Collected(NamedTuple):
    dropped: int  # checkpoints
    kept: int
    forgotten: int  # entries
    worktrees: list[str]  # removed ones whose automatic checkpoints have now gone
    size_before: int  # of the vault
    size: int


def is_due(store: Store, journal: Journal, config: Config) -> bool:
    """Once a day, or sooner if a tenth of gc.max_count has been added."""
    if not config["gc.auto"]:
        return False
    oldest = journal.checkpoints.oldest_in_repository()
    last = store.facts.get(_LAST_GC) or ((oldest.time, oldest.id) if oldest else None)
    if last is None:
        return False
    return bool(
        abs(time.time() - last[0]) > DAY
        or journal.checkpoints.highest_id() - last[1] >= max(config["gc.max_count"] / 10, 10)
    )


class _GivingWay(Exception):
    pass


def run_if_due(ws: Workspace, is_in_the_way: Callable[[], bool] = lambda: False) -> CkptError | None:
    """Never waits for the lock. A failure is returned, not raised, and is not tried again until the next is due.

    Marking takes seconds in a long history. It stops as soon as `is_in_the_way`, and the gc is then still due.
    """
    report, facts = ws.store.progress, ws.store.facts

    def progress(label: str, done: int, total: int) -> None:
        if is_in_the_way():
            raise _GivingWay
        report(label, done, total)

    try:
        if is_due(ws.store, ws.journal, ws.config) and ws.store.try_lock():
            with ws.store.locked():
                last, ws.store.progress = facts.get(_LAST_GC), progress
                _note_run(ws.store, ws.journal)
                try:
                    collect(ws, automatic=True)
                except _GivingWay:
                    facts.set(_LAST_GC, last)
    except (CkptError, OSError, sqlite3.Error) as error:
        return explain(error) or CkptError(str(error))
    finally:
        ws.store.progress = report
    return None


def _note_run(store: Store, journal: Journal) -> None:
    store.facts.set(_LAST_GC, [time.time(), journal.checkpoints.highest_id()])


def collect(ws: Workspace, *, dry_run: bool = False, automatic: bool = False) -> Collected:
    with ws.store.locked():
        size_before, now = ws.store.vault.size(), time.time()
        cutoff = now - ws.config["gc.max_days"] * DAY
        if not dry_run:
            worktrees.remove_leftovers(ws.repo, ws.store.vault)
            # What is not published cannot go. But a disk too full for that is just when a gc is wanted.
            with suppress(CkptError, OSError, sqlite3.OperationalError):
                publish(ws.repo, ws.store, ws.journal)
        with ws.store.transaction(preview=dry_run):
            abandoned = _abandoned(ws.repo, ws.journal, now, cutoff)
            if not dry_run:
                _delete_auto_refs(ws.store.refs, abandoned)
            marks, dropped, horizons = _choose(ws.store, ws.journal, ws.config, abandoned, cutoff, automatic)
            # This frees only whole files, which takes no room on a full disk.
            retention.sweep(ws.store, ws.journal, marks, dropped, tolerated_waste=1)
            forgotten = sum(forget(ws.store.db, workspace, horizon) for workspace, horizon in horizons.items())
            for workspace in abandoned:
                retire(ws.store.db, workspace, keeping_fact=_REMOVED_SINCE)
            kept = len(ws.journal.checkpoints.live_in_repository())
            _note_run(ws.store, ws.journal)
        ended = sorted({each.workspace for each in dropped}.intersection(abandoned))
        if dry_run:
            return Collected(len(dropped), kept, forgotten, ended, size_before, marks.size)

        trim_reflogs(ws.store.refs, ws.journal, _REFLOG_EFFORT if automatic else 10 * _REFLOG_EFFORT)
        with ws.store.transaction():
            vault.compact(
                ws.store.vault,
                _TOLERATED_WASTE if automatic and ws.store.vault.size() <= ws.config["vault.max_size"] else 0,
            )
        ws.store.release_free_pages()
        return Collected(len(dropped), kept, forgotten, ended, size_before, ws.store.vault.size())


def trim_reflogs(refs: Refs, journal: Journal, effort: float = math.inf) -> None:
    """Lets git have the commits of checkpoints that are gone."""
    live = {each.commit for each in journal.checkpoints.live_in_repository()}
    for workspace in journal.workspaces():
        refs.unlog(auto_ref(workspace), lambda each: each.commit not in live, effort=effort)


def _abandoned(repo: Repository, journal: Journal, now: float, cutoff: float) -> set[str]:
    """Workspaces whose worktree has been gone for gc.max_days. Until then, its last state may still be wanted."""
    abandoned, present = set(), worktrees.present(repo, journal)
    for workspace in journal.workspaces():
        facts = journal.of_workspace(workspace).facts
        since = None if workspace in present else facts.get(_REMOVED_SINCE) or now
        facts.set(_REMOVED_SINCE, since)
        if since and since <= cutoff:
            abandoned.add(workspace)
    return abandoned


def _delete_auto_refs(refs: Refs, workspaces: Collection[str]) -> None:
    if workspaces and (names := refs.list(*(auto_ref(each) for each in workspaces))):
        refs.delete(*names)


def _choose(
    store: Store, journal: Journal, config: Config, abandoned: Collection[str], cutoff: float, automatic: bool
) -> tuple[retention.Marks, list[Checkpoint], dict[str, float]]:
    """Marks what stays. Returns the checkpoints that go, and before when each workspace's entries may."""
    everything = journal.checkpoints.all_in_repository()[::-1]
    live = [each for each in everything if each.state]
    # A checkpoint ages from when the workspace left it: the state before today's mistake may be months old.
    left = {each.previous: each.time for each in everything}
    horizons = {each: math.inf if each in abandoned else cutoff for each in journal.workspaces()}
    newer: Counter[str] = Counter()
    for checkpoint in live:
        if newer[checkpoint.workspace] == int(config["gc.max_count"]):
            horizon = horizons.get(checkpoint.workspace, cutoff)
            horizons[checkpoint.workspace] = max(horizon, left.get(checkpoint.id, checkpoint.time))
        newer[checkpoint.workspace] += 1
    expired = {each.id for each in live if left.get(each.id, time.time()) <= horizons.get(each.workspace, cutoff)}

    marks, expendable = retention.mark_kept(store, journal, abandoned)
    pruned = store.objects.missing([each.commit for each in expendable if each.commit and each.id not in expired])
    dropped = [each for each in expendable if each.id in expired or each.commit in pruned]
    candidates = [each for each in expendable if each.id not in expired and each.commit not in pruned]
    # If what must stay is too much by itself, dropping the rest would not help. Nobody asked for that.
    most = math.inf if automatic and marks.size > config["vault.max_size"] else config["vault.max_size"]
    dropped += retention.keep_within(marks, candidates, most)
    _lean_on_refs(store, journal, [each for each in live if each.id in expired], abandoned)
    return marks, dropped, horizons


def _lean_on_refs(store: Store, journal: Journal, expired: Sequence[Checkpoint], abandoned: Collection[str]) -> None:
    """An old checkpoint that stays because it was saved takes that ref's commit, and so can leave the reflog."""
    saved = retention.referenced_states(store, abandoned=journal.workspaces()) if expired else {}
    protected, in_use = retention.protected(journal), set(store.refs.list(NAMESPACE).values()) if saved else set()
    for checkpoint in expired:
        is_free = checkpoint.workspace in abandoned or not (checkpoint.id in protected or checkpoint.commit in in_use)
        if checkpoint.state in saved and is_free:
            journal.checkpoints.set_commit(checkpoint.id, saved[checkpoint.state])


# Forgets one checkpoint.


def drop(repo: Repository, store: Store, journal: Journal, target: Target) -> None:
    """Its content stays until a gc finds that nothing else needs it."""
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
    if checkpoint.id == journal.checkpoints.newest().id or journal.facts.get(INTENT):
        reason = (
            "a restore is unfinished" if journal.facts.get(INTENT) else "it is the newest, and the next is built on it"
        )
        raise CkptError(f"cannot drop checkpoint {target.label}: {reason}")
    commit = published(repo, store, journal, target)
    with store.transaction():
        journal.checkpoints.mark_gone(checkpoint.id)
    store.refs.unlog(journal.auto_ref, lambda each: each.commit == commit)
