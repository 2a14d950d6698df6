"""Unix sockets: reaching one in a deep directory, and learning who is at the other end."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LINUX_CREDENTIALS = struct.Struct("3i")  # struct ucred: pid, uid, gid
# The same on macOS, where Python has no names for these. struct xucred begins with its version and the uid.
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE = 0, 1, 76


@contextmanager
def connect_in(directory: str, name: str, timeout: float) -> Iterator[socket.socket]:
    """A socket's address holds only about 100 bytes, so on Linux the directory is named by a descriptor."""
    fd = os.open(directory, os.O_RDONLY)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            connection.settimeout(timeout)
            connection.connect(f"/proc/self/fd/{fd}/{name}" if sys.platform == "linux" else f"{directory}/{name}")
            yield connection
    finally:
        os.close(fd)


def peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _LINUX_CREDENTIALS.size)
        return int(_LINUX_CREDENTIALS.unpack(credentials)[1])
    return int(struct.unpack_from("2I", connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE))[1])
