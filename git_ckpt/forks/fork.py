"""Makes a fork: a new linked worktree, filled with a checkpoint by the same plan and applier as a restore."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from typing import NamedTuple

from git_ckpt.capture import cached_reads, checkpoint
from git_ckpt.capture.hints import Written
from git_ckpt.capture.observe import vouch
from git_ckpt.capture.publish import publish
from git_ckpt.errors import CkptError
from git_ckpt.forks import linked, portable, submodules
from git_ckpt.git import branches
from git_ckpt.git.head import Head
from git_ckpt.git.repository import Repository
from git_ckpt.restore import fetched, goals, revisions
from git_ckpt.restore.apply import Applier
from git_ckpt.restore.creating import Creator
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.restore.verdict import operation_gap
from git_ckpt.scope import included
from git_ckpt.spare import objects as spare_objects
from git_ckpt.store.manifest import EMPTY, as_root
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


class Fork(NamedTuple):
    ws: Workspace
    gaps: Sequence[Gap]  # what the checkpoint has and the fork lacks
    environments: Sequence[bytes]  # the virtual environments that it has


def default_directory(repo: Repository, label: str) -> str:
    """An unused path beside the workspace, named after it and the checkpoint."""
    stem = f"{repo.root}-{branches.slug(label)}"
    candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for path in candidates if not os.path.lexists(path))


@contextmanager
def made(
    ws: Workspace, target: Target, directory: str, head: Head, *, claim: Callable[[Workspace], None] | None = None
) -> Iterator[Fork]:
    """A worktree in a checkpoint's state, with HEAD at `head`. If the `with` fails, it is removed again.

    Giving `claim` makes the fork a throwaway. It is called before the fork has any file. In a throwaway, absolute
    symlinks into the workspace are redirected into the fork.

    The two workspaces share one lock, so the caller must not hold it, and never takes it for both at once.
    """
    if spare := ws.spare.current():
        spare_objects.bring_back(ws.repo, spare, [*filter(None, [head.commit]), target.state.staged.tree])
    with linked.created(ws.repo, ws.store, directory, head, stand_in_for(ws, target, head)) as fork:
        if claim:
            claim(fork)
        with fork.store.locked():
            filled = _fill(ws.repo, fork, target, head, redirect_links=bool(claim))
        yield filled
        fork.worktree.save_table()


def stand_in_for(ws: Workspace, target: Target, head: Head) -> str:
    """The commit at which git makes the worktree, if `head` has none."""
    return "" if head.commit else revisions.commit_of(ws.repo, ws.store, ws.journal, target).parents[0]


def _fill(source: Repository, fork: Workspace, target: Target, head: Head, *, redirect_links: bool) -> Fork:
    """Writes the checkpoint's files and index, and records them as the fork's first checkpoint."""
    store, worktree = fork.store, fork.worktree
    gaps = goals.missed_gaps([target.entry] if target.entry and target.is_before else [])
    if target.fetched:
        gaps += fetched.missing(target.fetched)
    taken_in = fork.journal.roots().get(target.checkpoint.workspace) if target.checkpoint else None
    adapter = portable.Adapter(
        fork.repo, store, taken_in or source.root, all_links=redirect_links, is_fetched=bool(target.fetched)
    )
    with store.transaction():
        state = included.without(store.manifests, target.state)
        manifest, left_out = adapter.adapt(state.manifest)
        edits, uncopied = submodules.copy_git_directories(source, fork.repo, store, state._replace(manifest=manifest))
        goal = state._replace(manifest=store.manifests.patch(manifest, edits), head=head, nested={})
        plan = Plan(worktree, store, goal._replace(manifest=EMPTY, operation=""), goal)
        staged = fill_index(worktree, store, state, head)
        applier = Applier(worktree, store, Creator(store, {}, keep_times=True), {}, lambda _: False)
        changed_meanwhile = applier.run(plan.steps)
        if changed_meanwhile:
            raise CkptError(f"something else is writing in '{fork.repo.root}'")

        roots = [root for root in state.nested if store.manifests.lookup(goal.manifest, root + b"/.git")]
        nested = cached_reads.nested_heads(fork.repo, fork.journal, roots)
        first = goal._replace(staged=staged, operation="", git=None, nested=nested, unsettled=frozenset())
        checkpoint.add(store, fork.journal, first)
        # Seed the stat table, so that the fork's next checkpoint need not read what was just written.
        written = Written(b"", as_root(goal.manifest), worktree.clock())
        worktree.table.suspects.update(vouch(worktree, store.manifests, written))
        worktree.table.manifest = goal.manifest
    publish(fork.repo, store, fork.journal)
    if state.operation:
        gaps.append(operation_gap(first, state))
    return Fork(fork, [*gaps, *left_out, *uncopied, *plan.gaps], list(adapter.survey(state.manifest).environments))


def fill_index(worktree: Worktree, store: Store, state: State, head: Head) -> StoredIndex:
    """Gives the fork the checkpoint's index or, if it starts at another commit, that commit's tree."""
    other_commit = store.objects.commit(str(head.commit)) if head.commit != state.head.commit else None
    if other_commit:
        worktree.repo.git.run("read-tree", other_commit.tree)
        return StoredIndex(other_commit.tree, "")
    index = state.staged.load(store.vault)
    worktree.repo.git.run("read-tree", index.tree)
    if unusual := index.unusual():
        worktree.index.write(unusual)
    return state.staged
