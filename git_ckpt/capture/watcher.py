"""Turns events into hints for the next checkpoint. In any doubt, the hint is to scan in full.

The events are inotify's. On macOS, `platform.tree_watch` makes the same kind from FSEvents.
"""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from stat import S_ISDIR
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt import paths
from git_ckpt.capture.hints import FULL_SCAN, Hints
from git_ckpt.capture.walk import GONE
from git_ckpt.platform import files, inotify, mounts
from git_ckpt.worktree import Worktree

if TYPE_CHECKING:
    from git_ckpt.platform.tree_watch.events import TreeEvents

_REMOVAL = inotify.MOVED_FROM | inotify.DELETE | inotify.MOVE_SELF
_WRITE = inotify.MODIFY | inotify.ATTRIB
_ARRIVAL = inotify.CREATE | inotify.MOVED_TO
_MASK = _REMOVAL | _WRITE | _ARRIVAL | inotify.CLOSE_WRITE | inotify.ONLYDIR | inotify.DONT_FOLLOW
# Beyond these numbers, a full scan is quicker.
_MOST_PATHS = 100_000
_MOST_LINK_CHECKS = 2000


def _has_other_names(stat: os.stat_result) -> bool:
    return stat.st_nlink > 1 and not S_ISDIR(stat.st_mode)


def _tree_events(root: bytes, own_dir: bytes) -> "TreeEvents":
    from git_ckpt.platform.tree_watch.events import TreeEvents

    return TreeEvents(root, own_dir)


class Activity(NamedTuple):
    """The events of one interval. It is valid until the watcher is next called."""

    paths: Collection[bytes]  # all that had an event
    moved: Collection[bytes]  # those that were created, deleted or renamed
    renames: Collection[set[bytes]]  # the old and the new name of each rename, as far as they are watched
    is_watched: Callable[[bytes], bool]  # whether a directory's watch was in place all the time


class Watcher:
    """Collects events in intervals. One ends, and the next begins, whenever a checkpoint asks for hints."""

    def __init__(self, root: str, own_dir: str) -> None:
        self._root = os.fsencode(root)
        self._source: inotify.Inotify | TreeEvents | None = None
        self.why_not = "this file system can change without notice"  # why it is not watching, if it has no `fd`
        self._directories: dict[int, set[bytes]] = {}  # by watch
        self._watches: dict[bytes, int] = {}  # by directory
        self._mount_changes = mounts.Changes()
        self._mounted_files = self._find_mounted_files()
        self.lose_track()
        if not inotify.is_local(root):
            return
        uses_watchdog = files.IS_MACOS or os.environ.get("GIT_CKPT_WATCHER") == "watchdog"
        try:
            self._source = _tree_events(self._root, os.fsencode(own_dir)) if uses_watchdog else inotify.Inotify()
        except OSError as error:
            self.why_not = f"{'watchdog' if uses_watchdog else 'inotify'} is not available: {error.strerror}"
            return
        with suppress(OSError):  # this watch only wakes the daemon when its socket is removed
            self._source.add(os.fsencode(own_dir), _REMOVAL)

    @property
    def fd(self) -> int | None:
        """It becomes readable when there are events to `drain`."""
        return self._source.fd if self._source else None

    @property
    def count(self) -> int:
        return len(self._directories)

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._mount_changes.close()
        self._source, self._directories, self._watches = None, {}, {}

    def lose_track(self) -> None:
        """Makes the next checkpoint scan in full."""
        self.start_interval()
        self._has_seen_all = False  # since the last checkpoint
        self._has_lost_events = True  # in this interval

    def start_interval(self) -> None:
        """Forgets the events that have been drained."""
        self._has_lost_events = False
        self._paths: set[bytes] = set()
        self._moved: set[bytes] = set()
        self._renames: dict[int, set[bytes]] = defaultdict(set)  # by cookie
        self._trees: set[bytes] = set()  # new directories
        self._newly_watched: set[bytes] = set()
        self._written: set[bytes | int] = set()  # written paths; in the middle of a rename, its cookie
        self._lost_a_name = False  # a written file has lost the name under which it was written

    def hints(self, worktree: Worktree) -> Hints:
        """What has changed since the last call. If no checkpoint comes of it, call `lose_track`."""
        now = worktree.clock()  # first, so that the hints cover every change before this time
        self.catch_up()
        is_complete = self._has_seen_all and not self._may_have_missed_a_write()
        hints = Hints(is_complete, paths=self._paths, trees=self._trees, watcher=self, as_of=now)
        self.start_interval()
        if not is_complete and self.fd is not None:  # a full scan lists these without telling us first
            known = self._watches if self._has_seen_all else {}
            self.watch(sorted(each for each in worktree.table.directories() if each not in known))
            self._has_seen_all = True
        return FULL_SCAN if self.fd is None else hints

    def has_seen_nothing(self) -> bool:
        """Whether it is sure that no file has changed since the last hints."""
        if self._has_seen_all and not self._paths:
            self.catch_up()
        return self.fd is not None and self._has_seen_all and not self._paths

    def activity(self) -> Activity:
        """What has happened in this interval. The events also stay for the next hints."""
        self.catch_up()

        def is_watched(directory: bytes) -> bool:
            return not self._has_lost_events and directory in self._watches and directory not in self._newly_watched

        return Activity(self._paths, self._moved, self._renames.values(), is_watched)

    def _may_have_missed_a_write(self) -> bool:
        """Whether a written file may have hard links, for whose names no event was raised.

        Once the name that was written is gone, we cannot ask, and have to assume that it had.
        """
        if self._lost_a_name:
            return True
        for path in self._paths:
            try:
                if _has_other_names(os.lstat(os.path.join(self._root, path))):
                    return True
            except OSError:
                if path in self._written:  # through a descriptor that outlived the name
                    return True
        # New directories had no watch, so any file in them may have been written.
        directories, checked = [os.path.join(self._root, tree) for tree in self._trees], 0
        try:
            while directories and checked < _MOST_LINK_CHECKS:
                for found in list(os.scandir(directories.pop())):
                    checked += 1
                    if found.is_dir(follow_symlinks=False):
                        directories.append(found.path)
                    elif checked < _MOST_LINK_CHECKS and _has_other_names(found.stat(follow_symlinks=False)):
                        return True
        except OSError:
            return True
        return checked >= _MOST_LINK_CHECKS

    def watch(self, directories: Collection[bytes]) -> None:
        """Call it before they are listed, so that no change can fall between the two."""
        for directory in directories:
            if self._source is None:
                return
            is_inside_watched = directory in self._watches or paths.parent(directory) in self._watches
            if paths.is_beyond(directory) and not is_inside_watched and not inotify.is_local(os.fsdecode(directory)):
                self._give_up("an included file system can change without notice")
                return
            try:
                watch = self._source.add(os.path.join(self._root, directory), _MASK)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._give_up("fs.inotify.max_user_watches is too low")
                elif error.errno not in (*GONE, errno.EACCES):  # the scan meets those errors too, and handles them
                    self._give_up(f"{self._source.NAME} failed: {error.strerror}")
                continue
            if self._watches.get(directory) != watch:
                self._unwatch(directory)
                self._newly_watched.add(directory)
            self._watches[directory] = watch
            self._directories.setdefault(watch, set()).add(directory)
            for file in self._mounted_files.get(directory, ()):
                self._watch_mounted_file(file)

    def _watch_mounted_file(self, file: bytes) -> None:
        """A write to a bind-mounted file under its other name raises no event in this directory."""
        if self._source is None:
            return
        self._unwatch(file)
        try:
            self._watches[file] = self._source.add(os.path.join(self._root, file), _MASK & ~inotify.ONLYDIR)
            self._directories.setdefault(self._watches[file], set()).add(file)
        except OSError as error:
            if error.errno not in GONE:
                why = f"{self._source.NAME} cannot watch the mounted file {paths.quoted(file)}: {error.strerror}"
                self._give_up(why)

    def _path_of(self, mount_point: bytes) -> bytes:
        return mount_point.removeprefix(self._root + b"/")

    def _find_mounted_files(self) -> dict[bytes, list[bytes]]:
        """The mount points in the workspace that are no directories, by their directory."""
        found = defaultdict(list)
        for point in mounts.points():
            if point.startswith(self._root + b"/") and not os.path.isdir(point):
                found[paths.parent(self._path_of(point))].append(self._path_of(point))
        return found

    def _follow_mounts(self) -> None:
        changed = [self._path_of(point) for point in self._mount_changes.take()]
        if any(path in self._watches or paths.parent(path) in self._watches for path in changed):
            self.lose_track()
        if changed:
            self._mounted_files = self._find_mounted_files()
            if not inotify.is_local(os.fsdecode(self._root)):
                self._give_up("a file system in the workspace can change without notice")

    def _give_up(self, why: str) -> None:
        self.why_not = why
        self.close()

    def _unwatch(self, directory: bytes) -> None:
        if self._source and (watch := self._watches.pop(directory, None)) is not None:
            self._directories[watch].discard(directory)
            if not self._directories[watch]:
                del self._directories[watch]
                self._source.remove(watch)

    def catch_up(self) -> None:
        """Takes in the events of all that has happened until now."""
        if self._source:
            self._source.catch_up()
        self.drain()

    def drain(self) -> None:
        """Takes in the events that are queued."""
        if self._source:
            self._follow_mounts()
        for event in self._source.events() if self._source else ():
            self._note(*event)
            if len(self._paths) + len(self._renames) > _MOST_PATHS:
                self.lose_track()

    def _note(self, watch: int, mask: int, cookie: int, name: bytes) -> None:
        if mask & (inotify.OVERFLOW | inotify.UNMOUNT):
            self.lose_track()
        for directory in tuple(self._directories.get(watch, ())):
            path = paths.join(directory, name)
            if mask & inotify.IGNORED:
                self._unwatch(directory)
            elif not name and directory in self._mounted_files.get(paths.parent(directory), ()):
                self._paths.add(directory)
            elif name and path != b".git":
                self._paths.add(path)
                if mask & (_ARRIVAL | _REMOVAL):
                    self._moved.add(path)
                if cookie:
                    self._renames[cookie].add(path)
                if mask & inotify.ISDIR and mask & inotify.MOVED_FROM:
                    self._lost_a_name |= bool(self._written)
                    # Its watches would go on reporting under the old name.
                    for inside in [each for each in self._watches if paths.is_within(each, path)]:
                        self._unwatch(inside)
                elif mask & inotify.ISDIR and mask & _ARRIVAL:
                    self._trees.add(path)
                elif not mask & inotify.ISDIR:
                    self._follow_writes(path, mask, cookie)

    def _follow_writes(self, path: bytes, mask: int, cookie: int) -> None:
        """Keeps track of the names of written files, through renames."""
        if path in self._written and mask & (inotify.DELETE | inotify.MOVED_TO):
            self._lost_a_name = True
        if path in self._written and mask & inotify.MOVED_FROM:
            self._written.remove(path)
            self._written.add(cookie)
        if mask & _WRITE or (mask & inotify.MOVED_TO and cookie in self._written):
            self._written.add(path)
