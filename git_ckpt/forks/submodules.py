"""Gives each submodule in a fork a git directory of its own.

A submodule's `.git` is a file that points to its git directory. Copied as it is, it would either dangle in the fork
or share the original's index.
"""

import os
import shutil
from contextlib import suppress

from git_ckpt.git.head import pointed_at
from git_ckpt.git.process import Git, GitError
from git_ckpt.git.repository import Repository
from git_ckpt.restore.report import Gap
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

_NOT_COPIED = ("index", "index.lock", "modules", "worktrees", "ckpt")


def copy_git_directories(
    source: Repository, fork: Repository, store: Store, state: State
) -> tuple[dict[bytes, Item | None], list[Gap]]:
    """Returns the `.git` files that the fork is to have instead, and a gap for each copy that failed."""
    git_files: dict[bytes, Item | None] = {}
    gaps = []
    for root, head in state.nested.items():
        path = root + b"/.git"
        item = store.manifests.lookup(state.manifest, path)
        if not item or item.kind != Kind.FILE:
            continue
        pointer = pointed_at(store.blobs.read(item))
        original = os.path.normpath(os.path.join(source.root, os.fsdecode(root), pointer))
        path_in_workspace = os.fsencode(os.path.relpath(original, source.root))
        if not os.path.isabs(pointer) and store.manifests.lookup(state.manifest, path_in_workspace):
            continue  # the git directory is among the workspace's files, so the fork gets it with them
        name = original.removeprefix(source.common_dir).partition("/modules/")[2] or os.fsdecode(root)
        copy = f"{fork.git_dir}/modules/{name}"
        try:
            _copy(original, copy)
            _attach(copy, os.path.join(fork.root, os.fsdecode(root)), head.commit)
        except (OSError, GitError):
            shutil.rmtree(copy, ignore_errors=True)
            git_files[path] = None
            gaps.append(Gap("nested", path, "its files are here, but its git directory could not be copied"))
        else:
            content = os.fsencode(f"gitdir: {copy}\n")
            git_files[path] = item._replace(size=len(content), hash=store.vault.put(content))
    return git_files, gaps


def _copy(original: str, copy: str) -> None:
    if os.path.exists(f"{original}/commondir"):
        raise OSError("it is a linked worktree of another repository, and has no objects of its own")

    def link_or_copy(source: str, destination: str) -> None:
        if source.startswith(f"{original}/objects/"):  # objects never change, so `git clone` links them too
            with suppress(OSError):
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


def _attach(git_dir: str, worktree: str, commit: str | None) -> None:
    """Points a copied git directory at its new worktree, with HEAD and the index at `commit`."""
    git = Git(git_dir, {"GIT_DIR": git_dir, "GIT_WORK_TREE": git_dir})
    git.run("config", "--file", f"{git_dir}/config", "core.worktree", worktree)
    if commit:
        commit = git.text("rev-parse", "--verify", commit + "^{commit}")
        if git.text("rev-parse", "-q", "--verify", "HEAD", accept=(0, 1)) != commit:
            git.run("update-ref", "--no-deref", "HEAD", commit)
        git.run("read-tree", commit)
