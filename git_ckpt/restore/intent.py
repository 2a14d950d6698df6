"""The record of a restore that is under way, and the goals that finish an interrupted one."""

import time
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import END, Moment
from git_ckpt.journal.journal import Journal
from git_ckpt.restore.git_goal import GitGoal
from git_ckpt.restore.goals import Goal, excluded_gaps
from git_ckpt.restore.report import Gap
from git_ckpt.scope import included
from git_ckpt.store import unsettled
from git_ckpt.store.database import INTENT
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.worktree import Worktree

RETURNING = "returning"  # a fact: a goal's `returning`, until that has come back
WAYS_OUT = "'git ckpt restore --continue' finishes it; 'git ckpt restore --abort' goes back to where it began"


class Intent(NamedTuple):
    entry: int  # of the first attempt
    verb: str
    subject: str
    safety: str  # the hex hash of the state that it started from
    goal: str  # the hex hash of the state that it was heading for
    time: float
    marks: list[tuple[int, bool]]
    gaps: list[tuple[str, str | None, str]]  # each kind, path and reason
    moment: tuple[int, float, bool] | None = None  # an intent from a journal of format 2 has only the time

    def store(self, journal: Journal) -> None:
        journal.facts.set(INTENT, self._asdict())


def of(vault: Vault, entry: int, safety: State, goal: Goal) -> Intent:
    gaps = [(gap.kind, gap.path.decode("latin-1") if gap.path else None, gap.reason) for gap in goal.gaps]
    start, end = safety.store(vault).hex(), goal.state.store(vault).hex()
    return Intent(entry, goal.verb, goal.subject, start, end, goal.time, [*goal.marks.items()], gaps, goal.moment)


def load(journal: Journal) -> Intent | None:
    fact = journal.facts.get(INTENT)
    return Intent(**fact) if fact else None


def interrupted(worktree: Worktree, store: Store, journal: Journal) -> Intent | None:
    """The intent of a restore that nobody is carrying out any more. A live one holds the lock."""
    if load(journal) is None or not store.try_lock():
        return None
    with store.locked():
        worktree.index.remove_own_lock()
        return load(journal)


def resume(store: Store, journal: Journal, current: State, *, abort: bool) -> Goal:
    """Heads for one end of the interrupted restore, in the paths that it concerned. Other edits stay."""
    intent = load(journal)
    if intent is None:
        raise CkptError("no restore is in progress")
    safety, goal = (State.load(store.vault, bytes.fromhex(hash)) for hash in (intent.safety, intent.goal))
    end = included.fitted(store.manifests, safety if abort else goal, current)
    concerned = {path for path, _, _ in store.manifests.diff(safety.manifest, goal.manifest)}
    repositories = safety.nested.keys() ^ goal.nested.keys()

    edits = {}
    for path, now, want in store.manifests.diff(current.manifest, end.manifest):
        if path in concerned or path.endswith(paths.TEMPORARY):
            both_directories = now and want and now.is_directory and want.is_directory
            edits[path] = want.with_node(now.hash) if both_directories and now and want else want
    git = GitGoal(store, current)
    git.finish_restore(goal if abort else safety, end)
    state = git.applied_to(end)._replace(
        manifest=store.manifests.patch(current.manifest, edits),
        staged=end.staged if safety.staged != goal.staged else current.staged,
        unsettled=unsettled.among(store.manifests, end, current, concerned.__contains__) if abort else end.unsettled,
    )
    gaps = [Gap(kind, path.encode("latin-1") if path else None, why) for kind, path, why in intent.gaps]
    moment = Moment(*intent.moment) if intent.moment else journal.moment_at(intent.time)
    first = journal.get(intent.entry)
    attempts = journal.of_turn(intent.entry)
    return Goal(
        "abort" if abort else intent.verb,
        f"{intent.entry}^" if abort else intent.subject,
        state,
        end,
        time.time() if abort else intent.time,
        first.before if first else None,
        END if abort else moment,
        marks={each.id: True for each in attempts} if abort else dict(intent.marks),
        turn=intent.entry,
        gaps=([] if abort else gaps) + excluded_gaps(current, filter(concerned.__contains__, goal.included)),
        whole_repositories=repositories,
        returning={} if abort else journal.facts.get(RETURNING) or {},
    )
