"""Fills a new worktree with a checkpoint, by the plan and the applier of a restore."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple

from git_ckpt.capture import cached_reads, checkpoint
from git_ckpt.capture.checkpoint import Written, vouch
from git_ckpt.capture.publish import publish
from git_ckpt.errors import CkptError
from git_ckpt.forks import linked, portable
from git_ckpt.git import branches
from git_ckpt.git.head import Head, pointed_at
from git_ckpt.git.process import Git, GitError
from git_ckpt.git.repository import Repository
from git_ckpt.restore import fetched, goals, revisions
from git_ckpt.restore.apply import Applier, Creator
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.scope import included
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.manifest import EMPTY, as_root
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace

# Gives each submodule in a fork a git directory of its own.
#
# A submodule's `.git` only points to one. As it stands it would dangle in the fork, or share the original's index.

_NOT_COPIED = ("index", "index.lock", "modules", "worktrees", "ckpt")


def pointers(source: Workspace, fork: Workspace, state: State) -> Iterator[tuple[bytes, Item | None, Gap | None]]:
    """Copies the git directories. Yields each `.git` file with what the fork is to have in its place."""
    for root, head in state.nested.items():
        path = root + b"/.git"
        item = fork.store.manifests.lookup(state.manifest, path)
        if not item or item.kind != Kind.FILE:
            continue
        pointer = pointed_at(fork.store.blobs.read(item))
        original = os.path.normpath(os.path.join(source.repo.root, os.fsdecode(root), pointer))
        inside = os.fsencode(os.path.relpath(original, source.repo.root))
        if not os.path.isabs(pointer) and fork.store.manifests.lookup(state.manifest, inside):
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
            yield path, item._replace(size=len(content), hash=fork.store.vault.put(content)), None


def _copy(original: str, copy: str, worktree: str, head: Head) -> None:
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
    if head.commit:
        commit = git.text("rev-parse", "--verify", head.commit + "^{commit}")
        if git.text("rev-parse", "-q", "--verify", "HEAD", accept=(0, 1)) != commit:
            git.run("update-ref", "--no-deref", "HEAD", commit)
        git.run("read-tree", commit)


class Fork(NamedTuple):
    ws: Workspace
    gaps: Sequence[Gap]


def default_directory(repo: Repository, label: str) -> str:
    """Beside the workspace, and named after it and the checkpoint."""
    stem = f"{repo.root}-{branches.slug(label)}"
    return next(path for number in count(1) if not os.path.lexists(path := stem + f"-{number}" * (number > 1)))


@contextmanager
def made(
    ws: Workspace, target: Target, directory: str, head: Head, *, claim: Callable[[Workspace], None] | None = None
) -> Iterator[Fork]:
    """A worktree in a checkpoint's state, with HEAD at `head`. If the `with` fails, all of it goes again.

    `claim` makes it a throwaway, and is called before it has any file. In such a one, a link that names a
    path in the workspace absolutely names the fork's instead.

    The two workspaces share one lock, so the caller must not hold it, and never takes it for both at once.
    """
    stand_in = "" if head.commit else revisions.commit_of(ws.repo, ws.store, ws.journal, target).parents[0]
    with linked.created(ws, directory, head, stand_in) as fork:
        if claim:
            claim(fork)
        with fork.store.locked():
            gaps = _fill(ws, fork, target, head, own_links=bool(claim))
        yield Fork(fork, gaps)
        fork.worktree.save_table()


def _fill(source: Workspace, fork: Workspace, target: Target, head: Head, *, own_links: bool) -> list[Gap]:
    gaps = goals.missed_gaps([target.entry] if target.entry and target.is_before else [])
    if target.fetched:
        gaps += fetched.missing(target.fetched)
    with fork.store.transaction():
        state = included.without(fork.store.manifests, target.state)
        manifest, absent = portable.strip(fork.store.manifests, state.manifest)
        edits: dict[bytes, Item | None] = {}
        for path, pointer, gap in pointers(source, fork, state._replace(manifest=manifest)):
            edits[path] = pointer
            absent += filter(None, [gap])
        if own_links:
            edits.update(
                portable.relinked(
                    fork.repo, fork.store, fork.store.manifests.walk(manifest), source.repo.root, fork.repo.root
                )
            )
        goal = state._replace(manifest=fork.store.manifests.patch(manifest, edits), head=head, nested={})
        plan = Plan(fork.worktree, fork.store, goal._replace(manifest=EMPTY, operation=""), goal)
        staged = _fill_index(fork, state, head)
        late = Applier(fork.worktree, fork.store, Creator(fork.store, {}, keep_times=True), {}, lambda _: False).run(
            plan.steps
        )
        if late:
            raise CkptError(f"something else is writing in '{fork.repo.root}'")
        roots = [root for root in state.nested if fork.store.manifests.lookup(goal.manifest, root + b"/.git")]
        nested = cached_reads.nested_heads(fork.repo, fork.journal, roots)
        checkpoint.add(
            fork.store,
            fork.journal,
            goal._replace(staged=staged, operation="", git=None, nested=nested, unsettled=frozenset()),
        )
        # So the fork's next checkpoint need not read what was just written.
        fork.worktree.table.suspects.update(
            vouch(fork.worktree, fork.store.manifests, Written(b"", as_root(goal.manifest), fork.worktree.clock()))
        )
        fork.worktree.table.manifest = goal.manifest
    publish(fork.repo, fork.store, fork.journal)
    return [*gaps, *absent, *plan.gaps]


def _fill_index(fork: Workspace, state: State, head: Head) -> StoredIndex:
    """The checkpoint's index, or on another commit, that commit's."""
    if head.commit != state.head.commit and (commit := fork.store.objects.commit(str(head.commit))):
        fork.repo.git.run("read-tree", commit.tree)
        return StoredIndex(commit.tree, "")
    index = state.staged.load(fork.store.vault)
    fork.repo.git.run("read-tree", index.tree)
    if unusual := index.unusual():
        fork.worktree.index.write(unusual)
    return state.staged
