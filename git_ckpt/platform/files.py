"""File operations that the standard library lacks or that differ between systems, and the user's directories."""

import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from git_ckpt.errors import CkptError

CHUNK = 1 << 20
IS_MACOS = sys.platform == "darwin"
PATH_MAX = 1024 if IS_MACOS else 4096

# Added to the flags of `os.open`, it opens a directory that may be entered but not listed. Only Linux has that.
SEARCH_ONLY = getattr(os, "O_PATH", 0)
_FICLONE = 0x40049409
_SECOND = 10**9
_COARSEST_TICK = 2 * _SECOND  # FAT's
_LONGEST_PATH = 1023  # bytes, which every system takes
_MOST_SYNCED_SINGLY = 500  # for more files than this, flushing the whole file system is quicker
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)

Signature = tuple[int, ...]


def has_no_reader(fd: int, wait: float = 0) -> bool:
    """Whether the other end of a pipe or a terminal is closed, or closes within `wait` seconds."""
    import select

    if IS_MACOS and not (stat.S_ISFIFO(mode := os.fstat(fd).st_mode) or stat.S_ISSOCK(mode)):
        time.sleep(wait)  # its `poll` calls every terminal invalid. One that closes sends SIGHUP.
        return False
    output = select.poll()
    output.register(fd, select.POLLHUP)
    return bool(output.poll(wait * 1000))


def write_all(fd: int, data: bytes | bytearray | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def read_if_present(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None


def chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        yield from chunks_of(file)


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    """Closes the file at the end."""
    with file:
        while chunk := file.read(CHUNK):
            yield chunk


def names_in(directory: str) -> list[str]:
    return sorted(os.listdir(directory)) if os.path.isdir(directory) else []


def remove_if_present(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def flush(fd: int, *, only_in_order: bool = False) -> None:
    """Puts an open file on disk. On macOS, `fsync` would leave it in the drive's own cache.

    With `only_in_order`, it may stay in that cache until the next flush, but nothing written later overtakes it.
    """
    if IS_MACOS:
        from git_ckpt.platform import native

        if (error := native.lib.ckpt_darwin_flush(fd, only_in_order)) not in _UNSUPPORTED:  # as on a network share
            native.check(error)
            return
    os.fsync(fd)


def sync(path: str) -> None:
    """Flushes a file, or the names in a directory."""
    fd = os.open(path, os.O_RDONLY)
    try:
        flush(fd)
    finally:
        os.close(fd)


def sync_all(paths: Collection[str]) -> None:
    """Flushes some files and directories. Those that are gone, and links, are passed over."""
    if len(paths) <= _MOST_SYNCED_SINGLY and all(path == _within_path_limit(path) for path in paths):
        with suppress(PermissionError):  # one cannot be opened, so its whole file system has to do
            _sync_each(paths)
            return
    sync_file_systems(map(_within_path_limit, {os.path.dirname(path) for path in paths}))


def _sync_each(paths: Iterable[str]) -> None:
    """On macOS, emptying a drive's cache is slow, and once at the end serves for all of its files."""
    one_on_each_drive: dict[int, int] = {}
    with ExitStack() as opened:
        for path in paths:
            with _if_it_can_be_synced():
                fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    os.fsync(fd)
                    if IS_MACOS and (device := os.fstat(fd).st_dev) not in one_on_each_drive:
                        one_on_each_drive[device] = os.dup(fd)
                        opened.callback(os.close, one_on_each_drive[device])
                finally:
                    os.close(fd)
        for fd in one_on_each_drive.values():
            flush(fd)


@contextmanager
def _if_it_can_be_synced() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, *_UNSUPPORTED):
            raise


def _within_path_limit(path: str) -> str:
    """The path, or its nearest ancestor that is short enough to be given to the system."""
    while len(os.fsencode(path)) > _LONGEST_PATH:
        path = os.path.dirname(path)
    return path


def sync_file_systems(directories: Iterable[str]) -> None:
    """Flushes all that anyone has written to the file systems that hold these directories."""
    done = set()
    for directory in directories:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if (device := os.stat(directory).st_dev) not in done:
                fd = os.open(directory, os.O_RDONLY)
                error = _sync_file_system(fd)
                os.close(fd)
                if error:
                    raise OSError(error, os.strerror(error), directory)
                done.add(device)


def _sync_file_system(fd: int) -> int:
    """Returns 0 or an errno value."""
    if IS_MACOS:
        from git_ckpt.platform import native

        return int(native.lib.ckpt_darwin_flush_volume(fd))
    import ctypes

    return ctypes.get_errno() if ctypes.CDLL(None, use_errno=True).syncfs(fd) else 0


def clock(fd: int) -> int:
    """The time that a file's file system would stamp on a file now, which can lag behind the system's clock."""
    # Since Linux 6.13, a file that was examined within this tick gets an exact time. So the second reading is
    # later than every write before it.
    for _ in range(2):
        os.utime(fd)
        now = os.fstat(fd).st_ctime_ns
    return now


def has_changed_since(path: str, when: int) -> bool:
    """`when` is a reading of `clock`. False for a path that is not there."""
    try:
        return os.lstat(path).st_ctime_ns >= when
    except OSError:
        return False


def open_private(path: str, flags: int) -> int:
    """Opens a file of the store, never through a link, which a sandboxed agent may have left. It suits `opener=`."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_CLOEXEC, 0o600)


def replace(path: str, *parts: bytes, durable: bool = True) -> None:
    """Replaces a private file in one step. Only one process at a time may write a given path."""
    temporary = path + ".new"
    fd = open_private(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        for part in parts:
            write_all(fd, part)
        if durable:
            flush(fd, only_in_order=True)
    finally:
        os.close(fd)
    os.rename(temporary, path)
    if durable:
        sync(os.path.dirname(path))


def nameless_file(near: str | None = None) -> BinaryIO:
    """A temporary file. Where the system can, it is in memory, so that it works on a full disk.

    For one that may be large, `near` is a directory to put it in, if that may be written.
    """
    is_on_disk = near is not None and os.access(near, os.W_OK)
    if hasattr(os, "memfd_create") and not is_on_disk:
        return open(os.memfd_create("git-ckpt"), "w+b")
    import tempfile

    return tempfile.TemporaryFile(dir=near if is_on_disk else None)


def copy_of(source: int, target: str) -> int:
    """Creates a copy of an open file, and returns a descriptor for it. The two share their blocks where they can."""
    if IS_MACOS:
        from git_ckpt.platform import native

        if native.lib.ckpt_darwin_clone(source, os.fsencode(target)) == 0:
            return os.open(target, os.O_RDONLY)
    fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if not _share_blocks(source, fd):
            while chunk := os.read(source, CHUNK):
                write_all(fd, chunk)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _share_blocks(source: int, target: int) -> bool:
    if not IS_MACOS:
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    return False


def mode_of(status: os.stat_result) -> int:
    """On macOS a new link's permissions follow the umask. They are no part of a checkpoint: Linux has none."""
    return status.st_mode | 0o777 if stat.S_ISLNK(status.st_mode) else status.st_mode


def is_locked(path: bytes) -> bool:
    """Whether another process of this kernel has a POSIX lock on a file. Only Linux is asked."""
    import struct

    if sys.platform != "linux":
        return False
    lock = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid
    with suppress(OSError), open(path, "rb") as file:
        found = fcntl.fcntl(file, fcntl.F_GETLK, lock.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        return bool(lock.unpack(found)[0] != fcntl.F_UNLCK)
    return False


def signature(path: str) -> Signature:
    """A value that changes whenever the file does. Empty for a file that is not there."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def cache_key(path: str) -> Signature:
    """Like `signature`, for what is kept until the file changes.

    Where timestamps have whole seconds, a file that has just changed could change again and keep its signature. Its
    key is then one that no other call returns.
    """
    found = signature(path)
    if found and found[-1] % _SECOND == 0 and abs(time.time_ns() - found[-1]) < _COARSEST_TICK + _SECOND:
        return (-int.from_bytes(os.urandom(7), "big"), *found[1:])
    return found


def is_within(place: str, top: str) -> bool:
    """Whether `place` is `top` or lies below it. Both must be absolute and normalised."""
    return place == top or place.startswith(top.rstrip("/") + "/")


def home(variable: str, usual: str) -> str:
    """The directory that an environment variable names, or else the usual one."""
    return os.environ.get(variable) or os.path.expanduser(usual)


def config_home() -> str:
    return home("XDG_CONFIG_HOME", "~/.config")


def remembered_directory() -> str:
    """The current directory or, if it has been removed, the path that the shell still has for it."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.environ.get("PWD", "/")


def current_directory() -> str:
    """If a restore or an `rm -rf` has removed it, which is just when an undo is wanted, its nearest parent."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        directory = os.environ.get("PWD", "")
        while os.path.isabs(directory) and not os.path.isdir(directory):
            directory = os.path.dirname(directory)
        if not os.path.isabs(directory):
            raise CkptError("the current directory no longer exists") from None
        return directory
