"""Makes an empty linked worktree, and removes one without trace."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from git_ckpt.errors import CkptError
from git_ckpt.git import branches
from git_ckpt.git.head import Head
from git_ckpt.git.repository import Repository, discover
from git_ckpt.ipc import control
from git_ckpt.platform import files
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace


def check_free(repo: Repository, directory: str) -> None:
    """Raises unless a worktree can be made at `directory`."""
    if os.path.lexists(directory) and not (os.path.isdir(directory) and not os.listdir(directory)):
        raise CkptError(f"'{directory}' already exists and is not an empty directory")
    topmost_new = [directory, *_missing_parents(directory)][-1]
    parent = os.path.dirname(topmost_new)
    if not os.path.isdir(parent):
        raise CkptError(f"'{parent}' is not a directory")
    if files.is_within(directory, repo.common_dir):
        raise CkptError(f"'{directory}' is inside the git directory")


@contextmanager
def created(source: Repository, store: Store, directory: str, head: Head, stand_in: str) -> Iterator[Workspace]:
    """An empty worktree, on a new branch or detached. If the `with` fails, it is removed again.

    `git worktree add` needs a commit, so `stand_in` is used if `head` is unborn. The caller holds no lock.
    """
    check_free(source, directory)
    with ExitStack() as undo:
        if os.path.isdir(directory):
            undo.callback(os.makedirs, directory, os.stat(directory).st_mode & 0o7777, exist_ok=True)
        for parent in reversed(list(_missing_parents(directory))):
            os.mkdir(parent)
            undo.callback(_remove_if_empty, parent)
        if head.branch and head.commit:
            branches.point(source, head.branch, head.commit, None, "fork")
            undo.callback(source.git.run, "update-ref", "-d", head.branch)
        undo.callback(_remove_if_empty, f"{source.common_dir}/worktrees")
        source.git.run("worktree", "add", "--quiet", "--no-checkout", "--detach", directory, head.commit or stand_in)
        undo.callback(remove_tree, directory)
        repo = discover(directory, obey_environment=False)
        undo.callback(_unregister, repo)
        if head.branch:
            repo.git.run("symbolic-ref", "HEAD", head.branch)
        with Workspace(repo, store.progress, lenient=True) as fork:
            try:
                yield fork
            except BaseException:
                with suppress(Exception):  # on a full disk, say. gc does the same later.
                    _forget_history(store, fork)
                raise
        undo.pop_all()


def discard(store: Store, fork: Workspace) -> None:
    """Removes a worktree, with its automatic checkpoints. The caller holds no lock."""
    _forget_history(store, fork)
    remove_tree(fork.repo.root)
    _unregister(fork.repo)


def _forget_history(store: Store, fork: Workspace) -> None:
    """Drops the fork's automatic checkpoints. git runs through the original's `store`: the fork may be deleted."""
    control.stop(fork.worktree.own_dir)
    fork.store.objects.close()
    with fork.store.transaction():
        fork.journal.checkpoints.mark_all_gone()
        for entry in fork.journal.running():
            fork.journal.update(entry, ended=entry.began)
    with store.locked():
        store.refs.delete(fork.journal.auto_ref)


def _unregister(repo: Repository) -> None:
    """Removes git's own record of a linked worktree."""
    assert repo.is_linked
    remove_tree(repo.git_dir)
    _remove_if_empty(os.path.dirname(repo.git_dir))


def _missing_parents(directory: str) -> Iterator[str]:
    """Nearest first."""
    parent = os.path.dirname(directory)
    while not os.path.lexists(parent):
        yield parent
        parent = os.path.dirname(parent)


def _remove_if_empty(directory: str) -> None:
    with suppress(OSError):
        os.rmdir(directory)


def remove_tree(top: str) -> None:
    """Like `rm -rf`, but it also removes read-only directories, such as those of Go's module cache."""
    shutil.rmtree(top, ignore_errors=True)
    if os.path.isdir(top) and not os.path.islink(top):
        os.chmod(top, 0o700)
        for directory, names, _ in os.walk(top):
            for path in (os.path.join(directory, name) for name in names):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(top)
