"""Makes git know a lost worktree again, under its old id, so that it can be opened with its checkpoints."""

import os

from git_ckpt.errors import CkptError
from git_ckpt.git import shadow
from git_ckpt.git.repository import git_directories, ours_in, workspace_ids
from git_ckpt.platform import files
from git_ckpt.recovery import marker as markers
from git_ckpt.recovery.git_directory import git_in, point_at
from git_ckpt.recovery.marker import Marker
from git_ckpt.spare import mirror
from git_ckpt.store.commits import MAIN, auto_ref


def is_present(common_dir: str, workspace: str) -> bool:
    git_dir = workspace_ids(common_dir).get(workspace)
    return git_dir is not None and os.path.isfile(_pointer_of(git_dir))


def _pointer_of(git_dir: str) -> str:
    """Where git believes that a linked worktree's `.git` file is."""
    recorded = os.fsdecode(files.read_if_present(f"{git_dir}/gitdir") or b"").removesuffix("\n")
    return os.path.normpath(os.path.join(git_dir, recorded))


def reattach(common_dir: str, workspace: str, root: str, marker: Marker) -> None:
    """Leaves a worktree at `root`, with `marker` in it. Files that are there stay. It may be the second attempt."""
    scratch = f"{ours_in(common_dir)}/returning/{os.path.basename(root)}"
    git_dir = common_dir if workspace == MAIN else workspace_ids(common_dir).get(workspace)
    if (
        git_dir
        and _pointer_of(git_dir) not in (f"{root}/.git", f"{scratch}/.git")
        and is_present(common_dir, workspace)
    ):
        raise CkptError(f"the worktree that was at '{root}' is now at '{os.path.dirname(_pointer_of(git_dir))}'")
    if os.path.isdir(f"{root}/.git") or _names_other_worktree(root, git_dir):
        raise CkptError(f"another repository or worktree is at '{root}' now", "move it away, and try again")

    if git_dir is None:
        git_dir = _add_at(common_dir, workspace, scratch)
        marker = marker._replace(is_new_worktree=True)
    os.makedirs(ours_in(git_dir), 0o700, exist_ok=True)
    if markers.read(ours_in(git_dir)) is None:
        marker.write(ours_in(git_dir))
    os.makedirs(root, exist_ok=True)
    if workspace != MAIN:
        files.replace(f"{ours_in(git_dir)}/id", workspace.encode())
        files.replace(f"{git_dir}/gitdir", os.fsencode(f"{root}/.git\n"))
        mirror.remove(os.path.dirname(scratch))
    if git_dir != os.path.realpath(shadow.git_dir_of(root)):
        point_at(root, git_dir)


def _names_other_worktree(root: str, git_dir: str | None) -> bool:
    pointer = os.fsdecode(files.read_if_present(f"{root}/.git") or b"").removeprefix("gitdir: ").removesuffix("\n")
    named = os.path.realpath(os.path.join(root, pointer))
    return (
        bool(pointer) and named != git_dir and os.path.exists(f"{named}/HEAD") and _pointer_of(named) == f"{root}/.git"
    )


def _add_at(common_dir: str, workspace: str, scratch: str) -> str:
    """Has git add a worktree, and returns its git directory. git wants an empty directory, so it gets a scratch one."""

    def added() -> list[str]:
        return [each for each in git_directories(common_dir)[1:] if _pointer_of(each) == f"{scratch}/.git"]

    for leftover in (*added(), scratch):
        mirror.remove(leftover)
    git = git_in(common_dir)
    start = git.text("rev-parse", "--quiet", "--verify", auto_ref(workspace), accept=(0, 1)) or "HEAD"
    git.run("worktree", "add", "--quiet", "--no-checkout", "--detach", scratch, start)
    return added()[0]
