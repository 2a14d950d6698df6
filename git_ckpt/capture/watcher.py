"""Turns inotify's events into hints for the next checkpoint. In any doubt, the hint is to scan in full."""

import errno
import os
import re
import struct
from collections.abc import Collection
from stat import S_ISDIR

from git_ckpt import paths
from git_ckpt.capture.checkpoint import FULL_SCAN, Hints
from git_ckpt.platform import files
from git_ckpt.platform.native import ffi, lib
from git_ckpt.workspace import Workspace

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_MOVE_SELF, _UNMOUNT, _OVERFLOW, _IGNORED = 0x800, 0x2000, 0x4000, 0x8000
_ONLYDIR, _DONT_FOLLOW, _ISDIR = 0x1000000, 0x2000000, 0x40000000
_GOING = _MOVED_FROM | _DELETE | _MOVE_SELF
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_TO | _CREATE | _GOING | _ONLYDIR | _DONT_FOLLOW
_EVENT = struct.Struct("=iIII")
_MOST_PATHS = 100_000
_MOST_ASKED = 2000

# Another machine can write to these without this kernel hearing of it.
_REMOTE = re.compile(r"nfs.*|cifs|smb.*|9p|fuse(\..*)?|virtiofs|vboxsf|ceph|lustre|afs|drvfs|fakeowner")


def _is_local(root: str) -> bool:
    mounts = {}
    for line in os.fsdecode(files.read_if_present("/proc/self/mounts") or b"").splitlines():
        _, place, kind, *_ = line.split(" ")
        mounts[re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), place).rstrip("/") + "/"] = kind
    under = max((place for place in mounts if f"{root}/".startswith(place)), key=len, default="")
    return not any(
        _REMOTE.fullmatch(kind) for place, kind in mounts.items() if place == under or place.startswith(f"{root}/")
    )


def _is_linked(stat: os.stat_result) -> bool:
    return stat.st_nlink > 1 and not S_ISDIR(stat.st_mode)


class Watcher:
    def __init__(self, root: str, own_dir: str) -> None:
        self._root = os.fsencode(root)
        self._own_dir = os.fsencode(own_dir)
        self.fd: int | None = None
        self.why_not = "this file system can change without notice"  # if there is no `fd`
        self._directories: dict[int, set[bytes]] = {}
        self._watches: dict[bytes, int] = {}
        self.lose_track()
        if _is_local(root):
            fd = ffi.new("int *")
            if error := lib.ckpt_watch_open(fd):
                self.why_not = f"inotify is not available: {os.strerror(error)}"
            else:
                self.fd = fd[0]
                # Only to wake the daemon when its socket goes.
                lib.ckpt_watch_add(self.fd, self._own_dir, _GOING, ffi.new("int *"))

    @property
    def count(self) -> int:
        return len(self._directories)

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
        self.fd, self._directories, self._watches = None, {}, {}

    def lose_track(self) -> None:
        self._has_seen_all = False
        self._start_interval()

    def _start_interval(self) -> None:
        self._paths: set[bytes] = set()
        self._trees: set[bytes] = set()  # new directories
        self._written: set[bytes | int] = set()  # paths, and the cookies of their renames
        self._lost_a_name = False  # of something written

    def hints(self, ws: Workspace) -> Hints:
        """What has changed since the last call. If no checkpoint comes of it, call `lose_track`."""
        self.drain()
        is_complete = self._has_seen_all and not self._may_hide_a_write()
        hints = Hints(is_complete, paths=self._paths, trees=self._trees, before_listing=self._watch)
        self._start_interval()
        if not is_complete and self.fd is not None:  # a full scan lists these without telling us first
            known = self._watches if self._has_seen_all else {}
            self._watch(sorted(each for each in ws.worktree.table.directories() if each not in known))
            self._has_seen_all = True
        return FULL_SCAN if self.fd is None else hints

    def pending(self) -> Collection[bytes] | None:
        """The paths that have changed since `hints`, which stay for its next call. None if that is not known."""
        self.drain()
        return self._paths if self._has_seen_all and self.fd is not None else None

    def _may_hide_a_write(self) -> bool:
        """A write raises an event under one name only. If the file has others, they could be anywhere.

        Whether it had cannot be asked once that name is gone, so that too calls for a scan.
        """
        if self._lost_a_name:
            return True
        for path in self._paths:
            try:
                if _is_linked(os.lstat(os.path.join(self._root, path))):
                    return True
            except OSError:
                if path in self._written:  # through a descriptor that outlived the name
                    return True
        # Nobody was watching in new directories. Many files are no quicker to ask about than to scan.
        unseen, asked = [os.path.join(self._root, tree) for tree in self._trees], 0
        try:
            while unseen and asked < _MOST_ASKED:
                for found in list(os.scandir(unseen.pop())):
                    asked += 1
                    if found.is_dir(follow_symlinks=False):
                        unseen.append(found.path)
                    elif asked < _MOST_ASKED and _is_linked(found.stat(follow_symlinks=False)):
                        return True
        except OSError:
            return True
        return asked >= _MOST_ASKED

    def _watch(self, directories: Collection[bytes]) -> None:
        """Called before they are listed, so that no change can fall between the two."""
        watch = ffi.new("int *")
        for directory in directories:
            if self.fd is None:
                return
            is_new_root = paths.is_beyond(directory) and self._watches.keys().isdisjoint(
                (directory, paths.parent(directory))
            )
            if is_new_root and not _is_local(os.fsdecode(directory)):
                self.why_not = "an included file system can change without notice"
                self.close()
                return
            error = lib.ckpt_watch_add(self.fd, os.path.join(self._root, directory), _MASK, watch)
            if not error:
                if self._watches.get(directory) != watch[0]:
                    self._unwatch(directory)
                self._watches[directory] = watch[0]
                self._directories.setdefault(watch[0], set()).add(directory)
            elif error not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):  # the scan meets those too
                limit = "fs.inotify.max_user_watches is too low"
                self.why_not = limit if error == errno.ENOSPC else f"inotify failed: {os.strerror(error)}"
                self.close()

    def _unwatch(self, directory: bytes) -> None:
        if (watch := self._watches.pop(directory, None)) is not None:
            self._directories[watch].discard(directory)
            if not self._directories[watch]:
                del self._directories[watch]
                lib.ckpt_watch_remove(self.fd, watch)

    def drain(self) -> None:
        while self.fd is not None:
            try:
                events = os.read(self.fd, 1 << 18)
            except BlockingIOError:
                return
            at = 0
            while at < len(events):
                watch, mask, cookie, size = _EVENT.unpack_from(events, at)
                at += _EVENT.size + size
                self._note(watch, mask, cookie, events[at - size : at].rstrip(b"\0"))
            if len(self._paths) > _MOST_PATHS:
                self.lose_track()

    def _note(self, watch: int, mask: int, cookie: int, name: bytes) -> None:
        if mask & (_OVERFLOW | _UNMOUNT):
            self.lose_track()
        for directory in tuple(self._directories.get(watch, ())):
            path = paths.join(directory, name)
            if mask & _IGNORED:
                self._unwatch(directory)
            elif name and path != b".git":
                self._paths.add(path)
                if mask & _ISDIR and mask & _MOVED_FROM:  # its watches would go on reporting under the old name
                    self._lost_a_name |= bool(self._written)
                    for inside in [each for each in self._watches if paths.is_within(each, path)]:
                        self._unwatch(inside)
                elif mask & _ISDIR and mask & (_CREATE | _MOVED_TO):
                    self._trees.add(path)
                elif not mask & _ISDIR:
                    self._follow_writes(path, mask, cookie)

    def _follow_writes(self, path: bytes, mask: int, cookie: int) -> None:
        if path in self._written and mask & (_DELETE | _MOVED_TO):
            self._lost_a_name = True
        if path in self._written and mask & _MOVED_FROM:
            self._written.remove(path)
            self._written.add(cookie)
        if mask & (_MODIFY | _ATTRIB) or (mask & _MOVED_TO and cookie in self._written):
            self._written.add(path)
