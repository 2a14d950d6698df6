"""The one way that the workspace is changed: safety checkpoint, plan, intent, apply, verify, report."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from git_ckpt import files, paths
from git_ckpt.capture import checkpoint, record
from git_ckpt.capture.observe import Hints, pin
from git_ckpt.capture.publish import publish
from git_ckpt.errors import CkptError
from git_ckpt.git.head import move_head
from git_ckpt.journal.entries import CKPT, RESTORE, Entry
from git_ckpt.journal.origins import Witness
from git_ckpt.restore import intent as intents
from git_ckpt.restore.apply import Applier
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.intent import Intent
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Changed, Gap, Report, coverage, entries_of, origins_of
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.database import INTENT
from git_ckpt.store.items import Tier, same_content
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

Aim = Callable[[State], Goal]  # given the state that the workspace is in


class Companion(Protocol):
    """Restores something that is no file, under the same entry and intent."""

    def plan(self, goal: Goal, entry: Entry, report: Report) -> Report:
        """Saves what it would replace, in the safety checkpoint's transaction, and adds to the report."""

    def details(self) -> Mapping[str, Any]:
        """What the entry must record beforehand. With a key `beyond`, `undo` counts the entry as a change."""

    def carry_out(self, entry: Entry, report: Report) -> Report:
        """Called once the files are in place."""


def restore(
    ws: Workspace,
    aim: Aim,
    *,
    dry_run: bool = False,
    strict: bool = False,
    resuming: bool = False,
    companion: Companion | None = None,
) -> Report:
    with ws.locked():
        if not resuming and (unfinished := intents.load(ws)):
            raise CkptError(f"an earlier {unfinished.verb} was interrupted", intents.WAYS_OUT)
        with ws.transaction(durable=True, preview=dry_run):
            run = _Restore(ws, aim)
            report = companion.plan(run.goal, run.entry, run.report()) if companion else run.report()
            if strict:
                _insist_on_exact(report)
            if dry_run:
                return report
            run.record_intent(companion.details() if companion else {})
        try:
            late_gaps = run.carry_out()
            if companion:
                report = companion.carry_out(run.entry, report)
            late_gaps += run.finish(late_gaps)
        except (OSError, CkptError, sqlite3.Error) as error:
            raise CkptError(
                f"the {report.verb} stopped partway: {_cause(error)}", "nothing is lost", intents.WAYS_OUT
            ) from error
        changes = report.changes
        if failed := {gap.path for gap in late_gaps}:
            changes = [each for each in changes if failed.isdisjoint((each.path, *paths.ancestors(each.path)))]
        return report._replace(entry=run.entry.id, changes=changes, gaps=[*report.gaps, *late_gaps])


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{paths.quoted(os.fsencode(error.filename))}: {error.strerror}"
    return str(error)


def _insist_on_exact(report: Report) -> None:
    obstacles = [f"{paths.quoted(gap.path)}: {gap.reason}" if gap.path else gap.reason for gap in report.gaps]
    obstacles += [f"the effect of #{effect.entry} still stands: {effect.reason}" for effect in report.effects]
    if report.head_then != report.head_now:
        obstacles.append(f"HEAD has moved from {report.head_then.describe()}; --head moves it back")
    if obstacles:
        more = [f"and {len(obstacles) - 5} more: --dry-run lists them"] * (len(obstacles) > 5)
        raise CkptError(f"the {report.verb} would not be exact, so nothing was changed", *obstacles[:5], *more)


class _Restore:
    def __init__(self, ws: Workspace, aim: Aim) -> None:
        self._ws = ws
        for crashed in ws.journal.running():  # we hold the lock, so no restore is really running
            if crashed.kind == RESTORE:
                record.end(ws, crashed, None)
        self.entry = record.begin(ws, Entry(RESTORE, CKPT), os.getpid())
        self._safety = ws.state(ws.checkpoints.newest())
        self._saved: dict[bytes, Stat] = {}

        # Pinning can show that a file is not what its stat promised, and then the goal may be another.
        for _ in range(3):
            aimed_at = self._safety
            goal = aim(aimed_at)
            # Whatever a goal holds, nothing beyond the workspace is touched that the settings do not include now.
            state, source = (included.fitted(ws, each, aimed_at) for each in (goal.state, goal.source))
            self._goal = goal._replace(state=state, source=source)
            self._plan = self._make_plan()
            if not self._pin(self._plan.endangered()):
                break
        if self._safety != aimed_at:
            self._plan = self._make_plan()
        self._plan.check()
        self._touched = self._plan.touched()
        if self._goal.state.staged != self._safety.staged:
            ws.index.check_unlocked()
            self._check_index()

    @property
    def goal(self) -> Goal:
        return self._goal

    def _make_plan(self) -> Plan:
        return Plan(self._ws, self._safety, self._goal.state, self._goal.whole_repositories)

    def _pin(self, endangered: Sequence[bytes]) -> bool:
        """Saves files into the safety checkpoint. Says whether any differed from what it held."""
        ws, before = self._ws, self._safety
        self._safety, stats = pin(ws, before, endangered)
        self._saved.update(stats)
        if self._safety == before:
            return False
        self.entry = ws.journal.update(self.entry, before=checkpoint.add(ws, self._safety).id)
        differences = ws.manifests.changes(before.manifest, self._safety.manifest)
        return any(old and old.is_stored for _, old, _ in differences)

    def _check_index(self) -> None:
        ws, wanted = self._ws, self._goal.state.staged.load(self._ws.vault)
        if ws.objects.missing([wanted.tree]):
            raise CkptError("cannot restore the index, so nothing was changed: git has pruned it")
        self._index_edits = ws.index.records(wanted, ws.index.changed_paths(self._safety.staged.load(ws.vault), wanted))
        blobs = {
            each.oid.decode(): path
            for path, records in self._index_edits.items()
            for each in records
            if each.mode != b"160000" and each.tag not in b"NSs"
        }
        if missing := ws.objects.missing(list(blobs)):
            path = paths.quoted(blobs[min(missing)])
            raise CkptError(f"cannot restore the index, so nothing was changed: what was staged for {path} is missing")

    def report(self) -> Report:
        ws, goal, safety = self._ws, self._goal, self._safety
        gaps = [
            gap._replace(origin=origins_of(ws, [gap.path], goal.since)[0]) if gap.path else gap
            for gap in (*self._plan.gaps, *goal.gaps)
        ]
        differences = ws.manifests.changes(safety.manifest, goal.state.manifest)
        made = [difference for difference in differences if difference[0] in self._touched]
        found = origins_of(ws, [path for path, _, _ in made], goal.since, goal.steps)
        changes = [
            Changed(path, "modify" if now and want else "create" if want else "delete", origin)
            for (path, now, want), origin in zip(made, found, strict=True)
        ]
        involved = {id for change in changes for id in change.origin.entries}.union(each.id for each in goal.taken_back)
        effects = ws.journal.standing_effects(goal.time)
        if goal.only_own_effects:
            effects = [effect for effect in effects if effect.entry in involved and goal.verb != "redo"]
        referred = involved.union((id for gap in gaps for id in gap.origin.entries), (each.entry for each in effects))
        judged_on_head = not goal.only_own_effects and not goal.taken_back
        return Report(
            verb=goal.verb,
            subject=goal.subject,
            taken_back=goal.taken_back,
            time=goal.time,
            entry=None,
            coverage=coverage(ws, goal.time) if goal.since is not None else "none",
            head_then=goal.source.head if judged_on_head else goal.state.head,
            head_was=safety.head,
            head_now=goal.state.head,
            index_restored=goal.state.staged != safety.staged,
            is_mix=any(ws.manifests.changes(goal.source.manifest, goal.state.manifest)),
            changes=changes,
            kept=goal.kept,
            gaps=gaps,
            effects=effects,
            entries=entries_of(ws, referred),
        )

    def record_intent(self, more: Mapping[str, Any]) -> None:
        ws, goal = self._ws, self._goal
        command = f"git ckpt {goal.verb}" + ("" if goal.verb in ("undo", "redo") else f" {goal.subject}")
        if goal.verb in ("revert", "abort"):
            command = "git ckpt restore --abort" if goal.verb == "abort" else command.removesuffix("^")
        details = {"verb": goal.verb, "subject": goal.subject, "taken_back": [each.id for each in goal.taken_back]}
        self.entry = ws.journal.update(
            self.entry, command=command, details={**details, **more}, turn=goal.turn or self.entry.id
        )
        if goal.turn is None:
            gaps = [(gap.kind, gap.path.decode("latin-1") if gap.path else None, gap.reason) for gap in goal.gaps]
            hashes = (state.store(ws.vault).hex() for state in (self._safety, goal.state))
            Intent(
                self.entry.id,
                goal.verb,
                goal.subject,
                next(hashes),
                next(hashes),
                goal.time,
                [*goal.marks.items()],
                gaps,
            ).store(ws)

    def carry_out(self) -> list[Gap]:
        ws, goal, was = self._ws, self._goal, self._safety
        applier = Applier(ws, self._saved, self._rescue, keep_times=self._leaves_no_outputs())
        gaps = applier.run(self._plan.steps, included.passages(was.included))
        if goal.state.head != was.head:
            move_head(ws.repo.git, goal.state.head)
        if goal.state.staged != was.staged:
            ws.index.write(self._index_edits)
        return gaps

    def finish(self, known_gaps: Sequence[Gap]) -> list[Gap]:
        ws, goal = self._ws, self._goal
        with ws.transaction(durable=True):
            gaps = self._verify({gap.path for gap in known_gaps})
            for id, is_undone in goal.marks.items():
                if entry := ws.journal.get(id):
                    ws.journal.update(entry, undone=self.entry.id if is_undone else None)
            if goal.verb == "abort":
                ws.journal.update(self.entry, undone=self.entry.id)
            ws.facts.set(INTENT, None)
            follow_ups, ws.after_commit = ws.after_commit, []
        # The restore is whole, and its checkpoints are in the vault. What git cannot take now, it gets next time.
        with suppress(OSError, CkptError, sqlite3.Error):
            for follow_up in follow_ups:
                follow_up()
            publish(ws)
        return gaps

    def _leaves_no_outputs(self) -> bool:
        """An old mtime on a generated header would make the outputs that stay behind look fresh."""
        left = self._ws.manifests.changes(self._goal.source.manifest, self._goal.state.manifest)
        return (
            not any(gap.kind == "watched" for gap in self._plan.gaps)
            and all(item is None or item.tier == Tier.GIT for _, *items in left for item in items)
            and not self._skipped_outputs_changed()
        )

    def _skipped_outputs_changed(self) -> bool:
        """Whether a skipped build directory, such as cargo's, was written to after the checkpoint."""
        if not any(step.want and step.want.tier == Tier.VAULT for step in self._plan.steps):
            return False  # no mtime is at stake
        from git_ckpt.scope import reasons, survey

        for root in survey.roots(self._ws, self._safety, Tier.SKIPPED):
            if paths.split(root.path)[1] in reasons.OUTPUT_DIRECTORIES:
                for directory, _, names in os.walk(os.path.join(os.fsencode(self._ws.repo.root), root.path)):
                    changed = (files.signature(os.fsdecode(os.path.join(directory, name))) for name in names)
                    if any(each and each[-1] > self._goal.time * 1e9 for each in changed):
                        return True
        return False

    def _rescue(self, path: bytes) -> bool:
        ws = self._ws
        with ws.transaction(durable=True):
            self._saved.pop(path, None)
            self._pin([path])
            if (intent := intents.load(ws)) and intent.entry == self.entry.id:
                intent._replace(safety=self._safety.store(ws.vault).hex()).store(ws)
            return path in self._saved and ws.manifests.lookup(self._safety.manifest, path) is not None

    def _verify(self, known_gaps: set[bytes | None]) -> list[Gap]:
        """Reads back all that was touched, which also makes the checkpoint after the restore."""
        ws, goal, touched = self._ws, self._goal.state, self._touched
        witness = Witness(restore=self.entry.id, restored=touched.keys() | {paths.INDEX, paths.HEAD})
        hints = Hints(is_complete=True, paths=[step.path for step in self._plan.steps], included=goal.included)
        after = checkpoint.take(ws, hints, witness)
        state = ws.state(after)
        differing = [path for path, _, _ in ws.manifests.diff(goal.manifest, state.manifest) if path in touched]
        if demoted := [
            path
            for path in differing
            if (item := ws.manifests.lookup(state.manifest, path)) and item.tier == Tier.WATCHED
        ]:
            state = pin(ws, state, demoted)[0]
            after = checkpoint.add(ws, state, witness)

        gaps = [
            Gap("changed", path, "it does not read back as it was written")
            for path in differing
            if known_gaps.isdisjoint((path, *paths.ancestors(path))) and not self._is_done(path, state)
        ]
        if state.head != goal.head or state.staged != goal.staged:
            gaps.append(Gap("index", None, "HEAD or the index changed during the restore"))
        self.entry = ws.journal.update(self.entry, ended=time.time(), exit=0, after=after.id)
        return gaps

    def _is_done(self, path: bytes, state: State) -> bool:
        found, want = self._ws.manifests.lookup(state.manifest, path), self._touched[path]
        if found is None and want:  # a restored .ckpt.toml may have it skipped from now on
            return self._ws.manifests.nearest(state.manifest, path)[1].is_skipped
        if found and want and (found.is_skipped or want.is_directory):
            return found.is_skipped or (found.is_directory and found.mode == want.mode)
        return same_content(found, want)
