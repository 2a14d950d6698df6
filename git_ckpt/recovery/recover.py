"""Recovers a lost workspace: first its git directory, then git's record of the worktree, then its files."""

import os
import tempfile
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository, discover, ours_in, workspace_ids
from git_ckpt.platform import files as system_files
from git_ckpt.recovery import files, finding, git_directory, worktree
from git_ckpt.recovery import marker as markers
from git_ckpt.recovery.finding import Loss
from git_ckpt.recovery.marker import Marker
from git_ckpt.restore.report import Gap, Report
from git_ckpt.spare import directory as spares
from git_ckpt.spare.directory import Record, Spare
from git_ckpt.store import lock
from git_ckpt.store.commits import MAIN
from git_ckpt.store.store import Progress
from git_ckpt.workspace import Workspace


def recover(loss: Loss, verb: str, progress: Progress, *, into: str | None = None) -> Report:
    """With `into`, the result is a repository of its own at that place, and the spare stays as it is."""
    if loss.spare is None:
        worktree.reattach(loss.git_dir, loss.workspace, loss.root, _marker_for(loss, verb))
    else:
        with lock.holding(loss.spare.directory):
            record, marker = _record_of(loss.spare), _marker_for(loss, verb, is_copy=bool(into))
            root, git_dir = (into, f"{into}/.git") if into else (loss.root, loss.git_dir)
            if markers.read(ours_in(git_dir)) is None or not spares.is_git_directory(git_dir):
                git_directory.rebuild(loss.spare, record, root, git_dir, marker, is_copy=bool(into))
    return finish(discover(into or loss.root, obey_environment=False), progress)


def finish(repo: Repository, progress: Progress) -> Report:
    """Brings back the files of a worktree that has a marker, and the worktrees that lay inside it."""
    marker = markers.read(repo.own_dir)
    if marker is None:
        raise CkptError("another git ckpt has finished this recovery meanwhile")
    with Workspace(repo, progress, lenient=True) as ws:
        gaps, notes = [], []
        for id, root in ws.journal.roots().items():
            if not repo.is_linked and id != MAIN and _is_missing(repo.common_dir, id, root):
                if system_files.is_within(root, repo.root):
                    gaps += bring_back_worktree(repo.common_dir, id, root, marker.verb, progress)
                else:
                    notes.append(f"The worktree at '{root}' is gone too; 'git ckpt recover {root}' brings it back.")
        report = files.bring_back(ws, marker)
        ws.worktree.save_table()
    return report._replace(gaps=[*report.gaps, *gaps], notes=[*report.notes, *notes])


def _is_missing(common_dir: str, workspace: str, root: str) -> bool:
    """Whether git knows of a linked worktree whose files are gone, or not all back yet."""
    git_dir = workspace_ids(common_dir).get(workspace)
    return git_dir is not None and (
        not worktree.is_present(common_dir, workspace) or markers.read(ours_in(git_dir)) is not None
    )


def bring_back_worktree(common_dir: str, workspace: str, root: str, verb: str, progress: Progress) -> list[Gap]:
    """For a worktree other than the one that the report is about. The caller holds no lock."""
    git_dir = workspace_ids(common_dir).get(workspace)
    if git_dir and worktree.is_present(common_dir, workspace) and markers.read(ours_in(git_dir)) is None:
        return []
    try:
        # If only git's record of it was lost, its files may be newer than its last checkpoint.
        marker = _marker_for(Loss(root, workspace, common_dir, None), verb)._replace(keep_after=0)
        worktree.reattach(common_dir, workspace, root, marker)
        report = finish(discover(root, obey_environment=False), progress)
    except CkptError as error:
        return [Gap("worktree", None, f"{error.message}; 'git ckpt recover {root}' tries again")]
    return [
        Gap("worktree", None, f"in '{os.path.join(root, os.fsdecode(gap.path or b''))}': {gap.reason}")
        for gap in report.gaps
    ]


def preview(loss: Loss, verb: str, progress: Progress, *, into: str | None = None) -> Report:
    """What `recover` would do. It is worked out in a scratch copy of the git directory."""
    own = spares.of_store(loss.git_dir)
    spare = loss.spare or (own[0] if own else None)
    if spare is None:
        raise CkptError("a dry run of a recovery needs the spare, and this repository has none")
    with tempfile.TemporaryDirectory(prefix="preview-", dir=spare.directory) as scratch:
        git_dir, marker = f"{os.path.realpath(scratch)}/.git", _marker_for(loss, verb, is_copy=bool(into))
        os.mkdir(git_dir)
        git_directory.assemble(spare, _record_of(spare), git_dir, is_copy=True)
        os.mkdir(empty := f"{os.path.dirname(git_dir)}/{os.path.basename(loss.root)}")
        if loss.workspace == MAIN:
            root = loss.root if os.path.isdir(loss.root) and not into else empty
            repo = Repository(
                root, git_dir, git_dir, git_directory.git_in(git_dir).text("rev-parse", "--show-object-format")
            )
        else:
            worktree.reattach(git_dir, loss.workspace, empty, marker)
            repo, marker = discover(empty, obey_environment=False), marker._replace(is_new_worktree=True)
        with Workspace(repo, progress, lenient=True, is_scratch=True) as ws:
            return files.bring_back(ws, marker, dry_run=True)


def _record_of(spare: Spare) -> Record:
    record = spare.read()
    if record is None:
        raise CkptError(f"the spare '{spare.directory}' has lost its record")
    return record


def _marker_for(loss: Loss, verb: str, *, is_copy: bool = False) -> Marker:
    if loss.spare and (unfinished := markers.read(ours_in(loss.spare.git))):
        return unfinished  # the repository was lost again before its files were back
    ending = finding.ending_of(loss)
    if ending.checkpoint is None and not loss.spare:
        raise CkptError(f"the worktree that was at '{loss.root}' has no checkpoint left")
    is_taken_back = ending.is_certain or not is_copy  # the original may still be there, and the command at work
    marker = Marker(verb, ending.checkpoint, ending.destroyer.id if ending.destroyer and is_taken_back else None)
    if verb != "undo" or _holds_another_repository(loss):
        return marker
    # `undo` takes back only the accident. Unless that is known to be the last command, any edit may be a person's.
    noticed = loss.spare.gone_since() if loss.spare else None
    return marker._replace(keep_after=noticed if ending.is_certain else 0)


def _holds_another_repository(loss: Loss) -> bool:
    with suppress(CkptError):
        found = finding.repository_at(loss.root)
        has_history = (
            found
            and found.root == loss.root
            and found.git.run("rev-parse", "--quiet", "--verify", "HEAD", accept=(0, 1))
        )
        return bool(has_history)
    return False
