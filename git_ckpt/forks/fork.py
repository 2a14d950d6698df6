"""Fills a new worktree with a checkpoint, by the plan and the applier of a restore."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from git_ckpt.capture import checkpoint, gitstate
from git_ckpt.capture.publish import publish
from git_ckpt.capture.written import Written, vouch
from git_ckpt.errors import CkptError
from git_ckpt.forks import portable, submodules, worktree
from git_ckpt.git import branches
from git_ckpt.git.head import Head
from git_ckpt.restore import fetched, goals, targets
from git_ckpt.restore.apply import Applier
from git_ckpt.restore.create import Creator
from git_ckpt.restore.plan import Plan
from git_ckpt.restore.report import Gap
from git_ckpt.restore.targets import Target
from git_ckpt.scope import included
from git_ckpt.store.items import Item
from git_ckpt.store.manifest import EMPTY, as_root
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace


class Fork(NamedTuple):
    ws: Workspace
    gaps: Sequence[Gap]


def default_directory(ws: Workspace, label: str) -> str:
    """Beside the workspace, and named after it and the checkpoint."""
    stem = f"{ws.repo.root}-{branches.slug(label)}"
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
    stand_in = "" if head.commit else targets.commit_of(ws, target).parents[0]
    with worktree.created(ws, directory, head, stand_in) as fork:
        if claim:
            claim(fork)
        with fork.locked():
            gaps = _fill(ws, fork, target, head, own_links=bool(claim))
        yield Fork(fork, gaps)
        fork.save_table()


def _fill(source: Workspace, fork: Workspace, target: Target, head: Head, *, own_links: bool) -> list[Gap]:
    gaps = goals.missed_gaps([target.entry] if target.entry and target.is_before else [])
    if target.fetched:
        gaps += fetched.missing(target.fetched)
    with fork.transaction():
        state = included.without(fork, target.state)
        manifest, absent = portable.strip(fork, state.manifest)
        edits: dict[bytes, Item | None] = {}
        for path, pointer, gap in submodules.pointers(source, fork, state._replace(manifest=manifest)):
            edits[path] = pointer
            absent += filter(None, [gap])
        if own_links:
            edits.update(portable.relinked(fork, fork.manifests.walk(manifest), source.repo.root, fork.repo.root))
        goal = state._replace(manifest=fork.manifests.patch(manifest, edits), head=head, nested={})
        plan = Plan(fork, goal._replace(manifest=EMPTY, operation=""), goal)
        staged = _fill_index(fork, state, head)
        late = Applier(fork, Creator(fork, {}, keep_times=True), {}, lambda _: False).run(plan.steps)
        if late:
            raise CkptError(f"something else is writing in '{fork.repo.root}'")
        roots = [root for root in state.nested if fork.manifests.lookup(goal.manifest, root + b"/.git")]
        nested = gitstate.nested_heads(fork, roots)
        checkpoint.add(fork, goal._replace(staged=staged, operation="", nested=nested, unsettled=frozenset()))
        # So the fork's next checkpoint need not read what was just written.
        fork.table.suspects.update(vouch(fork, Written(b"", as_root(goal.manifest), fork.clock())))
        fork.table.manifest = goal.manifest
    publish(fork)
    return [*gaps, *absent, *plan.gaps]


def _fill_index(fork: Workspace, state: State, head: Head) -> StoredIndex:
    """The checkpoint's index, or on another commit, that commit's."""
    if head.commit != state.head.commit and (commit := fork.objects.commit(str(head.commit))):
        fork.repo.git.run("read-tree", commit.tree)
        return StoredIndex(commit.tree, "")
    index = state.staged.load(fork.vault)
    fork.repo.git.run("read-tree", index.tree)
    if unusual := index.unusual():
        fork.index.write(unusual)
    return state.staged
