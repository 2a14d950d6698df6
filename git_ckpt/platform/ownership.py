"""A file's owner, extended attributes and ACL, none of which a checkpoint holds, and root's work for other users."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from git_ckpt.platform import files

_HAS_XATTRS = hasattr(os, "listxattr")  # Python has them on Linux only
_ACL = "system.posix_acl_access"
# These vouch for one particular content. The kernel too drops or renews them when a file is written.
_OF_CONTENT = ("security.capability", "security.ima", "security.evm")
# The file system has no such thing, or it is not ours to set.
_REFUSED = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.ENODATA)
_CLOCK_LAG = 2 * 10**9  # nanoseconds by which a file's timestamp can lag behind the system's clock


class Attributes(NamedTuple):
    uid: int
    gid: int
    xattrs: dict[str, bytes] | None = None  # with the ACL. None leaves a new file what it has inherited.
    holder: tuple[int, bytes] | None = None  # on macOS instead: the directory and name of the file to copy them from


def read(directory: int, name: bytes) -> Attributes | None:
    """Those of a file or link. None if there is no such thing."""
    try:
        status = os.lstat(name, dir_fd=directory)
    except FileNotFoundError:
        return None
    if files.IS_MACOS and stat.S_ISREG(status.st_mode):
        return Attributes(status.st_uid, status.st_gid, holder=(directory, name))
    xattrs = None
    if _HAS_XATTRS and stat.S_ISREG(status.st_mode):
        with suppress(OSError):
            xattrs = _read_xattrs(directory, name)
    return Attributes(status.st_uid, status.st_gid, xattrs)


def _read_xattrs(directory: int, name: bytes) -> dict[str, bytes]:
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        return {key: os.getxattr(fd, key) for key in os.listxattr(fd) if key not in _OF_CONTENT}
    finally:
        os.close(fd)


def xattrs_of(path: bytes) -> dict[str, bytes]:
    """Those of a file, a directory or a link itself, as far as they can be read."""
    with suppress(OSError):
        keys = os.listxattr(path, follow_symlinks=False) if _HAS_XATTRS else []
        return {key: os.getxattr(path, key, follow_symlinks=False) for key in keys}
    return {}


def give_exactly(fd: int, attributes: Attributes) -> None:
    """Like `give`, for a file that may have other extended attributes already."""
    give(fd, attributes if _HAS_XATTRS else attributes._replace(xattrs=None))
    with _where_allowed():
        for key in set(os.listxattr(fd) if _HAS_XATTRS else ()).difference(attributes.xattrs or ()):
            os.removexattr(fd, key)


def for_new_path(directory: int) -> Attributes | None:
    """What root makes in someone else's directory is given to that user. Otherwise None."""
    if os.geteuid() != 0:
        return None
    status = os.fstat(directory)
    return Attributes(status.st_uid, status.st_gid) if status.st_uid != 0 else None


def may_give(status: os.stat_result) -> bool:
    """Whether we may give a new file this owner and group."""
    return os.geteuid() == 0 or (status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups()))


def give(fd: int, attributes: Attributes) -> None:
    """Gives a file as many of them as it can have. Set its mode afterwards, because this can change it."""
    with _where_allowed():
        os.fchown(fd, attributes.uid, attributes.gid)
    if attributes.holder:
        with suppress(OSError):  # as on Linux, those that cannot be read are not kept
            _copy_xattrs(*attributes.holder, fd)
    if attributes.xattrs is None:
        return
    # An ACL can take away the right to set the others.
    for key in sorted(attributes.xattrs, key=lambda key: key == _ACL):
        with _where_allowed():
            os.setxattr(fd, key, attributes.xattrs[key])
    if _ACL not in attributes.xattrs:
        with _where_allowed():
            os.removexattr(fd, _ACL)  # it may have inherited one from its directory


def _copy_xattrs(directory: int, name: bytes, target: int) -> None:
    from git_ckpt.platform import native

    source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        native.check(native.lib.ckpt_darwin_copy_attributes(source, target))
    finally:
        os.close(source)


def give_owner(directory: int, name: bytes, attributes: Attributes) -> None:
    """Changes only the owner and the group, and never follows a link."""
    mode = os.lstat(name, dir_fd=directory).st_mode
    with _where_allowed():
        os.chown(name, attributes.uid, attributes.gid, dir_fd=directory, follow_symlinks=False)
        if stat.S_ISREG(mode) and mode & (stat.S_ISUID | stat.S_ISGID):  # which chown has cleared
            os.chmod(name, stat.S_IMODE(mode), dir_fd=directory)


def hand_back(git_dir: str, since: int) -> None:
    """Under `sudo`, or as root in a container, gives what we have made in a user's git directory to that user.

    That is whatever belongs to root and has changed since a time, and whatever does in our own directories.
    """
    if os.geteuid() != 0 or not os.path.isdir(git_dir):
        return
    owner = os.stat(git_dir)
    if owner.st_uid == 0:
        return
    for directory, subdirectories, names, fd in os.fwalk(git_dir):
        is_ours = "/ckpt" in directory.removeprefix(git_dir)
        for name in (*subdirectories, *names):
            with suppress(FileNotFoundError), _where_allowed():
                status = os.lstat(name, dir_fd=fd)
                is_new = status.st_ctime_ns >= since - _CLOCK_LAG
                # A file with other names may be one of root's own, which must not be given away.
                is_linked = status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
                if status.st_uid == 0 and (is_new or is_ours or name.startswith("ckpt")) and not is_linked:
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=fd, follow_symlinks=False)


@contextmanager
def _where_allowed() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _REFUSED:
            raise
