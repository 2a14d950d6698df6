"""Carries out a plan's steps: relative to directory descriptors, never through a symlink."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.capture.written import Written
from git_ckpt.restore.create import Creator
from git_ckpt.restore.plan import Op, Step
from git_ckpt.restore.report import Gap
from git_ckpt.scan.table import Stat
from git_ckpt.workspace import Workspace

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_OVERTAKEN = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR)


def _pass_through(parent: int, name: bytes) -> int:
    """Opens a directory on the way to an included root. It may be gone, or not be ours to read."""
    name = paths.join(b"", name)
    try:
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        os.mkdir(name, 0o700, dir_fd=parent)
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except PermissionError:
        return os.open(name, _DIRECTORY | getattr(os, "O_PATH", 0), dir_fd=parent)


class _Directories:
    """Keeps the directories from the root down to the current one open, and writable."""

    def __init__(self, root_fd: int, passages: Collection[bytes]) -> None:
        self._passages = passages
        self._open = [(b"", os.dup(root_fd))]
        self._modes: dict[int, int] = {}  # to put back
        self._writable: set[int] = set()

    def enter(self, directory: bytes) -> int:
        while not paths.is_within(directory, self._open[-1][0]):
            self._leave()
        top, fd = self._open[-1]
        for name in paths.names(directory)[paths.depth(top) :] if top != directory else ():
            top = paths.join(top, name)
            fd = _pass_through(fd, name) if top in self._passages else os.open(name, _DIRECTORY, dir_fd=fd)
            self._open.append((top, fd))
        if fd not in self._writable:
            self._writable.add(fd)
            status = os.fstat(fd)
            if ~status.st_mode & 0o700 and status.st_uid == os.geteuid():
                os.fchmod(fd, stat.S_IMODE(status.st_mode) | 0o700)
                self._modes[fd] = stat.S_IMODE(status.st_mode)
        return fd

    def set_mode(self, directory: bytes, mode: int) -> None:
        self._modes[self.enter(directory)] = mode
        self._leave()

    def _leave(self) -> None:
        _, fd = self._open.pop()
        self._writable.discard(fd)
        try:
            if fd in self._modes:
                os.fchmod(fd, self._modes.pop(fd))
        finally:
            os.close(fd)

    def close(self) -> None:
        while self._open:
            self._leave()


def _discard(parent: int, name: bytes) -> None:
    """Deletes a cache or a temporary of ours, read-only directories and all."""
    status = os.lstat(name, dir_fd=parent)
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(name, dir_fd=parent)
        return
    fd = os.open(name, _DIRECTORY, dir_fd=parent)
    try:
        if status.st_uid == os.geteuid():
            os.fchmod(fd, 0o700)
        for each in os.listdir(fd):
            _discard(fd, os.fsencode(each))
    finally:
        os.close(fd)
    os.rmdir(name, dir_fd=parent)


class Applier:
    """`saved` has the stat of each endangered file as it was saved.

    A file that has changed since is handed to `rescue`, which says whether it is safe now. If it is
    not, or if something else has got in a step's way, the path is left alone as a gap.
    """

    def __init__(
        self, ws: Workspace, creator: Creator, saved: Mapping[bytes, Stat], rescue: Callable[[bytes], bool]
    ) -> None:
        self._ws = ws
        self._creator = creator
        self._saved = saved
        self._rescue = rescue
        self.written: list[Written] = []

    def run(self, steps: Sequence[Step], passages: Collection[bytes] = ()) -> list[Gap]:
        gaps, directories = [], _Directories(self._ws.root_fd, passages)
        try:
            for done, step in enumerate(steps):
                self._ws.progress("Restoring", done, len(steps))
                try:
                    self._step(directories, step)
                except OSError as error:
                    if error.errno not in _OVERTAKEN:
                        raise OSError(error.errno, error.strerror, step.path) from None
                    if error.errno != errno.ENOENT or step.want:
                        gaps.append(Gap("changed", step.path, "something else changed it during the restore"))
        finally:
            directories.close()
        return gaps

    def _step(self, directories: _Directories, step: Step) -> None:
        op, path, _, want, _ = step
        if op is Op.CHMOD and want:
            directories.set_mode(path, want.mode)
            return
        directory, name = paths.split(path)
        fd = directories.enter(directory)
        if op in (Op.WRITE, Op.CREATE):
            self._write(fd, step)
        elif op is Op.MKDIR:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=fd)
        elif op is Op.RMDIR:
            os.rmdir(name, dir_fd=fd)
        elif op is Op.PURGE:
            _discard(fd, name)
        else:
            self._make_safe(fd, name, path)
            os.unlink(name, dir_fd=fd)

    def _make_safe(self, fd: int, name: bytes, path: bytes) -> None:
        try:
            found = Stat.of(os.lstat(name, dir_fd=fd))
        except FileNotFoundError:
            return
        if not ((saved := self._saved.get(path)) and saved.same(found)) and not self._rescue(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))

    def _write(self, fd: int, step: Step) -> None:
        """Makes a file, or a whole directory, under a temporary name, and then gives it its own."""
        assert step.want is not None
        name = paths.split(step.path)[1]
        try:
            try:
                self._create(fd, step)
            except FileExistsError:  # left by a restore that was killed
                _discard(fd, paths.TEMPORARY)
                self._create(fd, step)
            if step.op is Op.WRITE:
                self._make_safe(fd, name, step.path)
            made = [Written(step.path, step.want, self._ws.clock())] if step.op is Op.CREATE else []
            os.rename(paths.TEMPORARY, name, src_dir_fd=fd, dst_dir_fd=fd)  # a directory replaces only an empty one
            self.written += made
        except BaseException:
            with suppress(OSError):
                _discard(fd, paths.TEMPORARY)
            raise

    def _create(self, directory: int, step: Step) -> None:
        assert step.want is not None
        if step.op is Op.WRITE:
            self._creator.file(directory, paths.TEMPORARY, step.want)
            return
        os.mkdir(paths.TEMPORARY, 0o700, dir_fd=directory)
        top = os.open(paths.TEMPORARY, _DIRECTORY, dir_fd=directory)
        try:
            self._creator.tree(top, step.contents)
            os.fchmod(top, step.want.mode)
        finally:
            os.close(top)
