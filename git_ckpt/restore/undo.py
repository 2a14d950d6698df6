"""The goals of `undo`, `redo` and `revert`: each takes back one action, and keeps later work."""

from collections.abc import Callable, Iterator, Sequence

from git_ckpt import paths
from git_ckpt.capture import losses
from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import BACKGROUND, DELETES_REPOSITORY, OUTSIDE, RESTORE, Entry, RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.restore import bystanders, elsewhere, goals, picking
from git_ckpt.restore.actions import Action, action_of, unsure_remainder
from git_ckpt.restore.git_goal import GitGoal
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.store.items import Reason
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


def undo(
    ws: Workspace,
    current: State,
    *,
    entry: Entry | None = None,
    pathspec: Pathspec | None = None,
    unsure: bool = False,
) -> Goal:
    """Takes back `entry`, or else what the caller means. With `unsure`, also what may be a person's own edits."""
    is_wanted = _files_in(pathspec) if pathspec else None
    if unsure and (kept := _kept_as_unsure(ws.journal, entry, is_wanted)):
        action = kept
    elif entry is None:
        action = picking.Picker(ws.store, ws.journal, current, is_wanted, unsure=unsure).pick(
            picking.find_caller(ws.journal)
        )
    else:
        action = _named_action(ws.store, ws.journal, entry, is_wanted, unsure=unsure)
    goal = taking_back(ws, current, "undo", action)
    marks = {each.id: True for each in action.entries} if action.is_whole else {}
    return goal._replace(marks=marks, only_own_effects=bool(entry or pathspec))


def _files_in(pathspec: Pathspec) -> Callable[[bytes], bool]:
    return lambda path: not paths.is_git_state(path) and pathspec.matches(path)


def _kept_as_unsure(journal: Journal, entry: Entry | None, is_wanted: Callable[[bytes], bool] | None) -> Action | None:
    """What an earlier undo of `entry` kept as unsure. With no entry, that undo must be the last thing that was done."""
    entries = _with_its_turn(journal, entry) if entry else _just_undone(journal)
    if not entries or any(not each.undone and journal.changes.paths_of(each.id) for each in entries):
        return None
    action = unsure_remainder(journal, [each for each in entries if each.undone])
    if is_wanted:
        action = action.limited_to(is_wanted)
    return action if action.steps else None


def _just_undone(journal: Journal) -> list[Entry]:
    """The entries of the last undo, if it was the caller's and no command has changed anything since."""
    last = next((each for each in journal.entries_of(RestoreEntry) if each.ended is not None), None)
    if last is None or last.verb != "undo" or last.undone or last.caller != picking.find_caller(journal).name:
        return []
    later = (each for each in journal.entries(after=last.id) if each.kind != OUTSIDE and each.role != BACKGROUND)
    if any(action_of(journal, [each]).has_changes for each in later):
        return []
    return sorted(journal.get_many(last.taken_back).values(), key=lambda each: each.id)


def _named_action(
    store: Store, journal: Journal, entry: Entry, is_wanted: Callable[[bytes], bool] | None, *, unsure: bool
) -> Action:
    if isinstance(entry, RestoreEntry) and entry.is_undo_or_redo:
        other = "redo" if entry.verb == "undo" else "undo"
        raise CkptError(f"entry {entry.id} is itself 'git ckpt {entry.verb}'", f"'git ckpt {other}' reverses it")
    entries = [each for each in _with_its_turn(journal, entry) if not each.undone]
    if not entries:
        hints = ["'git ckpt redo' reverses the last undo"]
        if _kept_as_unsure(journal, entry, None):
            hints.append(
                f"'git ckpt undo --unsure {entry.id}' takes back what was kept because it may be your own edits"
            )
        raise CkptError(f"entry {entry.id} is undone already", *hints)
    if is_wanted:  # a path that is named is taken back, whether or not it has been before
        action = action_of(journal, entries).limited_to(is_wanted)
    else:
        action = picking.remaining_action(store, journal, entries)
    if unsure or not action.has_changes:  # naming an entry that holds nothing else is asking for its unsure changes
        action = action.including_unsure()
    _require_something_done(store, journal, action, "none of these paths" if is_wanted else "nothing")
    return action


def _with_its_turn(journal: Journal, entry: Entry) -> list[Entry]:
    """A prompt stands for its whole turn, and a restore for the attempts that finished it."""
    return journal.of_turn(entry.id) if entry.turn == entry.id else [entry]


def _require_something_done(store: Store, journal: Journal, action: Action, nothing: str) -> None:
    if action.steps or action.put_states_back or action.saved_outside_files:
        return
    has_effects = any(None in journal.effects.of_entry(entry.id).values() for entry in action.entries)
    did_more = has_effects or picking.lost_paths(store, journal, action) or elsewhere.standing(journal, action.entries)
    if not (action.is_whole and did_more):
        raise CkptError(f"entry {action.first.id} changed {nothing}", "'git ckpt log' shows what each entry changed")


def redo(ws: Workspace, current: State) -> Goal:
    undone = [entry for entry in ws.journal.undone_entries() if entry.undone != entry.id]
    for last in ws.journal.entries_of(RestoreEntry):
        again = [entry for entry in reversed(undone) if entry.undone == last.id]
        if last.verb != "undo" or last.undone or not (again or last.is_partial):
            continue
        action = action_of(ws.journal, ws.journal.of_turn(last.turn) if last.turn else [last])
        goal = taking_back(ws, current, "redo", action)
        marks = {last.id: True} if last.is_partial else {each.id: False for each in again}
        redone = again or list(ws.journal.get_many(last.taken_back).values())
        gaps = [*goal.gaps, *_never_redone(ws.journal, redone)]
        return goal._replace(taken_back=redone, marks=marks, only_own_effects=True, gaps=gaps)
    raise CkptError("nothing to redo", "'git ckpt redo' reverses a 'git ckpt undo'")


def _never_redone(journal: Journal, entries: Sequence[Entry]) -> Iterator[Gap]:
    """No restore deletes a repository or a worktree."""
    for entry in entries:
        lost = filter(None, map(losses.name_of, journal.changes.paths_of(entry.id)))
        if any(name.startswith(losses.WORKTREES) for name in lost):
            yield Gap("worktree", None, f"the worktree that #{entry.id} removed is not removed again", is_final=True)
        if any(effect.rule == DELETES_REPOSITORY for effect in journal.effects.of_entry(entry.id)):
            yield Gap("worktree", None, f"what #{entry.id} deleted in .git is not deleted again", is_final=True)


def revert(ws: Workspace, current: State, entry: Entry, pathspec: Pathspec | None = None) -> Goal:
    action = action_to_revert(ws, entry, pathspec)
    if not action.has_changes:
        action = action.including_unsure()
    _require_something_done(ws.store, ws.journal, action, "none of these paths" if pathspec else "nothing")
    return as_revert(entry, taking_back(ws, current, "revert", action))


def action_to_revert(ws: Workspace, entry: Entry, pathspec: Pathspec | None) -> Action:
    if not picking.can_be_undone(entry):
        raise CkptError(f"entry {entry.id} is still running")
    action = bystanders.leave_out(ws.store, ws.journal, action_of(ws.journal, _with_its_turn(ws.journal, entry)))
    return action.limited_to(_files_in(pathspec)) if pathspec else action


def as_revert(entry: Entry, goal: Goal) -> Goal:
    """Unlike an undo, a revert refuses if there is a conflict, and marks no entry as undone."""
    if conflicts := [gap.path for gap in goal.gaps if gap.kind == "conflict" and gap.path]:
        raise CkptError(
            f"cannot revert entry {entry.id}: later changes conflict with it in {paths.listed(conflicts)}",
            "nothing was changed",
            f"'git ckpt revert {entry.id} -p' offers the hunks that do not conflict",
            f"'git ckpt restore {entry.id}^ -- PATH' takes a file back whole, later changes included",
        )
    return goal._replace(only_own_effects=True)


def taking_back(ws: Workspace, current: State, verb: str, action: Action) -> Goal:
    merge, git = Merge(ws.worktree, ws.store), GitGoal(ws.store, current)
    gaps = goals.missed_gaps([action.first]) + goals.excluded_gaps(current, action.paths)
    if action.is_whole:
        gaps += [part.gap(verb) for part in elsewhere.standing(ws.journal, action.entries)]
    state = goals.take_back(
        ws.store, ws.journal, merge, current._replace(unsettled=frozenset()), action.steps, action.entries
    )
    source = current
    for checkpoint in sorted(action.steps, reverse=True):
        source, after = goals.around(ws.store, ws.journal, checkpoint)
        changed = action.steps[checkpoint]
        git.take_back(source, after, changed, may_unpush=action.first.kind == RESTORE)
        if paths.INDEX in changed and git.head.commit == source.head.commit:
            state = state._replace(staged=_index_taken_back(ws.worktree, ws.store.vault, state, source, after, gaps))

    notes = list(git.notes)
    for path, reason in sorted(picking.lost_paths(ws.store, ws.journal, action).items()) if action.is_whole else ():
        if ws.store.manifests.lookup(current.manifest, path):
            continue
        if not action.has_changes:
            why = f"it was deleted, and is not stored ({WORDS[reason]}); {how_to_rebuild(path, reason)}"
            gaps.append(Gap("skipped", path, why))
        elif reason != Reason.CACHE or not paths.split(path)[1].startswith((b"__", b".")):
            notes.append(f"{paths.quoted(path)} does not come back ({WORDS[reason]}).")

    unsure = action.unsure_paths
    return Goal(
        verb,
        f"{action.first.id}^",
        git.applied_to(state),
        source,
        action.first.began,
        min(action.steps, default=(action.first.before or 0) + 1) - 1,
        moment=ws.journal.moment_before(action.first),
        steps=action.steps.keys(),
        taken_back=action.entries,
        gaps=[*gaps, *git.gaps, *goals.conflict_gaps(merge.conflicts)],
        kept=sorted(unsure.union(path for path in action.others - action.paths if not paths.is_git_state(path))),
        unsure=sorted(unsure),
        takes_unsure=action.takes_unsure,
        notes=notes,
        outside=action.outside,
        returning={
            name: at for at, changed in action.steps.items() for name in filter(None, map(losses.name_of, changed))
        },
    )


def _index_taken_back(
    worktree: Worktree, vault: Vault, state: State, before: State, after: State, gaps: list[Gap]
) -> StoredIndex:
    """The index of `state`, without the change from `before` to `after`."""
    if state.staged == after.staged:
        return before.staged
    index = worktree.index
    base, ours, theirs = (each.staged.load(vault) for each in (after, state, before))
    merged, clashes = index.merge(base, ours, theirs)
    if clashes:
        gaps.append(Gap("index", None, f"{paths.quoted(min(clashes))} was staged again since, and stays so"))
    # The edits go onto the real index, so they must cover what later steps have taken back as well.
    edits = {**index.records(ours, index.changed_paths(index.read(), ours)), **merged}
    return StoredIndex.store(vault, index.read(edits))
