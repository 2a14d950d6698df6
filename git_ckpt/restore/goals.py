"""A goal is the state that a request wants the workspace in. These are the goals of `restore`."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.config.enabling import enabled_since
from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.changes import Changes
from git_ckpt.journal.entries import END, Entry, Moment, OutsideEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import History
from git_ckpt.restore.fetched import laid_over
from git_ckpt.restore.git_goal import GitGoal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target, is_gone
from git_ckpt.scope import included
from git_ckpt.store import unsettled
from git_ckpt.store.items import Item
from git_ckpt.store.manifest import EMPTY, Manifests, below
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace


class Goal(NamedTuple):
    verb: str
    subject: str
    state: State  # its git state is the current one, except for what is to change
    source: State  # the checkpoint that it was made from
    time: float  # of that checkpoint
    since: int | None  # the origins of changes are looked for after this checkpoint
    moment: Moment = END  # the effects after this moment still stand
    steps: Collection[int] | None = None  # if given, origins are looked for only at these checkpoints
    only_own_effects: bool = False  # only report the effects of the entries whose changes are taken back
    taken_back: Sequence[Entry] = ()
    marks: Mapping[int, bool] = {}  # entries to mark as undone (True), or as no longer undone (False)
    turn: int | None = None  # an interrupted restore that this one finishes
    gaps: Sequence[Gap] = ()
    kept: Sequence[bytes] = ()  # changed paths that are left as they are on purpose
    unsure: Sequence[bytes] = ()  # those of them that may be a person's own edits
    takes_unsure: bool = False  # it takes back such changes instead of keeping them
    notes: Sequence[str] = ()
    whole_repositories: Collection[bytes] = ()  # nested ones that an interrupted restore left half done
    outside: Mapping[bytes, History] = {}  # the changes to outside files that are to be taken back
    # What comes back that no state holds, by its name in the git directory, with the checkpoint that found it lost.
    returning: Mapping[str, int] = {}


def of_state(verb: str, subject: str, state: State, gaps: Sequence[Gap] = ()) -> Goal:
    """The goal for a state that was worked out just now, and is not an earlier checkpoint."""
    return Goal(verb, subject, state, state, time.time(), None, only_own_effects=True, gaps=gaps)


def of_target(
    ws: Workspace,
    current: State,
    target: Target,
    pathspec: Pathspec | None = None,
    *,
    move_head: bool = False,
    restore_refs: bool = False,
    keep_outside: bool = False,
) -> Goal:
    source, gaps = target.state, missed_gaps([target.entry] if target.entry and target.is_before else [])
    is_ours = target.checkpoint is not None and target.checkpoint.workspace == ws.journal.workspace
    since = target.checkpoint.id if target.checkpoint and is_ours else None
    selected = pathspec.matches if pathspec else lambda _: True
    if target.fetched:
        source, absent = laid_over(ws, current, target.fetched)
        gaps += (gap for gap in absent if not pathspec or (gap.path and selected(gap.path)))
    gaps += excluded_gaps(current, filter(selected, source.included))
    source = included.fitted(ws.store.manifests, source, current)
    goal = Goal("restore", target.label, source, source, target.time, since, target.moment(ws.journal))
    if pathspec:
        _check_matches(ws.store.manifests, pathspec, current, target.state)
        state = carry_over(Merge(ws.worktree, ws.store), current, current, source, selected)
        goal = goal._replace(state=state, only_own_effects=True)
    else:
        git = GitGoal(ws.store, current)
        if restore_refs:
            git.restore_all(source)
        else:
            if move_head:
                git.move_head(source.head)
            git.report_differences(source, target.label)
        staged = source.staged if git.head.commit == source.head.commit else current.staged
        state = git.applied_to(source)._replace(staged=staged, operation=source.operation)
        goal = goal._replace(state=state, notes=git.notes)
        gaps += git.gaps
    if keep_outside:
        goal = _keeping_outside(ws, current, goal, selected)
    return goal._replace(gaps=[*gaps, *goal.gaps])


def missed_gaps(entries: Iterable[Entry]) -> list[Gap]:
    reason = "the checkpoint before #{} was missed, so this is the nearest state that was seen"
    return [Gap("missed", None, reason.format(entry.id)) for entry in entries if entry.missed]


def excluded_gaps(current: State, wanted: Iterable[bytes]) -> list[Gap]:
    reason = "it is beyond the workspace and not in scope.include any more, so it is left alone"
    return [Gap("excluded", path, reason) for path in sorted(wanted) if not included.covers(current, path)]


def carry_over(merge: Merge, base: State, ours: State, theirs: State, selected: Callable[[bytes], bool]) -> State:
    """Applies to `ours` the selected files' change from `base` to `theirs`."""
    moved = {
        root: head
        for root, head in theirs.nested.items()
        if not (root in base.nested and base.nested[root].matches(head))
    }
    return ours._replace(
        manifest=merge.run(base.manifest, ours.manifest, theirs.manifest, selected),
        nested={**ours.nested, **{root: head for root, head in moved.items() if selected(root + b"/.git")}},
        unsettled=unsettled.among(merge.manifests, theirs, base, selected),
    )


def take_back(
    store: Store,
    journal: Journal,
    merge: Merge,
    state: State,
    steps: Mapping[int, Collection[bytes]],
    entries: Sequence[Entry] = (),
) -> State:
    """Reverses, newest first, the change that each checkpoint found in the given paths. `entries` made them."""
    for id in sorted(steps, reverse=True):
        before, after = (included.fitted(store.manifests, each, state) for each in around(store, journal, id))
        earlier = carry_over(merge, after, state, before, steps[id].__contains__)
        start = max((each.before for each in entries if each.before and each.before < id), default=id)
        doubts = {each for each in earlier.unsettled if not _was_settled(store, journal, each, start, id, steps)}
        state = earlier._replace(unsettled=state.unsettled | doubts)
    return state


def _was_settled(
    store: Store, journal: Journal, doubt: bytes, start: int, step: int, steps: Mapping[int, Collection[bytes]]
) -> bool:
    """Whether an unsettled path of the checkpoint before `step` ends up as an earlier one, from `start` on, knew it.

    A hook that comes in the middle of a command races its writes. That is no gap if all of them are taken back.
    """
    top = unsettled.top_of(doubt)

    def overlaps(path: bytes) -> bool:
        return paths.is_within(path, top) or paths.is_within(top, path)

    found = journal.checkpoints.get(step)
    checkpoint = journal.checkpoints.get(found.previous) if found else None
    while checkpoint and checkpoint.id > start:
        changed = {path for row in journal.changes.at(checkpoint.id) for path in row.paths if overlaps(path)}
        if not changed.issubset(steps.get(checkpoint.id, ())):
            return False
        checkpoint = journal.checkpoints.get(checkpoint.previous)
        if checkpoint is None or checkpoint.state is None:
            return False
        if not any(overlaps(unsettled.top_of(each)) for each in store.state(checkpoint).unsettled):
            return True
    return False


def around(store: Store, journal: Journal, id: int) -> tuple[State, State]:
    """The state before a checkpoint, and its own."""
    checkpoint = journal.checkpoints.get(id)
    previous = journal.checkpoints.get(checkpoint.previous) if checkpoint else None
    if not (checkpoint and previous) or is_gone(store.objects, checkpoint) or is_gone(store.objects, previous):
        raise CkptError("a checkpoint that this needs is gone: it expired, or was dropped or purged")
    return store.state(previous), store.state(checkpoint)


def conflict_gaps(conflicts: Iterable[bytes]) -> list[Gap]:
    return [
        Gap("conflict", path, "a later edit overlaps the change, so it is left as it is") for path in sorted(conflicts)
    ]


def _check_matches(manifests: Manifests, pathspec: Pathspec, *states: State) -> None:
    def enter(path: bytes, _: Item) -> bool:
        return pathspec.may_match_below(path)

    for spec in pathspec.included:
        if spec.path and not any(
            manifests.lookup(state.manifest, spec.path)
            # As in git, a wildcard that matches only a directory's name selects nothing in it.
            or any(spec.matches(path) and below(item) == EMPTY for path, item in manifests.walk(state.manifest, enter))
            for state in states
        ):
            raise CkptError(
                f"pathspec '{spec.text}' matches nothing in the checkpoint or the workspace",
                f"'git ckpt scope -- {spec.text}' says whether it is covered",
            )


def _keeping_outside(ws: Workspace, current: State, goal: Goal, selected: Callable[[bytes], bool]) -> Goal:
    """Leaves the changes that no recorded command made, and takes the others back around them."""
    since, refusal = goal.since, "cannot tell outside edits from the rest"
    way_out = "restore only the paths that you want: 'git ckpt restore CKPT -- PATH...'"
    if since is None or ws.journal.coverage(goal.moment, enabled_since(ws.repo)) == "none":
        raise CkptError(f"{refusal}: no commands were recorded since {goal.subject}", way_out)
    if goal.time < ws.journal.forgotten_before():
        raise CkptError(f"{refusal}: gc has forgotten entries since {goal.subject}", way_out)
    outside = ws.journal.outside_entries(since + 1)
    changes = list(ws.journal.changes.since(since))
    kept = {(at, path) for at, entry, changed in changes if entry in outside for path in changed if selected(path)}
    edited = {path for _, path in kept}

    def is_edited(path: bytes) -> bool:
        """Also within a directory that was made outside, which must not go along with its contents."""
        return path in edited or not edited.isdisjoint(paths.ancestors(path))

    steps: dict[int, set[bytes]] = defaultdict(set)
    for at, _, changed in changes:
        if taken := [path for path in changed if is_edited(path) and selected(path) and (at, path) not in kept]:
            steps[at].update(taken)

    merge = Merge(ws.worktree, ws.store)
    state = carry_over(merge, current, current, goal.source, lambda path: selected(path) and not is_edited(path))
    state = take_back(ws.store, ws.journal, merge, state, steps)
    if not edited & {paths.INDEX, paths.HEAD}:
        state = state._replace(head=goal.state.head, staged=goal.state.staged, git=goal.state.git)
    kept_files = sorted(path for path in edited - merge.conflicts if not paths.is_git_state(path))
    unsure = _only_suspected(ws.journal, changes, outside)
    return goal._replace(
        state=state._replace(operation=goal.state.operation),
        gaps=conflict_gaps(merge.conflicts),
        kept=kept_files,
        unsure=[path for path in kept_files if path in unsure],
    )


def _only_suspected(journal: Journal, changes: Sequence[Changes], outside: Collection[int]) -> set[bytes]:
    """The paths with a change that may be an outside edit, but may also be a recorded command's."""
    entries = journal.get_many(outside).values()
    unannounced = {entry.id for entry in entries if isinstance(entry, OutsideEntry) and not entry.editor}
    suspected = {(at, path) for at, entry, changed in changes if entry in unannounced for path in changed}
    by_commands = ((at, path) for at, entry, changed in changes if entry not in outside for path in changed)
    return {path for _, path in suspected.intersection(by_commands)}
