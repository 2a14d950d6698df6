"""Which of a repository's worktrees still exist."""

import os
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository, discover, own_directories
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.commits import MAIN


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
    ids = (files.read_if_present(f"{each}/id") for each in own_directories(repo.common_dir)[1:])
    return {MAIN, journal.workspace, *(id.decode(errors="replace").strip() for id in ids if id)}
