"""Finds out whether a repository or a worktree that was at some place is gone, and what can bring it back."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.git.repository import Repository, discover, ours_in
from git_ckpt.journal.entries import COMMAND, DESTRUCTIVE, HOST, OUTSIDE, TOOL, Entry, RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.spare import directory as spares
from git_ckpt.spare.directory import Record, Spare
from git_ckpt.store import database, replica
from git_ckpt.store.commits import MAIN

_RECENT = 86_400  # seconds for which a deletion is what `undo` means, although another repository is there now


class Loss(NamedTuple):
    root: str  # of the workspace
    workspace: str  # its id
    git_dir: str  # the one that the worktrees share
    spare: Spare | None  # set if the git directory is gone too, and has to be rebuilt from it

    @property
    def journal_directory(self) -> str:
        return self.spare.store if self.spare else ours_in(self.git_dir)

    def describe(self) -> str:
        if not self.spare:
            return f"the worktree at '{self.root}' is gone, but its checkpoints are not"
        what = "damaged or replaced" if os.path.lexists(self.git_dir) else "gone"
        return f"the repository that was at '{self.root}' is {what}, but it has a spare"


class Ending(NamedTuple):
    """How a lost workspace's journal ends."""

    checkpoint: int | None
    destroyer: Entry | None  # its newest entry, if that never ended
    is_certain: bool  # that entry is known to delete repositories or worktrees


def repository_at(place: str) -> Repository | None:
    """The repository that git finds from a place, which need not exist. None also if its config is unreadable."""
    while not os.path.isdir(place):
        place = os.path.dirname(place)
    try:
        return discover(place, obey_environment=False)
    except CkptError as error:
        if means_no_repository(error):
            return None
        raise


def means_no_repository(error: CkptError) -> bool:
    return error.message.startswith(("not a git repository", "invalid gitfile")) or (
        error.message.startswith("bad config") and error.message.endswith("git/config")
    )


def at(place: str, found: Repository | None) -> Loss | None:
    """The loss of the innermost workspace that held a place. `found` is the repository that is there now."""
    candidates = [
        (root, workspace, spare, record)
        for spare, record in spares.readable()
        for workspace, root in {MAIN: record.git_dir, **record.roots}.items()
        if files.is_within(place, root) and record.is_of_this_host and not record.is_superseded
        if found is None or files.is_within(root, found.root)
    ]
    candidates.sort(key=lambda each: (len(each[0]), each[2].updated()), reverse=True)
    losses = (_loss_of(root, workspace, spare, record, found) for root, workspace, spare, record in candidates)
    if loss := next(filter(None, losses), None):
        return loss
    if found is None:
        _refuse_newer_spare(place)
    return None


def latest() -> Loss | None:
    """Of the lost repositories, wherever they were, the one that was used last."""
    ours = [(spare, record) for spare, record in spares.readable() if record.is_of_this_host]
    for spare, record in sorted(ours, key=lambda each: each[0].updated(), reverse=True):
        if not record.is_superseded and not spare.has_repository(record):
            return of_spare(spare, record)
    return None


def _loss_of(root: str, workspace: str, spare: Spare, record: Record, found: Repository | None) -> Loss | None:
    is_found = found is not None and found.root == root
    is_unreadable = not is_found and record.git_dir == f"{root}/.git"
    if is_unreadable or not spare.has_repository(record):
        return of_spare(spare, record)
    if is_found:
        return None
    return Loss(root, MAIN, record.git_dir, None) if workspace == MAIN else of_worktree_in(record.git_dir, root)


def of_spare(spare: Spare, record: Record) -> Loss:
    return Loss(spares.main_root(record), MAIN, record.git_dir, spare)


def of_worktree_in(git_dir: str, root: str) -> Loss | None:
    """The loss of a linked worktree, which needs no spare. Of several that were at `root`, it is the last."""
    with suppress(OSError, sqlite3.Error), closing(replica.open_existing(ours_in(git_dir))) as db:
        ids = (id for id, recorded in Journal(db, MAIN).roots().items() if recorded == root and id != MAIN)
        tips = [tip for id in ids if (tip := Journal(db, id).checkpoints.tip()) and tip.state]
        if tips:
            return Loss(root, max(tips).workspace, git_dir, None)
    return None


def has_just_recovered(repo: Repository) -> bool:
    """Whether the last thing that was recorded in any of a repository's worktrees is a recovery."""
    with suppress(OSError, sqlite3.Error), closing(replica.open_existing(repo.store_dir)) as db:
        journal = Journal(db, MAIN)
        newest = filter(None, (newest_command(journal.of_workspace(id)) for id in journal.workspaces()))
        last = max(newest, key=lambda entry: entry.id, default=None)
        return isinstance(last, RestoreEntry) and last.verb == "recover"
    return False


def _refuse_newer_spare(place: str) -> None:
    while place != "/":
        if id := spares.id_at(place):
            Spare(id).read()
        place = os.path.dirname(place)


def ending_of(loss: Loss) -> Ending:
    with closing(replica.open_existing(loss.journal_directory)) as db:
        if (version := database.version(db)) > database.FORMAT:
            raise NewerFormatError("the spare's journal", version)
        journal = Journal(db, loss.workspace)
        tip = journal.checkpoints.tip()
        newest = newest_command(journal)
        destroyer = newest if newest and newest.ended is None and newest.kind in (COMMAND, TOOL) else None
        return Ending(tip.id if tip and tip.state else None, destroyer, is_destructive(journal, destroyer))


def newest_command(journal: Journal) -> Entry | None:
    """The newest entry, less those that only ran `git ckpt` and the outside changes."""
    return next((entry for entry in journal.entries() if entry.role != HOST and entry.kind != OUTSIDE), None)


def is_destructive(journal: Journal, entry: Entry | None) -> bool:
    return entry is not None and any(effect.kind == DESTRUCTIVE for effect in journal.effects.of_entry(entry.id))


def is_meant_by_undo(loss: Loss, found: Repository | None) -> bool:
    """Where there is a repository, only if the last thing that anyone recorded here was destroying the old one."""
    if found is None:
        return True
    destroyer = ending_of(loss).destroyer if loss.spare else None
    if destroyer is None or time.time() - destroyer.began > _RECENT:
        return False
    if not os.path.exists(f"{found.store_dir}/{database.FILE_NAME}"):
        return True
    with closing(replica.open_existing(found.store_dir)) as db:
        if database.version(db) != database.FORMAT:
            return True
        # The destroying line itself can have an entry here too, whose beginning was not seen.
        later = (each for each in Journal(db, MAIN).entries() if each.began > destroyer.began)
        return all(each.role == HOST or each.kind == OUTSIDE or each.command == destroyer.command for each in later)
