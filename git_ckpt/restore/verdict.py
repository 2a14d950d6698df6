"""Makes the report of a plan: what it changes, who had changed that, and what still stands afterwards."""

import os
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from git_ckpt import paths
from git_ckpt.capture.losses import WORKTREES
from git_ckpt.config.enabling import enabled_since
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import (
    DESTRUCTIVE,
    EXPIRES_REFLOGS,
    REWRITES_HISTORY,
    Effect,
    GatedEntry,
    Moment,
)
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import processes
from git_ckpt.restore.git_plan import GitPlan
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Changed, Gap, LeftRunning, Origin, Report, action_of
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.manifest import Difference
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

_MOST_OBSTACLES = 5
_SMALLEST_PAGE = 512  # of a SQLite file


def report_on(store: Store, journal: Journal, safety: State, goal: Goal, plan: Plan, git_plan: GitPlan) -> Report:
    file_actions = {
        path: action_of(old, new)
        for path, old, new in store.manifests.changes(safety.manifest, goal.state.manifest)
        if path in plan.touched
    }
    changes = _with_origins(journal, goal, file_actions)
    refs = _git_changes(journal, goal, git_plan.ref_actions())
    git_files = _git_changes(journal, goal, git_plan.file_actions())
    destroyer = Origin(tuple(entry.id for entry in goal.taken_back[-1:]))
    returning = _git_changes(journal, goal, dict.fromkeys(goal.returning, "create"))
    git_files += [each if each.origin.entries else each._replace(origin=destroyer) for each in returning]
    involved = {id for change in (*changes, *refs, *git_files) for id in change.origin.entries}
    involved.update(entry.id for entry in goal.taken_back)
    effects = _effects(store, journal, goal, involved)

    gaps = [*plan.gaps, *goal.gaps]
    if goal.state.operation != safety.operation and not git_plan.changes_operation:
        gaps.append(operation_gap(safety, goal.state))
    if any(effect.kind == "push" for effect in effects):  # which says the same
        gaps = [gap for gap in gaps if gap.kind != "push"]
    culprits = iter(origins_of(journal, [gap.path for gap in gaps if gap.path], goal.since))
    gaps = [gap._replace(origin=next(culprits)) if gap.path else gap for gap in gaps]

    referred = involved.union((id for gap in gaps for id in gap.origin.entries), (each.entry for each in effects))
    is_whole_restore = not goal.only_own_effects and not goal.taken_back
    is_git_newer = (goal.state.head, goal.state.staged) != (goal.source.head, goal.source.staged)
    return Report(
        verb=goal.verb,
        subject=goal.subject,
        taken_back=goal.taken_back,
        time=goal.time,
        entry=None,
        coverage="none" if goal.since is None else journal.coverage(goal.moment, enabled_since(store.repo)),
        head_then=goal.source.head if is_whole_restore else goal.state.head,
        head_was=safety.head,
        head_now=goal.state.head,
        index_restored=goal.state.staged != safety.staged,
        is_mix=bool(
            goal.kept
            or (is_git_newer and not is_whole_restore)
            or store.manifests.changes(goal.source.manifest, goal.state.manifest)
        ),
        changes=changes,
        kept=goal.kept,
        gaps=gaps,
        effects=effects,
        entries=journal.get_many(referred),
        refs=refs,
        git_files=git_files,
        unsure=goal.unsure,
        notes=[*filter(None, [git_plan.operation_note()]), *goal.notes, *plan.notes, *_notes_on_losses(goal, git_plan)],
        running=list(_left_running(store, goal)),
        observed=journal.observed(goal.moment, [entry.id for entry in goal.taken_back]),
    )


def _notes_on_losses(goal: Goal, git_plan: GitPlan) -> Iterator[str]:
    if any(name.startswith(WORKTREES) for name in goal.returning):
        yield "A removed worktree comes back as it was at its own last checkpoint."
    if git_plan.needs_spare:
        yield "git had pruned commits or files that this needs, so they come back from the spare."
        yield "If that was meant to remove a secret, remove it again, and then run 'git ckpt purge PATH'."


def operation_gap(current: State, wanted: State) -> Gap:
    """For a restore that leaves a merge, a rebase or the like as it is."""
    now, then = current.operation.partition(" ")[0], wanted.operation.partition(" ")[0]
    if not now:
        return Gap("operation", None, f"the {then} that was in progress then is not any more")
    return Gap("operation", None, f"{'an' if now == 'am' else 'a'} {now} is in progress; 'git {now} --quit' forgets it")


def insist_on_exact(report: Report) -> None:
    """What `--strict` does. It also refuses to leave HEAD somewhere else, which is no gap."""
    obstacles = [f"{paths.quoted(gap.path)}: {gap.reason}" if gap.path else gap.reason for gap in report.gaps]
    obstacles += [f"the effect of #{effect.entry} still stands: {effect.reason}" for effect in report.effects]
    problem = "not be exact" if obstacles else "leave HEAD where it is now"
    if report.head_then != report.head_now:
        obstacles.append(f"HEAD has moved from {report.head_then.describe()}; --head moves it back")
    if len(obstacles) > _MOST_OBSTACLES:
        obstacles[_MOST_OBSTACLES:] = [f"and {len(obstacles) - _MOST_OBSTACLES} more: --dry-run lists them"]
    if obstacles:
        raise CkptError(f"the {report.verb} would {problem}, so nothing was changed", *obstacles)


def _left_running(store: Store, goal: Goal) -> Iterator[LeftRunning]:
    for entry in goal.taken_back if goal.verb != "redo" else ():
        if isinstance(entry, GatedEntry) and entry.ended is not None:
            for process in processes.left_running(entry.owner, entry.began, entry.ended, store.repo.root):
                yield LeftRunning(entry.id, process.pid, process.command)


# Effects


def standing_effects(store: Store, journal: Journal, since: Moment, entry: int | None = None) -> list[Effect]:
    """The effects after a moment that no restore of files takes back: everyone's, or one entry's."""
    return [effect for effect in journal.effects.standing(since, entry) if not _is_in_files(store, journal, effect)]


def _effects(store: Store, journal: Journal, goal: Goal, involved: Collection[int]) -> list[Effect]:
    # In `git ckpt undo && git push`, the push has not happened yet.
    to_come = {
        (entry.id, rule)
        for entry in journal.running()
        if isinstance(entry, GatedEntry)
        for rule in entry.later
        if entry.owner in processes.lineage(os.getpid())
    }
    effects = [each for each in standing_effects(store, journal, goal.moment) if (each.entry, each.rule) not in to_come]
    if goal.verb == "redo":
        return []
    effects = [each for each in effects if each.kind != DESTRUCTIVE or not _is_brought_back(goal, each)]
    if goal.only_own_effects:
        return [effect for effect in effects if effect.entry in involved]
    if goal.taken_back and effects:  # a later entry that stays as it is keeps its effects to itself
        undone = {entry.id for entry in journal.get_many(each.entry for each in effects).values() if entry.undone}
        return [effect for effect in effects if effect.entry in {*involved, *undone, *journal.passed_over()}]
    return effects


def _is_brought_back(goal: Goal, effect: Effect) -> bool:
    """Whether a restore accounts for what a destructive command did. Refs that it leaves have their own gaps."""
    if any(entry.id == effect.entry for entry in goal.taken_back):
        return bool(goal.steps or goal.returning)
    if goal.marks.get(effect.entry):  # an interrupted undo of it is being finished
        return True
    return effect.rule in (REWRITES_HISTORY, EXPIRES_REFLOGS)


def _is_in_files(store: Store, journal: Journal, effect: Effect) -> bool:
    """Whether a migration's database is a SQLite file in the workspace, which is restored like any other file."""
    if effect.kind != "migration":
        return False
    for checkpoint, _, changed in journal.changes.of_entry(effect.entry):
        found = journal.checkpoints.get(checkpoint)
        if found is None or found.state is None:
            continue
        manifest = store.state(found).manifest
        for path in {paths.sqlite_unit(path)[0] for path in changed if _may_be_own_database(path)}:
            if _is_sqlite(store, store.manifests.lookup(manifest, path)):
                return True
    return False


def _may_be_own_database(path: bytes) -> bool:
    """Tools keep SQLite files of their own, such as `.coverage`."""
    return not paths.split(path)[1].startswith(b".") and not paths.is_git_state(path) and b"node_modules/" not in path


def _is_sqlite(store: Store, item: Item | None) -> bool:
    if not (item and item.kind == Kind.FILE and item.is_stored and item.size and item.size % _SMALLEST_PAGE == 0):
        return False
    chunks = store.blobs.chunks(item)
    return next(chunks).startswith(paths.SQLITE_MAGIC)


# Origins

_Candidate = tuple[int, bytes, int]  # a checkpoint; the changed path, if it is below the one in question; an entry


def attributed(journal: Journal, differences: Sequence[Difference], since: int | None) -> list[Changed]:
    """Some differences, each with who made it after checkpoint `since`."""
    origins = origins_of(journal, [path for path, _, _ in differences], since)
    return [
        Changed(path, action_of(old, new), origin)
        for (path, old, new), origin in zip(differences, origins, strict=True)
    ]


def _with_origins(journal: Journal, goal: Goal, actions: Mapping[bytes, str]) -> list[Changed]:
    origins = origins_of(journal, list(actions), goal.since, goal.steps)
    return [Changed(path, action, origin) for (path, action), origin in zip(actions.items(), origins, strict=True)]


def _git_changes(journal: Journal, goal: Goal, actions: Mapping[str, str]) -> list[Changed]:
    changes = _with_origins(journal, goal, {paths.of_git_state(name): action for name, action in actions.items()})
    return [change._replace(path=paths.as_bytes(name)) for name, change in zip(actions, changes, strict=True)]


def origins_of(
    journal: Journal, changed: Sequence[bytes], since: int | None, steps: Collection[int] | None = None
) -> list[Origin]:
    """Who changed each path after checkpoint `since`. For a directory, who changed anything in it.

    With `steps`, only the changes that those checkpoints found are counted.
    """
    if since is None or not changed:
        return [Origin()] * len(changed)
    found: dict[bytes, list[_Candidate]] = {path: [] for path in changed}
    for checkpoint, entry, its_paths in journal.changes.since(since):
        candidate = checkpoint, b"", entry
        for path in filter(found.__contains__, its_paths):
            found[path].append(candidate)
    if directories := {path for path, candidates in found.items() if not candidates}:
        for checkpoint, entry, its_paths in journal.changes.since(since):
            for directory, path in _inside(directories, its_paths):
                found[directory].append((checkpoint, path, entry))

    @cache  # the files of one install all have the same candidates
    def origin(*candidates: _Candidate) -> Origin:
        counted = [each for each in candidates if steps is None or each[0] in steps]
        distinct_changes = {(checkpoint, path) for checkpoint, path, _ in counted}
        return Origin(tuple(sorted({entry for _, _, entry in counted})), len(distinct_changes) < len(counted))

    return [origin(*found[path]) for path in changed]


def _inside(directories: set[bytes], ordered: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each pair of a directory and a path in it. It loops over whichever of the two lists is shorter."""
    if len(ordered) < len(directories):
        yield from ((top, path) for path in ordered for top in directories.intersection(paths.ancestors(path)))
        return
    for top in directories:
        # "0" is the byte after "/".
        for path in ordered[bisect_left(ordered, top + b"/") : bisect_left(ordered, top + b"0")]:
            yield top, path
