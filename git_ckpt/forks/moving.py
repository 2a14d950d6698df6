"""A throwaway fork that is moved from one checkpoint to another, each time writing only what differs.

What a command leaves in it is worth nothing. So that is never read or stored: a stat table of the fork's own says
which paths have changed, and they are deleted and written again. The fork gets no entry in the journal.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.forks import isolated, linked, portable, submodules
from git_ckpt.forks.fork import fill_index, stand_in_for
from git_ckpt.git.head import Head
from git_ckpt.journal import expiry
from git_ckpt.platform import files
from git_ckpt.restore.apply import Applier
from git_ckpt.restore.creating import Creator
from git_ckpt.restore.plan import Op, Plan, Step
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.scan.table import StatTable
from git_ckpt.scope import included
from git_ckpt.spare import objects as spare_objects
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_BYTECODE = b"__pycache__"
_LONGEST_TICK = 0.02  # seconds that it is worth waiting for the file system's clock


@contextmanager
def moving_fork(ws: Workspace, first: Target) -> Iterator["MovingFork"]:
    """An empty fork, removed when the `with` ends. The caller holds no lock."""
    _bring_back_objects(ws, first.state)
    with isolated.temporary_place(ws, 0) as (marker, branch):
        commit, workspace = first.state.head.commit, None
        head = Head(commit, None if commit else branch)
        try:
            with linked.created(ws.repo, ws.store, marker.root, head, stand_in_for(ws, first, head)) as fork:
                workspace = fork.journal.workspace
                marker.write(fork)
                yield MovingFork(ws, fork, branch)
                linked.discard(ws.store, fork)
        finally:
            ws.repo.git.run("update-ref", "-d", branch)
            if workspace and ws.journal.of_workspace(workspace).newest() is None:
                with ws.store.transaction():
                    expiry.retire(ws.store, workspace, keeping_fact="")


def _bring_back_objects(ws: Workspace, state: State) -> None:
    if spare := ws.spare.current():
        spare_objects.bring_back(ws.repo, spare, [*filter(None, [state.head.commit]), state.staged.tree])


class MovingFork:
    """`unborn_branch` is HEAD's branch at a checkpoint that has no commit."""

    def __init__(self, source: Workspace, fork: Workspace, unborn_branch: str) -> None:
        self.ws = fork
        self._source = source
        self._unborn_branch = unborn_branch
        self._adapter = portable.Adapter(fork.repo, fork.store, source.repo.root, all_links=True)
        self._table = StatTable(fork.worktree.root_fd)
        self._manifest = EMPTY  # what was written last
        self._environments: set[bytes] = set()  # the virtual environments in it
        self._nested: set[bytes] = set()  # the nested repositories in it
        self._bytecode_in: set[bytes] = set()  # the directories of virtual environments that have kept their bytecode
        self._index: object = None  # what the index was made from, and how its file then looked
        self._in_git_dir = {*os.listdir(fork.repo.git_dir), "index", "logs"}
        self._git_file = files.signature(f"{fork.repo.root}/.git")

    def move_to(self, state: State) -> list[Gap]:
        """Makes the fork what a new fork of this state would be. Returns what it lacks."""
        fork, store = self.ws, self.ws.store
        if files.signature(f"{fork.repo.root}/.git")[:3] != self._git_file[:3]:
            raise CkptError("the command removed the throwaway fork, or its '.git'")
        _bring_back_objects(self._source, state)
        with store.transaction():
            self._reset_git(state)
            present = self._sweep()
            state = included.without(store.manifests, state)
            manifest, left_out = self._adapter.adapt(state.manifest)
            goal = state._replace(manifest=manifest, unsettled=frozenset())
            git_files, uncopied = submodules.copy_git_directories(self._source.repo, fork.repo, store, goal)
            goal = goal._replace(manifest=store.manifests.patch(manifest, git_files), nested={})
            nested = self._nested | state.nested.keys()  # here, their `.git` is rewound like any other directory
            plan = Plan(fork.worktree, store, goal._replace(manifest=present), goal, nested)

            directories = {paths.parent(path) for path in plan.touched} | plan.touched.keys()
            self._delete(paths.join(each, _BYTECODE) for each in self._bytecode_in & directories)
            self._bytecode_in -= directories
            failed = self._apply(plan.steps)
            fork.journal.checkpoints.add(goal.store(store.vault))  # so that a gc keeps the adapted manifest
            self._manifest, self._nested = goal.manifest, set(state.nested)
            self._environments = set(self._adapter.survey(state.manifest).environments)
            self._note_stats({b"", *directories})
        return [*left_out, *uncopied, *plan.gaps, *failed]

    def _reset_git(self, state: State) -> None:
        """HEAD and the index become the state's. A command's lock files and unfinished merges go."""
        repo = self.ws.repo
        for name in set(os.listdir(repo.git_dir)) - self._in_git_dir:
            path = f"{repo.git_dir}/{name}"
            if os.path.isdir(path):
                linked.remove_tree(path)
            else:
                os.unlink(path)
        if state.head.commit:
            repo.git.run("update-ref", "--no-deref", "HEAD", state.head.commit)
        else:
            repo.git.run("update-ref", "-d", self._unborn_branch)
            repo.git.run("symbolic-ref", "HEAD", self._unborn_branch)
        if self._index != (state.staged, files.signature(f"{repo.git_dir}/index")):
            fill_index(self.ws.worktree, self.ws.store, state, state.head)
            self._index = state.staged, files.signature(f"{repo.git_dir}/index")

    def _sweep(self) -> bytes:
        """Deletes whatever has been made or changed since the last move. Returns the manifest of what is left.

        Dependencies' bytecode stays until their directory changes, or every move would have them compiled again.
        """
        manifests, changed = self.ws.store.manifests, set[bytes]()
        self._table.now = self.ws.worktree.clock()
        for listing in sorted(self._table.scan()):  # parents first
            directory, item = listing.directory, manifests.lookup(self._manifest, listing.directory)
            above = {directory, *paths.ancestors(directory)}
            if not (item and item.is_directory) or above & changed:
                continue
            if listing.error:
                changed.add(directory)
                continue
            written = {name for name, each in manifests.node(item.hash).items() if not each.is_skipped}
            names = written.symmetric_difference(listing.names).union(listing.names[at] for at in listing.changed)
            if above & self._environments and _BYTECODE in names - written:
                names.remove(_BYTECODE)
                self._bytecode_in.add(directory)
            changed.update(paths.join(directory, name) for name in names)
        if b"" in changed:
            raise CkptError("the command left the throwaway fork unreadable")
        self._delete(changed)
        self._bytecode_in = {each for each in self._bytecode_in if changed.isdisjoint((each, *paths.ancestors(each)))}
        return manifests.patch(self._manifest, dict.fromkeys(changed))

    def _delete(self, unwanted: Iterable[bytes]) -> None:
        if failed := self._apply([Step(Op.PURGE, path, None, None) for path in sorted(unwanted)]):
            left = paths.listed([gap.path for gap in failed if gap.path])
            raise CkptError(f"cannot delete what the command left in the throwaway fork: {left}")

    def _apply(self, steps: Sequence[Step]) -> list[Gap]:
        creator = Creator(self.ws.store, {}, keep_times=True)
        return Applier(self.ws.worktree, self.ws.store, creator, {}, lambda _: True).run(steps)

    def _note_stats(self, written: Iterable[bytes]) -> None:
        """A file that is as new as the clock would count as changed next time, so this waits for the clock to tick."""
        clock, manifests = self.ws.worktree.clock, self.ws.store.manifests
        finished, deadline = clock(), time.monotonic() + _LONGEST_TICK
        while clock() == finished and time.monotonic() < deadline:
            time.sleep(0.001)
        self._table.now = clock()
        self._table.scan(
            [path for path in written if (item := manifests.lookup(self._manifest, path)) and item.is_directory]
        )
