"""The goals of `undo`, `redo` and `revert`: each takes back some entries and keeps later work."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.git.state import count_commits
from git_ckpt.journal.entries import (
    BACKGROUND,
    FOREGROUND,
    RESTORE,
    CommandEntry,
    Entry,
    RestoreEntry,
)
from git_ckpt.journal.journal import Journal
from git_ckpt.restore import goals
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


class _Share(NamedTuple):
    """What some entries changed, by checkpoint, and what only happened to change while they ran."""

    steps: dict[int, set[bytes]]
    others: set[bytes]


def undo(ws: Workspace, current: State) -> Goal:
    for entry in ws.journal.undoable_entries():
        if (isinstance(entry, RestoreEntry) and entry.is_undo_or_redo) or not _can_be_undone(entry):
            continue
        turn = ws.journal.of_turn(entry.turn) if entry.turn else [entry]
        group = [each for each in turn if not each.undone and _can_be_undone(each)]
        if (share := _share_of(ws.journal, group)).steps or _put_states_back(entry):
            goal = _taking_back(ws, current, "undo", group, share)
            return goal._replace(marks={each.id: True for each in group})
    raise CkptError(
        "nothing to undo: no recorded command, agent turn or restore has changed anything",
        "'git ckpt log' shows what was recorded; 'git ckpt restore CKPT' also takes back outside changes",
    )


def _can_be_undone(entry: Entry) -> bool:
    """An agent tells of no end to a call that was interrupted, and a line may run the undo itself.

    Passing over either would take back older work instead. What has been left running is in the background.
    """
    return entry.ended is not None or (entry.role == FOREGROUND and entry.kind != RESTORE)


def _put_states_back(entry: Entry) -> bool:
    return isinstance(entry, RestoreEntry) and bool(entry.put_back)


def redo(ws: Workspace, current: State) -> Goal:
    undone = [entry for entry in ws.journal.undone_entries() if entry.undone != entry.id]
    for id in sorted({entry.undone or 0 for entry in undone}, reverse=True):
        last = ws.journal.get(id)
        if isinstance(last, RestoreEntry) and last.verb == "undo":
            again = [entry for entry in reversed(undone) if entry.undone == id]
            group = ws.journal.of_turn(last.turn) if last.turn else [last]
            goal = _taking_back(ws, current, "redo", group, _share_of(ws.journal, group))
            return goal._replace(taken_back=again, marks={each.id: False for each in again}, only_own_effects=True)
    raise CkptError("nothing to redo", "'git ckpt redo' reverses a 'git ckpt undo'")


def revert(ws: Workspace, current: State, entry: Entry) -> Goal:
    if not _can_be_undone(entry):
        raise CkptError(f"entry {entry.id} is still running")
    group = ws.journal.of_turn(entry.id) if entry.turn == entry.id else [entry]
    share = _share_of(ws.journal, group)
    has_effects = any(effect.entry == entry.id for effect in ws.journal.effects.standing(entry.began))
    if not (share.steps or has_effects or _put_states_back(entry)):
        raise CkptError(f"entry {entry.id} changed nothing", "'git ckpt log' shows what each entry changed")
    goal = _taking_back(ws, current, "revert", group, share)
    if conflicts := [gap.path for gap in goal.gaps if gap.kind == "conflict" and gap.path]:
        raise CkptError(
            f"cannot revert entry {entry.id}: later changes conflict with it in {paths.listed(conflicts)}",
            "nothing was changed",
            f"'git ckpt restore {entry.id}^ -- PATH' takes a file back whole, later changes included",
        )
    return goal._replace(only_own_effects=True)


def _share_of(journal: Journal, group: Sequence[Entry]) -> _Share:
    ids, share = {entry.id for entry in group}, _Share(defaultdict(set), set())
    for entry in group:
        for at, _, own in journal.changes.of_entry(entry.id):
            lost = set[bytes]()
            for _, id, changed in journal.changes.at(at):
                if id not in ids and (rival := journal.get(id)):
                    lost.update(_likelier_of(journal, rival, entry, set(own).intersection(changed)))
            share.others.update(lost)
            if won := set(own) - lost:
                share.steps[at].update(won)
    return share


def _likelier_of(journal: Journal, rival: Entry, entry: Entry, disputed: set[bytes]) -> list[bytes]:
    """Of the changes with both as candidates, those that are rather the rival's: a server's log, say."""
    unnamed = [path for path in disputed if os.fsdecode(paths.split(path)[1]) not in entry.command]
    if not unnamed or entry.role == BACKGROUND:
        return unnamed
    if not (isinstance(rival, CommandEntry) and rival.passed) or rival.id > entry.id:
        return []
    times = Counter(path for each in journal.changes.of_entry(rival.id) for path in each.paths)
    return [path for path in unnamed if times[path] > 2]


def _taking_back(ws: Workspace, current: State, verb: str, group: Sequence[Entry], share: _Share) -> Goal:
    merge, gaps = Merge(ws.worktree, ws.store), goals.missed_gaps(group[:1])
    gaps += goals.excluded_gaps(current, set().union(*share.steps.values()))
    state = goals.take_back(ws.store, ws.journal, merge, current._replace(unsettled=frozenset()), share.steps)
    source = current
    for id in sorted(share.steps, reverse=True):
        source, after = goals.around(ws.store, ws.journal, id)
        state = _rewind_git(
            ws.worktree,
            ws.store.vault,
            state,
            source,
            after,
            share.steps[id],
            gaps,
            may_unpush=group[0].kind == RESTORE,
        )
    return Goal(
        verb,
        f"{group[0].id}^",
        state,
        source,
        group[0].began,
        min(share.steps, default=1) - 1,
        steps=share.steps.keys(),
        taken_back=group,
        gaps=[*gaps, *goals.conflict_gaps(merge.conflicts)],
        kept=sorted(share.others.difference(*share.steps.values(), [paths.INDEX, paths.HEAD])),
    )


def _rewind_git(
    worktree: Worktree,
    vault: Vault,
    state: State,
    before: State,
    after: State,
    changed: set[bytes],
    gaps: list[Gap],
    *,
    may_unpush: bool,
) -> State:
    """Takes back one step's change to HEAD and the index, unless HEAD has moved on since."""
    if before.operation != after.operation:
        state = state._replace(operation=before.operation)
    if paths.HEAD in changed:
        if state.head != after.head:
            gaps.append(Gap("head", None, f"HEAD has moved again since, so it stays on {state.head.describe()}"))
        elif not may_unpush and _would_unpush(worktree.repo, before, after):
            gaps.append(Gap("head", None, f"HEAD stays on {state.head.describe()}: a remote has commits that would go"))
        else:
            state = state._replace(head=goals.reachable_head(worktree.repo, state.head, before.head, gaps))
    if paths.INDEX not in changed or state.head.commit != before.head.commit:
        return state
    if state.staged == after.staged:
        return state._replace(staged=before.staged)

    base, ours, theirs = (each.staged.load(vault) for each in (after, state, before))
    merged, clashes = worktree.index.merge(base, ours, theirs)
    if clashes:
        gaps.append(Gap("index", None, f"{paths.quoted(min(clashes))} was staged again since, and stays so"))
    # The edits go onto the real index, so they must cover what earlier steps have taken back as well.
    edits = {
        **worktree.index.records(ours, worktree.index.changed_paths(worktree.index.read(), ours)),
        **merged,
    }
    return state._replace(staged=StoredIndex.store(vault, worktree.index.read(edits)))


def _would_unpush(repo: Repository, before: State, after: State) -> bool:
    if after.head.commit is None or after.head.branch is None or before.head.branch != after.head.branch:
        return False
    span = [after.head.commit], [before.head.commit] if before.head.commit else []
    return count_commits(repo, *span) != count_commits(repo, *span, "--remotes")
