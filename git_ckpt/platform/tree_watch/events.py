"""Makes one stream of changes, which come late and merged, serve in place of an inotify instance.

docs/internals/daemon.md lists the ways in which the two differ.
"""

import errno
import itertools
import os
import stat
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.platform import files, inotify, processes
from git_ckpt.platform.inotify import Event
from git_ckpt.platform.tree_watch.changes import LOST, RENAMED, Change, Deliver, Stop

_PATIENCE = 0.5  # seconds to wait for a marker's event
# Under load, FSEvents has been seen to let a marker overtake earlier events. So it proves nothing just after a burst.
_BURST, _BURST_SECONDS = 1000, 2
_REPORTS_WRITES_AT_CLOSE = files.IS_MACOS

_REMOVAL = inotify.MOVED_FROM | inotify.DELETE
_NAMING = _REMOVAL | inotify.CREATE | inotify.MOVED_TO
# Of the orders in which one file can meet these under one name, this is the one that raises the most doubt.
_ORDER = (inotify.CREATE, inotify.MOVED_TO, inotify.MODIFY, inotify.MOVED_FROM, inotify.DELETE)
_OVERFLOW = Event(-1, inotify.OVERFLOW, 0, b"")


def _start(top: bytes, deliver: Deliver) -> Stop:
    try:
        if files.IS_MACOS:
            from git_ckpt.platform.tree_watch.fsevents import start
        else:
            from git_ckpt.platform.tree_watch.linux import start
    except ImportError:
        raise OSError(errno.ENOSYS, "it is not installed, and needs Python 3.11 or later") from None
    return start(top, deliver)


class TreeEvents:
    """Has the methods of `Inotify`. Markers are made in `own_dir`, which lies in the git directory."""

    NAME = "watchdog"

    def __init__(self, root: bytes, own_dir: bytes) -> None:
        self._root, self._own_dir = root, os.path.realpath(own_dir)
        self._device = os.stat(self._own_dir).st_dev
        self._marker = b"%s/marker-%s-" % (self._own_dir, os.urandom(8).hex().encode())  # a number follows
        # An event can spell a path otherwise than we do.
        self._folded_root, self._folded_own_dir = paths.folded(root), paths.folded(self._own_dir)
        self._folded_marker = paths.folded(self._marker)

        self._numbers = itertools.count(1)
        self._watches: dict[bytes, int] = {}  # by directory
        self._directories: dict[int, bytes] = {}  # by watch
        self._spellings: Counter[str] = Counter()  # how many of those directories have each folded path
        self._open_files: dict[bytes, files.Signature] = {}
        self._markers_made = 0

        self._shared = threading.Condition()  # guards the next three, which the library's thread changes
        self._queue: list[Change] = []
        self._arrivals: deque[float] = deque(maxlen=_BURST)  # when the latest changes came
        self._marker_heard = 0

        # Events are in order only within one stream, which so has to reach a linked worktree's git directory too.
        if (top := os.path.commonpath([root, self._own_dir])) == b"/":
            raise OSError(errno.EXDEV, "the worktree and its git directory have only '/' in common")
        self.fd, self._wake_fd = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._wake_fd, False)
        try:
            self._stop = _start(top, self._deliver)
        except BaseException:
            self._close_pipe()
            raise

    def close(self) -> None:
        self._stop()
        self._close_pipe()

    def _close_pipe(self) -> None:
        os.close(self.fd)
        os.close(self._wake_fd)

    def add(self, path: bytes, mask: int) -> int:
        """The stream covers the directory already, so this only has its events passed on, whatever the mask."""
        path = path.rstrip(b"/")
        if not paths.is_within(path, self._root):
            raise OSError(errno.EXDEV, f"{paths.quoted(path)} is outside the workspace")
        status = os.lstat(path)
        if mask & inotify.ONLYDIR and not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if status.st_dev != self._device or not stat.S_ISDIR(status.st_mode):  # the latter is a mounted file
            raise OSError(errno.EXDEV, f"{paths.quoted(path)} is on another volume than the git directory")
        if path not in self._watches:
            self._watches[path] = watch = next(self._numbers)
            self._directories[watch] = path
            self._spellings[paths.folded(path)] += 1
        return self._watches[path]

    def remove(self, watch: int) -> None:
        if (path := self._directories.pop(watch, None)) is not None:
            del self._watches[path]
            self._spellings[folded := paths.folded(path)] -= 1
            if not self._spellings[folded]:
                del self._spellings[folded]

    # On the library's thread

    def _deliver(self, changes: Sequence[Change]) -> None:
        """Takes in a whole batch at once, so that a marker in it counts only after all of it."""
        is_news = False
        with self._shared:
            for change in changes:
                folded = paths.folded(change.path)
                if folded.startswith(self._folded_marker):
                    self._marker_heard = max(self._marker_heard, int(change.path.rpartition(b"-")[2]))
                    self._shared.notify()
                elif change is LOST or self._is_in_workspace(folded):
                    self._queue.append(change)
                    self._arrivals.append(time.monotonic())
                    is_news = True
                elif change.mask & _REMOVAL and folded.rpartition("/")[0] == self._folded_own_dir:
                    is_news = True  # the daemon ends when its socket is removed
        if is_news:
            with suppress(BlockingIOError):
                os.write(self._wake_fd, b"!")

    def _is_in_workspace(self, folded: str) -> bool:
        return files.is_within(folded, self._folded_root) and not folded.startswith(f"{self._folded_root}/.git/")

    # On the caller's

    def catch_up(self) -> None:
        """Returns once `events` has everything that happened before the call, or else an overflow."""
        # In this order, a written file is either found open, or was closed before the marker was made.
        written = self._written_while_open() if _REPORTS_WRITES_AT_CLOSE else []
        has_heard = self._make_marker_and_wait()
        with self._shared:
            is_burst = len(self._arrivals) == _BURST and time.monotonic() - self._arrivals[0] < _BURST_SECONDS
            self._queue += written if has_heard and not is_burst else [LOST]

    def _written_while_open(self) -> list[Change]:
        """FSEvents tells of a write only when the file is closed, which a server's log or database may never be."""
        now_open = {path for path in processes.files_open_for_writing() if self._is_in_workspace(paths.folded(path))}
        before = self._open_files
        keys = {path: files.cache_key(os.fsdecode(path)) for path in now_open.union(before)}
        self._open_files = {path: keys[path] for path in now_open}
        return [Change(path, inotify.MODIFY) for path, key in keys.items() if key != before.get(path, ())]

    def _make_marker_and_wait(self) -> bool:
        """While the last marker's event is overdue it does not wait, so a silent stream costs only full scans."""
        patience = _PATIENCE if self._marker_heard == self._markers_made else 0
        marker = b"%s%d" % (self._marker, self._markers_made + 1)
        try:
            os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError:
            return False
        self._markers_made += 1
        with suppress(OSError):
            os.unlink(marker)
        with self._shared:
            return self._shared.wait_for(lambda: self._marker_heard == self._markers_made, patience)

    def events(self) -> Iterator[Event]:
        with suppress(BlockingIOError):
            os.read(self.fd, 1 << 16)
        with self._shared:
            changes, self._queue = self._queue, []
        for change in changes:
            yield from self._events_of(*change)

    def _events_of(self, path: bytes, mask: int, cookie: int) -> Iterator[Event]:
        directory, name = os.path.split(path)
        watch = self._watches.get(directory)
        if mask & inotify.OVERFLOW or self._is_misspelled(directory) or self._is_misspelled(path):
            yield _OVERFLOW
            return
        if watch is None:  # it is skipped, or new and yet to be listed
            return
        now = None
        if mask & _NAMING:
            with suppress(OSError):
                now = os.lstat(path)
        if mask & RENAMED == RENAMED:
            mask &= ~(inotify.MOVED_FROM if now and now.st_ino == cookie else inotify.MOVED_TO)
        for step in _ORDER:
            if mask & step:
                yield Event(watch, step | mask & inotify.ISDIR, cookie if step & RENAMED else 0, name)
        if now and stat.S_ISDIR(now.st_mode):  # whatever the order was, this one has to be listed
            yield Event(watch, inotify.CREATE | inotify.ISDIR, 0, name)
        elif mask & inotify.DELETE and path in self._watches:
            yield Event(self._watches[path], inotify.IGNORED, 0, b"")

    def _is_misspelled(self, path: bytes) -> bool:
        """Whether it may be a directory that is watched under another spelling."""
        return self._spellings[paths.folded(path)] > (1 if path in self._watches else 0)
