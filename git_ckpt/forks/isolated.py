"""`run --isolated`: the throwaway fork that a command runs in, and how its changes reach the workspace.

A marker file in the fork names the process that owns it, so that a later run can clear up after one that was killed.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import checkpoint, recording
from git_ckpt.capture.checkpoint import pin
from git_ckpt.capture.publish import labelled_commit
from git_ckpt.errors import CkptError
from git_ckpt.forks import fork as forks
from git_ckpt.forks import linked, portable
from git_ckpt.forks.way_back import WayBack
from git_ckpt.git.head import Head
from git_ckpt.git.repository import discover, git_directories, ours_in
from git_ckpt.journal.entries import BEGINNING, CommandEntry, Entry
from git_ckpt.platform import files, processes
from git_ckpt.restore import goals, protocol, revisions
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap, Report
from git_ckpt.restore.revisions import Target
from git_ckpt.scope import included
from git_ckpt.store.items import Kind, Tier
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace

_MARKER = "throwaway"  # in the fork's own directory
FORMAT = 1  # of the marker

# The fields that place an entry on a workspace's timeline.
_TIMELINE_FIELDS = ("id", "workspace", "began", "ended", "before", "after", "owner", "parent", "role", "undone")


class Marker(NamedTuple):
    """What a later run needs to clear up after one that was killed."""

    owner: str
    workspace: str
    root: str
    origin: int  # the checkpoint that the fork was made from
    entry: int | None = None  # the command's, in the fork's journal
    format: int = FORMAT

    def write(self, fork: Workspace) -> None:
        files.replace(f"{fork.worktree.own_dir}/{_MARKER}", json.dumps(self._asdict()).encode())

    @classmethod
    def read(cls, own_dir: str) -> "Marker":
        return cls(**json.loads(files.read_if_present(f"{own_dir}/{_MARKER}") or b""))


class _Outcome(NamedTuple):
    """What the command did in the fork, with its paths already pointing back into the workspace."""

    before: State
    after: State
    unportable: Set[bytes]  # the topmost paths that would only work in the fork
    gaps: Sequence[Gap]  # those of them that the command changed
    rewritten: Set[bytes]  # the files of virtual environments that hold the fork's path in the fork

    def comes_over(self, path: bytes) -> bool:
        return self.unportable.isdisjoint((path, *paths.ancestors(path)))


class Throwaway:
    """Call `began` and `end` around the command. Then `bring_over` its changes, or else `note` and `keep` them."""

    def __init__(self, ws: Workspace, fork: Workspace, marker: Marker, gaps: Sequence[Gap] = ()) -> None:
        self._ws = ws
        self._marker = marker
        self.fork = fork
        self.gaps = gaps  # what the fork lacks

    def began(self, entry: CommandEntry) -> None:
        """Notes the command's entry, which is open in the fork."""
        self._marker._replace(entry=entry.id).write(self.fork)

    def end(self, entry: CommandEntry, status: int | None) -> None:
        """Ends the entry, and stores all that the command made, whatever its tier: the fork is about to go."""
        fork, manifests = self.fork, self.fork.store.manifests
        root = fork.repo.root
        if not (os.path.isdir(root) and os.path.samestat(os.stat(root), os.fstat(fork.worktree.root_fd))):
            raise CkptError("the command removed the throwaway copy itself, so the workspace is untouched")
        with fork.store.transaction(durable=True):
            self._entry = recording.end(fork, entry, status)
            before, after = self._state(self._entry.before), self._state(self._entry.after)
            assert before is not None and after is not None
            before = included.without(manifests, before)
            after = included.without(manifests, after)
            changes = manifests.changes(before.manifest, after.manifest)
            unstored = [
                path for path, _, new in changes if new and new.tier == Tier.WATCHED and new.kind != Kind.SPECIAL
            ]
            after = pin(fork.worktree, fork.store, after, unstored)[0]
            way_back = WayBack(fork, self._ws.repo.root, self._state(self._marker.origin), before, after)
            before, after = way_back.before, way_back.after
            checkpoint.add(fork.store, fork.journal, after)  # so that a gc keeps its content

        unportable = way_back.unportable
        unportable.update(gap.path for gap in self.gaps if gap.path and gap.kind == portable.UNPORTABLE)
        gaps = [
            Gap(portable.UNPORTABLE, top, "the command changed it, but it would only work in the throwaway copy")
            for top in sorted(unportable)
            if any(paths.is_within(path, top) for path, _, _ in changes)
        ]
        self._outcome = _Outcome(before, after, unportable, gaps, way_back.rewritten)

    def _state(self, checkpoint_id: int | None) -> State | None:
        found = self.fork.journal.checkpoints.get(checkpoint_id)
        return self.fork.store.state(found) if found and not revisions.is_gone(self.fork.store.objects, found) else None

    def _with_changed_files(self, merge: Merge, state: State) -> State:
        """`state`, with the command's changes to files merged in."""
        outcome = self._outcome
        merged = goals.carry_over(merge, outcome.before, state, outcome.after, outcome.comes_over)
        return merged._replace(unsettled=merged.unsettled - outcome.before.unsettled)

    def bring_over(self) -> tuple[Report, CommandEntry]:
        """Merges the command's changes into the workspace as one entry. A conflict changes nothing."""
        ws = self._ws

        def aim(current: State) -> Goal:
            merge = Merge(ws.worktree, ws.store)
            state = self._with_git_state(self._with_changed_files(merge, current), merge.conflicts)
            if merge.conflicts:
                raise CkptError(
                    f"the command's changes conflict with what happened meanwhile in {paths.listed(merge.conflicts)}",
                    "nothing was changed",
                )
            return goals.of_state("run", f"--isolated -- {self._entry.command}", state, self._outcome.gaps)

        ws.is_lenient = True  # the command may have broken the settings, and must still be undoable
        with ws.store.locked():
            report = protocol.restore(ws, aim)
            with ws.store.transaction():
                entry = ws.journal.get(report.entry)
                assert entry is not None
                return report, self._make_commands_entry(entry)

    def _with_git_state(self, state: State, conflicts: set[bytes]) -> State:
        """Adds the command's commits and staging, unless it switched to a branch of its own."""
        before, after = self._outcome.before, self._outcome.after
        if after.head.branch != before.head.branch:
            return state
        origin = self._state(self._marker.origin)
        command_moved_head = after.head != before.head
        workspace_moved_head = state.head.commit != before.head.commit or bool(origin and origin.head != state.head)
        if after.operation != before.operation or (command_moved_head and workspace_moved_head):
            conflicts.add(paths.HEAD)
        if command_moved_head:
            state = state._replace(head=state.head._replace(commit=after.head.commit))

        if after.staged == before.staged:
            return state
        self._refuse_staged_environment()
        if state.staged == before.staged:
            return state._replace(staged=after.staged)
        index, vault = self._ws.worktree.index, self._ws.store.vault
        edits, clashes = index.merge(before.staged.load(vault), state.staged.load(vault), after.staged.load(vault))
        conflicts.update(clashes)
        return state._replace(staged=StoredIndex.store(vault, index.read(edits)))

    def _refuse_staged_environment(self) -> None:
        """What is in the index, or in a commit, is not rewritten on the way back."""
        lookup, outcome = self._ws.store.objects.lookup, self._outcome
        staged = {path: lookup(outcome.after.staged.tree, path) for path in outcome.rewritten}
        if tied := [path for path, new in staged.items() if new and new != lookup(outcome.before.staged.tree, path)]:
            raise CkptError(
                f"the command staged {paths.listed(tied)}, with the throwaway copy's path in it",
                "nothing was changed",
                "have git ignore the virtual environment",
            )

    def note(self) -> CommandEntry:
        """Journals in the workspace that the command ran, and changed nothing there."""
        with self._ws.store.transaction():
            return self._make_commands_entry(recording.moment(self._ws, CommandEntry(), os.getpid()))

    def _make_commands_entry(self, entry: Entry) -> CommandEntry:
        """Turns an entry of the workspace into the command's. It gets the effects too, since they outlive the fork."""
        journal = self._ws.journal
        for effect in self.fork.journal.effects.standing(BEGINNING):
            journal.effects.add(effect._replace(entry=entry.id))
        journal.outside_files.set(entry.id, journal.outside_files.of_entry(self._entry.id))
        journal.outside_files.set(self._entry.id, [])
        place_on_timeline = {name: getattr(entry, name) for name in _TIMELINE_FIELDS}
        return journal.overwrite(replace(self._entry, isolated=True, **place_on_timeline))

    def keep(self, entry: CommandEntry, what_happened: str) -> str:
        """Saves what the command would have left had it run in the workspace. Returns the checkpoint's name."""
        fork, after = self.fork, self._outcome.after
        name = f"isolated-{entry.id}"
        with fork.store.locked():
            with fork.store.transaction(durable=True):
                state = after
                if origin := self._state(self._marker.origin):
                    merged = self._with_changed_files(Merge(fork.worktree, fork.store), origin)
                    state = merged._replace(head=Head(after.head.commit, origin.head.branch), staged=after.staged)
                kept = checkpoint.add(fork.store, fork.journal, state)
            # The commit names no entry, so that `latest` still means what the user saved last.
            message = f"{what_happened}: {entry.command}"
            commit = labelled_commit(fork.repo, fork.store, fork.journal, kept, message, time.time())
            fork.store.refs.update([(self._ws.journal.saved_prefix + name, commit)])
            with fork.store.transaction():
                fork.journal.update(entry, kept=name)
        return name


def _forks_directory() -> str:
    return os.path.join(files.home("XDG_CACHE_HOME", "~/.cache"), "git-ckpt/isolated")


@contextmanager
def temporary_place(ws: Workspace, origin: int) -> Iterator[tuple[Marker, str]]:
    """The marker for a throwaway fork of a checkpoint, with its `root`. Also a branch for it, if its HEAD is unborn.

    A throwaway is detached, because a branch can be checked out in only one worktree. An unborn HEAD cannot be.
    """
    os.makedirs(_forks_directory(), 0o700, exist_ok=True)
    parent = os.path.realpath(tempfile.mkdtemp(dir=_forks_directory(), prefix="run-"))
    root = f"{parent}/{os.path.basename(ws.repo.root)}"
    try:
        ws.store.be_present()
        marker = Marker(processes.owner_of(os.getpid()), ws.journal.workspace, root, origin)
        yield marker, f"refs/heads/ckpt-{os.path.basename(parent)}"
    finally:
        linked.remove_tree(parent)


@contextmanager
def throwaway(ws: Workspace) -> Iterator[Throwaway]:
    """A fork of the workspace as it is, removed when the `with` ends. The caller holds no lock."""
    with ws.store.transaction(durable=True):
        origin = checkpoint.take(ws)
        target = Target("the workspace", ws.store.state(origin), origin.time, origin)
    with temporary_place(ws, origin.id) as (marker, branch):
        commit = target.state.head.commit
        head = Head(commit, None if commit else branch)
        with forks.made(ws, target, marker.root, head, claim=marker.write) as made:
            yield Throwaway(ws, made.ws, marker, made.gaps)
            if head.branch:
                ws.repo.git.run("update-ref", "-d", head.branch)
            linked.discard(ws.store, made.ws)


def clear_abandoned(ws: Workspace) -> list[str]:
    """Discards the forks of this workspace's killed runs and bisects. Returns the names that runs are saved under."""
    names = []
    for git_dir in git_directories(ws.repo.common_dir)[1:]:
        with suppress(ValueError, TypeError, OSError, CkptError):
            marker = Marker.read(ours_in(git_dir))
            is_ours = marker.format <= FORMAT and marker.workspace == ws.journal.workspace
            if not is_ours or ws.store.presence.is_alive(marker.owner):
                continue
            repo = discover(marker.root, obey_environment=False)
            if (repo.root, repo.git_dir) != (marker.root, git_dir):
                continue
            with Workspace(repo, ws.store.progress, lenient=True) as fork:
                with fork.store.locked():  # two runs may have found it at once
                    if Marker.read(fork.worktree.own_dir) != marker:
                        continue
                    fork.store.be_present()
                    marker._replace(owner=processes.owner_of(os.getpid())).write(fork)
                entry = fork.journal.get(marker.entry)
                if isinstance(entry, CommandEntry):
                    abandoned = Throwaway(ws, fork, marker)
                    abandoned.end(entry, None)
                    names.append(abandoned.keep(abandoned.note(), "was killed"))
                linked.discard(ws.store, fork)
            os.rmdir(os.path.dirname(marker.root))
    return names
