"""The last step of a recovery: an ordinary restore of the last checkpoint, in a worktree that has its marker."""

import os
import time
from contextlib import suppress
from functools import partial

from git_ckpt import paths
from git_ckpt.capture import losses, recording
from git_ckpt.git.index import Index
from git_ckpt.git.process import GitError
from git_ckpt.journal.entries import RESTORE, RestoreEntry
from git_ckpt.recovery import checkout, git_directory
from git_ckpt.recovery import marker as markers
from git_ckpt.recovery.marker import Marker
from git_ckpt.restore import goals, intent, protocol
from git_ckpt.restore.actions import action_of
from git_ckpt.restore.git_goal import GitGoal
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.outside import OutsideRestore
from git_ckpt.restore.report import Changed, Gap, Origin, Report
from git_ckpt.scope import included
from git_ckpt.spare import objects
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import EMPTY, as_root
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_MANY_FILES = 1000
REPOSITORY = "repository"  # what a report calls the git directory as a whole


def bring_back(ws: Workspace, marker: Marker, *, dry_run: bool = False) -> Report:
    with ws.store.locked():
        if not dry_run:
            for git_dir in (ws.repo.common_dir, f"{ws.repo.root}/.git"):
                git_directory.remove_draft_directory(git_dir)
        checkpoint = ws.journal.checkpoints.get(marker.checkpoint)
        target = ws.store.state(checkpoint) if checkpoint else None
        ws.worktree.index.remove_own_lock()
        if not os.path.exists(f"{ws.repo.git_dir}/index"):
            _fill_index(ws, target, marker)
        with ws.store.transaction():
            _end_lost_entries(ws, marker)
        head_start = None
        if target and not dry_run and _is_worth_a_head_start(ws, target):
            marker = marker._replace(keep_after=None)  # or a second attempt would take a half-written file for an edit
            marker.write(ws.worktree.own_dir)
            head_start = _head_start(ws, target, marker.verb)
        # A restore that the loss or a kill has interrupted is simply planned again.
        aim = partial(_goal, ws, marker, target, checkpoint.time if checkpoint else time.time())
        with OutsideRestore(ws) as outside:
            restore = partial(protocol.restore, ws, resuming=True, companions=[outside])
            if head_start:
                report = restore(lambda current: aim(current)._replace(turn=head_start.id))
                report = _from_the_beginning(ws, report, head_start)
            else:
                report = restore(aim, dry_run=dry_run)
        with ws.store.transaction():
            ws.journal.facts.set(intent.RETURNING, None)
            ws.journal.facts.set(losses.REMOVAL_SEEN, None)
        markers.remove(ws.worktree.own_dir)
        ws.spare.note_git_change()
        return report


def _is_worth_a_head_start(ws: Workspace, target: State) -> bool:
    """If the worktree is empty, and has many files to get. The index must hold nothing but a tree."""
    is_large = ws.store.manifests.totals(as_root(target.manifest)).files[Tier.GIT] >= _MANY_FILES
    return (
        is_large and os.listdir(ws.repo.root) == [".git"] and ws.worktree.index.read() == Index(target.staged.tree, b"")
    )


def _head_start(ws: Workspace, target: State, verb: str) -> RestoreEntry:
    """It is journaled as the first attempt of a restore, which the next one ends and finishes."""
    with ws.store.transaction():
        entry = recording.begin(ws, RestoreEntry(command=f"git ckpt {verb}", verb=verb), os.getpid())
        entry = ws.journal.update(entry, turn=entry.id)
    ws.store.progress("Checking out", 0, 0)
    with suppress(GitError):  # the restore does the rest, or says why it cannot
        checkout.check_out(ws.repo, target.staged.tree)
    return entry


def _from_the_beginning(ws: Workspace, report: Report, head_start: RestoreEntry) -> Report:
    """The report of both attempts together: every path that is there now has been created."""
    origin = Origin(tuple(entry.id for entry in report.taken_back))
    now = ws.store.state(ws.journal.checkpoints.newest()).manifest
    changes = [Changed(path, "create", origin) for path, _, _ in ws.store.manifests.changes(EMPTY, now)]
    return report._replace(entry=head_start.id, changes=changes)


def _fill_index(ws: Workspace, target: State | None, marker: Marker) -> None:
    """This comes before the safety checkpoint, in which tracked files would otherwise count as untracked."""
    head = ws.repo.git.text("rev-parse", "--quiet", "--verify", "HEAD", accept=(0, 1)) or None
    if target and (marker.is_new_worktree or target.head.commit == head):
        index = target.staged.load(ws.store.vault)
        if spare := ws.spare.current():
            objects.bring_back(ws.repo, spare, [index.tree])
        ws.worktree.index.create(index)
    elif head:
        ws.worktree.index.create(Index(head, b""))


def _end_lost_entries(ws: Workspace, marker: Marker) -> None:
    """Their end hooks found no repository. The damage that is found now is credited to them."""
    for entry in ws.journal.running():
        if entry.id == marker.destroyer and entry.kind != RESTORE:
            recording.end(ws, entry, None)


def _goal(ws: Workspace, marker: Marker, target: State | None, when: float, current: State) -> Goal:
    returning = {losses.WORKTREES + ws.journal.workspace if ws.repo.is_linked else REPOSITORY: 0}
    notes: list[str] = []
    if not ws.repo.is_linked:
        notes += [
            f"The .git that was in the way is kept as '{each}'." for each in git_directory.replaced_in(ws.repo.git_dir)
        ]
    if target is None:
        gap = Gap(
            "missed",
            None,
            "no checkpoint was ever taken in this worktree; 'git restore .' brings back its tracked files",
        )
        return goals.of_state(marker.verb, "the repository", current, [gap])._replace(returning=returning, notes=notes)

    git = GitGoal(ws.store, current)
    if marker.is_new_worktree:
        git.restore_own(target)
    source = included.fitted(ws.store.manifests, target, current)
    kept = _later_edits(ws, source, current, marker.keep_after)
    left_alone = set(kept).union(*map(paths.ancestors, kept))
    left_alone |= {
        path for path, _, _ in ws.store.manifests.changes(source.manifest, current.manifest) if paths.is_beyond(path)
    }
    state = source
    if left_alone:
        state = goals.carry_over(
            Merge(ws.worktree, ws.store), current, current, source, lambda path: path not in left_alone
        )
    staged = target.staged if git.head.commit == target.head.commit else current.staged

    destroyer = ws.journal.get(marker.destroyer)
    label = f"{destroyer.id}^" if destroyer else ws.journal.checkpoint_names().get(marker.checkpoint or 0, "latest")
    if kept:
        notes.append(f"What changed after the loss is kept. 'git ckpt restore {label}' takes that back too.")
    return Goal(
        marker.verb,
        label,
        git.applied_to(state)._replace(staged=staged),
        source,
        when,
        marker.checkpoint,
        only_own_effects=True,
        moment=ws.journal.moment_before(destroyer) if destroyer else ws.journal.moment_at(when),
        taken_back=[destroyer] if destroyer else [],
        marks={destroyer.id: True} if destroyer else {},
        gaps=git.gaps,
        kept=kept,
        notes=notes,
        returning=returning,
        outside=action_of(ws.journal, [destroyer]).outside if destroyer and marker.verb == "undo" else {},
    )


def _later_edits(ws: Workspace, target: State, current: State, after: int | None) -> list[bytes]:
    """The paths that exist, differ from the checkpoint, and have changed since a time."""
    edited = []
    for path, _, now in ws.store.manifests.changes(target.manifest, current.manifest) if after is not None else ():
        with suppress(OSError):
            if now and os.lstat(path, dir_fd=ws.worktree.root_fd).st_ctime_ns > (after or 0):
                edited.append(path)
    return edited
