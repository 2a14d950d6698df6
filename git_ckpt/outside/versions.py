"""Reads and compares files outside the workspace. No symlink is ever followed, in any part of a path."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from git_ckpt import paths
from git_ckpt.journal.outside_files import Version
from git_ckpt.platform import files, ownership
from git_ckpt.store.hashes import measure


@contextmanager
def parent_of(path: bytes) -> Iterator[tuple[int, bytes]]:
    """A descriptor of the directory that holds a path, and the path's name in it."""
    flags = files.SEARCH_ONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    *directories, name = path.split(b"/")[1:]
    fd = os.open("/", flags)
    try:
        for directory in directories:
            fd, above = os.open(directory, flags, dir_fd=fd), fd
            os.close(above)
        yield fd, name
    finally:
        os.close(fd)


def is_absence(error: OSError) -> bool:
    """Whether it says that there is no such path, or none without following a symlink."""
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def version_of(status: os.stat_result) -> Version:
    owner, times = (status.st_uid, status.st_gid), (status.st_mtime_ns, status.st_ctime_ns)
    mode = files.mode_of(status)
    return Version(mode, *owner, status.st_size, *times, status.st_dev, status.st_ino, status.st_nlink)


def look(path: bytes) -> Version | None:
    """A path as it is now, without reading its content. None if it does not exist."""
    try:
        with parent_of(path) as (directory, name):
            version = version_of(os.lstat(name, dir_fd=directory))
    except OSError as error:
        if is_absence(error):
            return None
        raise
    return version._replace(xattrs={key: value.hex() for key, value in ownership.xattrs_of(path).items()})


def has_content(version: Version) -> bool:
    return stat.S_ISREG(version.mode) or stat.S_ISLNK(version.mode)


def is_directory(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def is_special(version: Version | None) -> bool:
    return version is not None and not (has_content(version) or is_directory(version))


def content(path: bytes, version: Version) -> Iterator[bytes]:
    """A file's bytes, or a symlink's target."""
    with parent_of(path) as (directory, name):
        if stat.S_ISLNK(version.mode):
            yield os.readlink(name, dir_fd=directory)
            return
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    with open(fd, "rb", buffering=0) as file:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "it was replaced while it was read")
        while chunk := file.read(files.CHUNK):
            yield chunk


def hashed(path: bytes, version: Version) -> Version:
    return version._replace(hash=measure(content(path, version))[0].hex()) if has_content(version) else version


def is_same_content(a: Version | None, b: Version | None) -> bool:
    """Whether two versions have the same type, mode and content. Unless both were read, their times must agree."""
    if a is None or b is None:
        return a is b
    if is_directory(a):
        return a.mode == b.mode
    return (a.mode, a.hash) == (b.mode, b.hash) if a.hash and b.hash else a.signature == b.signature


def is_same(a: Version | None, b: Version | None) -> bool:
    """The same, with their owners and extended attributes too."""
    return is_same_content(a, b) and not (a and b and (a.uid, a.gid, a.xattrs) != (b.uid, b.gid, b.xattrs))


def walk(top: bytes, enter: Callable[[bytes], bool]) -> Iterator[bytes]:
    """The paths below a directory, each before those below it."""
    pending = [top]
    while pending:
        directory = pending.pop()
        with os.scandir(directory) as listing:
            found = [(paths.join(directory, each.name), each.is_dir(follow_symlinks=False)) for each in listing]
        for path, is_a_directory in found:
            yield path
            if is_a_directory and enter(path):
                pending.append(path)
