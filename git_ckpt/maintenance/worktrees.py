"""Which of a repository's workspaces exist, and what killed processes left in them."""

import os
import time
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository, discover, git_directories, ours_in
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.commits import MAIN
from git_ckpt.store.vault import Vault, remove_strays

_LOCK_SECONDS = 1  # git itself waits a tenth of this for the lock on a ref


def reachable(repo: Repository) -> list[Repository]:
    """This worktree, and the others whose files are there."""
    found = {repo.git_dir: repo}
    for line in repo.git.text("worktree", "list", "--porcelain").split("\n"):
        with suppress(CkptError):
            if line.startswith("worktree ") and os.path.isdir(root := line.removeprefix("worktree ")):
                other = discover(root, obey_environment=False)
                found.setdefault(other.git_dir, other)
    return [each for each in found.values() if each.common_dir == repo.common_dir]


def present(repo: Repository, journal: Journal) -> set[str]:
    """A worktree whose files are missing still counts until `git worktree prune`: its disk may come back."""
    ids = (files.read_if_present(f"{ours_in(each)}/id") for each in git_directories(repo.common_dir)[1:])
    return {MAIN, journal.workspace, *(id.decode(errors="replace").strip() for id in ids if id)}


def remove_leftovers(repo: Repository, vault: Vault) -> None:
    """Call it under the lock, outside a transaction."""
    remove_strays(vault)
    remove_temporaries(repo.common_dir)


def remove_temporaries(common_dir: str) -> None:
    """Every one of these is written under the lock, so under the lock none is in use."""
    from glob import escape, glob

    for temporary in glob(f"{escape(common_dir)}/objects/tmp_obj_ckpt?"):
        files.remove_if_present(temporary)
    for directory in git_directories(common_dir):
        with suppress(OSError):
            if os.path.samefile(f"{directory}/index.lock", f"{directory}/ckpt-index"):
                os.unlink(f"{directory}/index.lock")
        for name in ("ckpt-index", "ckpt-index.lock", "ckpt/table.new", "ckpt/id.new"):
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(f"{directory}/{name}")
    _remove_stale_locks(common_dir)


def _remove_stale_locks(common_dir: str) -> None:
    """A git of ours that was killed leaves a lock on our ref, which would fail the user's `git gc`.

    The user's git takes such locks too, but only in passing.
    """
    walks = (os.walk(f"{common_dir}/{top}{NAMESPACE}") for top in ("", "logs/"))
    found = (f"{directory}/{name}" for walk in walks for directory, _, names in walk for name in names)
    if locks := {path: files.signature(path) for path in found if path.endswith(".lock")}:
        time.sleep(_LOCK_SECONDS)
    for path, signature in locks.items():
        if files.signature(path) == signature:
            files.remove_if_present(path)
