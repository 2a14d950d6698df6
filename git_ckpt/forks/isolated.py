"""Makes the throwaway fork for an isolated run, and takes it away again, also after a kill."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from git_ckpt.git.head import Head
from git_ckpt.git.repository import discover, git_directories, ours_in
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import CommandEntry, Entry
from git_ckpt.platform import files, processes
from git_ckpt.restore import goals, protocol, revisions
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.merge import Merge
from git_ckpt.restore.report import Gap, Report
from git_ckpt.restore.revisions import Target
from git_ckpt.scope import included
from git_ckpt.store.items import Item, Kind, Tier
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.workspace import Workspace

# The file that marks a fork as a throwaway.

_MARKER = "throwaway"  # in the fork's own directory
FORMAT = 1


class Marker(NamedTuple):
    """What a later run needs to clear up after one that was killed."""

    owner: str
    workspace: str
    root: str
    origin: int  # the checkpoint that the fork was made from
    entry: int | None = None  # the command's, in the fork's journal
    format: int = FORMAT

    def store(self, fork: Workspace) -> None:
        files.replace(f"{fork.worktree.own_dir}/{_MARKER}", json.dumps(self._asdict()).encode())

    @classmethod
    def load(cls, own_dir: str) -> "Marker":
        return cls(**json.loads(files.read_if_present(f"{own_dir}/{_MARKER}") or b""))


# What one command did in a throwaway fork, and the way back for it.


_PLACE_FIELDS = ("id", "workspace", "began", "ended", "before", "after", "owner", "parent", "role", "undone")


class _Outcome(NamedTuple):
    before: State
    after: State
    comes_over: Callable[[bytes], bool]
    gaps: Sequence[Gap]


class Throwaway:
    def __init__(self, ws: Workspace, fork: Workspace, marker: Marker, gaps: Sequence[Gap] = ()) -> None:
        self._ws = ws
        self._marker = marker
        self.fork = fork
        self.gaps = gaps  # what the fork lacks

    def began(self, entry: CommandEntry) -> None:
        """Notes the command's entry, which is open in the fork."""
        self._marker._replace(entry=entry.id).store(self.fork)

    def end(self, entry: CommandEntry, status: int | None) -> None:
        """Takes in all that the command made, whatever its tier: the fork is about to go."""
        fork = self.fork
        if not (
            os.path.isdir(fork.repo.root) and os.path.samestat(os.stat(fork.repo.root), os.fstat(fork.worktree.root_fd))
        ):
            raise CkptError("the command removed the throwaway copy itself, so the workspace is untouched")
        with fork.store.transaction(durable=True):
            self._entry = entry = recording.end(fork, entry, status)
            before, after = (self._state(id) for id in (entry.before, entry.after))
            assert before is not None and after is not None
            before, after = (
                included.without(fork.store.manifests, before),
                included.without(fork.store.manifests, after),
            )
            changes = fork.store.manifests.changes(before.manifest, after.manifest)
            watched = [p for p, _, new in changes if new and new.tier == Tier.WATCHED and new.kind != Kind.SPECIAL]
            after = pin(fork.worktree, fork.store, after, watched)[0]
            before = self._turned_outward(before, ((path, old) for path, old, _ in changes))
            after = self._turned_outward(after, ((path, new) for path, _, new in changes))
            checkpoint.add(fork.store, fork.journal, after)  # which keeps all that it holds from a gc

        found = (
            gap for state in (before, after) for _, gap in portable.obstacles(fork.store.manifests, state.manifest)
        )
        tied = {gap.path for gap in (*self.gaps, *found) if gap and gap.path and gap.kind == portable.UNPORTABLE}
        # A new submodule's git directory is inside the fork's.
        tied.update(path for path, _, new in changes if path.endswith(b"/.git") and new and new.kind == Kind.FILE)
        reason = "the command changed it, but it would only work in the throwaway copy"
        gaps = [
            Gap(portable.UNPORTABLE, root, reason)
            for root in sorted(tied)
            if any(paths.is_within(path, root) for path, _, _ in changes)
        ]
        self._outcome = _Outcome(before, after, lambda path: tied.isdisjoint((path, *paths.ancestors(path))), gaps)

    def _turned_outward(self, state: State, items: Iterable[tuple[bytes, Item | None]]) -> State:
        links = portable.relinked(self.fork.repo, self.fork.store, items, self.fork.repo.root, self._ws.repo.root)
        return state._replace(manifest=self.fork.store.manifests.patch(state.manifest, links))

    def _state(self, id: int | None) -> State | None:
        found: Checkpoint | None = self.fork.journal.checkpoints.get(id)
        return self.fork.store.state(found) if found and not revisions.is_gone(self.fork.store.objects, found) else None

    def _laid_on(self, ws: Workspace, merge: Merge, ours: State) -> State:
        before, after, comes_over, _ = self._outcome
        merged = goals.carry_over(merge, before, ours, after, comes_over)
        return merged._replace(unsettled=merged.unsettled - before.unsettled)

    def bring_over(self) -> tuple[Report, CommandEntry]:
        """Merges the command's changes into the workspace as one entry. A conflict changes nothing."""
        ws = self._ws

        def aim(current: State) -> Goal:
            merge = Merge(ws.worktree, ws.store)
            state = self._with_git_state(self._laid_on(ws, merge, current), merge.conflicts)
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
                return report, self._stand_for(entry)

    def _with_git_state(self, state: State, conflicts: set[bytes]) -> State:
        """Commits and staging come over too, unless the command has left for a branch of its own."""
        ws, (before, after, _, _) = self._ws, self._outcome
        if after.head.branch != before.head.branch:
            return state
        origin = self._state(self._marker.origin)
        has_moved = state.head.commit != before.head.commit or bool(origin and origin.head != state.head)
        if after.operation != before.operation or (after.head != before.head and has_moved):
            conflicts.add(paths.HEAD)
        if after.head != before.head:
            state = state._replace(head=state.head._replace(commit=after.head.commit))
        if after.staged == before.staged or state.staged == before.staged:
            return state if after.staged == before.staged else state._replace(staged=after.staged)
        edits, clashes = ws.worktree.index.merge(*(each.staged.load(ws.store.vault) for each in (before, state, after)))
        conflicts.update(clashes)
        return state._replace(staged=StoredIndex.store(ws.store.vault, ws.worktree.index.read(edits)))

    def note(self) -> CommandEntry:
        """Journals in the workspace that the command ran, and changed nothing there."""
        with self._ws.store.transaction():
            return self._stand_for(recording.moment(self._ws, CommandEntry(), os.getpid()))

    def _stand_for(self, entry: Entry) -> CommandEntry:
        """Makes an entry of the workspace the command's. Effects outlive the fork, so they go with it."""
        ws, ran = self._ws, self._entry
        for effect in self.fork.journal.effects.standing(0):
            ws.journal.effects.add(effect._replace(entry=entry.id))
        # It keeps its place on the workspace's timeline, and takes all else from the command.
        place = {name: getattr(entry, name) for name in _PLACE_FIELDS}
        return ws.journal.overwrite(replace(ran, isolated=True, **place))

    def keep(self, entry: CommandEntry, what_happened: str) -> str:
        """Saves, under a name of the workspace's, what the command would have left had it run there."""
        fork, (_, after, _, _) = self.fork, self._outcome
        name = f"isolated-{entry.id}"
        with fork.store.locked():
            with fork.store.transaction(durable=True):
                state = after
                if origin := self._state(self._marker.origin):
                    head = Head(after.head.commit, origin.head.branch)
                    state = self._laid_on(fork, Merge(fork.worktree, fork.store), origin)._replace(
                        head=head, staged=after.staged
                    )
                kept = checkpoint.add(fork.store, fork.journal, state)
            # With no entry number it never becomes `latest`, ahead of what the user saved.
            commit = labelled_commit(
                fork.repo, fork.store, fork.journal, kept, f"{what_happened}: {entry.command}", time.time()
            )
            fork.store.refs.update([(self._ws.journal.saved_prefix + name, commit)])
            with fork.store.transaction():
                fork.journal.update(entry, kept=name)
        return name


def _forks_directory() -> str:
    return os.path.join(files.home("XDG_CACHE_HOME", "~/.cache"), "git-ckpt/isolated")


@contextmanager
def throwaway(ws: Workspace) -> Iterator[Throwaway]:
    """A fork of the workspace as it is, which goes when the `with` ends. The caller holds no lock."""
    with ws.store.transaction(durable=True):
        origin = checkpoint.take(ws)
        target = Target("the workspace", ws.store.state(origin), origin.time, origin)
    os.makedirs(_forks_directory(), 0o700, exist_ok=True)
    parent = os.path.realpath(tempfile.mkdtemp(dir=_forks_directory(), prefix="run-"))
    root, head = f"{parent}/{os.path.basename(ws.repo.root)}", target.state.head
    # A branch is checked out in one worktree only. An unborn HEAD cannot be detached, so it gets another.
    head = Head(head.commit, None if head.commit else f"refs/heads/ckpt-{os.path.basename(parent)}")
    marker = Marker(processes.owner_of(os.getpid()), ws.journal.workspace, root, origin.id)
    try:
        with forks.made(ws, target, root, head, claim=marker.store) as made:
            yield Throwaway(ws, made.ws, marker, made.gaps)
            if head.branch:
                ws.repo.git.run("update-ref", "-d", head.branch)
            linked.discard(ws.store, made.ws)
    finally:
        linked.remove_tree(parent)


def clear_abandoned(ws: Workspace) -> list[str]:
    """Discards the forks of this workspace's killed runs. Returns the names that their states are saved under."""
    names = []
    for git_dir in git_directories(ws.repo.common_dir)[1:]:
        with suppress(ValueError, TypeError, OSError, CkptError):
            marker = Marker.load(ours_in(git_dir))
            if marker.format > FORMAT or marker.workspace != ws.journal.workspace or processes.is_alive(marker.owner):
                continue
            repo = discover(marker.root, obey_environment=False)
            if (repo.root, repo.git_dir) != (marker.root, git_dir):
                continue
            with Workspace(repo, ws.store.progress, lenient=True) as fork:
                with fork.store.locked():  # two runs may have found it at once
                    if Marker.load(fork.worktree.own_dir) != marker:
                        continue
                    marker._replace(owner=processes.owner_of(os.getpid())).store(fork)
                if isinstance(entry := fork.journal.get(marker.entry), CommandEntry):
                    left = Throwaway(ws, fork, marker)
                    left.end(entry, None)
                    names.append(left.keep(left.note(), "was killed"))
                linked.discard(ws.store, fork)
            os.rmdir(os.path.dirname(marker.root))
    return names
