"""Finds the paths that keep the result of a pass from being the workspace as it was when the pass began.

Every write, rename, creation and deletion stamps a ctime on the file or its directory. So if all that a pass saw
is older than its start, it has the state of that moment, whatever changed behind it. No second look is needed.
docs/internals/races.md has the reasoning.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from git_ckpt import paths
from git_ckpt.capture.walk import Evidence
from git_ckpt.capture.watcher import Activity
from git_ckpt.git import head
from git_ckpt.git import state as git_files
from git_ckpt.platform import files
from git_ckpt.scan.reader import Reader
from git_ckpt.scope.tiers import skip_reason
from git_ckpt.store import unsettled
from git_ckpt.store.items import FILE, Reason
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

Raced = dict[bytes, int | None]  # paths as in store/unsettled.py, each with its ctime if that is the only sign

NO_ACTIVITY = Activity((), (), (), is_watched=lambda _: False)


def in_files(worktree: Worktree, evidence: Evidence, activity: Activity) -> Raced:
    """What the ctimes say, made more precise by the events where a directory was watched."""
    moved = _maybe_moved(worktree, evidence, activity)
    now = worktree.clock()  # a ctime after this is from before the clock stepped back

    def is_only_a_tie(directory: bytes, ctime: int) -> bool:
        """A change just before the pass can have the same tick of the clock. It then has no event."""
        return ctime <= evidence.since and activity.is_watched(directory)

    raced: Raced = {path: ctime for path, ctime in moved.items() if ctime is None or ctime <= now}
    for path, ctime in evidence.files.items():
        if ctime <= now and (path in activity.paths or not is_only_a_tie(paths.parent(path), ctime)):
            raced[path] = ctime

    busy = {directory: ctime for directory, ctime in evidence.directories.items() if ctime <= now}
    named = [path for path in activity.moved if paths.parent(path) in busy]
    explained = set(filter(activity.is_watched, map(paths.parent, named)))
    for directory, ctime in busy.items():
        if directory not in explained and not is_only_a_tie(directory, ctime):
            raced[unsettled.names_in(directory)] = ctime
    raced |= dict.fromkeys([*named, *evidence.changed])
    # What the pass missed under one name may be found under the other, where a restore must not delete it.
    other_names = [path for names in activity.renames if not names.isdisjoint(raced) for path in names]
    return raced | dict.fromkeys(other_names)


def _maybe_moved(worktree: Worktree, evidence: Evidence, activity: Activity) -> Raced:
    """The directories that may have been renamed, so that the pass found other content under their names.

    A rename stamps both the directory and its parent.
    """

    @cache
    def ctime_of(directory: bytes) -> int:
        with suppress(OSError):
            return os.lstat(directory or b".", dir_fd=worktree.root_fd).st_ctime_ns
        return evidence.since

    directories = set[bytes]()
    for directory in evidence.listed:
        while directory and directory not in directories:
            directories.add(directory)
            directory = paths.parent(directory)
    moved: Raced = {}
    for directory in directories - {paths.TOP}:
        parent = paths.parent(directory)
        if activity.is_watched(parent):
            if directory in activity.moved:
                moved[directory] = None
        elif ctime_of(parent) >= evidence.since and ctime_of(directory) >= evidence.since:
            moved[directory] = ctime_of(directory)
    return moved


def in_git_state(worktree: Worktree, since: int, previous: State | None, state: State, *, began_late: bool) -> Raced:
    """The parts of git state that have changed, and that git has written since a time.

    If the pass `began_late`, the next command may have put back what the last one changed, so every part is checked.
    """
    repo, signatures = worktree.repo, {}
    if began_late or not previous or state.staged != previous.staged:
        signatures[paths.INDEX] = [worktree.index.signature()]
    if began_late or not previous or state.head != previous.head:
        signatures[paths.HEAD] = head.ref_signature(repo.git_dir, repo.common_dir, state.head.branch)
    if began_late or not previous or state.git != previous.git:
        signatures[unsettled.REFS] = list(map(files.signature, git_files.ref_places(repo)))
    if began_late:
        for name in git_files.SETTINGS:
            signatures[paths.of_git_state(name)] = [files.signature(git_files.location(repo, name))]
    now = worktree.clock() if signatures else since
    return {
        path: signature[-1]
        for path, each in signatures.items()
        for signature in each
        if signature and since <= signature[-1] <= now
    }


def that_matter(worktree: Worktree, manifests: Manifests, state: State, raced: Raced) -> Raced:
    """Leaves out what a checkpoint does not store anyway: caches, editors' state, watched paths."""

    def matters(path: bytes) -> bool:
        holder, item = manifests.nearest(state.manifest, path)
        if holder == path:
            return item.is_stored and item.reason != Reason.PASSAGE and not _is_sqlite_index(manifests, state, path)
        if not item.is_directory:  # it was a directory when it was listed, or is one that is not entered
            return item.is_stored
        directory, name = paths.split(path)
        is_skipped = any(skip_reason(worktree.root_fd, directory, name, is_directory) for is_directory in (False, True))
        return item.is_stored and not is_skipped

    return {path: ctime for path, ctime in raced.items() if matters(path)}


def _is_sqlite_index(manifests: Manifests, state: State, path: bytes) -> bool:
    """Merely reading a database writes to its `-shm` file, which SQLite rebuilds when it is next opened."""
    return path.endswith(b"-shm") and manifests.lookup(state.manifest, path.removesuffix(b"-shm")) is not None


def logs(
    worktree: Worktree, manifests: Manifests, previous: State | None, state: State, written: Iterable[bytes]
) -> set[bytes]:
    """Those of some files that are logs: by their name, or because they are ignored and have only been appended to.

    A log never holds still while its server runs, and it does no harm that a checkpoint has a few more of its lines.
    """
    reader = Reader(worktree.root_fd, worktree.repo.hasher, LARGE)

    def is_log(path: bytes) -> bool:
        new = manifests.lookup(state.manifest, path)
        if not (new and new.kind == FILE) or path.endswith(paths.SQLITE_SUFFIXES):
            return False
        if paths.is_log(path):
            return True
        old = manifests.lookup(previous.manifest, path) if previous else None
        if not (old and old.reason == new.reason == Reason.IGNORED):
            return False
        return 0 < old.size < new.size and reader.starts_with(path, old.size, old.hash)

    return set(filter(is_log, written))


def without_repeats(manifests: Manifests, earlier: State, earlier_raced: Raced, state: State, raced: Raced) -> Raced:
    """Leaves out the paths that two passes in a row found alike, with the same ctime.

    Where timestamps have whole seconds, a change from just before the first pass still looks new to the second.
    """

    def is_alike(path: bytes) -> bool:
        top = paths.parent(path) if unsettled.is_names(path) else path
        return manifests.lookup(earlier.manifest, top) == manifests.lookup(state.manifest, top)

    repeats = {path for path, ctime in raced.items() if ctime and ctime == earlier_raced.get(path) and is_alike(path)}
    return {path: ctime for path, ctime in raced.items() if path not in repeats}
