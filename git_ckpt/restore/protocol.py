"""The one way that the workspace is changed: safety checkpoint, plan, intent, apply, verify, report."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from git_ckpt import paths
from git_ckpt.capture import checkpoint, recording
from git_ckpt.capture.checkpoint import pin
from git_ckpt.errors import CkptError
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import RESTORE, RestoreEntry
from git_ckpt.platform import threads
from git_ckpt.restore import intent as intents
from git_ckpt.restore import preflight, verdict
from git_ckpt.restore.apply import Applier, sync_changed
from git_ckpt.restore.creating import Creator
from git_ckpt.restore.git_plan import GitPlan
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.mtimes import may_keep_times
from git_ckpt.restore.picking import find_caller
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Gap, Report
from git_ckpt.restore.verify import read_back
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.spare import objects as spare_objects
from git_ckpt.store.database import INTENT
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

# The kinds of gap whose cause a person can remove, such as a later edit or an open database.
_MAY_PASS = ("conflict", "database", "denied", "blocked", "changed", "head", "ref", "index", "operation", "config")
# Those that a running program causes. An undo that leaves one is not over, and the next one takes the rest.
_WHILE_BUSY = ("database", "changed")

Aim = Callable[[State], Goal]  # given the state that the workspace is in


class Companion(Protocol):
    """Restores something that is no file of the workspace, under the same entry and intent."""

    def plan(self, goal: Goal, entry: RestoreEntry, report: Report) -> Report:
        """Saves what it would replace, in the intent's transaction, and adds to the report."""

    def noted_in(self, entry: RestoreEntry) -> RestoreEntry:
        """The entry, with what it must record before anything is changed."""

    def carry_out(self, entry: RestoreEntry, report: Report) -> Report:
        """Called once the files are in place."""


def restore(
    ws: Workspace,
    aim: Aim,
    *,
    dry_run: bool = False,
    strict: bool = False,
    resuming: bool = False,
    companions: Sequence[Companion] = (),
) -> Report:
    with ws.store.locked(dry_run=dry_run):
        if not resuming and (unfinished := intents.load(ws.journal)):
            raise CkptError(f"an earlier {unfinished.verb} was interrupted", intents.WAYS_OUT)
        with ws.store.transaction(preview=True) if dry_run else nullcontext():
            # This is committed first, so that other worktrees can write while the plan is made and checked.
            safety = _safety_checkpoint(ws)
            with ws.store.transaction(durable=True):
                run = _Restore(ws, aim, safety)
                report = run.report()
                entry = run.add_entry()
                for companion in companions:
                    report = companion.plan(run.goal, run.entry, report)
                    entry = companion.noted_in(entry)
                if strict:
                    verdict.insist_on_exact(report)
                if dry_run:
                    return report
                run.record_intent(entry, report)
        try:
            late_gaps = run.carry_out()
            for companion in companions:
                report = companion.carry_out(run.entry, report)
            late_gaps += run.finish(late_gaps)
        except (OSError, CkptError, sqlite3.Error) as error:
            raise CkptError(
                f"the {report.verb} stopped partway: {_cause(error)}", "nothing is lost", intents.WAYS_OUT
            ) from error
        changes = report.changes
        if failed := {gap.path for gap in late_gaps}:
            changes = [each for each in changes if failed.isdisjoint((each.path, *paths.ancestors(each.path)))]
        gaps, is_passed_over = [*report.gaps, *late_gaps], bool(run.entry.passed_over)
        return report._replace(entry=run.entry.id, changes=changes, gaps=gaps, is_passed_over=is_passed_over)


def _safety_checkpoint(ws: Workspace) -> Checkpoint:
    for crashed in ws.journal.running():  # we hold the lock, so no restore is really running
        if crashed.kind == RESTORE:
            recording.end(ws, crashed, None)
    return checkpoint.take(ws)


def _command_line(goal: Goal) -> str:
    if goal.verb in ("undo", "redo", "recover"):
        return f"git ckpt {goal.verb}"
    if goal.verb == "abort":
        return "git ckpt restore --abort"
    return f"git ckpt {goal.verb} {goal.subject.removesuffix('^') if goal.verb == 'revert' else goal.subject}"


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{paths.quoted(os.fsencode(error.filename))}: {error.strerror}"
    return str(error)


class _Restore:
    """One restore. Making it makes the plan, and changes no file."""

    def __init__(self, ws: Workspace, aim: Aim, safety: Checkpoint) -> None:
        self._ws = ws
        entry = RestoreEntry(caller=find_caller(ws.journal).name)
        self.entry = recording.about_to_begin(ws, entry, os.getpid(), safety)
        self._safety = ws.store.state(safety)
        self._saved: dict[bytes, Stat] = {}

        # Pinning can show that a file is not what its stat promised, and then the goal may be another.
        for _ in range(3):
            aimed_at = self._safety
            goal = aim(aimed_at)
            # Whatever a goal holds, nothing beyond the workspace is touched that the settings do not include now.
            state, source = (included.fitted(ws.store.manifests, each, aimed_at) for each in (goal.state, goal.source))
            self._goal = goal._replace(state=state, source=source)
            self._plan = self._make_plan()
            if not self._pin(self._plan.endangered()):
                break
        if self._safety != aimed_at:
            self._plan = self._make_plan()
        self._at_hand = preflight.check_plan(ws.worktree, ws.store, self._plan)
        self._git_plan = GitPlan(ws.worktree, ws.store, self._safety, self._goal.state)
        self._git_plan.check()

    def add_entry(self) -> RestoreEntry:
        self.entry = self._ws.journal.add(self.entry)
        return self.entry

    def report(self) -> Report:
        return verdict.report_on(self._ws.store, self._ws.journal, self._safety, self._goal, self._plan, self._git_plan)

    @property
    def goal(self) -> Goal:
        return self._goal

    def _make_plan(self) -> Plan:
        return Plan(self._ws.worktree, self._ws.store, self._safety, self._goal.state, self._goal.whole_repositories)

    def _pin(self, endangered: Sequence[bytes]) -> bool:
        """Saves files into the safety checkpoint. Says whether any differed from what it held."""
        ws, before = self._ws, self._safety
        self._safety, stats = pin(ws.worktree, ws.store, before, endangered)
        self._saved.update(stats)
        if self._safety == before:
            return False
        added = checkpoint.add(ws.store, ws.journal, self._safety).id
        self.entry = ws.journal.update(self.entry, before=added) if self.entry.id else replace(self.entry, before=added)
        differences = ws.store.manifests.changes(before.manifest, self._safety.manifest)
        return any(old and old.is_stored for _, old, _ in differences)

    def record_intent(self, entry: RestoreEntry, report: Report) -> None:
        passed_over = []
        if self._goal.verb in ("undo", "redo") and not (report.changes_anything or report.is_exact):
            # Nothing could be done, so nothing is marked as done. The next undo tries again, if that could help.
            is_blocked = any(gap.kind in _MAY_PASS and not gap.is_final for gap in report.gaps)
            passed_over = [] if is_blocked else [id for id, is_undone in self._goal.marks.items() if is_undone]
            self._goal = self._goal._replace(marks={})
        self._leave_open_if_busy(report.gaps)
        ws, goal = self._ws, self._goal
        self.entry = ws.journal.update(
            entry,
            command=_command_line(goal),
            is_partial=goal.verb == "undo" and report.changes_anything and not goal.marks,
            took_unsure=goal.takes_unsure,
            passed_over=passed_over,
            verb=goal.verb,
            subject=goal.subject,
            taken_back=[each.id for each in goal.taken_back],
            left_standing=sorted({effect.entry for effect in report.effects}),
            turn=goal.turn or entry.id,
        )
        if goal.returning or goal.verb == "abort":
            ws.journal.facts.set(intents.RETURNING, dict(goal.returning) or None)
        if goal.turn is None:
            intents.of(ws.store.vault, self.entry.id, self._safety, goal).store(ws.journal)

    def _leave_open_if_busy(self, gaps: Sequence[Gap]) -> bool:
        """Otherwise a person who stops the program and runs `undo` again would lose the change before."""
        is_busy = self._goal.verb == "undo" and any(gap.kind in _WHILE_BUSY and not gap.is_final for gap in gaps)
        if is_busy:
            self._goal = self._goal._replace(marks={})
        return is_busy

    def carry_out(self) -> list[Gap]:
        ws, goal, was = self._ws, self._goal, self._safety
        if self._git_plan.needs_spare and (spare := ws.spare.current()):
            spare_objects.bring_back(ws.repo, spare, self._git_plan.needs_spare)
        creator = Creator(ws.store, self._at_hand, keep_times=may_keep_times(ws.repo, ws.store, was, goal, self._plan))
        applier = Applier(ws.worktree, ws.store, creator, self._saved, self._rescue)
        gaps = applier.run(self._plan.steps, included.passages(was.included))
        self._written = applier.written
        return gaps + self._git_plan.carry_out()

    def finish(self, known_gaps: Sequence[Gap]) -> list[Gap]:
        ws, goal = self._ws, self._goal
        wait_until_synced = threads.meanwhile(partial(sync_changed, ws.repo.root, self._plan.touched))
        with ws.store.transaction(durable=True):
            after, gaps = read_back(
                ws, self.entry.id, goal.state, self._plan, self._git_plan, self._written, known_gaps
            )
            if self._leave_open_if_busy([*known_gaps, *gaps]):
                latest = ws.journal.get(self.entry.id)  # a companion may have added to it
                ws.journal.update(latest or self.entry, is_partial=True)
            self.entry = ws.journal.update(self.entry, ended=time.time(), exit=0, after=after.id)
            for id, is_undone in self._goal.marks.items():
                if entry := ws.journal.get(id):
                    ws.journal.update(entry, undone=self.entry.id if is_undone else None)
            if goal.verb == "abort":
                ws.journal.update(self.entry, undone=self.entry.id)
            wait_until_synced()  # until then, a power cut must leave the restore unfinished
            ws.journal.facts.set(INTENT, None)
            follow_ups, ws.store.after_commit = ws.store.after_commit, []
        # The restore is whole, and its checkpoints are in the vault. What git cannot take now, it gets next time.
        with suppress(OSError, CkptError, sqlite3.Error):
            for follow_up in follow_ups:
                follow_up()
        return gaps

    def _rescue(self, path: bytes) -> bool:
        """Saves a file that has changed since the safety checkpoint. Says whether it may now be replaced."""
        ws = self._ws
        with ws.store.transaction(durable=True):
            self._saved.pop(path, None)
            self._make_room_for(path)
            self._pin([path])
            if (intent := intents.load(ws.journal)) and intent.entry == self.entry.id:
                intent._replace(safety=self._safety.store(ws.store.vault).hex()).store(ws.journal)
            return path in self._saved and ws.store.manifests.lookup(self._safety.manifest, path) is not None

    def _make_room_for(self, path: bytes) -> None:
        """Adds to the safety checkpoint the directories above a path that have appeared since."""
        manifests, manifest = self._ws.store.manifests, self._safety.manifest
        for directory in reversed([*paths.ancestors(path)]):
            wanted = manifests.lookup(self._goal.state.manifest, directory)
            if wanted and wanted.is_directory and not manifests.lookup(manifest, directory):
                manifest = manifests.patch(manifest, {directory: wanted.with_node(EMPTY)})
        self._safety = self._safety._replace(manifest=manifest)
