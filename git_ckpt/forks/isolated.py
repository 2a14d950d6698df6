"""Makes the throwaway fork for an isolated run, and takes it away again, also after a kill."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from git_ckpt import files, processes
from git_ckpt.capture import checkpoint
from git_ckpt.errors import CkptError
from git_ckpt.forks import fork as forks
from git_ckpt.forks import worktree
from git_ckpt.forks.marker import FORMAT, Marker
from git_ckpt.forks.throwaway import Throwaway
from git_ckpt.git.head import Head
from git_ckpt.git.repository import discover, git_directories, ours_in
from git_ckpt.restore.targets import Target
from git_ckpt.workspace import Workspace


def _forks_directory() -> str:
    return os.path.join(files.home("XDG_CACHE_HOME", "~/.cache"), "git-ckpt/isolated")


@contextmanager
def throwaway(ws: Workspace) -> Iterator[Throwaway]:
    """A fork of the workspace as it is, which goes when the `with` ends. The caller holds no lock."""
    with ws.transaction(durable=True):
        origin = checkpoint.take(ws)
        target = Target("the workspace", ws.state(origin), origin.time, origin)
    os.makedirs(_forks_directory(), 0o700, exist_ok=True)
    parent = os.path.realpath(tempfile.mkdtemp(dir=_forks_directory(), prefix="run-"))
    root, head = f"{parent}/{os.path.basename(ws.repo.root)}", target.state.head
    # A branch is checked out in one worktree only. An unborn HEAD cannot be detached, so it gets another.
    head = Head(head.commit, None if head.commit else f"refs/heads/ckpt-{os.path.basename(parent)}")
    marker = Marker(processes.owner_of(os.getpid()), ws.id, root, origin.id)
    try:
        with forks.made(ws, target, root, head, claim=marker.store) as made:
            yield Throwaway(ws, made.ws, marker, made.gaps)
            if head.branch:
                ws.repo.git.run("update-ref", "-d", head.branch)
            worktree.discard(ws, made.ws)
    finally:
        worktree.remove_tree(parent)


def clear_abandoned(ws: Workspace) -> list[str]:
    """Discards the forks of this workspace's killed runs. Returns the names that their states are saved under."""
    names = []
    for git_dir in git_directories(ws.repo.common_dir)[1:]:
        with suppress(ValueError, TypeError, OSError, CkptError):
            marker = Marker.load(ours_in(git_dir))
            if marker.format > FORMAT or marker.workspace != ws.id or processes.is_alive(marker.owner):
                continue
            repo = discover(marker.root, obey_environment=False)
            if (repo.root, repo.git_dir) != (marker.root, git_dir):
                continue
            with Workspace(repo, ws.progress, lenient=True) as fork:
                with fork.locked():  # two runs may have found it at once
                    if Marker.load(fork.own_dir) != marker:
                        continue
                    marker._replace(owner=processes.owner_of(os.getpid())).store(fork)
                if entry := fork.journal.get(marker.entry):
                    left = Throwaway(ws, fork, marker)
                    left.end(entry, None)
                    names.append(left.keep(left.note(), "was killed"))
                worktree.discard(ws, fork)
            os.rmdir(os.path.dirname(marker.root))
    return names
