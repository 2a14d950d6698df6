"""Which of a repository's worktrees still exist."""

import os
from contextlib import suppress

from git_ckpt.capture.checkpoint import take
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository, discover, workspace_ids
from git_ckpt.journal.journal import Journal
from git_ckpt.store.commits import MAIN
from git_ckpt.workspace import Workspace


def reachable(repo: Repository) -> list[Repository]:
    """This worktree, and the others whose files are there."""
    found = {repo.git_dir: repo}
    for line in repo.git.text("worktree", "list", "--porcelain").split("\n"):
        root = line.removeprefix("worktree ")
        if line.startswith("worktree ") and os.path.isdir(root):
            with suppress(CkptError):
                other = discover(root, obey_environment=False)
                found.setdefault(other.git_dir, other)
    return [each for each in found.values() if each.common_dir == repo.common_dir]


def present(repo: Repository, journal: Journal) -> set[str]:
    """Their workspaces' ids. One whose files are missing counts until `git worktree prune`: its disk may return."""
    return {MAIN, journal.workspace, *workspace_ids(repo.common_dir)}


def checkpoint_before_removal(repo: Repository, journal: Journal, command: str) -> None:
    """Takes a checkpoint of each other worktree that a `git worktree remove` may mean. The caller holds no lock.

    The hooks do that for a worktree whose path is on the line, but git also accepts its bare name.
    """
    recorded = {root for id, root in journal.roots().items() if journal.of_workspace(id).running()}
    for other in reachable(repo):
        if other.is_linked and other.root not in (repo.root, *recorded) and os.path.basename(other.root) in command:
            with suppress(CkptError, OSError), Workspace(other, lenient=True) as ws:
                take(ws)
