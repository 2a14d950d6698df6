"""Gives each submodule in a fork a git directory of its own.

A submodule's `.git` only points to one. As it stands it would dangle in the fork, or share the original's index.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from git_ckpt.git.head import pointed_at
from git_ckpt.git.process import Git, GitError
from git_ckpt.restore.report import Gap
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_NOT_COPIED = ("index", "index.lock", "modules", "worktrees", "ckpt")


def pointers(source: Workspace, fork: Workspace, state: State) -> Iterator[tuple[bytes, Item | None, Gap | None]]:
    """Copies the git directories. Yields each `.git` file with what the fork is to have in its place."""
    for root, head in state.nested.items():
        path = root + b"/.git"
        item = fork.manifests.lookup(state.manifest, path)
        if not item or item.kind != Kind.FILE:
            continue
        pointer = pointed_at(fork.blobs.read(item))
        original = os.path.normpath(os.path.join(source.repo.root, os.fsdecode(root), pointer))
        inside = os.fsencode(os.path.relpath(original, source.repo.root))
        if not os.path.isabs(pointer) and fork.manifests.lookup(state.manifest, inside):
            continue  # it comes along with the files
        name = original.removeprefix(source.repo.common_dir).partition("/modules/")[2] or os.fsdecode(root)
        copy = f"{fork.repo.git_dir}/modules/{name}"
        try:
            _copy(original, copy, os.path.join(fork.repo.root, os.fsdecode(root)), head)
        except (OSError, GitError):
            shutil.rmtree(copy, ignore_errors=True)
            yield path, None, Gap("nested", path, "its files are here, but its git directory could not be copied")
        else:
            content = os.fsencode(f"gitdir: {copy}\n")
            yield path, item._replace(size=len(content), hash=fork.vault.put(content)), None


def _copy(original: str, copy: str, worktree: str, head: str) -> None:
    if os.path.exists(f"{original}/commondir"):  # a worktree of some other repository
        raise FileNotFoundError

    def link_or_copy(source: str, destination: str) -> None:
        with suppress(OSError):
            if source.startswith(f"{original}/objects/"):  # which never change, so `git clone` links them too
                os.link(source, destination)
                return
        shutil.copy2(source, destination)

    shutil.copytree(
        original,
        copy,
        symlinks=True,
        ignore=lambda directory, _: _NOT_COPIED if directory == original else (),
        copy_function=link_or_copy,
        dirs_exist_ok=True,
    )
    git = Git(copy, {"GIT_DIR": copy, "GIT_WORK_TREE": copy})
    git.run("config", "--file", f"{copy}/config", "core.worktree", worktree)
    if " at " in head:
        commit = git.text("rev-parse", "--verify", head.rpartition(" at ")[2] + "^{commit}")
        if git.text("rev-parse", "-q", "--verify", "HEAD", accept=(0, 1)) != commit:
            git.run("update-ref", "--no-deref", "HEAD", commit)
        git.run("read-tree", commit)
