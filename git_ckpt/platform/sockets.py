"""Unix sockets: reaching the daemon's, and learning who is at the other end."""

import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from git_ckpt.platform import files

_TOKEN_SIZE = 16
_LONGEST_ADDRESS = 103  # bytes. Linux allows four more than macOS.
_LINUX_CREDENTIALS = struct.Struct("3i")  # struct ucred: pid, uid, gid
# The same on macOS, where Python has no names for these. struct xucred begins with its version and the uid.
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE = 0, 1, 76


@contextmanager
def connect_in(directory: str, name: str, timeout: float) -> Iterator[socket.socket]:
    """Connects to the socket that a file is, or names. native/client/socket.c explains the two kinds."""
    path = f"{directory}/{name}"
    status = os.stat(path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as connection:
        connection.settimeout(timeout)
        if stat.S_ISSOCK(status.st_mode):
            _connect_by_path(connection, directory, name)
        else:
            token = (files.read_if_present(path) or b"")[:_TOKEN_SIZE]
            connection.connect(b"\0git-ckpt/%s/%d/%d" % (token, status.st_dev, status.st_ino))
            # Anyone can listen on an abstract name. And a daemon that has removed the file takes no more requests.
            if peer_uid(connection) not in (status.st_uid, os.geteuid()) or os.stat(path).st_ino != status.st_ino:
                raise ConnectionRefusedError
        yield connection


def _connect_by_path(connection: socket.socket, directory: str, name: str) -> None:
    """A path that is too long for an address is reached through a link. A `chdir` would affect other threads."""
    if len(os.fsencode(path := f"{directory}/{name}")) <= _LONGEST_ADDRESS:
        connection.connect(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="git-ckpt-") as short:
        os.symlink(os.path.abspath(directory), f"{short}/d")
        connection.connect(f"{short}/d/{name}")


def peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _LINUX_CREDENTIALS.size)
        return int(_LINUX_CREDENTIALS.unpack(credentials)[1])
    return int(struct.unpack_from("2I", connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE))[1])
