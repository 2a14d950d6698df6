"""Keeps automatic checkpoints within their age, count and budget, and drops a single one on request.

gc decides with no lock that a hook needs, and acts in short steps that check again what they rely on. The journal
changes first, and then the vault, the reflogs and git's objects. So a gc that is killed only leaves work for the next.
"""

import math
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from git_ckpt.capture import eviction, publish, retention, thinning
from git_ckpt.capture.eviction import Choice
from git_ckpt.capture.retention import DAY, Marks
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.packing import ObjectFiles
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal import expiry
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import SAVE, SaveEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import ageing, leftovers, reflogs, repack, schedule
from git_ckpt.maintenance.repack import Repacker
from git_ckpt.sizes import MIB
from git_ckpt.store import compression, conversion, database, git_tier
from git_ckpt.store.commits import auto_ref
from git_ckpt.store.database import INTENT, ROWS_AT_ONCE
from git_ckpt.store.git_tier import GitCost, GitSizes
from git_ckpt.store.lock import BusyError
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.restore.revisions import Target

T = TypeVar("T")

_TOLERATED_WASTE = 0.2  # the fraction of a pack that an automatic gc leaves unused, to save rewriting it
_REFLOG_EFFORT = 200_000  # lines of a reftable's reflog that git may rewrite while hooks wait
_THINNED_AT_ONCE = 16  # checkpoints
_LEAST_ROOM = 4 * MIB  # for automatic checkpoints, when what must stay is over the budget by itself
_FAILURES = (CkptError, OSError, sqlite3.Error)


class Collected(NamedTuple):
    dropped: int  # checkpoints
    thinned: int  # old versions of files
    kept: int
    forgotten: int  # entries
    worktrees: list[str]  # removed ones whose automatic checkpoints have now gone
    size_before: int  # of the vault
    size: int
    git_size: int  # of our objects in git


def run_if_due(ws: Workspace, patience: float = 0.2) -> CkptError | None:
    """A failure is returned, not raised, and is not tried again until the next gc is due.

    It gives up, and is then still due, if another gc is running or the worktrees are busy for `patience` seconds.
    """
    store = ws.store
    try:
        if schedule.is_due(store, ws.journal, ws.config) and store.locks.gc.try_to_take():
            with store.locks.gc.held():
                expires = schedule.is_expiry_due(store, ws.journal, ws.config)
                with suppress(BusyError):
                    _Collection(ws, is_automatic=True, expires=expires, patience=patience).run()
    except _FAILURES as error:
        return explain(error) or CkptError(str(error))
    return None


def collect(ws: Workspace, *, dry_run: bool = False) -> Collected:
    with nullcontext() if dry_run else ws.store.locks.gc.held():
        collection = _Collection(ws, is_automatic=False, expires=True, patience=math.inf)
        return collection.preview() if dry_run else collection.run()


class _Collection:
    """One gc. An automatic one does less work, and doubts a clock that has leapt."""

    def __init__(self, ws: Workspace, *, is_automatic: bool, expires: bool, patience: float) -> None:
        self._ws, self._store, self._journal = ws, ws.store, ws.journal
        self._is_automatic = is_automatic
        self._expires = expires  # otherwise it only packs, and keeps to the budget
        self._patience = patience
        self._now = retention.believed_time(ws.store, ws.journal) if is_automatic else time.time()
        self._size_before = ws.store.vault.size()
        self._is_pressed = schedule.used(ws.store) > ws.config["vault.max_size"] * schedule.HIGH_WATER
        self._put_off: Exception | None = None
        self._choice = Choice([], [])
        self._forgotten = 0
        self._abandoned: set[str] = set()

    def preview(self) -> Collected:
        with self._store.transaction(preview=True):
            marks = self._decide_and_drop(repack.measure(self._ws))
            return self._result(marks.size - marks.size_in_git, marks.size_in_git)

    def run(self) -> Collected:
        store, ws = self._store, self._ws
        with store.locks.publishing.held(), store.locks.between_hooks(self._patience):
            leftovers.remove_all(ws.repo, store)
            before = {key: store.facts.get(key) for key in (schedule.LAST_GC, schedule.USED_AFTER_GC)}
            self._note_run()
        try:
            return self._run()
        except BusyError:
            with store.transaction():
                for key, value in before.items():
                    store.facts.set(key, value)
            raise

    def _note_run(self) -> None:
        store = self._store
        with store.transaction():
            GitCost(GitCost.load(store.facts).size).store(store.facts)
            store.facts.set(schedule.USED_AFTER_GC, schedule.used(store))
            if self._expires:
                store.facts.set(schedule.LAST_GC, [time.time(), self._journal.checkpoints.highest_id()])
                retention.note_clock(store, self._journal)

    def _run(self) -> Collected:
        store, ws = self._store, self._ws
        newest = self._journal.checkpoints.highest_id()
        ObjectFiles(ws.repo).remove_staged()
        with suppress(*_FAILURES):  # if the disk is too full to publish, gc must go on
            while not self._is_automatic and publish.publish_some(ws.repo, store, self._journal):
                self._repack(lambda repacker: repacker.pack(into_one=False))
        self._repack(lambda repacker: repacker.pack(into_one=not self._is_automatic))
        git = self._measure_git()

        evicted = eviction.evicted(store.facts)
        marks = self._decide_and_drop(git)
        staying = marks.size
        logs = {ref: {each.commit for each in store.refs.logged(ref)} for ref in self._auto_refs()}
        # Whoever was at work until now may have used a checkpoint that has just gone, or be halfway through publishing.
        with store.locks.publishing.held(), store.locks.between_hooks(self._patience):
            pass
        if self._choice.dropped or self._choice.thinned:
            evicted = eviction.evicted(store.facts)
            marks = retention.mark_everything(store, self._journal)
        self._sweep(marks, evicted)
        has_released = self._release_commits(logs)
        self._compact()

        is_waiting = git_tier.WAITING in git_tier.own_packs(store.facts).values()
        # An unfinished restore may need content that only a dropped checkpoint had.
        if (has_released or is_waiting or self._expires) and not retention.intents(store):
            self._repack(Repacker.prune)
        if has_released:
            git = self._measure_git()
        if has_released or not self._is_automatic:
            ws.spare.tidy(thorough=True)
        # What hooks have added meanwhile counts towards the next gc.
        is_outrun = self._journal.checkpoints.highest_id() != newest
        store.facts.set(schedule.USED_AFTER_GC, staying if is_outrun else schedule.used(store))
        database.shrink(store.db, store.keeping_writers_out, thorough=not self._is_automatic)
        ws.spare.shrink_journal(thorough=not self._is_automatic)
        if self._put_off:
            raise self._put_off
        return self._result(store.vault.size(), git.total)

    def _result(self, size: int, git_size: int) -> Collected:
        dropped, thinned = self._choice
        kept = len(self._journal.checkpoints.live_in_repository())
        ended = sorted({each.workspace for each in dropped} & self._abandoned)
        return Collected(len(dropped), len(thinned), kept, self._forgotten, ended, self._size_before, size, git_size)

    def _in_turns(self, items: Sequence[T], count: int = ROWS_AT_ONCE) -> Iterator[Sequence[T]]:
        """For a transaction each, with a pause for hooks in between."""
        for start in range(0, len(items), count):
            yield items[start : start + count]
            self._store.locks.let_others_in()

    # The journal

    def _decide_and_drop(self, git: GitSizes) -> Marks:
        store, journal, config = self._store, self._journal, self._ws.config
        expired: list[Checkpoint] = []
        horizons: dict[str, float] = {}
        cutoff = self._now - config["gc.max_days"] * DAY
        if self._expires:
            with store.transaction():
                self._abandoned = ageing.abandoned_workspaces(self._ws.repo, journal, cutoff, time.time())
                if self._abandoned and not store.is_preview and (refs := self._auto_refs(self._abandoned)):
                    store.refs.delete(*refs)
            expired, horizons = ageing.expired_checkpoints(journal, config, self._abandoned, self._now)

        marks, expendable = retention.mark_kept(store, journal, self._abandoned, self._now, git)
        expired_ids = {each.id for each in expired}
        pruned = store.objects.with_spare.missing(
            [each.commit for each in expendable if each.commit and each.id not in expired_ids]
        )
        gone = [each for each in expendable if each.id in expired_ids or each.commit in pruned]
        candidates = [each for each in expendable if each.id not in expired_ids and each.commit not in pruned]
        for_room = eviction.choose(store, journal, marks, candidates, self._limit(marks.size))
        self._choice = Choice(gone + for_room.dropped, for_room.thinned)

        if for_room.dropped or for_room.thinned:  # first, so that nothing can have gone unannounced
            with store.transaction():
                store.start_writing()
                eviction.note(store.facts, for_room)
        for some in self._in_turns(self._choice.dropped):
            with store.transaction():
                for checkpoint in some:
                    journal.checkpoints.mark_gone(checkpoint.id)
        self._thin(for_room.thinned)
        self._reuse_saved_commits(expired)
        self._forgotten = sum(expiry.forget(store, workspace, horizon) for workspace, horizon in horizons.items())
        if self._expires:
            with store.transaction():
                store.start_writing()
                for workspace in self._abandoned:
                    expiry.retire(store, workspace, keeping_fact=ageing.REMOVED_SINCE)
                eviction.forget_before(store.facts, cutoff)
        return marks

    def _limit(self, kept: int) -> float:
        """How much may stay, given how much must."""
        budget: int = self._ws.config["vault.max_size"]
        if not self._is_automatic:
            return budget
        least_room = budget * (1 - schedule.HIGH_WATER)
        if kept > budget:  # dropping all the rest would not help
            return kept + max(least_room, _LEAST_ROOM)
        return min(max(budget * schedule.LOW_WATER, kept + least_room), budget) if self._is_pressed else budget

    def _thin(self, versions: Sequence[thinning.Version]) -> None:
        store, checkpoints = self._store, self._journal.checkpoints
        for some in self._in_turns(list(thinning.by_checkpoint(versions).items()), _THINNED_AT_ONCE):
            with store.transaction():
                states = {each: thinning.thinned_state(store, each, its) for each, its in some if self._has_state(each)}
                store.start_writing()
                for checkpoint, state in states.items():
                    checkpoints.set_state(checkpoint.id, state)

    def _has_state(self, checkpoint: Checkpoint) -> bool:
        """Whether it still has the one that was read. A hook that needed room may have changed that."""
        found = self._journal.checkpoints.get(checkpoint.id)
        return found is not None and found.state == checkpoint.state

    def _reuse_saved_commits(self, expired: Sequence[Checkpoint]) -> None:
        """An expired checkpoint that stays because it was saved takes the save's commit, so it can leave the reflog."""
        store, journal = self._store, self._journal
        # Calling every workspace abandoned leaves out every auto ref.
        saved = retention.referenced_states(store, abandoned=journal.workspaces()) if expired else {}
        if not saved:
            return
        protected = retention.protected(store, journal, self._now)
        ref_tips = set(store.refs.list(NAMESPACE).values())
        with store.transaction():
            for checkpoint in (each for each in expired if each.state in saved):
                assert checkpoint.state is not None
                needs_own_commit = checkpoint.id in protected or not checkpoint.commit or checkpoint.commit in ref_tips
                if checkpoint.workspace in self._abandoned or not needs_own_commit:
                    journal.checkpoints.set_commit(checkpoint.id, saved[checkpoint.state])

    # The vault

    def _sweep(self, marks: Marks, evicted: Sequence[eviction.Went]) -> None:
        """A new checkpoint may have found its content among the unmarked blobs, so each step marks those first."""
        store = self._store
        for some in self._in_turns(marks.unmarked_newest_first(), 4 * ROWS_AT_ONCE):
            marks.catch_up()
            with store.locks.between_hooks(self._patience), store.transaction():
                if eviction.evicted(store.facts) != evicted:  # a hook has thinned and swept, so the marks are of no use
                    return
                marks.catch_up()
                retention.sweep(store, marks.unmarked.intersection(some))

    def _compact(self) -> None:
        store = self._store
        is_sparing = self._is_automatic and not self._is_pressed
        tolerated_waste = _TOLERATED_WASTE if is_sparing else 0
        with store.locks.between_hooks(self._patience), store.transaction():
            store.vault.compact(1)  # which frees only whole files, and so works on a full disk
        try:
            if self._is_automatic:
                compression.drop_waste(store, tolerated_waste)
            else:
                conversion.convert(store)
                compression.compress_everything(store)
        except _FAILURES as error:
            self._put_off = self._put_off or error
        # Hooks do wait for this, but it finds only what those had to leave, such as a pack that was being appended to.
        with store.locks.between_hooks(self._patience), store.transaction():
            store.vault.compact(tolerated_waste)

    # git

    def _auto_refs(self, workspaces: Collection[str] = ()) -> list[str]:
        return list(self._store.refs.list(*map(auto_ref, workspaces or self._journal.workspaces())))

    def _release_commits(self, logs: dict[str, set[str]]) -> bool:
        """Takes the commits of dropped and thinned checkpoints off the reflogs. Returns whether there were any."""
        store, journal = self._store, self._journal
        logged = set().union(*logs.values())
        written = reflogs.write_thinned_commits(store, journal)
        new = {each: commit for each, commit in written.items() if each.commit in logged or commit in logged}
        changes = {ref: reflogs.replacements(journal, log, new) for ref, log in logs.items()}
        for ref, replacements in changes.items():
            if replacements and store.refs.are_files:
                store.refs.relog(ref, replacements)
            elif replacements:
                reflogs.relog_in_reftable(store, ref, replacements, _REFLOG_EFFORT, self._patience)
        self._ws.spare.follow_repack(())
        for some in self._in_turns(list(new.items())):
            with store.transaction():
                for checkpoint, commit in some:
                    journal.checkpoints.set_commit(checkpoint.id, commit)
        if new:
            self._repack(lambda repacker: repacker.pack(into_one=False))
        return any(changes.values()) or bool(self._choice.dropped)

    def _repack(self, step: Callable[[Repacker], None]) -> None:
        """If it fails, as on a full disk, the rest of gc is done before that is reported."""
        if not repack.may_repack(self._ws.repo):
            return
        files = ObjectFiles(self._ws.repo)
        packs = set(files.packs())
        try:
            step(Repacker(self._ws))
        except _FAILURES as error:
            files.remove_staged()
            has_git_repacked = files.is_git_gc_running() or not packs.issubset(files.packs())
            if not has_git_repacked:
                self._put_off = self._put_off or error

    def _measure_git(self) -> GitSizes:
        store = self._store
        counted = GitCost.load(store.facts).size
        sizes = repack.measure(self._ws)
        with store.transaction():
            store.start_writing()
            cost = GitCost.load(store.facts)
            cost._replace(size=sizes.total + cost.size - counted).store(store.facts)
        return sizes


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
    if store.refs.are_files:  # git would go by the line's position, which a gc may be changing
        store.refs.relog(journal.auto_ref, {commit: None})
    else:
        store.refs.unlog(journal.auto_ref, lambda each: each.commit == commit)
