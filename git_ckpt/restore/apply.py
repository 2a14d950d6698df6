"""Carries out a plan's steps: relative to directory descriptors, never through a symlink."""

import errno
import os
import stat
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.capture.hints import Written
from git_ckpt.errors import DamageError
from git_ckpt.platform import files, threads
from git_ckpt.platform.native import ffi, lib
from git_ckpt.restore.plan import Op, Step
from git_ckpt.restore.report import Gap
from git_ckpt.scan import batches
from git_ckpt.scan.table import Stat
from git_ckpt.store.items import DIRECTORY, FILE, Item, Kind, Reason
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

# Makes new files from stored items: one, or a whole directory of them on threads.

_KEEPS_MTIME = (Reason.IGNORED, Reason.WAS_PRIVATE, Reason.NESTED_GIT)
_NEW_FILE = struct.Struct("=QqII")


class Creator:
    """A source gets the current mtime. With `keep_times`, an ignored file gets its recorded one.

    `at_hand` has some content by its hash, already checked.
    """

    def __init__(self, store: Store, at_hand: Mapping[bytes, bytes], *, keep_times: bool) -> None:
        self._store = store
        self._at_hand = at_hand
        self._dated = _KEEPS_MTIME if keep_times else ()

    def file(self, directory: int, name: bytes, item: Item) -> None:
        """Makes a file or link, under a name that is free."""
        times = (item.mtime, item.mtime) if item.reason in self._dated else None
        if item.kind == Kind.SYMLINK:
            if b"\0" in (target := self._store.blobs.read(item)):
                raise DamageError("a manifest has a file where it says that there is a link")
            os.symlink(target, name, dir_fd=directory)
            if times:
                os.utime(name, ns=times, dir_fd=directory, follow_symlinks=False)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        try:
            for chunk in [self._at_hand[item.hash]] if item.hash in self._at_hand else self._store.blobs.chunks(item):
                files.write_all(fd, chunk)
            os.fchmod(fd, item.mode)
            if times:
                os.utime(fd, ns=times)
        finally:
            os.close(fd)

    def tree(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> None:
        """Fills an empty directory that is ours alone, so that paths in it can be trusted. Parents come first."""

        def write(batch: tuple[bytes, bytes, bytes]) -> None:
            names, rows, data = batch
            described = ffi.from_buffer("ckpt_new_file[]", rows)
            if error := lib.ckpt_write_files(top, names, described, len(described), data):
                raise OSError(error, os.strerror(error))

        list(threads.in_order(write, self._batches(top, contents)))
        for path, item in reversed(contents):
            if item.kind == DIRECTORY:
                os.chmod(path, item.mode, dir_fd=top)

    def _batches(self, top: int, contents: Sequence[tuple[bytes, Item]]) -> Iterator[tuple[bytes, bytes, bytes]]:
        """Small files' names, descriptions and content, as the C core takes them. The rest is made on the way."""
        for part in batches.split([item.size for _, item in contents]):
            self._store.progress("Restoring", part.start, len(contents))
            names, items = [], []
            for path, item in contents[part]:
                if item.kind == FILE and item.size <= LARGE:
                    names.append(path)
                    items.append(item)
                elif item.kind == DIRECTORY:
                    os.mkdir(path, 0o700, dir_fd=top)
                else:
                    self.file(top, path, item)
            rows = [_NEW_FILE.pack(item.size, item.mtime, item.mode, item.reason in self._dated) for item in items]
            yield b"\0".join(names), b"".join(rows), b"".join(self._content(items))

    def _content(self, items: Sequence[Item]) -> list[bytes]:
        at_hand = self._at_hand
        found = self._store.blobs.read_many([item for item in items if item.hash not in at_hand])
        content = [at_hand.get(item.hash) or found.get(item.hash) or self._read_alone(item) for item in items]
        if [len(each) for each in content] != [item.size for item in items]:
            raise DamageError("a manifest has the wrong size for a file")
        return content

    def _read_alone(self, item: Item) -> bytes:
        return self._store.blobs.read(item) if item.size else b""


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
        return os.open(name, _DIRECTORY | files.SEARCH_ONLY, dir_fd=parent)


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
        self,
        worktree: Worktree,
        store: Store,
        creator: Creator,
        saved: Mapping[bytes, Stat],
        rescue: Callable[[bytes], bool],
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._creator = creator
        self._saved = saved
        self._rescue = rescue
        self.written: list[Written] = []

    def run(self, steps: Sequence[Step], passages: Collection[bytes] = ()) -> list[Gap]:
        gaps, directories = [], _Directories(self._worktree.root_fd, passages)
        try:
            for done, step in enumerate(steps):
                self._store.progress("Restoring", done, len(steps))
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
            made = [Written(step.path, step.want, self._worktree.clock())] if step.op is Op.CREATE else []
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
