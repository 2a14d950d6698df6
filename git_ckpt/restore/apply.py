"""Carries out a plan's steps: relative to directory descriptors, and never through a symlink."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from git_ckpt import paths
from git_ckpt.capture.hints import Written
from git_ckpt.platform import files, ownership
from git_ckpt.platform.ownership import Attributes
from git_ckpt.restore.creating import Creator
from git_ckpt.restore.plan import Op, Step
from git_ckpt.restore.report import Gap
from git_ckpt.scan.table import Stat
from git_ckpt.store.items import Item
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

_OPEN_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Errors which mean that something else has changed the path since it was planned.
_OVERTAKEN = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR)
# Errors which mean that this one path may not be changed, as with an immutable file or a mount that we could not see.
# macOS takes no name that is not UTF-8.
_FORBIDDEN = (errno.EPERM, errno.EBUSY, errno.ETXTBSY, errno.EILSEQ)
_DRAFT = b"draft"


class _AlreadyThereError(Exception):
    """Something else has begun to fill a directory that was to be created, as a dev server does with its cache."""


class Applier:
    """`saved` has the stat that each file to be replaced or deleted had when it was saved.

    A file that has changed since is handed to `rescue`, which saves it again and says whether that worked. If it did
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
        self._own_dir = -1  # a descriptor, during `run`
        self.written: list[Written] = []  # the directories that were created whole

    def run(self, steps: Sequence[Step], passages: Collection[bytes] = ()) -> list[Gap]:
        """`passages` are the directories that lead to included roots."""
        gaps: list[Gap] = []
        with ExitStack() as opened:
            self._own_dir = os.open(self._worktree.own_dir, os.O_RDONLY)
            opened.callback(os.close, self._own_dir)
            with suppress(FileNotFoundError):
                os.unlink(_DRAFT, dir_fd=self._own_dir)  # left by a restore that was killed
            cursor = _Cursor(self._worktree.root_fd, passages)
            opened.callback(cursor.close)
            for done, step in enumerate(steps):
                self._store.progress("Restoring", done, len(steps))
                gaps += self._attempt(cursor, step)
        return gaps

    def _attempt(self, cursor: "_Cursor", step: Step) -> Iterator[Gap]:
        try:
            self._step(cursor, step)
        except _AlreadyThereError:
            for part in step.in_parts():
                yield from self._attempt(cursor, part)
        except OSError as error:
            if error.errno in _FORBIDDEN:
                yield Gap("denied", step.path, f"it cannot be changed: {error.strerror}")
            elif error.errno == errno.EEXIST and (twins := _spelled_alike(step)):
                yield Gap("blocked", step.path, f"this file system takes {twins} in it for one name")
            elif error.errno not in _OVERTAKEN:
                raise OSError(error.errno, error.strerror, step.path) from None
            elif error.errno != errno.ENOENT or step.want:  # otherwise it is gone, as it should be
                yield Gap("changed", step.path, "something else changed it during the restore")

    def _step(self, cursor: "_Cursor", step: Step) -> None:
        op, path, want = step.op, step.path, step.want
        if op is Op.CHMOD and want:
            cursor.set_mode(path, want.mode)
            return
        parent_path, name = paths.split(path)
        parent = cursor.enter(parent_path)
        if op is Op.WRITE and want:
            self._write(parent, step, want)
        elif op is Op.CREATE and want:
            with _discarded_on_failure(parent.drafts()):
                self._create_directory(parent, step, want)
        elif op is Op.OVERWRITE and want:
            self._check_saved(parent.fd, path)
            self._creator.overwrite(parent.fd, name, want)
        elif op is Op.MKDIR:
            with suppress(FileExistsError):
                _make_directory(parent.fd, name)
        elif op is Op.RESPELL:
            os.rename(name, step.new_name, src_dir_fd=parent.fd, dst_dir_fd=parent.fd)
        elif op is Op.RMDIR:
            os.rmdir(name, dir_fd=parent.fd)
        elif op is Op.PURGE:
            _discard(parent.fd, name)
        else:
            self._check_saved(parent.fd, path)
            os.unlink(name, dir_fd=parent.fd)

    def _check_saved(self, parent: int, path: bytes) -> None:
        """Raises FileExistsError if there is a file whose present content is not saved, and cannot be."""
        try:
            found = Stat.of(os.lstat(paths.split(path)[1], dir_fd=parent))
        except FileNotFoundError:
            return
        is_saved = path in self._saved and self._saved[path].same(found)
        if not is_saved and not self._rescue(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))

    def _write(self, parent: "_Directory", step: Step, want: Item) -> None:
        replaced = ownership.read(parent.fd, paths.split(step.path)[1]) if step.now else None
        # A file that takes over another's attributes inherits nothing from its directory. So it can be drafted in
        # our own, which saves making and removing a temporary.
        if replaced and os.fstat(parent.fd).st_dev == os.fstat(self._own_dir).st_dev:
            try:
                self._write_by_way_of(self._own_dir, parent.fd, step.path, want, replaced)
                return
            except OSError as error:
                if error.errno != errno.EXDEV:  # one file system can be mounted twice
                    raise
        self._write_by_way_of(
            parent.drafts(), parent.fd, step.path, want, replaced or ownership.for_new_path(parent.fd)
        )

    def _write_by_way_of(
        self, drafts: int, parent: int, path: bytes, want: Item, attributes: Attributes | None
    ) -> None:
        with _discarded_on_failure(drafts):
            self._creator.file(drafts, _DRAFT, want, attributes)
            self._check_saved(parent, path)
            os.rename(_DRAFT, paths.split(path)[1], src_dir_fd=drafts, dst_dir_fd=parent)

    def _create_directory(self, parent: "_Directory", step: Step, want: Item) -> None:
        """The rename at the end replaces nothing but an empty directory."""
        drafts, owner = parent.drafts(), ownership.for_new_path(parent.fd)
        os.mkdir(_DRAFT, 0o700, dir_fd=drafts)
        top = os.open(_DRAFT, _OPEN_DIRECTORY, dir_fd=drafts)
        try:
            self._creator.tree(top, step.contents)
            if owner:
                for path, _ in step.contents:
                    ownership.give_owner(top, path, owner)
                ownership.give(top, owner)
            os.fchmod(top, want.mode | stat.S_IWUSR)  # only a writable directory can move to another parent
            finished = self._worktree.clock()
            _put_in_place(drafts, parent.fd, paths.split(step.path)[1])
            if not want.mode & stat.S_IWUSR:
                os.fchmod(top, want.mode)
            self.written.append(Written(step.path, want, finished))
        finally:
            os.close(top)


def _put_in_place(drafts: int, parent: int, name: bytes) -> None:
    try:
        os.rename(_DRAFT, name, src_dir_fd=drafts, dst_dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST) and name != b".git":  # two repositories are never mixed
            raise _AlreadyThereError from None
        raise


def _spelled_alike(step: Step) -> str | None:
    """Two paths in a new directory that differ only in case or Unicode normalisation, for a message."""
    seen: dict[str, bytes] = {}
    for path, _ in step.contents:
        if (first := seen.setdefault(paths.folded(path), path)) != path:
            return f"{paths.quoted(first)} and {paths.quoted(path)}"
    return None


def sync_changed(root: str, changed: Collection[bytes]) -> None:
    """Puts the paths that a restore has changed on disk, with their names."""
    places = dict.fromkeys(changed) | dict.fromkeys(map(paths.parent, changed))
    files.sync_all([os.path.join(root, os.fsdecode(place)) for place in places])


class _Directory:
    """An open directory of the workspace. Closing it removes our temporary, and sets the mode that it is to have."""

    def __init__(self, path: bytes, fd: int) -> None:
        self.path = path
        self.fd = fd
        self.final_mode: int | None = None
        self._is_writable = False
        self._drafts: int | None = None

    def make_writable(self) -> None:
        if self._is_writable:
            return
        self._is_writable = True
        status = os.fstat(self.fd)
        if ~status.st_mode & stat.S_IRWXU and status.st_uid == os.geteuid():
            os.fchmod(self.fd, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            self.final_mode = stat.S_IMODE(status.st_mode)

    def drafts(self) -> int:
        """The directory in which a file is written before it gets its name.

        It is inside this one, so that the file is on the right file system and inherits a group and an ACL. It is
        called `.git`, because git never looks into that: not even `git add --force` can stage what a kill leaves.
        """
        if self._drafts is None:
            with suppress(FileNotFoundError):
                _discard(self.fd, paths.TEMPORARY)  # left by a restore that was killed
            temporary = _make_and_open(self.fd, paths.TEMPORARY)
            try:
                self._drafts = _make_and_open(temporary, b".git")
            except BaseException:
                with suppress(OSError):
                    _discard(self.fd, paths.TEMPORARY)
                raise
            finally:
                os.close(temporary)
        return self._drafts

    def close(self) -> None:
        with ExitStack() as last_first:
            last_first.callback(os.close, self.fd)
            if self.final_mode is not None:
                last_first.callback(os.fchmod, self.fd, self.final_mode)
            if self._drafts is not None:
                os.close(self._drafts)
                with suppress(FileNotFoundError):
                    _discard(self.fd, paths.TEMPORARY)


class _Cursor:
    """Keeps the directories open that lead from the root to the current one."""

    def __init__(self, root_fd: int, passages: Collection[bytes]) -> None:
        self._passages = passages
        self._open = [_Directory(b"", os.dup(root_fd))]

    def enter(self, path: bytes) -> _Directory:
        """Makes a directory the current one, and writable."""
        while not paths.is_within(path, self._open[-1].path):
            self._open.pop().close()
        current = self._open[-1]
        if current.path != path:
            for name in paths.names(path)[paths.depth(current.path) :]:
                current = self._open_inside(current, name)
                self._open.append(current)
        current.make_writable()
        return current

    def _open_inside(self, parent: _Directory, name: bytes) -> _Directory:
        path = paths.join(parent.path, name)
        if path in self._passages:
            return _Directory(path, _open_passage(parent.fd, paths.TOP if path == paths.TOP else name))
        return _Directory(path, os.open(name, _OPEN_DIRECTORY, dir_fd=parent.fd))

    def set_mode(self, path: bytes, mode: int) -> None:
        self.enter(path).final_mode = mode
        self._open.pop().close()

    def close(self) -> None:
        with ExitStack() as deepest_first:
            for directory in self._open:
                deepest_first.callback(directory.close)


@contextmanager
def _discarded_on_failure(drafts: int) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            _discard(drafts, _DRAFT)
        raise


def _make_directory(parent: int, name: bytes) -> None:
    os.mkdir(name, 0o700, dir_fd=parent)
    if owner := ownership.for_new_path(parent):
        ownership.give_owner(parent, name, owner)


def _make_and_open(parent: int, name: bytes) -> int:
    _make_directory(parent, name)
    return os.open(name, _OPEN_DIRECTORY, dir_fd=parent)


def _open_passage(parent: int, name: bytes) -> int:
    """Opens a directory on the way to an included root. It may be gone, or not be ours to read."""
    try:
        return os.open(name, _OPEN_DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        return _make_and_open(parent, name)
    except PermissionError:
        return os.open(name, _OPEN_DIRECTORY | files.SEARCH_ONLY, dir_fd=parent)


def _discard(parent: int, name: bytes) -> None:
    """Deletes a cache or a temporary of ours, read-only directories and all."""
    status = os.lstat(name, dir_fd=parent)
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(name, dir_fd=parent)
        return
    fd = os.open(name, _OPEN_DIRECTORY, dir_fd=parent)
    try:
        if status.st_uid == os.geteuid():
            os.fchmod(fd, 0o700)
        for each in os.listdir(fd):
            _discard(fd, os.fsencode(each))
    finally:
        os.close(fd)
    os.rmdir(name, dir_fd=parent)
