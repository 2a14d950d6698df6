"""Makes the report of a plan, and judges it for `--strict`."""

import os

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import Effect, GatedEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import processes
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Report, attributed, coverage, origins_of
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State


def report_on(
    repo: Repository, manifests: Manifests, journal: Journal, safety: State, goal: Goal, plan: Plan
) -> Report:
    gaps = [*plan.gaps, *goal.gaps]
    culprits = iter(origins_of(journal, [gap.path for gap in gaps if gap.path], goal.since))
    gaps = [gap._replace(origin=next(culprits)) if gap.path else gap for gap in gaps]
    differences = manifests.changes(safety.manifest, goal.state.manifest)
    made = [difference for difference in differences if difference[0] in plan.touched]
    changes = attributed(journal, made, goal.since, goal.steps)
    involved = {id for change in changes for id in change.origin.entries}.union(each.id for each in goal.taken_back)
    effects = _effects_so_far(journal, goal.time)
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
        coverage=coverage(repo, journal, goal.time) if goal.since is not None else "none",
        head_then=goal.source.head if judged_on_head else goal.state.head,
        head_was=safety.head,
        head_now=goal.state.head,
        index_restored=goal.state.staged != safety.staged,
        is_mix=bool(manifests.changes(goal.source.manifest, goal.state.manifest)),
        changes=changes,
        kept=goal.kept,
        gaps=gaps,
        effects=effects,
        entries=journal.get_many(referred),
    )


def _effects_so_far(journal: Journal, since: float) -> list[Effect]:
    """Less those that the line which runs this restore has yet to come to, as in `git ckpt undo && git push`."""
    to_come = {
        (entry.id, rule)
        for entry in journal.running()
        if isinstance(entry, GatedEntry)
        for rule in entry.later
        if entry.owner in processes.lineage(os.getpid())
    }
    return [effect for effect in journal.effects.standing(since) if (effect.entry, effect.rule) not in to_come]


def insist_on_exact(report: Report) -> None:
    obstacles = [f"{paths.quoted(gap.path)}: {gap.reason}" if gap.path else gap.reason for gap in report.gaps]
    obstacles += [f"the effect of #{effect.entry} still stands: {effect.reason}" for effect in report.effects]
    if report.head_then != report.head_now:
        obstacles.append(f"HEAD has moved from {report.head_then.describe()}; --head moves it back")
    if obstacles:
        more = [f"and {len(obstacles) - 5} more: --dry-run lists them"] * (len(obstacles) > 5)
        raise CkptError(f"the {report.verb} would not be exact, so nothing was changed", *obstacles[:5], *more)
