"""Removes every trace of git ckpt from a repository. It opens no workspace, so a damaged store is no obstacle."""

import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git import shadow
from git_ckpt.git.refs import NAMESPACE, Refs
from git_ckpt.git.repository import Repository, git_directories, own_directories
from git_ckpt.maintenance import leftovers
from git_ckpt.platform import files
from git_ckpt.restore.intent import WAYS_OUT
from git_ckpt.store import commits, integrity, lock

_SECTION = f"gc.{NAMESPACE}*"


class Traces(NamedTuple):
    refs: list[str]
    saved: int  # how many of them are saves
    size: int  # of the store


def find(repo: Repository) -> Traces:
    refs = repo.git.text("for-each-ref", "--format=%(refname)", NAMESPACE).split()
    size = 0
    for own_dir in own_directories(repo.common_dir):
        for directory, _, names in os.walk(own_dir):
            for name in names:
                with suppress(OSError):
                    size += os.path.getsize(f"{directory}/{name}")
    return Traces(refs, sum(map(commits.is_saved_ref, refs)), size)


def remove(repo: Repository, unhook: Callable[[], None]) -> None:
    """The store goes last, so that a removal that is killed leaves no ref without its state."""
    store = repo.store_dir
    if integrity.has_unfinished_restore(store):
        raise CkptError("a restore is unfinished, here or in another worktree", WAYS_OUT)
    os.makedirs(store, 0o700, exist_ok=True)
    files.remove_if_present(f"{store}/enabled")
    files.replace(f"{store}/disabled", durable=False)  # or a hook could start another daemon
    unhook()
    with lock.holding(store) as held:
        refs = Refs(repo, held.for_children)
        if names := refs.list(NAMESPACE):
            refs.delete(*names)
        if any(key.startswith(f"{_SECTION}.") for key in repo.settings):
            repo.git.run("config", "--local", "--remove-section", _SECTION, accept=(0, 128))
        leftovers.remove_temporaries(repo.common_dir)
        doomed = [f"{repo.common_dir}/{NAMESPACE}", f"{repo.common_dir}/logs/{NAMESPACE}"]
        doomed += (f"{git_dir}/ckpt-empty" for git_dir in git_directories(repo.common_dir))
        doomed += reversed(own_directories(repo.common_dir))
        for directory in filter(os.path.isdir, doomed):
            shutil.rmtree(directory)
    # A plain directory's git directory is ours too, unless `promote` has made a branch or `fork` a worktree there.
    if is_shadow(repo) and not repo.git.run("for-each-ref") and len(git_directories(repo.common_dir)) == 1:
        shutil.rmtree(repo.common_dir)


def is_shadow(repo: Repository) -> bool:
    """Whether the repository is one that `enable --shadow` made for a plain directory."""
    return repo.common_dir == os.path.realpath(shadow.git_dir_of(repo.root))


def prune_command(repo: Repository) -> str | None:
    """The command that removes the objects that only purged checkpoints had. None if the repository itself has gone."""
    if not os.path.isdir(repo.common_dir):
        return None
    options = [f"--git-dir={repo.common_dir}"] if is_shadow(repo) else []
    return shlex.join(["git", *options, "gc", "--prune=now"])
